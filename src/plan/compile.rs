//! All that is decided about a network before its first image.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::ends::Ending;
use super::gradients::{Gradient, Streamed};
use super::lower::{Lowering, Value};
use super::program::{BufferId, Spread};
use super::schedule::Schedule;
use super::{Engine, choices};
use crate::Result;
use crate::memory::{Slot, check_available};
use crate::network::{Network, Norm, TensorId};
use crate::stages::{BatchNorm, Layout};

/// What a plan is for.
#[derive(Clone, Debug, PartialEq)]
pub struct Goal {
    /// The most images in a run.
    pub batch: usize,
    /// Samples enter as the output of the first of these layers, and leave the last.
    pub layers: RangeInclusive<usize>,
    /// Batch statistics and dropout are on.
    pub training: bool,
    /// For each top-level layer, whether its gradients are wanted. Empty for none.
    pub learning: Vec<bool>,
    /// Every layer's output and delta are kept, and so nothing is fused across layers.
    pub trace: bool,
    /// Only the update needs the gradients, so some may be computed as late as that.
    pub streaming: bool,
}

/// A scheduled program, and where it leaves its results.
pub struct Plan {
    pub(super) network: Arc<Network>,
    pub goal: Goal,
    pub(super) engine: Engine,
    pub(super) shards: usize,
    pub(super) schedule: Schedule,
    /// The last layer's output, unless the plan learns; in a trace, every layer's.
    pub(super) outputs: Vec<Value>,
    /// In a trace, the gradient at each output.
    pub(super) deltas: Vec<BufferId>,
    /// For each image, its loss and whether it was classified rightly.
    pub(super) verdicts: BufferId,
    pub(super) gradients: Vec<Gradient>,
    pub(super) streamed: Vec<Streamed>,
    /// The batch norms that track statistics, with their coefficients.
    pub(super) norms: Vec<(BatchNorm, Norm, BufferId)>,
}

impl Plan {
    /// Plans from shapes alone, so the same request always gives the same plan.
    pub fn new(network: &Arc<Network>, goal: Goal, engine: &Engine) -> Result<Self> {
        engine.check()?;
        let nodes = &network.nodes()[goal.layers.clone()];
        let largest = nodes.iter().map(|node| Layout::padded(node.output).slots()).max();
        check_available(largest.unwrap_or(0) * size_of::<Slot>(), "one image's maps")?;
        let shards = choices::shards(network, &goal, engine);
        let mut lowering = Lowering::new(network, &goal, engine, shards);
        let mut outputs = vec![lowering.load(nodes)];
        // A trace lowers layer by layer, which leaves nothing to fuse.
        for run in nodes[1..].chunks(if goal.trace { 1 } else { usize::MAX }) {
            outputs.push(lowering.path(run, outputs[outputs.len() - 1])?);
        }
        let last = outputs.pop().expect("the input at least");
        let Ending { output, delta, verdicts } = lowering.finish(last);
        lowering.play_tape()?;

        let mut deltas = Vec::new();
        if goal.trace {
            deltas.extend(
                outputs
                    .iter()
                    .map(|output| lowering.gradient_at(*output).expect("a trace tracks all")),
            );
            deltas.push(delta);
        } else {
            outputs.clear();
        }
        outputs.extend(output);
        let Lowering { mut program, gradients, streamed, norms, .. } = lowering;
        for id in outputs.iter().map(|output| output.buffer).chain(deltas.iter().copied()) {
            program.keep(id);
        }
        let schedule = Schedule::new(program, goal.batch, shards);
        let (network, goal, engine) = (network.clone(), goal.clone(), engine.clone());
        Ok(Self {
            network,
            goal,
            engine,
            shards,
            schedule,
            outputs,
            deltas,
            verdicts,
            gradients,
            streamed,
            norms,
        })
    }

    /// Whether it was made for this network and goal.
    pub fn serves(&self, network: &Arc<Network>, goal: &Goal) -> bool {
        Arc::ptr_eq(&self.network, network) && self.goal == *goal
    }

    /// The shards that get images.
    pub(super) fn busy_shards(&self, images: usize) -> usize {
        let cycles =
            self.schedule.phases.iter().map(|phase| phase.cost.image * images).sum::<usize>();
        // Several times the usual work, since a helper may have to be woken.
        self.engine.worth(self.shards.min(images).max(1), cycles / 4)
    }

    /// The tensors whose gradients it computes.
    pub fn learned(&self) -> impl Iterator<Item = TensorId> {
        let streamed = self.streamed.iter().map(|gradient| gradient.tensor);
        self.gradients.iter().map(|gradient| gradient.tensor).chain(streamed)
    }

    /// A line for each stage, saying how its work is divided.
    pub fn describe(&self) -> Vec<String> {
        let shards =
            if self.shards > 1 { format!(", {} shards", self.shards) } else { String::new() };
        let mut lines = Vec::new();
        for phase in &self.schedule.phases {
            for op in &self.schedule.ops[phase.ops.clone()] {
                let how = match op.spread {
                    Spread::Setup => "once".to_owned(),

                    Spread::Images => format!("{} at a time{shards}", phase.block),
                    Spread::Parts => "whole batch".to_owned(),
                    _ => "each batch".to_owned(),
                };
                lines.push(format!("{} [{how}]", op.label));
            }
        }
        let name = |gradient: &Streamed| &self.network.tensors()[gradient.tensor].name;
        lines.extend(
            self.streamed
                .iter()
                .map(|it| format!("{} gradient [streamed into the update]", name(it))),
        );
        lines
    }
}
