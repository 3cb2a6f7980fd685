//! The loop over batches, and the state that carries from one epoch to the next.

use std::cell::Cell;
use std::sync::Arc;

use super::double_buffer::DoubleBuffer;
use super::state::TrainerState;
use super::{Lesson, Optimizer};
use crate::compile::Plan;
use crate::data::{Samples, Targets};
use crate::error::{ensure, invalid};
use crate::io::Attachment;
use crate::memory;
use crate::network::{Model, Network};
use crate::program::{
    Batch, Distort, Engine, Feed, LossFunction, Metrics, Part, PlanOptions, Ranks,
};
use crate::runtime::{Runner, Watch};
use crate::{Error, Result};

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
    /// What computes the loss of a model whose loss is [`Function`](crate::network::Loss::Function).
    pub loss_function: Option<Arc<dyn LossFunction>>,
    engine: Engine,
    pub(super) state: TrainerState,
    /// Kept from epoch to epoch, so that neither planning nor allocation is repeated.
    runner: Option<Runner>,
    weights: DoubleBuffer,
}

impl Trainer {
    /// A trainer that has taken no step.
    pub fn new(optimizer: Optimizer, engine: Engine, seed: u64) -> Self {
        Self {
            optimizer,
            frozen: Vec::new(),
            loss_function: None,
            engine,
            state: TrainerState::new(seed),
            runner: None,
            weights: DoubleBuffer::default(),
        }
    }

    /// Changes the threads or the instructions.
    pub fn set_engine(&mut self, engine: Engine) {
        (self.engine, self.runner) = (engine, None);
    }

    /// Fits what the model has yet to fit, runs every epoch, and returns how each ended.
    pub fn train(
        &mut self,
        model: &mut Model,
        images: &Samples,
        targets: &Targets,
        options: &Lesson,
    ) -> Result<Vec<Progress>> {
        let mut fitted = model.clone();
        if options.entry == 0 {
            fitted.fit(images, targets)?;
        }
        self.check(&fitted, images, targets, options)?;
        *model = fitted;
        let progress = Cell::default();
        let run = |index| {
            let mut epoch =
                Epoch { index, progress: &progress, ranks: None, batch_losses: Vec::new() };
            self.epoch(model, (images, targets), options, &mut epoch, &Watch::default())?;
            Ok(progress.get())
        };
        (0..options.epochs).map(run).collect()
    }

    fn check<'a>(
        &self,
        model: &Model,
        images: &'a Samples,
        targets: &'a Targets,
        options: &Lesson,
    ) -> Result<Feed<'a>> {
        let network = model.network();
        self.optimizer.check()?;
        ensure!(!images.is_empty(), "there are no images to train on");
        ensure!(model.batch_size > 0, "batch_size must be at least 1");
        let learning = self.learning(network);
        let first =
            network.tensors().iter().find(|tensor| tensor.learned && learning[tensor.layer]);
        let first = first.ok_or_else(|| {
            invalid!("there is nothing to train: no layer that has weights is unfrozen")
        })?;
        ensure!(
            options.entry < first.layer,
            "layer {} learns, so samples cannot enter after it",
            first.layer
        );
        options.check(model, images.sides())?;
        model.feed(options.entry, images, Some(targets))
    }

    fn learning(&self, network: &Network) -> Vec<bool> {
        (0..=network.last()).map(|layer| !self.frozen.contains(&layer)).collect()
    }

    pub(super) fn plan_options(
        &self,
        model: &Model,
        batch: usize,
        sides: [usize; 3],
    ) -> PlanOptions {
        PlanOptions {
            batch,
            sides,
            layers: 0..=model.network().last(),
            loss: Some(model.loss()),
            training: true,
            fixed_statistics: false,
            learning: self.learning(model.network()),
            trace: false,
            streaming: false,
        }
    }

    pub(super) fn plan(&self, model: &Model, options: PlanOptions) -> Result<Arc<Plan>> {
        Ok(Arc::new(Plan::new(model.network(), options, &self.engine)?))
    }

    /// Runs one epoch on a model that is already fitted.
    ///
    /// If it fails or is interrupted, the model keeps the steps that were completed.
    pub fn epoch(
        &mut self,
        model: &mut Model,
        (images, targets): (&Samples, &Targets),
        options: &Lesson,
        epoch: &mut Epoch,
        watch: &Watch,
    ) -> Result<()> {
        let mut order: Vec<usize> = memory::zeros(images.len(), "the order of the samples")?;
        let mut feed = self.check(model, images, targets, options)?;
        order.iter_mut().enumerate().for_each(|(position, sample)| *sample = position);
        feed.key = self.state.key();
        if options.shuffle {
            fastrand::Rng::with_seed(feed.key).shuffle(&mut order);
        }
        feed.order = Some(&order);
        feed.smoothing = options.label_smoothing;
        feed.class_weights = &options.class_weights;
        feed.distort = options.augment.as_ref().map(|augment| augment as &dyn Distort);

        let size = model.batch_size.min(images.len());
        let (rank, ranks) = epoch.ranks.map_or((0, 1), Ranks::place);
        let plan = PlanOptions {
            layers: options.entry..=model.network().last(),
            fixed_statistics: options.fixed_statistics,
            // Clipping and other ranks need the whole gradient before any weight moves.
            streaming: options.clip_norm.is_none() && epoch.ranks.is_none(),
            ..self.plan_options(model, size.div_ceil(ranks), images.sides())
        };
        let mut runner = self.runner_for(model, plan, watch)?;
        self.state.prepare(runner.plan(), self.optimizer.moments(), watch)?;
        let (steps, loss_function) = (images.len().div_ceil(size), self.loss_function.clone());
        let mut so_far = Metrics::default();
        epoch.progress.set(Progress::default());
        for step in 0..steps {
            let whole = step * size..images.len().min((step + 1) * size);
            let own = Part::nth(rank, ranks).range(whole.len());
            let next = if step == 0 { 0 } else { whole.end }..images.len().min(whole.end + size);
            images.read_ahead(order[next].iter().copied());
            let mut batch = Batch::new(&feed, whole.start + own.start..whole.start + own.end);
            (batch.total_images, batch.ranks) = (whole.len(), epoch.ranks);
            batch.loss_function = loss_function.as_deref();
            // A run looks at the clock only during long work, which a small network never has.
            watch.tick();
            runner.run(model.parameters(), &batch, watch)?;
            let mut totals = runner.metrics().to_array();
            epoch.ranks.map_or(Ok(()), |ranks| ranks.sum_doubles(&mut totals))?;

            let metrics = Metrics::from_array(totals);
            let rate = self.optimizer.rate.at(epoch.index * steps + step, steps, options.epochs);
            let update = Step {
                rate,
                gradient_scale: metrics.gradient_scale(whole.len()),
                clip_norm: options.clip_norm,
                share: whole.len() as f32 / size as f32,
            };
            if !(metrics.loss as f32).is_finite()
                || !self.commit(&mut runner, model, epoch.ranks, update, watch)?
            {
                self.state.moments.clear();
                return Err(Error::Diverged { epoch: epoch.index + 1, step: step + 1, rate });
            }
            // Only an epoch that changed something uses up its random draws.
            self.state.counters.epochs += u64::from(step == 0);
            so_far = so_far + metrics;
            epoch.batch_losses.push(metrics.mean_loss() as f32);
            let (loss, accuracy) = (so_far.mean_loss(), so_far.accuracy());
            epoch.progress.set(Progress { images: whole.end, loss, accuracy, rate });
        }
        self.runner = Some(runner);
        self.weights.pause(model);
        Ok(())
    }

    fn runner_for(&mut self, model: &Model, options: PlanOptions, watch: &Watch) -> Result<Runner> {
        let runner =
            self.runner.take().filter(|runner| runner.plan().serves(model.network(), &options));
        let continues = self.weights.resume(model, runner.is_some());
        match runner {
            Some(runner) if continues => Ok(runner),
            Some(mut runner) => runner.derive(model.parameters(), watch).map(|()| runner),
            None => Runner::new(self.plan(model, options)?, model.parameters(), watch),
        }
    }

    /// Changes weights, running statistics and counters together, or if it is interrupted, none.
    /// False if a weight would not stay finite.
    fn commit(
        &mut self,
        runner: &mut Runner,
        model: &mut Model,
        ranks: Option<&dyn Ranks>,
        step: Step,
        watch: &Watch,
    ) -> Result<bool> {
        if !runner.plan().options.streaming {
            runner.gather(model.parameters(), ranks)?;
        }
        let mut scale = step.gradient_scale;
        if let Some(most) = step.clip_norm {
            scale *= (most / (scale * runner.gradient_norm() + 1e-6)).min(1.0);
        }
        // A young model's statistics go stale fast, and its first must replace the initial ones.
        let youth = 3.0 / (model.tracked_steps as f32 + 3.0);
        let previous = self.weights.swap(model, watch)?;
        let (parameters, TrainerState { counters, moments }) =
            (model.parameters_mut()?, &mut self.state);
        for tensor in runner.plan().learned() {
            counters.steps[tensor] += 1;
        }
        let update =
            |tensor: usize| self.optimizer.update(step.rate, counters.steps[tensor], scale as f32);
        let finite = runner.update(previous, parameters, moments, update);
        runner.track_statistics(previous, parameters, |momentum| momentum.max(youth) * step.share);
        model.tracked_steps += u64::from(!runner.plan().options.fixed_statistics);
        Ok(finite)
    }

    /// The moments and counters, for a checkpoint.
    pub fn export(&self, network: &Network) -> Result<Attachment> {
        self.state.export(network)
    }

    /// Takes up the state that [`Self::export`] gave.
    pub fn import(&mut self, network: &Network, state: &Attachment) -> Result<()> {
        TrainerState::import(network, state).map(|state| self.state = state)
    }
}

/// What one update needs to know of its batch.
struct Step {
    rate: f64,
    gradient_scale: f64,
    clip_norm: Option<f64>,
    /// The batch's size against a full one.
    share: f32,
}
