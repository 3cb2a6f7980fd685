//! Chooses how many images a shard takes through a phase's steps at a time.
//!
//! Few images keep their maps in cache, and many share the cost of fetching weights. A deep
//! network wants both: its first layers have large maps, and its last ones large weights. So a
//! stretch of steps may take several small blocks together.

use std::collections::BTreeSet;
use std::ops::Range;

use super::allocator::Life;
use crate::program::{BufferSpec, CACHE_SLOTS, Cost, Mode, Step, Storage};

/// A block grows, even out of the cache, until its fixed costs are under one part in this many.
const AMORTIZED: usize = 24;
/// But not beyond this many slots of maps.
const BLOCK_SLOTS: usize = 32 * CACHE_SLOTS;
/// The most slots of maps that wait for a stretch to have all its images: 64 MB.
const WAITING_SLOTS: usize = 1 << 21;

/// Neighbouring steps that take the same number of images at a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Stretch {
    pub steps: Range<usize>,
    pub block: usize,
}

pub(super) struct Blocking<'a> {
    pub steps: &'a [Step],
    pub buffers: &'a [BufferSpec],
    pub lives: &'a [Option<Life>],
    /// Whether to make three stretches whatever they cost.
    pub forced: bool,
}

impl Blocking<'_> {
    /// Covers a phase's `steps`, for a shard of so many `images`.
    pub fn stretches(&self, steps: Range<usize>, cost: Cost, images: usize) -> Vec<Stretch> {
        if self.forced {
            let third = steps.len() / 3;
            return around(steps.clone(), steps.start + third..steps.end - third, 1, images.min(3));
        }
        let slots = self.map_slots(steps.clone()).max(1);
        let wanted = (AMORTIZED * cost.call).div_ceil(cost.image.max(1)).min(images);
        let block = (CACHE_SLOTS / slots).max(wanted.min(BLOCK_SLOTS / slots)).clamp(1, images);
        let larger = (1..=5)
            .map(|doublings| (block << doublings).min(images))
            .filter(|&larger| larger > block);
        let options =
            larger.map(|larger| (self.best_stretch(steps.clone(), block, larger), larger));
        let fitting = options.filter(|((_, inner), larger)| {
            self.waiting_slots(&steps, inner) * larger <= WAITING_SLOTS
        });
        // A block is already the best if its maps are near the cache's size, or its images many.
        let is_starved = slots * block > 8 * CACHE_SLOTS && block <= 4;
        match fitting.max_by_key(|((gain, _), _)| *gain).filter(|_| is_starved) {
            Some(((gain, inner), larger)) if gain > cost.image / 100 => {
                around(steps, inner, block, larger)
            }
            _ => vec![Stretch { steps, block }],
        }
    }

    /// One image's slots in the maps that some steps use.
    fn map_slots(&self, steps: Range<usize>) -> usize {
        let steps = &self.steps[steps];
        let overwritten: BTreeSet<_> =
            steps.iter().filter_map(|step| Some(step.in_place?[1])).collect();
        let used: BTreeSet<_> = steps.iter().flat_map(Step::buffers).collect();
        let specs = used.difference(&overwritten).map(|id| &self.buffers[id.0]);
        specs.filter(|spec| spec.storage == Storage::Maps).map(|spec| spec.slots).sum()
    }

    /// The steps that gain most from a `larger` block, and the cycles that an image gains.
    fn best_stretch(
        &self,
        steps: Range<usize>,
        block: usize,
        larger: usize,
    ) -> (usize, Range<usize>) {
        let (mut best, mut start, mut total) =
            ((0, steps.start..steps.start), steps.start, 0_usize);
        for index in steps.filter(|&index| self.steps[index].mode == Mode::ByImage) {
            // Among so many others, a step's weights come from further away than it reckons.
            let call = 2 * self.steps[index].cost.call;
            let slots = self.map_slots(index..index + 1);
            let spill = if slots * larger > 2 * CACHE_SLOTS { slots } else { 0 };
            total = (total + call / block - call / larger).saturating_sub(spill);
            if total == 0 {
                start = index + 1;
            } else if total > best.0 {
                best = (total, start..index + 1);
            }
        }
        best
    }

    /// One image's slots in the maps of a phase that are alive at either end of the `inner` steps.
    fn waiting_slots(&self, phase: &Range<usize>, inner: &Range<usize>) -> usize {
        let waits = |life: &Life| {
            let crosses = |edge: usize| *life.start() < edge && edge <= *life.end();
            phase.contains(life.start()) && (crosses(inner.start) || crosses(inner.end))
        };
        let maps =
            self.buffers.iter().zip(self.lives).filter(|(spec, _)| spec.storage == Storage::Maps);
        maps.filter(|(_, life)| life.as_ref().is_some_and(waits)).map(|(spec, _)| spec.slots).sum()
    }
}

fn around(steps: Range<usize>, inner: Range<usize>, block: usize, larger: usize) -> Vec<Stretch> {
    let parts =
        [(steps.start..inner.start, block), (inner.clone(), larger), (inner.end..steps.end, block)];
    parts
        .into_iter()
        .filter(|(steps, _)| !steps.is_empty())
        .map(|(steps, block)| Stretch { steps, block })
        .collect()
}
