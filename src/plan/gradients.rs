//! What follows a backward pass: summing the shards' gradients, and stepping the weights.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Runner;
use super::execute::Memory;
use super::program::BufferId;
use super::schedule::Arena;
use crate::Result;
use crate::kernels::elementwise::{activate, add};
use crate::kernels::update::{Update, sum_of_squares};
use crate::memory::{Buffer, LANES, Slot, floats};
use crate::network::{Activation, Network, TensorId};
use crate::stages::{Direct, Part, Work};

/// Cycles to sum and step one slot of weights.
const UPDATE_CYCLES: usize = 12;

/// Processes that train one model together, each on a share of every batch.
///
/// Gradients, batch-norm statistics and losses all pass through these two sums.
pub trait Ranks: Sync {
    /// This process's number, and how many there are.
    fn place(&self) -> (usize, usize);
    /// Replaces `values` with their sum over all the processes.
    fn sum_floats(&self, values: &mut [f32]) -> Result<()>;
    /// The same in double precision.
    fn sum_doubles(&self, values: &mut [f64]) -> Result<()>;
}

/// Where a plan leaves a tensor's gradient.
#[derive(Clone, Copy)]
pub struct Gradient {
    pub tensor: TensorId,
    /// Each shard's own sums; `None` if it is written straight to the shared gradient.
    pub sums: Option<BufferId>,
}

/// A dense layer's weight gradient that is computed only during the update, which uses each piece
/// while it is in cache. It never passes through memory, where a large one spends most of its time.
pub struct Streamed {
    pub tensor: TensorId,
    pub stage: Arc<Direct>,
    /// The layer's input and the gradient at its output.
    pub maps: [BufferId; 2],
}

impl Gradient {
    /// A part of it as two terms, the second perhaps empty. Shards are added in their order.
    fn terms<'a>(&self, memory: &Memory<'a>, shards: usize, piece: &Piece) -> [&'a [Slot]; 2] {
        let Some(id) = self.sums else { return [piece.of(memory.arena(Arena::Gradients, 0)), &[]] };
        let term = |shard| &memory.slots(id, shard, &(0..0))[piece.within.clone()];
        for shard in 1..shards - 1 {
            add(memory.plan.engine.level, Activation::Linear, term(0), term(shard), term(0));
        }
        [term(0), if shards > 1 { term(shards - 1) } else { &[] }]
    }
}

/// One thread's slots of one tensor.
struct Piece {
    first: usize,
    within: Range<usize>,
}

impl Piece {
    fn of<'a>(&self, whole: &'a [Slot]) -> &'a [Slot] {
        &whole[self.first..][self.within.clone()]
    }
}

impl Runner {
    /// Divides every learned tensor between the threads.
    fn for_each_piece(
        &mut self,
        parameters: &Buffer,
        visit: impl Fn(&Memory, Gradient, usize, Piece) + Sync,
    ) {
        let images = self.images;
        let (memory, team) = self.split(parameters);
        let plan = memory.plan;
        let slots = |gradient: &Gradient| plan.network.tensors()[gradient.tensor].slots();
        let total: usize = plan.gradients.iter().map(|gradient| slots(gradient).len()).sum();
        let count = plan.engine.worth(plan.shards, total * UPDATE_CYCLES);
        team.run(count, &|| {}, &|index, _| {
            for gradient in &plan.gradients {
                let slots = slots(gradient);
                let piece =
                    Piece { first: slots.start, within: Part { index, count }.lines(slots.len()) };
                visit(&memory, *gradient, plan.busy_shards(images), piece);
            }
        });
    }

    /// Sums the gradients of the shards and of the ranks, and returns them in the parameters' layout.
    pub fn gather(&mut self, parameters: &Buffer, ranks: Option<&dyn Ranks>) -> Result<&[f32]> {
        let level = self.plan.engine.level;
        self.for_each_piece(parameters, |memory, gradient, shards, piece| {
            let total = piece.of(memory.arena(Arena::Gradients, 0));
            match gradient.terms(memory, shards, &piece) {
                _ if gradient.sums.is_none() => {}
                [only, []] => activate(level, Activation::Linear, only, total),
                [first, second] => add(level, Activation::Linear, first, second, total),
            }
        });
        if let Some(ranks) = ranks {
            let learned = learned_span(&self.plan.network, &self.plan.gradients);
            ranks.sum_floats(
                &mut self.gradients.values_mut()[learned.start * LANES..learned.end * LANES],
            )?;
        }
        Ok(self.gradients.values())
    }

    /// The length of the gathered gradient.
    pub fn gradient_norm(&mut self) -> f64 {
        let learned = learned_span(&self.plan.network, &self.plan.gradients);
        sum_of_squares(self.plan.engine.level, &self.gradients.slots()[learned]).sqrt()
    }

    /// Steps every learned tensor, from the shards' own gradients if the plan streams, and else
    /// from the gathered one.
    /// False if a weight would have stopped being finite.
    pub fn update(
        &mut self,
        parameters: &mut Buffer,
        moments: &mut [Buffer],
        update: impl Fn(TensorId) -> Update + Sync,
    ) -> bool {
        let (level, finite, moments) = (self.plan.engine.level, AtomicBool::new(true), &*moments);
        let step = |memory: &Memory, tensor: TensorId, piece: &Piece, terms: [&[Slot]; 2]| {
            let moment = |index: usize| {
                // SAFETY: the moments are borrowed exclusively, and pieces do not overlap.
                moments.get(index).map_or(&[][..], |all| piece.of(unsafe { all.share() }))
            };
            let weights = piece.of(memory.arena(Arena::Parameters, 0));
            if !update(tensor).apply(level, weights, terms, [0, 1, 2].map(moment)) {
                finite.store(false, Ordering::Relaxed);
            }
        };
        self.for_each_piece(parameters, |memory, gradient, shards, piece| {
            let sums = gradient.sums.filter(|_| memory.plan.goal.streaming);
            let terms = Gradient { sums, ..gradient }.terms(memory, shards, &piece);
            step(memory, gradient.tensor, &piece, terms);
        });
        let images = self.images;
        let (memory, team) = self.split(parameters);
        for Streamed { tensor, stage, maps } in &memory.plan.streamed {
            let (first, count) =
                (memory.plan.network.tensors()[*tensor].slots().start, memory.plan.shards);
            team.run(count, &|| {}, &|index, _| {
                let (part, scratch) = (Part { index, count }, memory.scratch(index));
                let work = Work { level, images, part, scratch, proceed: &|| true };
                let maps = maps.map(|id| memory.slots(id, index, &(0..images)));
                stage.stream_weight_gradient(&work, maps, |start, gradient| {
                    let piece = Piece { first, within: start..start + gradient.len() };
                    step(&memory, *tensor, &piece, [gradient, &[]]);
                });
            });
        }
        finite.into_inner()
    }

    /// Moves the running statistics a share of the way to those of the last batch.
    pub fn track_statistics(&mut self, parameters: &mut Buffer, share: f32) {
        let plan = self.plan.clone();
        for (stage, norm, coefficients) in &plan.norms {
            let statistics = stage.statistics(self.kept(*coefficients));
            for (tensor, batch) in [norm.mean, norm.variance].into_iter().zip(statistics) {
                let running = &parameters.slots()[plan.network.tensors()[tensor].slots()];
                for (running, batch) in floats(running).iter().zip(floats(batch)) {
                    let moved = running.get() + share * (batch.get() - running.get());
                    running.set(if moved.is_finite() { moved } else { running.get() });
                }
            }
        }
    }
}

/// The slots from the first learned tensor to the last. The gradient of those between is zero.
fn learned_span(network: &Network, gradients: &[Gradient]) -> Range<usize> {
    let slots = gradients.iter().map(|gradient| network.tensors()[gradient.tensor].slots());
    slots.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}
