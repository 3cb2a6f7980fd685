//! Prediction on a snapshot of a model, by any number of threads at once.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ndarray::ArrayD;

use super::lower::Value;
use super::program::BufferId;
use super::{Call, Engine, Feed, Goal, Plan, Runner, Watch};
use crate::Result;
use crate::data::{Samples, Targets};
use crate::error::ensure;
use crate::memory::{self, Buffer, floats};
use crate::network::{Model, Shape};
use crate::stages::Layout;

/// Images in a run: a few, or as many as make threads and weights pay.
const SMALL_BATCH: usize = 16;
const LARGE_BATCH: usize = 256;
/// Large images go fewer at a time, so that one layer's maps stay within this many slots.
const BATCH_SLOTS: usize = 1 << 21;
/// Plans kept for reuse. Each may hold a packed copy of the weights.
const KEPT_PLANS: usize = 4;

/// What a network made of some samples.
pub struct Prediction {
    /// (N, units) or (N, height, width, channels).
    pub outputs: ArrayD<f32>,
    /// Each sample's loss, if there were targets.
    pub losses: Vec<f32>,
}

/// A model that no longer changes, with its weights kept packed between calls.
pub struct Predictor {
    model: Model,
    engine: Engine,
    /// The most recently used last.
    shelves: Mutex<Vec<Shelf>>,
}

/// A plan, and the runners for it that no call is using.
struct Shelf {
    plan: Arc<Plan>,
    derived: Arc<Buffer>,
    idle: Vec<Runner>,
}

impl Predictor {
    /// Plans are made on first use.
    pub fn new(model: Model, engine: Engine) -> Self {
        Self { model, engine, shelves: Mutex::default() }
    }

    /// Its model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Its threads and instructions.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The last layer's output for each image.
    pub fn forward(&self, images: &Samples) -> Result<ArrayD<f32>> {
        let last = self.model.network().nodes().len() - 1;
        Ok(self.run(images, None, 0..=last, &Watch::default())?.outputs)
    }

    /// Takes samples that are outputs of the first of `layers` (images, for layer 0) to outputs of
    /// the last. With `targets`, for which that must be the network's last, also gives the losses.
    pub fn run(
        &self,
        images: &Samples,
        targets: Option<&Targets>,
        layers: RangeInclusive<usize>,
        watch: &Watch,
    ) -> Result<Prediction> {
        let nodes = self.model.network().nodes();
        let (entry, layer) = layers.clone().into_inner();
        ensure!(
            entry <= layer && layer < nodes.len(),
            "there is no layer {layer}: the last is {}",
            nodes.len() - 1
        );
        ensure!(targets.is_none() || layer + 1 == nodes.len(), "only the last layer has a loss");
        let feed = Feed::new(&self.model, entry, images, targets)?;
        let shape = nodes[layer].output;
        let mut outputs =
            memory::zeros(images.len().saturating_mul(shape.values()), "the outputs")?;
        let mut losses = Vec::new();
        let mut runner = self.borrow(self.goal(images.len(), layers), watch)?;
        let plan = runner.plan.clone();
        for positions in crate::stages::pieces(0..images.len(), plan.goal.batch) {
            let into =
                &mut outputs[positions.start * shape.values()..positions.end * shape.values()];
            let call = Call {
                feed: &feed,
                total_images: positions.len(),
                positions,
                loss_scale: 1.0,
                ranks: None,
            };
            runner.run(self.model.parameters(), &call, watch)?;
            runner.copy_out(plan.outputs[0].buffer, plan.outputs[0].layout, into);
            if targets.is_some() {
                losses.extend(runner.verdicts().map(|[loss, _]| loss));
            }
        }
        if let Some(shelf) = self.shelves().iter_mut().find(|shelf| Arc::ptr_eq(&shelf.plan, &plan))
        {
            shelf.idle.push(runner);
        }
        Ok(Prediction { outputs: stacked(shape, outputs), losses })
    }

    /// A line for each stage of predicting so many images.
    pub fn describe(&self, images: usize) -> Result<Vec<String>> {
        let network = self.model.network();
        Ok(Plan::new(network, self.goal(images, 0..=network.nodes().len() - 1), &self.engine)?
            .describe())
    }

    fn goal(&self, images: usize, layers: RangeInclusive<usize>) -> Goal {
        let nodes = &self.model.network().nodes()[layers.clone()];
        let largest =
            nodes.iter().map(|node| Layout::padded(node.output).slots()).max().unwrap_or(1);
        let threads = self.engine.threads.max(1);
        let few = (threads - 1).max(1);
        let batch =
            [1, few, SMALL_BATCH].into_iter().find(|&batch| images <= batch).unwrap_or(LARGE_BATCH);
        let fitting = (BATCH_SLOTS / largest).max(1).next_multiple_of(threads);
        Goal {
            batch: batch.min(fitting),
            layers,
            training: false,
            learning: Vec::new(),
            trace: false,
            streaming: false,
        }
    }

    fn shelves(&self) -> MutexGuard<'_, Vec<Shelf>> {
        self.shelves.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn borrow(&self, goal: Goal, watch: &Watch) -> Result<Runner> {
        let mut shelves = self.shelves();
        if let Some(index) = shelves.iter().position(|shelf| shelf.plan.goal == goal) {
            shelves[index..].rotate_left(1);
            let Shelf { plan, derived, idle } = shelves.last_mut().expect("it was just found");
            return idle.pop().map_or_else(|| Runner::sharing(plan.clone(), derived.clone()), Ok);
        }
        // Planning is slow and may call back into the caller, so it holds no lock.
        drop(shelves);
        let plan = Arc::new(Plan::new(self.model.network(), goal, &self.engine)?);
        let runner = Runner::new(plan.clone(), self.model.parameters(), watch)?;
        let mut shelves = self.shelves();
        shelves.retain(|shelf| shelf.plan.goal != plan.goal);
        if shelves.len() == KEPT_PLANS {
            shelves.remove(0);
        }
        shelves.push(Shelf { plan, derived: runner.derived().clone(), idle: Vec::new() });
        Ok(runner)
    }
}

fn stacked(shape: Shape, values: Vec<f32>) -> ArrayD<f32> {
    let dimensions = [vec![values.len() / shape.values()], shape.dimensions()].concat();
    ArrayD::from_shape_vec(dimensions, values).expect("whole samples")
}

impl Runner {
    /// Copies maps of the last run, without their padding.
    fn copy_out(&mut self, buffer: BufferId, layout: Layout, into: &mut [f32]) {
        let pixels = floats(self.kept(buffer)).chunks(layout.pitch);
        for (to, from) in into.chunks_mut(layout.shape.channels).zip(pixels) {
            to.iter_mut().zip(from).for_each(|(to, from)| *to = from.get());
        }
    }

    /// For each image of the last run: its loss, and 1 if it was classified rightly.
    pub(crate) fn verdicts(&mut self) -> impl Iterator<Item = [f32; 2]> {
        self.kept(self.plan.verdicts).iter().map(|slot| [slot.get()[0], slot.get()[1]])
    }

    /// After a trace: each layer's output, and the loss's gradient there.
    pub(crate) fn traced(&mut self) -> Result<Vec<[ArrayD<f32>; 2]>> {
        let plan = self.plan.clone();
        let mut copy = |buffer, layout: Layout| {
            let mut values = memory::zeros(self.images * layout.shape.values(), "the trace")?;
            self.copy_out(buffer, layout, &mut values);
            Ok::<_, crate::Error>(stacked(layout.shape, values))
        };
        let pair = |(&Value { buffer, layout, .. }, &delta)| {
            Ok([copy(buffer, layout)?, copy(delta, layout)?])
        };
        plan.outputs.iter().zip(&plan.deltas).map(pair).collect()
    }
}
