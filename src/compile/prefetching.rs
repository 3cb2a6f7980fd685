//! Finds the operands that will have left the cache by the time that a step needs them.

use super::schedule::Schedule;
use crate::kernels::prefetch::LEAD;
use crate::memory::PANEL_SLOTS;
use crate::program::{BufferId, CACHE_SLOTS, Step, Storage};

/// Slots of other traffic after which maps are no longer near.
const FAR_SLOTS: usize = 8 * CACHE_SLOTS;

/// For each step, the operands that are worth fetching ahead of it, for a shard of so many `images`.
pub(super) fn far_operands(schedule: &Schedule, images: usize) -> Vec<Vec<BufferId>> {
    let Schedule { steps, buffers, phases, .. } = schedule;
    let slots = |step: &Step| step.buffers().map(|id| buffers[id.0].slots).sum::<usize>();
    // The slots that one image has touched before each step.
    let mut clock = vec![0];
    for step in steps {
        clock.push(clock[clock.len() - 1] + if step.works_on_maps() { slots(step) } else { 0 });
    }
    let between = |first: usize, last: usize| {
        let [from, to] = [first, last].map(|step| &phases[schedule.phase_at(step)].steps);
        match from == to {
            true => clock[last] - clock[first + 1].min(clock[last]),
            // An average image has half of the shard's others between its turns in two phases.
            false => (clock[to.end] - clock[from.start]) * images / 2,
        }
    };
    let (lives, mut previous) = (schedule.uses(), vec![None; buffers.len()]);
    let mut far_of = |(index, step): (usize, &Step)| {
        let phase = &phases[schedule.phase_at(index)].steps;
        let is_far = |id: &BufferId| match buffers[id.0].storage {
            Storage::Maps if schedule.places[id.0].window.is_some() => false,
            // A short-lived buffer reuses memory that is still in cache.
            Storage::Maps => match previous[id.0].replace(index) {
                Some(earlier) => between(earlier, index) > FAR_SLOTS,
                None => {
                    lives[id.0].as_ref().is_some_and(|life| between(index, *life.end()) > FAR_SLOTS)
                }
            },
            // A product fetches the rest of a large kernel for itself.
            _ => {
                buffers[id.0].slots <= 4 * LEAD * PANEL_SLOTS
                    && clock[phase.end] - clock[phase.start] > FAR_SLOTS
            }
        };
        step.buffers().filter(is_far).collect()
    };
    steps.iter().enumerate().map(&mut far_of).collect()
}
