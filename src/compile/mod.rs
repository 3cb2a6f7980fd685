//! Makes a plan: all that is decided about a network before its first image.
//!
//! The graph is rewritten by the passes. Each operator then adds its steps to a program, the tape
//! adds the backward pass, and the program is scheduled and checked.

mod allocator;
mod bands;
mod blocking;
mod chain;
mod chaining;
mod check;
mod prefetching;
mod schedule;

use std::sync::Arc;

pub use chain::{Band, Chain};
pub use schedule::{Arena, Phase, Schedule};

use crate::Result;
use crate::error::ensure;
use crate::graph::{Graph, Node, Nonlinearity, Op, TensorId};
use crate::memory::{LANES, Slot, check_available, slots_for};
use crate::network::Network;
use crate::program::{
    BufferId, Builder, CACHE_SLOTS, Engine, Layout, Mode, NONE, Path, PlanOptions, Results, Value,
    cores,
};
use crate::{ops, passes};

/// One image is divided between threads only in a network of this many cycles. Below that, moving
/// maps between cores that share no cache takes longer than the work.
const SPLIT_NETWORK_CYCLES: usize = 300_000;

/// A scheduled program, and where it leaves its results.
pub struct Plan {
    pub network: Arc<Network>,
    pub options: PlanOptions,
    pub engine: Engine,
    pub shards: usize,
    pub schedule: Schedule,
    /// The last layer's output, unless the plan trains; in a trace, every layer's.
    pub outputs: Vec<Value>,
    /// In a trace, the gradient at each output.
    pub deltas: Vec<BufferId>,
    /// With a loss, a slot of [`Metrics`](crate::program::Metrics) for each image.
    pub metrics: BufferId,
    pub results: Results,
}

impl Plan {
    /// Plans from shapes alone, so the same request always gives the same plan.
    pub fn new(network: &Arc<Network>, options: PlanOptions, engine: &Engine) -> Result<Self> {
        engine.check()?;
        let sized = network.for_samples(*options.layers.start(), options.sides)?;
        let graph = optimized_graph(&sized, &options)?;
        let largest = graph.nodes.iter().map(|node| Layout::padded(node.shape).slots()).max();
        check_available(largest.unwrap_or(0) * size_of::<Slot>(), "one image's maps")?;

        let shards = shards(&sized, &options, engine);
        let mut b = Builder::new(network.tensors(), &options, engine, shards);
        b.divides_images = rough_cycles(&sized) > SPLIT_NETWORK_CYCLES;
        b.outgrows_cache =
            map_slots(&sized) > 8 * CACHE_SLOTS || engine.forces(Path::Rematerialized);
        let mut values = Vec::new();
        for node in &graph.nodes {
            values.push(ops::emit(&mut b, &graph, node, &values)?);
        }
        let mut outputs: Vec<_> = graph.outputs.iter().map(|&node| values[node]).collect();
        let loss = options
            .loss
            .map(|loss| ops::loss::emit(&mut b, loss, outputs.pop().expect("it was added last")));
        b.play_tape()?;

        let mut deltas = Vec::new();
        if let Some(loss) = loss.filter(|_| options.trace) {
            deltas
                .extend(outputs.iter().map(|output| b.gradient_at(*output).unwrap_or(loss.delta)));
        }
        let Builder { mut program, results, .. } = b;
        for id in outputs.iter().map(|output| output.buffer).chain(deltas.iter().copied()) {
            program.keep(id);
        }
        let schedule = Schedule::new(program, options.batch, shards, engine);
        check::check(&schedule)?;
        let (network, engine, metrics) =
            (network.clone(), engine.clone(), loss.map_or(NONE, |loss| loss.metrics));
        Ok(Self {
            network,
            options: options.clone(),
            engine,
            shards,
            schedule,
            outputs,
            deltas,
            metrics,
            results,
        })
    }

    /// Whether it was made for this network and these options.
    pub fn serves(&self, network: &Arc<Network>, options: &PlanOptions) -> bool {
        Arc::ptr_eq(&self.network, network) && self.options == *options
    }

    /// The shards that have sums, for a batch of so many images.
    pub fn busy_shards(&self, images: usize) -> usize {
        if self.schedule.sums_in_parts {
            return self.shards;
        }
        let cycles =
            self.schedule.phases.iter().map(|phase| phase.cost.image * images).sum::<usize>();
        // Several times the usual work, since a helper may have to be woken.
        self.engine.worth(self.shards.min(images).max(1), cycles / 4)
    }

    /// The tensors whose gradients it computes.
    pub fn learned(&self) -> impl Iterator<Item = TensorId> {
        let streamed = self.results.streamed.iter().map(|gradient| gradient.tensor);
        self.results.gradients.iter().map(|gradient| gradient.tensor).chain(streamed)
    }

    /// A line for each step, saying how its work is divided.
    pub fn describe(&self) -> Vec<String> {
        let shards =
            if self.shards > 1 { format!(", {} shards", self.shards) } else { String::new() };
        let mut lines = Vec::new();
        for phase in &self.schedule.phases {
            for index in phase.steps.clone() {
                let step = &self.schedule.steps[index];
                let how = match step.mode {
                    Mode::Setup => "once".to_owned(),
                    Mode::ByImage => format!("{} at a time{shards}", phase.stretch_at(index).block),
                    Mode::InParts => "whole batch".to_owned(),
                    _ => "each batch".to_owned(),
                };
                let bands = phase.chain_at(index).map_or(String::new(), |chain| {
                    let (number, steps) = (index - chain.steps[0] + 1, chain.span().count());
                    format!(", {number} of {steps} in {} bands", chain.parts[0].len())
                });
                let far = phase.prefetched.get(index - phase.steps.start);
                let ahead =
                    if far.is_some_and(|far| !far.is_empty()) { ", prefetched" } else { "" };
                lines.push(format!("{} [{how}{bands}{ahead}]", step.label));
            }
        }
        for gradient in &self.results.streamed {
            let name = &self.network.tensors()[gradient.tensor].name;
            lines.push(format!("{name} gradient [streamed into the update]"));
        }
        lines
    }
}

/// The graph whose outputs are those of the layers to show, and then what any loss reads.
fn optimized_graph(network: &Network, options: &PlanOptions) -> Result<Graph> {
    let mut graph = network.graph().clone();
    let (layers, (entry, exit)) =
        (std::mem::take(&mut graph.outputs), options.layers.clone().into_inner());
    graph.outputs = match options.trace {
        true => layers[entry..=exit].to_vec(),
        false => Vec::from_iter((!options.training).then_some(layers[exit])),
    };
    if let Some(loss) = options.loss {
        graph.outputs.push(if loss.takes_logits() {
            graph.nodes[layers[exit]].inputs[0]
        } else {
            layers[exit]
        });
    }
    let start = &mut graph.nodes[layers[entry]];
    *start =
        Node { op: Op::Input, activation: Nonlinearity::NONE, inputs: Vec::new(), ..start.clone() };
    passes::optimize(
        &mut graph,
        &passes::Mode {
            training: options.training,
            fixed_statistics: options.fixed_statistics,
            learning: &options.learning,
        },
    );
    ensure!(
        graph.nodes[0].layer == entry
            && graph.nodes[1..].iter().all(|node| !node.inputs.is_empty()),
        "samples cannot enter after layer {entry}, since later layers need earlier ones too"
    );
    Ok(graph)
}

/// How many shards to divide a batch into.
///
/// Each shard of a training step clears, finishes and sums a gradient of its own, so beyond some
/// number, and beyond the cores, more of them only add work.
fn shards(network: &Network, options: &PlanOptions, engine: &Engine) -> usize {
    // A forced path is under test, and gets the threads that it asks for.
    let threads =
        if engine.force.is_empty() { engine.threads.min(cores().max(2)) } else { engine.threads };
    if options.learning.is_empty() || engine.forces(Path::Shards) {
        return threads;
    }
    let kernel_weights = |node: &Node| match node.op {
        Op::Conv(conv) | Op::TransposedConv(conv) if node.shape.pixels() > 1 => {
            network.tensors()[conv.weight].count()
        }
        _ => 0,
    };
    let weights: usize = network.graph().nodes.iter().map(kernel_weights).sum();
    let cycles = rough_cycles(network).saturating_mul(3).saturating_mul(options.batch);
    threads.min((cycles / (40_000 + 16 * weights)).max(2))
}

/// One image's forward pass, before any choice is made: its arithmetic, and its maps' traffic.
fn rough_cycles(network: &Network) -> usize {
    network.operations() as usize / (4 * LANES) + 6 * map_slots(network)
}

/// The slots of all the layers' outputs, for one image.
fn map_slots(network: &Network) -> usize {
    network.info().iter().map(|layer| slots_for(layer.shape.values())).sum()
}
