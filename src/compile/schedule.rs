//! Cuts a program into phases, and gives each buffer a place.
//!
//! Maps that live within one phase need room for only a block of images, in each shard's own
//! memory, where they stay in cache. Maps that cross phases need room for the whole batch.
//! Buffers whose lives do not overlap share their room.

use std::ops::Range;

use super::allocator::{Allocator, Life};
use super::blocking::{Blocking, Stretch};
use super::chain::Chain;
use super::chaining::Chaining;
use super::prefetching::far_operands;
use crate::program::{BufferId, BufferSpec, Cost, Engine, Mode, Path, Program, Step, Storage};

/// The steps between two barriers.
pub struct Phase {
    pub mode: Mode,
    pub steps: Range<usize>,
    pub cost: Cost,
    /// The most images that a shard takes through the steps at a time.
    pub block: usize,
    /// Its steps again. A stretch with a smaller block repeats until it has done the phase's.
    pub stretches: Vec<Stretch>,
    /// Those of its steps that go band by band. In parts, one chain is the whole phase.
    pub chains: Vec<Chain>,
    /// For each of its steps, the operands to fetch ahead of it. Empty if none has any.
    pub prefetched: Vec<Vec<BufferId>>,
    /// Sums that start here.
    pub cleared: Vec<BufferId>,
}

impl Phase {
    pub fn stretch_at(&self, step: usize) -> &Stretch {
        self.stretches
            .iter()
            .find(|stretch| stretch.steps.contains(&step))
            .expect("it has that step")
    }

    pub fn chain_at(&self, step: usize) -> Option<&Chain> {
        self.chains.iter().find(|chain| chain.steps.contains(&step))
    }

    /// For maps that are used only within this phase: the images that they need room for, and the
    /// steps for which that room is busy.
    pub(super) fn local_room(&self, life: &Life) -> (usize, Life) {
        let [first, last] = [life.start(), life.end()].map(|&step| self.stretch_at(step));
        if first == last {
            return (first.block, life.clone());
        }
        let start = if first.block < self.block { first.steps.start } else { *life.start() };
        let end = if last.block < self.block { last.steps.end - 1 } else { *life.end() };
        (self.block, start..=end)
    }
}

/// The allocations that a run uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
    /// Whether maps in a shard's arena have room for only one of the smaller blocks of their phase.
    pub is_inner: bool,
    /// For maps in a sliding window: its number in their chain, and its slots.
    pub window: Option<(usize, usize)>,
}

/// A program ready to run.
pub struct Schedule {
    pub steps: Vec<Step>,
    pub phases: Vec<Phase>,
    pub buffers: Vec<BufferSpec>,
    pub places: Vec<Place>,
    /// The most images in a run.
    pub batch: usize,
    /// Whether any step in parts adds to a shard's own sums. Every shard then takes part in every
    /// phase, even with no images.
    pub sums_in_parts: bool,
    /// Slots at the start of each shard's arena.
    pub scratch: usize,
    pub derived_slots: usize,
    pub batch_slots: usize,
    pub shard_slots: usize,
}

impl Schedule {
    /// Schedules for batches of up to `batch` images in `shards` shards.
    pub fn new(program: Program, batch: usize, shards: usize, engine: &Engine) -> Self {
        let Program { buffers, mut steps, scratch } = program;
        steps.sort_by_key(|step| match step.mode {
            Mode::Setup => 0,
            Mode::Prepare(number) => 1 + number,
            _ => usize::MAX,
        });
        let scratch = steps.iter().map(|step| step.scratch).fold(scratch, usize::max);
        let in_parts = steps.iter().filter(|step| step.mode == Mode::InParts);
        let sums_in_parts =
            in_parts.flat_map(Step::buffers).any(|id| buffers[id.0].storage == Storage::Sums);
        let unused = Place {
            arena: Arena::Parameters,
            offset: 0,
            slots: 0,
            per_image: false,
            is_inner: false,
            window: None,
        };
        let places = vec![unused; buffers.len()];
        let mut schedule = Self {
            steps,
            phases: Vec::new(),
            buffers,
            places,
            batch,
            sums_in_parts,
            scratch,
            derived_slots: 0,
            batch_slots: 0,
            shard_slots: 0,
        };
        let (steps, buffers, lives) = (&schedule.steps, &schedule.buffers, &schedule.uses());
        let blocking = Blocking { steps, buffers, lives, forced: engine.forces(Path::Stretches) };
        let chaining = Chaining { steps, buffers, lives, forced: engine.forces(Path::Bands) };
        let mut phases = cut(steps, |run| chaining.chains(run, shards));
        for phase in &mut phases {
            phase.stretches =
                blocking.stretches(phase.steps.clone(), phase.cost, batch.div_ceil(shards));
            phase.block = phase.stretches.iter().map(|stretch| stretch.block).max().unwrap_or(1);
            for stretch in phase.stretches.iter().filter(|_| phase.mode == Mode::ByImage) {
                phase.chains.extend(chaining.chains(stretch.steps.clone(), 1));
            }
        }
        schedule.phases = phases;
        schedule.place_buffers();
        let far = far_operands(&schedule, batch.div_ceil(shards));
        for phase in schedule.phases.iter_mut().filter(|phase| phase.mode == Mode::ByImage) {
            let far = &far[phase.steps.clone()];
            if far.iter().any(|operands| !operands.is_empty()) {
                phase.prefetched = far.to_vec();
            }
        }
        schedule
    }

    /// The first and the last step that use each buffer.
    pub(super) fn uses(&self) -> Vec<Option<Life>> {
        let mut lives: Vec<Option<Life>> = vec![None; self.buffers.len()];
        for (time, step) in self.steps.iter().enumerate() {
            for id in step.buffers() {
                lives[id.0] = Some(lives[id.0].as_ref().map_or(time, |life| *life.start())..=time);
            }
        }
        lives
    }

    /// The steps for which each buffer is busy. A chain's steps take turns, so all that they use is
    /// busy throughout, but for a window that carries nothing from band to band.
    pub(super) fn lives(&self) -> Vec<Option<Life>> {
        let mut lives = self.uses();
        for chain in self.phases.iter().flat_map(|phase| &phase.chains) {
            let (start, end) = chain.span().into_inner();
            for id in chain.steps.iter().flat_map(|&step| self.steps[step].buffers()) {
                let window = chain.sliding.iter().position(|&sliding| sliding == id);
                if window.is_none_or(|window| chain.held(window).any(|held| held.carried > 0)) {
                    let life = lives[id.0].take();
                    lives[id.0] = life.map(|life| start.min(*life.start())..=end.max(*life.end()));
                }
            }
        }
        lives
    }

    /// The phase that holds a step.
    pub(super) fn phase_at(&self, step: usize) -> usize {
        self.phases.partition_point(|phase| phase.steps.end <= step)
    }

    fn place_buffers(&mut self) {
        let (lives, mut windows, mut margin) = (self.lives(), vec![None; self.buffers.len()], 0);
        for chain in self.phases.iter().flat_map(|phase| &phase.chains) {
            for (window, id) in chain.sliding.iter().enumerate() {
                let room = chain.held(window).map(|held| held.slots.len()).max();
                windows[id.0] = Some((window, room.unwrap_or(0)));
                // Steps see a whole image, laid so that their rows fall in the window. The rest
                // of it is never touched, but must lie within the arena.
                margin = margin.max(self.buffers[id.0].slots);
            }
        }
        let [mut derived, mut whole, mut shard] =
            [0, 0, self.scratch.max(margin)].map(Allocator::after);
        let mut order: Vec<_> =
            (0..lives.len()).filter_map(|id| Some((id, lives[id].clone()?))).collect();
        order.sort_by_key(|(_, life)| *life.start());
        for (id, life) in order {
            let BufferSpec { storage, slots, kept } = self.buffers[id];
            let [first, last] = [life.start(), life.end()].map(|&time| self.phase_at(time));
            // Shards go at their own pace, so what they share is busy for whole phases.
            let end = if kept { usize::MAX } else { self.phases[last].steps.end - 1 };
            let through_phases = self.phases[first].steps.start..=end;
            let local = first == last && !kept && self.phases[first].mode == Mode::ByImage;
            let mut is_inner = false;
            let (arena, offset) = match storage {
                Storage::Parameters(offset) => (Arena::Parameters, offset),
                Storage::Gradients(offset) => (Arena::Gradients, offset),
                Storage::Derived => (Arena::Derived, derived.take(slots, 0..=usize::MAX)),
                Storage::Shared => (Arena::Batch, whole.take(slots, 0..=usize::MAX)),
                Storage::Own => (Arena::Shard, shard.take(slots, through_phases)),
                Storage::Sums => {
                    self.phases[first].cleared.push(BufferId(id));
                    (Arena::Shard, shard.take(slots, through_phases))
                }
                Storage::Maps if windows[id].is_some() => {
                    (Arena::Shard, shard.take(windows[id].map_or(0, |(_, room)| room), life))
                }
                Storage::Maps => {
                    let (arena, allocator, (images, life_there)) = match local {
                        true => (Arena::Shard, &mut shard, self.phases[first].local_room(&life)),
                        false => (Arena::Batch, &mut whole, (self.batch, through_phases)),
                    };
                    is_inner = local && images < self.phases[first].block;
                    let dying = self.steps[*life.start()].in_place.filter(|[input, output]| {
                        let last_use = lives[input.0].as_ref().map(Life::end);
                        let dies = last_use == Some(life.start()) && !self.buffers[input.0].kept;
                        let place = self.places[input.0];
                        let alike = (place.arena, place.is_inner) == (arena, is_inner);
                        output.0 == id && dies && alike && place.window.is_none()
                    });
                    let offset = match dying {
                        Some([input, _]) => {
                            allocator.claim(self.places[input.0].offset, slots * images, life_there)
                        }
                        None => allocator.take(slots * images, life_there),
                    };
                    (arena, offset)
                }
            };
            let (per_image, window) = (storage == Storage::Maps, windows[id]);
            self.places[id] = Place { arena, offset, slots, per_image, is_inner, window };
        }
        [self.derived_slots, self.batch_slots, self.shard_slots] =
            [derived.end, whole.end, shard.end + margin];
    }
}

/// Joins neighbours that need no barrier between them. `chains` finds those among steps in parts.
fn cut(steps: &[Step], chains: impl Fn(Range<usize>) -> Vec<Chain>) -> Vec<Phase> {
    let (mut in_parts, mut start) = (Vec::new(), 0);
    for run in steps.chunk_by(|a, b| a.mode == b.mode) {
        if run[0].mode == Mode::InParts {
            in_parts.extend(chains(start..start + run.len()));
        }
        start += run.len();
    }
    let (mut phases, mut in_parts) = (Vec::<Phase>::new(), in_parts.into_iter().peekable());
    for (time, step) in steps.iter().enumerate() {
        let around = matches!(step.mode, Mode::BeforeImages | Mode::AfterImages);
        let mode = if around { Mode::ByImage } else { step.mode };
        let joins = matches!(mode, Mode::ByImage | Mode::Prepare(_))
            || phases.last().is_some_and(|phase| phase.chain_at(time).is_some());
        if !joins || phases.last().is_none_or(|phase| phase.mode != mode) {
            phases.push(Phase {
                mode,
                steps: time..time,
                cost: Cost::default(),
                block: 1,
                stretches: Vec::new(),
                chains: Vec::from_iter(in_parts.next_if(|chain| chain.steps[0] == time)),
                prefetched: Vec::new(),
                cleared: Vec::new(),
            });
        }
        let phase = phases.last_mut().expect("there is one by now");
        phase.steps.end += 1;
        if !around {
            phase.cost = Cost {
                image: phase.cost.image + step.cost.image,
                call: phase.cost.call + step.cost.call,
            };
        }
    }
    phases
}
