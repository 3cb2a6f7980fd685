//! Prediction on a snapshot of a model, by any number of threads at once.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};

use ndarray::{ArrayD, Axis};

use super::{Engine, Watch};
use crate::Result;
use crate::compile::Plan;
use crate::data::{Samples, Scaling, Targets};
use crate::error::ensure;
use crate::memory::{self, Buffer};
use crate::network::{Loss, Model, Task};
use crate::program::{Batch, Layout, PlanOptions, pieces};
use crate::runtime::Runner;

/// Images in a run: a few, or as many as make threads and weights pay.
const SMALL_BATCH: usize = 16;
const LARGE_BATCH: usize = 256;
/// Large images go fewer at a time, so that one layer's maps stay within this many slots.
const BATCH_SLOTS: usize = 1 << 21;
/// Plans kept for reuse. Each may hold a packed copy of the weights.
const KEPT_PLANS: usize = 4;

/// What a network made of some samples.
pub struct Prediction {
    /// (N, units) or (N, height, width, channels), in the network's own units.
    pub outputs: ArrayD<f32>,
    /// If there were targets: the sum of the samples' losses, each times its weight, and the sum
    /// of the weights. A mask weighs as much as the share of its pixels that are labelled.
    pub loss: [f64; 2],
}

/// A model that no longer changes, with its weights kept packed between calls.
pub struct Predictor {
    model: Model,
    engine: Engine,
    /// The most recently used last.
    cache: Mutex<Vec<CacheEntry>>,
    process: u32,
}

/// A plan, and the runners for it that no call is using.
struct CacheEntry {
    plan: Arc<Plan>,
    /// The largest batch that its samples' size allows.
    most: usize,
    derived: Arc<Buffer>,
    idle: Vec<Runner>,
}

impl Predictor {
    /// Plans are made on first use.
    pub fn new(model: Model, engine: Engine) -> Self {
        Self { model, engine, cache: Mutex::default(), process: std::process::id() }
    }

    /// Its model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Its threads and instructions.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The last layer's output for each image. A regression's is in its targets' units.
    pub fn forward(&self, images: &Samples) -> Result<ArrayD<f32>> {
        let layers = 0..=self.model.network().last();
        let mut outputs = self.run(images, None, layers, &Watch::default())?.outputs;
        if self.model.task() == Task::Values {
            let (Scaling { mean, std }, channels) =
                (self.model.target_scaling(), Axis(outputs.ndim() - 1));
            for (channel, mut values) in outputs.axis_iter_mut(channels).enumerate() {
                values.mapv_inplace(|value| value * std[channel] + mean[channel]);
            }
        }
        Ok(outputs)
    }

    /// Takes samples that are outputs of the first of `layers` (images, for layer 0) to outputs of
    /// the last. With `targets`, for which that must be the network's last, also gives the loss.
    pub fn run(
        &self,
        samples: &Samples,
        targets: Option<&Targets>,
        layers: RangeInclusive<usize>,
        watch: &Watch,
    ) -> Result<Prediction> {
        let ((entry, layer), last) = (layers.clone().into_inner(), self.model.network().last());
        ensure!(entry <= layer && layer <= last, "there is no layer {layer}: the last is {last}");
        ensure!(targets.is_none() || layer == last, "only the last layer has a loss");
        let loss = targets.map(|_| self.model.loss());
        ensure!(loss != Some(Loss::Function), "call the loss function on the outputs yourself");
        let feed = self.model.feed(entry, samples, targets)?;
        let mut runner =
            self.borrow(self.options(samples.len(), samples.sides(), layers, loss), watch)?;
        let plan = runner.plan().clone();
        let (output, values) = (plan.outputs[0], plan.outputs[0].layout.shape.values());
        let mut outputs = memory::zeros(samples.len().saturating_mul(values), "the outputs")?;
        let mut totals = [0.0; 2];
        for positions in pieces(0..samples.len(), plan.options.batch) {
            if positions.start > 0 {
                watch.tick();
            }
            samples.read_ahead(positions.end..positions.end + positions.len());
            let into = &mut outputs[positions.start * values..positions.end * values];
            runner.run(self.model.parameters(), &Batch::new(&feed, positions), watch)?;
            output.layout.unpad(runner.kept(output.buffer), into);
            if loss.is_some() {
                let metrics = runner.metrics();
                totals = [totals[0] + metrics.loss, totals[1] + metrics.weight];
            }
        }
        if let Some(mut cache) = self.cache()
            && let Some(entry) = cache.iter_mut().find(|entry| Arc::ptr_eq(&entry.plan, &plan))
        {
            entry.idle.push(runner);
        }
        Ok(Prediction { outputs: output.layout.shape.stack(outputs), loss: totals })
    }

    /// A line for each step of predicting so many images.
    pub fn describe(&self, images: usize) -> Result<Vec<String>> {
        let network = self.model.network();
        Ok(self
            .plan(self.options(images, network.input().sides(), 0..=network.last(), None))?
            .0
            .describe())
    }

    /// Options whose batch may yet be too large for the samples' size.
    fn options(
        &self,
        images: usize,
        sides: [usize; 3],
        layers: RangeInclusive<usize>,
        loss: Option<Loss>,
    ) -> PlanOptions {
        let few = (self.engine.threads.max(2) - 1).max(1);
        let batch =
            [1, few, SMALL_BATCH].into_iter().find(|&batch| images <= batch).unwrap_or(LARGE_BATCH);
        PlanOptions {
            batch,
            sides,
            layers,
            loss,
            training: false,
            fixed_statistics: true,
            learning: Vec::new(),
            trace: false,
            streaming: false,
        }
    }

    /// A plan, and the largest batch for such samples.
    fn plan(&self, options: PlanOptions) -> Result<(Plan, usize)> {
        let network = self.model.network();
        let sized = network.for_samples(*options.layers.start(), options.sides)?;
        let largest = sized.info()[options.layers.clone()]
            .iter()
            .map(|layer| Layout::padded(layer.shape).slots())
            .max();
        let most = (BATCH_SLOTS / largest.unwrap_or(1))
            .max(1)
            .next_multiple_of(self.engine.threads.max(1));
        Ok((
            Plan::new(
                network,
                PlanOptions { batch: options.batch.min(most), ..options },
                &self.engine,
            )?,
            most,
        ))
    }

    /// A forked child may have inherited the lock from a thread that it does not have, so it
    /// never waits for it, and does without the cache instead.
    fn cache(&self) -> Option<MutexGuard<'_, Vec<CacheEntry>>> {
        match self.cache.try_lock() {
            Ok(cache) => Some(cache),
            Err(TryLockError::WouldBlock) if self.process != std::process::id() => None,
            Err(TryLockError::WouldBlock) => {
                Some(self.cache.lock().unwrap_or_else(PoisonError::into_inner))
            }
            Err(TryLockError::Poisoned(cache)) => Some(cache.into_inner()),
        }
    }

    /// The lock is held only to move entries, never to plan, or to allocate or free a runner.
    fn borrow(&self, options: PlanOptions, watch: &Watch) -> Result<Runner> {
        let serves = |entry: &CacheEntry| {
            let own = &entry.plan.options;
            (own.batch, own.sides, &own.layers, own.loss)
                == (options.batch.min(entry.most), options.sides, &options.layers, options.loss)
        };
        let found = self.cache().and_then(|mut cache| {
            let index = cache.iter().position(serves)?;
            cache[index..].rotate_left(1);
            let CacheEntry { plan, derived, idle, .. } = cache.last_mut()?;
            Some(idle.pop().ok_or_else(|| (plan.clone(), derived.clone())))
        });
        if let Some(found) = found {
            return found.or_else(|(plan, derived)| Runner::sharing(plan, derived));
        }
        let (plan, most) = self.plan(options.clone())?;
        let runner = Runner::new(Arc::new(plan), self.model.parameters(), watch)?;
        let entry = CacheEntry {
            plan: runner.plan().clone(),
            most,
            derived: runner.derived().clone(),
            idle: Vec::new(),
        };
        let evicted = self.cache().and_then(|mut cache| {
            let outdated =
                cache.iter().position(serves).or((cache.len() == KEPT_PLANS).then_some(0));
            cache.push(entry);
            Some(cache.remove(outdated?))
        });
        drop(evicted);
        Ok(runner)
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array4;

    use super::*;
    use crate::network::{Activation, Layer, Network};
    use crate::train::{Lesson, Optimizer, Trainer};

    fn line() -> (Predictor, Array4<f32>, Array4<f32>) {
        let inputs = Array4::from_shape_fn((64, 1, 1, 1), |(n, ..)| n as f32);
        let targets = inputs.mapv(|x| 5000.0 + 10.0 * x);
        let network =
            Network::new(vec![Layer::input([1, 1], 1), Layer::output(1, Activation::Linear)])
                .unwrap();
        let mut trainer =
            Trainer::new(Optimizer::sgd(crate::train::Rate::Constant(0.3)), Engine::default(), 0);
        let mut model = Model::new(network, 16, 0).unwrap();
        let (samples, values) =
            (Samples::new(inputs.view()), Targets::Values(Samples::new(targets.view())));
        trainer
            .train(&mut model, &samples, &values, &Lesson { epochs: 20, ..Lesson::default() })
            .unwrap();
        drop((samples, values));
        (Predictor::new(model, Engine::default()), inputs, targets)
    }

    #[test]
    fn a_regression_comes_back_in_its_targets_units() {
        let (predictor, inputs, targets) = line();
        let outputs = predictor.forward(&Samples::new(inputs.view())).unwrap();
        assert!(outputs.iter().zip(&targets).all(|(output, target)| (output - target).abs() < 0.1));
    }

    #[test]
    fn a_child_that_inherits_the_lock_still_predicts() {
        let (mut predictor, inputs, _) = line();
        let images = Samples::new(inputs.view());
        let expected = predictor.forward(&images).unwrap();
        predictor.process += 1;
        let _held = predictor.cache.lock();
        assert_eq!(predictor.forward(&images).unwrap(), expected);
    }
}
