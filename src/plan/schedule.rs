//! Cuts a program into phases, and gives each buffer a place.
//!
//! Maps that live within one phase need room for only a block of images, in each shard's own
//! memory, where they stay in cache. Maps that cross phases need room for the whole batch.
//! Buffers whose lives do not overlap share their room.

use std::ops::{Range, RangeInclusive};

use super::program::{BufferId, BufferSpec, Op, Program, Spread, Storage};
use crate::memory::PANEL_SLOTS;
use crate::stages::{CACHE_SLOTS, Cost};

/// A block grows, even out of the cache, until its fixed costs are under one part in this many.
const AMORTIZED: usize = 24;
/// But not beyond this many slots of maps.
const BLOCK_SLOTS: usize = 32 * CACHE_SLOTS;
/// Between buffers, so that equal sizes do not put them all in the same cache sets.
const GAP: usize = 5 * PANEL_SLOTS;

/// Operations between two points at which all threads meet.
pub struct Phase {
    pub spread: Spread,
    pub ops: Range<usize>,
    pub cost: Cost,
    /// The most images that a shard takes through the operations at a time.
    pub block: usize,
    /// Sums that start here.
    pub cleared: Vec<BufferId>,
}

/// The allocations that a run uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arena {
    Parameters,
    Gradients,
    Derived,
    Batch,
    Shard,
}

/// Where a buffer is.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub arena: Arena,
    pub offset: usize,
    /// In all, or for each image.
    pub slots: usize,
    pub per_image: bool,
}

/// A program ready to run.
pub struct Schedule {
    pub ops: Vec<Op>,
    pub phases: Vec<Phase>,
    pub places: Vec<Place>,
    /// Slots at the start of each shard's arena.
    pub scratch: usize,
    pub derived_slots: usize,
    pub batch_slots: usize,
    pub shard_slots: usize,
}

impl Schedule {
    /// Schedules for batches of up to `batch` images in `shards` shards.
    pub fn new(program: Program, batch: usize, shards: usize) -> Self {
        let Program { buffers, mut ops, scratch } = program;
        ops.sort_by_key(|op| match op.spread {
            Spread::Setup => 0,
            Spread::Rearrange => 1,
            Spread::Prepare => 2,
            _ => 3,
        });
        let mut phases = cut(&ops);
        for phase in &mut phases {
            phase.block = block_size(phase.cost, &ops[phase.ops.clone()], &buffers)
                .min(batch.div_ceil(shards));
        }
        let mut lives: Vec<Option<RangeInclusive<usize>>> = vec![None; buffers.len()];
        for (time, op) in ops.iter().enumerate() {
            for id in &op.buffers {
                lives[id.0] = Some(lives[id.0].as_ref().map_or(time, |life| *life.start())..=time);
            }
        }

        let scratch = ops.iter().map(|op| op.scratch).fold(scratch, usize::max);
        let [mut derived, mut whole, mut shard] = [0, 0, scratch].map(Allocator::after);
        let unused = Place { arena: Arena::Parameters, offset: 0, slots: 0, per_image: false };
        let mut places = vec![unused; buffers.len()];
        let mut order: Vec<_> =
            (0..buffers.len()).filter_map(|id| Some((id, lives[id].clone()?))).collect();
        order.sort_by_key(|(_, life)| *life.start());
        for (id, life) in order {
            let BufferSpec { storage, slots, kept } = buffers[id];
            let [first, last] = [life.start(), life.end()]
                .map(|&time| phases.partition_point(|phase| phase.ops.end <= time));
            // Shards go at their own pace, so what they share is busy for whole phases.
            let through_phases =
                phases[first].ops.start..=if kept { usize::MAX } else { phases[last].ops.end - 1 };
            let local = first == last && !kept && phases[first].spread == Spread::Images;
            let (arena, offset) = match storage {
                Storage::Parameters(offset) => (Arena::Parameters, offset),
                Storage::Gradients(offset) => (Arena::Gradients, offset),
                Storage::Derived => (Arena::Derived, derived.take(slots, 0..=usize::MAX)),
                Storage::Shared => (Arena::Batch, whole.take(slots, 0..=usize::MAX)),
                Storage::Own => (Arena::Shard, shard.take(slots, through_phases)),
                Storage::Sums => {
                    phases[first].cleared.push(BufferId(id));
                    (Arena::Shard, shard.take(slots, through_phases))
                }
                Storage::Maps => {
                    let (arena, allocator, images, life_there) = match local {
                        true => (Arena::Shard, &mut shard, phases[first].block, life.clone()),
                        false => (Arena::Batch, &mut whole, batch, through_phases),
                    };
                    let dying = ops[*life.start()].in_place.filter(|[input, output]| {
                        let last_use = lives[input.0].as_ref().map(RangeInclusive::end);
                        let dies = last_use == Some(life.start()) && !buffers[input.0].kept;
                        output.0 == id && dies && places[input.0].arena == arena
                    });
                    let offset = match dying {
                        Some([input, _]) => {
                            allocator.claim(places[input.0].offset, slots * images, life_there)
                        }
                        None => allocator.take(slots * images, life_there),
                    };
                    (arena, offset)
                }
            };
            places[id] = Place { arena, offset, slots, per_image: storage == Storage::Maps };
        }
        let [derived_slots, batch_slots, shard_slots] = [derived.end, whole.end, shard.end];
        Self { ops, phases, places, scratch, derived_slots, batch_slots, shard_slots }
    }
}

/// Joins neighbours that need no meeting between them.
fn cut(ops: &[Op]) -> Vec<Phase> {
    let mut phases: Vec<Phase> = Vec::new();
    for (time, op) in ops.iter().enumerate() {
        let around = matches!(op.spread, Spread::BeforeImages | Spread::AfterImages);
        let spread = if around { Spread::Images } else { op.spread };
        let joins = matches!(spread, Spread::Images | Spread::Rearrange | Spread::Prepare);
        if !joins || phases.last().is_none_or(|phase| phase.spread != spread) {
            phases.push(Phase {
                spread,
                ops: time..time,
                cost: Cost::default(),
                block: 1,
                cleared: Vec::new(),
            });
        }
        let phase = phases.last_mut().expect("there is one by now");
        phase.ops.end += 1;
        if !around {
            phase.cost = Cost {
                image: phase.cost.image + op.cost.image,
                call: phase.cost.call + op.cost.call,
            };
        }
    }
    phases
}

fn block_size(cost: Cost, ops: &[Op], buffers: &[BufferSpec]) -> usize {
    let overwritten =
        |id: &BufferId| ops.iter().any(|op| op.in_place.is_some_and(|[_, output]| output == *id));
    let mut maps: Vec<_> = ops
        .iter()
        .flat_map(|op| &op.buffers)
        .filter(|id| buffers[id.0].storage == Storage::Maps)
        .collect();
    maps.sort_by_key(|id| id.0);
    maps.dedup();
    let slots = maps
        .iter()
        .filter(|id| !overwritten(id))
        .map(|id| buffers[id.0].slots)
        .sum::<usize>()
        .max(1);
    let amortized = (AMORTIZED * cost.call).div_ceil(cost.image.max(1));
    (CACHE_SLOTS / slots).max(amortized.min(BLOCK_SLOTS / slots)).max(1)
}

/// Hands out the lowest room that is free for the whole of a life.
struct Allocator {
    start: usize,
    end: usize,
    /// Room and life, sorted by where the room starts.
    taken: Vec<(Range<usize>, RangeInclusive<usize>)>,
}

impl Allocator {
    fn after(slots: usize) -> Self {
        let start = Self::padded(slots);
        Self { start, end: start, taken: Vec::new() }
    }

    fn padded(slots: usize) -> usize {
        slots.next_multiple_of(PANEL_SLOTS) + GAP
    }

    fn take(&mut self, slots: usize, life: RangeInclusive<usize>) -> usize {
        let mut offset = self.start;
        for (room, other) in &self.taken {
            let together = other.start() <= life.end() && life.start() <= other.end();
            if together && room.start < offset + Self::padded(slots) {
                offset = offset.max(room.end);
            }
        }
        self.claim(offset, slots, life)
    }

    fn claim(&mut self, offset: usize, slots: usize, life: RangeInclusive<usize>) -> usize {
        let room = offset..offset + Self::padded(slots);
        self.end = self.end.max(room.end);
        let index = self.taken.partition_point(|(other, _)| other.start < offset);
        self.taken.insert(index, (room, life));
        offset
    }
}
