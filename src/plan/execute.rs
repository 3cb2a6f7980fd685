//! Runs a plan's phases.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::program::{BufferId, Op, Spread};
use super::schedule::{Arena, Phase};
use super::team::Team;
use super::{Feed, Plan, Ranks, Watch};
use crate::Result;
use crate::memory::{Buffer, Slot, clear, doubles};
use crate::stages::{Part, Work, pieces};

/// An operation after which it is worth seeing whether the caller is due a report.
const LONG_CYCLES: usize = 100_000;

/// One batch.
pub struct Call<'a> {
    /// Where its samples come from.
    pub feed: &'a Feed<'a>,
    /// The positions in the feed that this process computes.
    pub positions: Range<usize>,
    /// Its images, counting those of other ranks.
    pub total_images: usize,
    /// Multiplies each sample's gradient: one over the batch's weight.
    pub loss_scale: f32,
    /// The other processes that share it.
    pub ranks: Option<&'a dyn Ranks>,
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
        // phase each shard writes its own arena, and its own images or part of the others, which
        // no other shard reads until `Team::run` has returned.
        unsafe { buffer.share() }
    }

    pub fn scratch(&self, shard: usize) -> &'a [Slot] {
        &self.arena(Arena::Shard, shard)[..self.plan.schedule.scratch]
    }

    /// A buffer's slots, for `images` if it holds maps.
    pub fn slots(&self, id: BufferId, shard: usize, images: &Range<usize>) -> &'a [Slot] {
        let place = self.plan.schedule.places[id.0];
        let (first, count) = match (place.per_image, place.arena) {
            (false, _) => (0, 1),
            (true, Arena::Shard) => (0, images.len()),
            (true, _) => (images.start, images.len()),
        };
        &self.arena(place.arena, shard)[place.offset + first * place.slots..][..count * place.slots]
    }
}

/// What an operation is given: its work, and the way to its buffers and samples.
pub struct Task<'a> {
    pub work: Work<'a>,
    call: Option<&'a Call<'a>>,
    memory: Memory<'a>,
    shard: usize,
    images: Range<usize>,
    stopped: &'a AtomicBool,
}

impl<'a> Task<'a> {
    pub fn slots(&self, id: BufferId) -> &'a [Slot] {
        self.memory.slots(id, self.shard, &self.images)
    }

    /// The batch. Setup has none.
    pub fn call(&self) -> &'a Call<'a> {
        self.call.expect("only setup runs without a batch")
    }

    /// The positions in the feed of this block's images.
    pub fn positions(&self) -> Range<usize> {
        let first = self.call().positions.start;
        first + self.images.start..first + self.images.end
    }

    /// Between phases: adds the other shards' doubles to the first shard's, in order.
    pub fn sum_shards(&self, id: BufferId) {
        for shard in 1..self.memory.plan.busy_shards(self.images.len()) {
            let others = doubles(self.memory.slots(id, shard, &self.images));
            for (total, other) in doubles(self.slots(id)).iter().zip(others) {
                total.update(|total| total + other.get());
            }
        }
    }

    /// Between phases: adds the other ranks' doubles to these.
    pub fn sum_ranks(&self, sums: &[Slot]) {
        if let Some(ranks) = self.call().ranks {
            let mut values: Vec<f64> = doubles(sums).iter().map(|sum| sum.get()).collect();
            self.stopped.fetch_or(ranks.sum_doubles(&mut values).is_err(), Ordering::Relaxed);
            doubles(sums).iter().zip(values).for_each(|(sum, value)| sum.set(value));
        }
    }
}

/// A plan with the memory and threads for one run at a time.
pub struct Runner {
    pub(super) plan: Arc<Plan>,
    derived: Arc<Buffer>,
    pub(super) gradients: Buffer,
    batch: Buffer,
    shards: Vec<Buffer>,
    team: Team,
    /// Images in the last run.
    pub(super) images: usize,
}

impl Runner {
    /// Allocates, and derives what the plan needs from the fixed `parameters`.
    pub fn new(plan: Arc<Plan>, parameters: &Buffer, watch: &Watch) -> Result<Self> {
        let mut runner = Self::sharing(plan, Arc::new(Buffer::zeroed(0, "nothing")?))?;
        runner.derive(parameters, watch)?;
        Ok(runner)
    }

    /// Another runner on the same derived weights.
    pub(super) fn sharing(plan: Arc<Plan>, derived: Arc<Buffer>) -> Result<Self> {
        let schedule = &plan.schedule;
        let gradient_slots = if plan.goal.learning.is_empty() { 0 } else { plan.network.slots() };
        let shard = |_| Buffer::zeroed(schedule.shard_slots, "a thread's maps");
        Ok(Self {
            gradients: Buffer::zeroed(gradient_slots, "the gradients")?,
            batch: Buffer::zeroed(schedule.batch_slots, "a batch's maps (try a smaller batch)")?,
            shards: (0..plan.shards).map(shard).collect::<Result<_>>()?,
            team: Team::new(plan.shards),
            images: 0,
            derived,
            plan,
        })
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub(super) fn derived(&self) -> &Arc<Buffer> {
        &self.derived
    }

    /// Derives the weights of fixed layers anew.
    pub fn derive(&mut self, parameters: &Buffer, watch: &Watch) -> Result<()> {
        self.derived =
            Arc::new(Buffer::zeroed(self.plan.schedule.derived_slots, "the packed weights")?);
        self.run_phases(parameters, None, watch)
    }

    /// Runs one batch.
    pub fn run(&mut self, parameters: &Buffer, call: &Call, watch: &Watch) -> Result<()> {
        assert!(call.positions.len() <= self.plan.goal.batch);
        self.images = call.positions.len();
        self.run_phases(parameters, Some(call), watch)?;
        call.feed.result()
    }

    /// The slots of a buffer that the plan keeps, for the last run's images.
    pub(super) fn kept(&mut self, id: BufferId) -> &[Slot] {
        let place = self.plan.schedule.places[id.0];
        assert_eq!(place.arena, Arena::Batch);
        let count = if place.per_image { self.images } else { 1 };
        &self.batch.slots()[place.offset..][..count * place.slots]
    }

    pub(super) fn split<'a>(&'a mut self, parameters: &'a Buffer) -> (Memory<'a>, &'a mut Team) {
        let Self { plan, derived, gradients, batch, shards, team, .. } = self;
        (Memory { plan, parameters, derived, gradients, batch, shards }, team)
    }

    fn run_phases(
        &mut self,
        parameters: &Buffer,
        call: Option<&Call>,
        watch: &Watch,
    ) -> Result<()> {
        let images = call.map_or(0, |call| call.positions.len());
        let (memory, team) = self.split(parameters);
        let (plan, stopped) = (memory.plan, watch.stopped());
        let (busy_shards, mut team_checked) = (plan.busy_shards(images), false);
        for phase in &plan.schedule.phases {
            if (phase.spread == Spread::Setup) != call.is_none() {
                continue;
            }
            let count = match phase.spread {
                Spread::Images => busy_shards,
                Spread::Once => 1,
                _ => plan.engine.worth(plan.shards, phase.cost.of(images)),
            };
            // The check is a system call, which a small run on one thread would feel.
            if count > 1 && !std::mem::replace(&mut team_checked, true) {
                team.survive_fork();
            }
            team.run(count, &|| watch.tick(), &|index, tick| {
                Shard { memory, call, stopped, tick, part: Part { index, count } }
                    .run(phase, images);
            });
            watch.result()?;
        }
        Ok(())
    }
}

/// One shard of one phase.
struct Shard<'a> {
    memory: Memory<'a>,
    call: Option<&'a Call<'a>>,
    stopped: &'a AtomicBool,
    tick: &'a dyn Fn(),
    part: Part,
}

impl Shard<'_> {
    fn run(&self, phase: &Phase, images: usize) {
        let ops = &self.memory.plan.schedule.ops[phase.ops.clone()];
        if phase.spread != Spread::Images {
            return self.perform(ops, phase.spread, 0..images, self.part);
        }
        for &id in &phase.cleared {
            clear(self.memory.slots(id, self.part.index, &(0..0)));
        }
        self.perform(ops, Spread::BeforeImages, 0..0, Part::WHOLE);
        for block in pieces(self.part.range(images), phase.block) {
            self.perform(ops, Spread::Images, block, Part::WHOLE);
            (self.tick)();
        }
        self.perform(ops, Spread::AfterImages, 0..0, Part::WHOLE);
    }

    fn perform(&self, ops: &[Op], spread: Spread, images: Range<usize>, part: Part) {
        let Self { memory, call, stopped, .. } = *self;
        let shard = self.part.index;
        let scratch = memory.scratch(shard);
        let proceed = &|| {
            (self.tick)();
            !stopped.load(Ordering::Relaxed)
        };
        let work =
            Work { level: memory.plan.engine.level, images: images.len(), part, scratch, proceed };
        let task = Task { work, call, memory, shard, images, stopped };
        for op in ops.iter().filter(|op| op.spread == spread) {
            if stopped.load(Ordering::Relaxed) {
                return;
            }
            (op.run)(&task);
            // Reading the clock would be a noticeable share of a small operation.
            if op.cost.of(task.work.images) > LONG_CYCLES {
                (self.tick)();
            }
        }
    }
}
