//! Finds each buffer's slots during a run.

use std::ops::Range;
use std::sync::Mutex;

use crate::compile::{Arena, Band, Chain, Plan};
use crate::kernels::prefetch::Span;
use crate::memory::{Buffer, Slot, copy, doubles, floats};
use crate::program::BufferId;

/// Images that go through some steps together, within a phase's block that begins at `start`.
pub(super) struct Block {
    pub images: Range<usize>,
    pub start: usize,
}

/// The memory of a run, for all its threads.
#[derive(Clone, Copy)]
pub(super) struct Memory<'a> {
    pub plan: &'a Plan,
    pub parameters: &'a Buffer,
    pub derived: &'a Buffer,
    pub gradients: &'a Buffer,
    pub batch: &'a Buffer,
    pub shards: &'a [Buffer],
    /// For each shard, room to list what it will prefetch.
    pub spans: &'a [Mutex<Vec<Span>>],
}

impl<'a> Memory<'a> {
    pub fn arena(&self, arena: Arena, shard: usize) -> &'a [Slot] {
        let buffer = match arena {
            Arena::Parameters => self.parameters,
            Arena::Gradients => self.gradients,
            Arena::Derived => self.derived,
            Arena::Batch => self.batch,
            Arena::Shard => &self.shards[shard],
        };
        // SAFETY: a `Memory` is made only from a `Runner` borrowed exclusively, and its parameters
        // and derived weights are written only when those are borrowed exclusively too. Within a
        // phase each shard writes its own arena, and its own images or part of the others, which no
        // other shard reads until `Threads::run` has returned: `compile::check` has seen to that.
        unsafe { buffer.share() }
    }

    pub fn scratch(&self, shard: usize) -> &'a [Slot] {
        &self.arena(Arena::Shard, shard)[..self.plan.schedule.scratch]
    }

    /// A buffer's slots, for `images` if it holds maps.
    pub fn slots(&self, id: BufferId, shard: usize, images: &Range<usize>) -> &'a [Slot] {
        self.slots_in_block(id, shard, &Block { images: images.clone(), start: images.start })
    }

    /// The same for part of a phase's block.
    pub fn slots_in_block(&self, id: BufferId, shard: usize, block: &Block) -> &'a [Slot] {
        let images = &block.images;
        let place = self.plan.schedule.places[id.0];
        let (first, count) = match (place.per_image, place.arena) {
            (false, _) => (0, 1),
            (true, Arena::Shard) => {
                (if place.is_inner { 0 } else { images.start - block.start }, images.len())
            }
            (true, _) => (images.start, images.len()),
        };
        &self.arena(place.arena, shard)[place.offset + first * place.slots..][..count * place.slots]
    }

    /// The same during a band of a chain, for one `image` of the block.
    pub fn slots_in_band(
        &self,
        id: BufferId,
        shard: usize,
        block: &Block,
        image: usize,
        band: &Band,
    ) -> &'a [Slot] {
        let place = self.plan.schedule.places[id.0];
        if let Some((window, _)) = place.window {
            let start = place.offset - band.windows[window].slots.start;
            return &self.arena(Arena::Shard, shard)[start..][..place.slots];
        }
        let all = self.slots_in_block(id, shard, block);
        if place.per_image { &all[image * place.slots..][..place.slots] } else { all }
    }

    /// Moves the rows that a band still needs from the one `before` to the start of their windows.
    pub fn shift_windows(&self, shard: usize, chain: &Chain, [before, band]: [&Band; 2]) {
        for ((id, old), new) in chain.sliding.iter().zip(&before.windows).zip(&band.windows) {
            if new.carried > 0 && new.slots.start > old.slots.start {
                let window =
                    &self.arena(Arena::Shard, shard)[self.plan.schedule.places[id.0].offset..];
                let kept = &window[new.slots.start - old.slots.start..][..new.carried];
                copy(floats(kept), floats(window));
            }
        }
    }

    /// Between phases: adds the other shards' doubles to the first shard's, in order.
    pub fn reduce(&self, id: BufferId, images: &Range<usize>) {
        for shard in 1..self.plan.busy_shards(images.len()) {
            let [totals, others] = [0, shard].map(|shard| doubles(self.slots(id, shard, images)));
            for (total, other) in totals.iter().zip(others) {
                total.update(|total| total + other.get());
            }
        }
    }
}
