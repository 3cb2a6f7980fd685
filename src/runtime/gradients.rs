//! What follows a backward pass: summing the shards' gradients, and stepping the weights.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Runner;
use super::arenas::Memory;
use crate::Result;
use crate::compile::{Arena, Plan};
use crate::graph::{Nonlinearity, TensorId};
use crate::kernels::elementwise::{activate, add};
use crate::kernels::update::{Update, sum_of_squares};
use crate::memory::{Buffer, LANES, Slot, floats, slots_for};
use crate::program::{Gradient, Ranks, Streamed, Tracked, Work};

/// Cycles to sum and step one slot of weights.
const UPDATE_CYCLES: usize = 12;

impl Gradient {
    /// A part of it as two terms, the second perhaps empty. Shards are added in their order.
    fn terms<'a>(&self, memory: &Memory<'a>, shards: usize, piece: &Piece) -> [&'a [Slot]; 2] {
        let Some(id) = self.sums else { return [piece.of(memory.arena(Arena::Gradients, 0)), &[]] };
        let term = |shard| &memory.slots(id, shard, &(0..0))[piece.within.clone()];
        for shard in 1..shards - 1 {
            add(memory.plan.engine.level, Nonlinearity::NONE, term(0), term(shard), term(0));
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
        let (memory, threads) = self.split(parameters);
        let plan = memory.plan;
        let slots = |gradient: &Gradient| plan.network.tensors()[gradient.tensor].slots();
        let total: usize =
            plan.results.gradients.iter().map(|gradient| slots(gradient).len()).sum();
        let count = plan.engine.worth(plan.shards, total * UPDATE_CYCLES);
        let busy_shards = plan.busy_shards(images);
        threads.run_once(count, &|part| {
            for gradient in &plan.results.gradients {
                let slots = slots(gradient);
                let piece = Piece { first: slots.start, within: part.lines(slots.len()) };
                plan.engine.timed("update", || visit(&memory, *gradient, busy_shards, piece));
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
                [only, []] => activate(level, Nonlinearity::NONE, only, total),
                [first, second] => add(level, Nonlinearity::NONE, first, second, total),
            }
        });
        if let Some(ranks) = ranks {
            let learned = learned_span(&self.plan);
            ranks.sum_floats(
                &mut self.gradients.values_mut()[learned.start * LANES..learned.end * LANES],
            )?;
        }
        Ok(self.gradients.values())
    }

    /// The length of the gathered gradient.
    pub fn gradient_norm(&mut self) -> f64 {
        let learned = learned_span(&self.plan);
        sum_of_squares(self.plan.engine.level, &self.gradients.slots()[learned]).sqrt()
    }

    /// Steps every learned tensor, from the shards' own gradients if the plan streams, and else
    /// from the gathered one. It starts from any `previous` weights, and else from `parameters`.
    /// False if a weight would have stopped being finite.
    pub fn update(
        &mut self,
        previous: Option<&Buffer>,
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
            let to = piece.of(memory.arena(Arena::Parameters, 0));
            // SAFETY: they are only read.
            let from = previous.map_or(to, |all| piece.of(unsafe { all.share() }));
            if !update(tensor).apply(level, [from, to], terms, [0, 1, 2].map(moment)) {
                finite.store(false, Ordering::Relaxed);
            }
        };
        self.for_each_piece(parameters, |memory, gradient, shards, piece| {
            let sums = gradient.sums.filter(|_| memory.plan.options.streaming);
            let terms = Gradient { sums, ..gradient }.terms(memory, shards, &piece);
            step(memory, gradient.tensor, &piece, terms);
        });
        let images = self.images;
        let (memory, threads) = self.split(parameters);
        for Streamed { tensor, maps, stream } in &memory.plan.results.streamed {
            let (first, count) =
                (memory.plan.network.tensors()[*tensor].slots().start, memory.plan.shards);
            threads.run_once(count, &|part| {
                let scratch = memory.scratch(part.index);
                let work = Work { part, ..Work::new(level, images, scratch) };
                let maps = maps.map(|id| memory.slots(id, part.index, &(0..images)));
                memory.plan.engine.timed("streamed update", || {
                    stream(&work, maps, &mut |start, gradient| {
                        let piece = Piece { first, within: start..start + gradient.len() };
                        step(&memory, *tensor, &piece, [gradient, &[]]);
                    })
                });
            });
        }
        finite.into_inner()
    }

    /// Moves each batch norm's running statistics towards those of the last batch, by the `share`
    /// of the way that its momentum gives.
    pub fn track_statistics(
        &mut self,
        previous: Option<&Buffer>,
        parameters: &mut Buffer,
        share: impl Fn(f32) -> f32,
    ) {
        let plan = self.plan.clone();
        for Tracked { statistics, batch } in &plan.results.tracked {
            let (share, channels) =
                (share(statistics.momentum), plan.network.tensors()[statistics.mean].count());
            let rows = self.kept(*batch).chunks(slots_for(channels));
            for (tensor, batch) in [statistics.mean, statistics.variance].into_iter().zip(rows) {
                let slots = plan.network.tensors()[tensor].slots();
                if let Some(previous) = previous {
                    let values = slots.start * LANES..slots.end * LANES;
                    parameters.values_mut()[values.clone()]
                        .copy_from_slice(&previous.values()[values]);
                }
                let running = &parameters.slots()[slots];
                for (running, batch) in floats(running).iter().zip(floats(batch)) {
                    let moved = running.get() + share * (batch.get() - running.get());
                    running.set(if moved.is_finite() { moved } else { running.get() });
                }
            }
        }
    }
}

/// The slots from the first learned tensor to the last. The gradient of those between is zero.
fn learned_span(plan: &Plan) -> Range<usize> {
    let slots = plan.learned().map(|tensor| plan.network.tensors()[tensor].slots());
    slots.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}
