//! The loop over batches, and the state that carries from one epoch to the next.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Augment, Optimizer};
use crate::data::{Samples, Targets};
use crate::error::{ensure, invalid};
use crate::memory::{self, Buffer};
use crate::network::{Attachment, Model, Network};
use crate::plan::{Call, Distort, Engine, Feed, Goal, Plan, Ranks, Runner, Watch, mix};
use crate::stages::Part;
use crate::{Error, Result};

/// The settings of one training run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lesson {
    /// Epochs in the run, which the schedule spans.
    pub epochs: usize,
    /// Whether to draw a new order for each epoch.
    pub shuffle: bool,
    /// The share of each target that is spread over all the classes.
    pub label_smoothing: f32,
    /// One weight a class, or none.
    pub class_weights: Vec<f32>,
    /// The length to which a longer gradient is cut.
    pub clip_norm: Option<f64>,
    /// Random changes to the images.
    pub augment: Option<Augment>,
    /// The samples are this layer's outputs: 0 for images, more for a frozen body's features,
    /// on which nothing is fitted.
    pub entry: usize,
}

impl Default for Lesson {
    fn default() -> Self {
        let class_weights = Vec::new();
        Self {
            epochs: 1,
            shuffle: true,
            label_smoothing: 0.0,
            class_weights,
            clip_norm: None,
            augment: None,
            entry: 0,
        }
    }
}

/// How far an epoch has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Images so far.
    pub images: usize,
    /// Their mean loss.
    pub loss: f64,
    /// The share of them classified rightly, just before the step that learned from them.
    pub accuracy: f64,
    /// The latest learning rate.
    pub rate: f64,
}

/// One epoch to run, and what it has done.
pub struct Epoch<'a> {
    /// Its place in the run, from 0.
    pub index: usize,
    /// Updated after every step, for a [`Watch`] to read.
    pub progress: &'a Cell<Progress>,
    /// The processes that share each batch.
    pub ranks: Option<&'a dyn Ranks>,
    /// Gains each step's loss, so it also tells how many steps an interrupted epoch took.
    pub batch_losses: Vec<f32>,
}

/// An optimiser with its moments, and the stream of random draws.
pub struct Trainer {
    /// The optimiser. The moments carry over to another that keeps as many of them.
    pub optimizer: Optimizer,
    /// Top-level layers that do not learn, and keep their running statistics.
    pub frozen: Vec<usize>,
    engine: Engine,
    pub(super) counters: Counters,
    moments: Vec<Buffer>,
    /// Kept from epoch to epoch, so that neither planning nor allocation is repeated.
    runner: Option<Runner>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Counters {
    seed: u64,
    /// Epochs begun, over all runs.
    epochs: u64,
    /// Steps behind each tensor's moments.
    steps: Vec<u64>,
    moments: usize,
}

impl Counters {
    /// The root of the next epoch's random draws.
    pub(super) fn key(&self) -> u64 {
        mix(self.seed, self.epochs)
    }
}

impl Trainer {
    /// A trainer that has taken no step.
    pub fn new(optimizer: Optimizer, engine: Engine, seed: u64) -> Self {
        let counters = Counters { seed, epochs: 0, steps: Vec::new(), moments: 0 };
        Self { optimizer, frozen: Vec::new(), engine, counters, moments: Vec::new(), runner: None }
    }

    /// Changes the threads or the instructions.
    pub fn set_engine(&mut self, engine: Engine) {
        (self.engine, self.runner) = (engine, None);
    }

    /// Fits what the model has yet to fit, runs every epoch of a lesson, and returns how each ended.
    pub fn train(
        &mut self,
        model: &mut Model,
        images: &Samples,
        targets: &Targets,
        lesson: &Lesson,
    ) -> Result<Vec<Progress>> {
        let mut fitted = model.clone();
        if lesson.entry == 0 {
            fitted.fit(images, targets)?;
        }
        self.check(&fitted, images, targets, lesson)?;
        *model = fitted;
        let progress = Cell::default();
        let run = |index| {
            let mut epoch =
                Epoch { index, progress: &progress, ranks: None, batch_losses: Vec::new() };
            self.epoch(model, (images, targets), lesson, &mut epoch, &Watch::default())?;
            Ok(progress.get())
        };
        (0..lesson.epochs).map(run).collect()
    }

    fn check<'a>(
        &self,
        model: &Model,
        images: &'a Samples,
        targets: &'a Targets,
        lesson: &Lesson,
    ) -> Result<Feed<'a>> {
        let network = model.network();
        let Lesson { label_smoothing, class_weights, clip_norm, augment, entry, .. } = lesson;
        self.optimizer.check()?;
        ensure!(!images.is_empty(), "there are no images to train on");
        ensure!(model.batch_size > 0, "batch_size must be at least 1");
        ensure!(
            (0.0..1.0).contains(label_smoothing),
            "label_smoothing must be at least 0 and below 1"
        );
        ensure!(clip_norm.is_none_or(|norm| norm > 0.0), "clip_norm must be positive");
        let classes = network.classes().unwrap_or(0);
        ensure!(classes > 0 || *label_smoothing == 0.0, "label_smoothing is for classifiers");
        ensure!(
            class_weights.is_empty()
                || class_weights.len() == classes
                    && class_weights.iter().all(|weight| (0.0..f32::MAX).contains(weight)),
            "class weights must be {classes} numbers, none negative"
        );
        let learning = self.learning(network);
        let first = network.tensors().iter().find(|tensor| learning[tensor.layer]);
        let first = first.ok_or_else(|| {
            invalid!("there is nothing to train: no layer that has weights is unfrozen")
        })?;
        ensure!(
            *entry < first.layer,
            "layer {} learns, so samples cannot enter after it",
            first.layer
        );
        ensure!(*entry == 0 || augment.is_none(), "only images can be augmented, not features");
        augment.map_or(Ok(()), |augment| augment.check(network))?;
        Feed::new(model, *entry, images, Some(targets))
    }

    fn learning(&self, network: &Network) -> Vec<bool> {
        (0..network.nodes().len()).map(|layer| !self.frozen.contains(&layer)).collect()
    }

    pub(super) fn goal(&self, network: &Network, batch: usize, entry: usize) -> Goal {
        let layers = entry..=network.nodes().len() - 1;
        Goal {
            batch,
            layers,
            training: true,
            learning: self.learning(network),
            trace: false,
            streaming: false,
        }
    }

    pub(super) fn plan(&self, network: &Arc<Network>, goal: Goal) -> Result<Arc<Plan>> {
        Ok(Arc::new(Plan::new(network, goal, &self.engine)?))
    }

    /// Runs one epoch on a model that is already fitted.
    ///
    /// If it fails or is interrupted, the model keeps the steps that were completed.
    pub fn epoch(
        &mut self,
        model: &mut Model,
        (images, targets): (&Samples, &Targets),
        lesson: &Lesson,
        epoch: &mut Epoch,
        watch: &Watch,
    ) -> Result<()> {
        let mut order: Vec<usize> = memory::zeros(images.len(), "the order of the samples")?;
        let mut feed = self.check(model, images, targets, lesson)?;
        order.iter_mut().enumerate().for_each(|(position, sample)| *sample = position);
        feed.key = self.counters.key();
        if lesson.shuffle {
            fastrand::Rng::with_seed(feed.key).shuffle(&mut order);
        }
        feed.order = Some(&order);
        feed.smoothing = lesson.label_smoothing;
        feed.class_weights = &lesson.class_weights;
        feed.distort = lesson.augment.as_ref().map(|augment| augment as &dyn Distort);

        let batch = model.batch_size.min(images.len());
        let (rank, ranks) = epoch.ranks.map_or((0, 1), Ranks::place);
        let mut goal = self.goal(model.network(), batch.div_ceil(ranks), lesson.entry);
        // Clipping and other ranks need the whole gradient before any weight moves.
        goal.streaming = lesson.clip_norm.is_none() && epoch.ranks.is_none();
        let mut runner = self.runner_for(model, goal, watch)?;
        self.prepare_moments(model.network())?;
        let steps = images.len().div_ceil(batch);
        let [mut losses, mut hits, mut weights] = [0.0; 3];
        epoch.progress.set(Progress::default());
        for step in 0..steps {
            let whole = step * batch..images.len().min((step + 1) * batch);
            let own = Part { index: rank, count: ranks }.range(whole.len());
            let weight: f64 = whole.clone().map(|position| f64::from(feed.weight(position))).sum();
            let loss_scale = if weight > 0.0 { 1.0 / weight } else { 0.0 };
            let positions: Range<usize> = whole.start + own.start..whole.start + own.end;
            let call = Call {
                feed: &feed,
                positions,
                total_images: whole.len(),
                loss_scale: loss_scale as f32,
                ranks: epoch.ranks,
            };
            runner.run(model.parameters(), &call, watch)?;
            let mut totals = runner.verdicts().fold([0.0; 2], |[loss, hits], [own, hit]| {
                [loss + f64::from(own), hits + f64::from(hit)]
            });
            epoch.ranks.map_or(Ok(()), |ranks| ranks.sum_doubles(&mut totals))?;

            let rate = self.optimizer.rate.at(epoch.index * steps + step, steps, lesson.epochs);
            let share = whole.len() as f32 / batch as f32;
            if !totals[0].is_finite()
                || !self.commit(&mut runner, model, &call, lesson, rate, share)?
            {
                self.moments.clear();
                return Err(Error::Diverged { epoch: epoch.index + 1, step: step + 1, rate });
            }
            // Only an epoch that changed something uses up its random draws.
            self.counters.epochs += u64::from(step == 0);
            [losses, hits, weights] = [losses + totals[0], hits + totals[1], weights + weight];
            epoch.batch_losses.push((totals[0] * loss_scale) as f32);
            let loss = if weights > 0.0 { losses / weights } else { 0.0 };
            epoch.progress.set(Progress {
                images: whole.end,
                loss,
                accuracy: hits / whole.end as f64,
                rate,
            });
        }
        self.runner = Some(runner);
        Ok(())
    }

    fn runner_for(&mut self, model: &Model, goal: Goal, watch: &Watch) -> Result<Runner> {
        match self.runner.take().filter(|runner| runner.plan().serves(model.network(), &goal)) {
            Some(mut runner) => runner.derive(model.parameters(), watch).map(|()| runner),
            None => Runner::new(self.plan(model.network(), goal)?, model.parameters(), watch),
        }
    }

    fn prepare_moments(&mut self, network: &Network) -> Result<()> {
        let (count, tensors) = (self.optimizer.moments(), network.tensors().len());
        let fits = |moment: &Buffer| moment.values().len() == network.slots() * memory::LANES;
        if self.moments.len() != count
            || self.counters.steps.len() != tensors
            || !self.moments.iter().all(fits)
        {
            self.moments = new_moments(network, count)?;
            self.counters.steps = vec![0; tensors];
        }
        Ok(())
    }

    /// Changes weights, running statistics and counters together; nothing here is interrupted.
    /// `share` is the batch's size against a full one. False if a weight would not stay finite.
    fn commit(
        &mut self,
        runner: &mut Runner,
        model: &mut Model,
        call: &Call,
        lesson: &Lesson,
        rate: f64,
        share: f32,
    ) -> Result<bool> {
        if !runner.plan().goal.streaming {
            runner.gather(model.parameters(), call.ranks)?;
        }
        let scale =
            lesson.clip_norm.map_or(1.0, |most| (most / (runner.gradient_norm() + 1e-6)).min(1.0));
        // A young model's statistics go stale fast, and its first must replace the initial ones.
        let momentum = (3.0 / (model.tracked_steps as f32 + 3.0)).max(0.1);
        let parameters = model.parameters_mut()?;
        for tensor in runner.plan().learned() {
            self.counters.steps[tensor] += 1;
        }
        let update =
            |tensor: usize| self.optimizer.update(rate, self.counters.steps[tensor], scale as f32);
        let finite = runner.update(parameters, &mut self.moments, update);
        runner.track_statistics(parameters, momentum * share);
        model.tracked_steps += 1;
        Ok(finite)
    }

    /// The moments and counters, for a checkpoint.
    pub fn export(&self, network: &Network) -> Result<Attachment> {
        let counters = Counters { moments: self.moments.len(), ..self.counters.clone() };
        let mut arrays = Vec::new();
        for (index, moment) in self.moments.iter().enumerate() {
            for tensor in network.tensors().iter().filter(|tensor| tensor.learned) {
                arrays.push((
                    format!("moment{index}/{}", tensor.name),
                    tensor.read(moment.values())?,
                ));
            }
        }
        Ok(Attachment { info: serde_json::to_value(counters).expect("plain numbers"), arrays })
    }

    /// Takes up the state that [`Self::export`] gave.
    pub fn import(&mut self, network: &Network, state: &Attachment) -> Result<()> {
        let unfit = || invalid!("the checkpoint's optimiser state does not fit its network");
        let counters = Counters::deserialize(&state.info).map_err(|_| unfit())?;
        let mut moments = new_moments(network, counters.moments.min(3))?;
        for (index, moment) in moments.iter_mut().enumerate() {
            for tensor in network.tensors().iter().filter(|tensor| tensor.learned) {
                let name = format!("moment{index}/{}", tensor.name);
                let found = state
                    .arrays
                    .iter()
                    .find(|(key, array)| *key == name && array.shape() == tensor.shape);
                tensor.write(found.ok_or_else(unfit)?.1.view(), moment.values_mut());
            }
        }
        (self.counters, self.moments) = (counters, moments);
        Ok(())
    }
}

fn new_moments(network: &Network, count: usize) -> Result<Vec<Buffer>> {
    (0..count).map(|_| Buffer::zeroed(network.slots(), "the optimiser's moments")).collect()
}
