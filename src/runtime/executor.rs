//! Runs a plan's phases.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Watch;
use super::threads::Threads;
use crate::Result;
use crate::compile::{Arena, Phase, Plan};
use crate::memory::{Buffer, Slot, clear, doubles};
use crate::program::{Access, Batch, BufferId, Metrics, Mode, Part, Step, Work, pieces};

/// A step after which it is worth seeing whether the caller is due a report.
const LONG_CYCLES: usize = 100_000;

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
        // phase each shard writes its own arena, and its own images or part of the others, which no
        // other shard reads until `Threads::run` has returned: `compile::check` has seen to that.
        unsafe { buffer.share() }
    }

    pub fn scratch(&self, shard: usize) -> &'a [Slot] {
        &self.arena(Arena::Shard, shard)[..self.plan.schedule.scratch]
    }

    /// A buffer's slots, for `images` if it holds maps.
    pub fn slots(&self, id: BufferId, shard: usize, images: &Range<usize>) -> &'a [Slot] {
        self.slots_within(id, shard, images, images.start)
    }

    /// The same for part of a phase's block, which starts at image `block`.
    fn slots_within(
        &self,
        id: BufferId,
        shard: usize,
        images: &Range<usize>,
        block: usize,
    ) -> &'a [Slot] {
        let place = self.plan.schedule.places[id.0];
        let (first, count) = match (place.per_image, place.arena) {
            (false, _) => (0, 1),
            (true, Arena::Shard) => {
                (if place.is_inner { 0 } else { images.start - block }, images.len())
            }
            (true, _) => (images.start, images.len()),
        };
        &self.arena(place.arena, shard)[place.offset + first * place.slots..][..count * place.slots]
    }

    /// Between phases: adds the other shards' doubles to the first shard's, in order.
    fn reduce(&self, id: BufferId, images: &Range<usize>) {
        for shard in 1..self.plan.busy_shards(images.len()) {
            let [totals, others] = [0, shard].map(|shard| doubles(self.slots(id, shard, images)));
            for (total, other) in totals.iter().zip(others) {
                total.update(|total| total + other.get());
            }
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
    threads: Threads,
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
    pub fn sharing(plan: Arc<Plan>, derived: Arc<Buffer>) -> Result<Self> {
        let schedule = &plan.schedule;
        let gradient_slots =
            if plan.options.learning.is_empty() { 0 } else { plan.network.slots() };
        let shard = |_| Buffer::zeroed(schedule.shard_slots, "a thread's maps");
        Ok(Self {
            gradients: Buffer::zeroed(gradient_slots, "the gradients")?,
            batch: Buffer::zeroed(schedule.batch_slots, "a batch's maps (try a smaller batch)")?,
            shards: (0..plan.shards).map(shard).collect::<Result<_>>()?,
            threads: Threads::new(plan.shards),
            images: 0,
            derived,
            plan,
        })
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn derived(&self) -> &Arc<Buffer> {
        &self.derived
    }

    /// Derives the weights of fixed layers anew.
    pub fn derive(&mut self, parameters: &Buffer, watch: &Watch) -> Result<()> {
        self.derived =
            Arc::new(Buffer::zeroed(self.plan.schedule.derived_slots, "the packed weights")?);
        self.run_phases(parameters, None, watch)
    }

    /// Runs one batch.
    pub fn run(&mut self, parameters: &Buffer, batch: &Batch, watch: &Watch) -> Result<()> {
        assert!(batch.positions.len() <= self.plan.options.batch);
        self.images = batch.positions.len();
        self.run_phases(parameters, Some(batch), watch)?;
        batch.feed.result()
    }

    /// The slots of a buffer that the plan keeps, for the last run's images.
    pub fn kept(&mut self, id: BufferId) -> &[Slot] {
        let place = self.plan.schedule.places[id.0];
        assert_eq!(place.arena, Arena::Batch);
        let count = if place.per_image { self.images } else { 1 };
        &self.batch.slots()[place.offset..][..count * place.slots]
    }

    /// The sums of the last run's figures.
    pub fn metrics(&mut self) -> Metrics {
        self.kept(self.plan.metrics)
            .iter()
            .map(Metrics::load)
            .fold(Metrics::default(), std::ops::Add::add)
    }

    pub(super) fn split<'a>(&'a mut self, parameters: &'a Buffer) -> (Memory<'a>, &'a mut Threads) {
        let Self { plan, derived, gradients, batch, shards, threads, .. } = self;
        (Memory { plan, parameters, derived, gradients, batch, shards }, threads)
    }

    fn run_phases(
        &mut self,
        parameters: &Buffer,
        batch: Option<&Batch>,
        watch: &Watch,
    ) -> Result<()> {
        let images = batch.map_or(0, |batch| batch.positions.len());
        let (memory, threads) = self.split(parameters);
        let (plan, stopped) = (memory.plan, watch.stopped());
        let (busy_shards, mut threads_checked) = (plan.busy_shards(images), false);
        for phase in &plan.schedule.phases {
            if (phase.mode == Mode::Setup) != batch.is_none() {
                continue;
            }
            let count = match phase.mode {
                Mode::ByImage => busy_shards,
                Mode::InParts if plan.schedule.sums_in_parts => busy_shards,
                Mode::Serial => 1,
                _ => plan.engine.worth(plan.shards, phase.cost.of(images)),
            };
            // The check is a system call, which a small run on one thread would feel.
            if count > 1 && !std::mem::replace(&mut threads_checked, true) {
                threads.survive_fork();
            }
            threads.run(count, &|| watch.tick(), &|index, tick| {
                Shard { memory, batch, stopped, tick, part: Part { index, count } }
                    .run(phase, images);
            });
            watch.result()?;
            if let (Mode::Serial, Some(batch)) = (phase.mode, batch) {
                batch.result()?;
            }
        }
        Ok(())
    }
}

/// One shard of one phase.
struct Shard<'a> {
    memory: Memory<'a>,
    batch: Option<&'a Batch<'a>>,
    stopped: &'a AtomicBool,
    tick: &'a dyn Fn(),
    part: Part,
}

impl Shard<'_> {
    fn run(&self, phase: &Phase, images: usize) {
        let steps = &self.memory.plan.schedule.steps[phase.steps.clone()];
        for &id in &phase.cleared {
            clear(self.memory.slots(id, self.part.index, &(0..0)));
        }
        if phase.mode != Mode::ByImage {
            return self.perform(steps, phase.mode, 0..images, 0, self.part);
        }
        self.perform(steps, Mode::BeforeImages, 0..0, 0, Part::WHOLE);
        for block in pieces(self.part.range(images), phase.block) {
            for stretch in &phase.stretches {
                let steps = &self.memory.plan.schedule.steps[stretch.steps.clone()];
                for images in pieces(block.clone(), stretch.block) {
                    self.perform(steps, Mode::ByImage, images, block.start, Part::WHOLE);
                }
            }
            (self.tick)();
        }
        self.perform(steps, Mode::AfterImages, 0..0, 0, Part::WHOLE);
    }

    fn perform(&self, steps: &[Step], mode: Mode, images: Range<usize>, block: usize, part: Part) {
        let Self { memory, batch, stopped, .. } = *self;
        let shard = self.part.index;
        let scratch = memory.scratch(shard);
        let proceed = &|| {
            (self.tick)();
            !stopped.load(Ordering::Relaxed)
        };
        let (engine, batch) = (&memory.plan.engine, batch.map(|batch| (batch, images.start)));
        let work =
            Work { level: engine.level, images: images.len(), part, scratch, proceed, batch };
        for step in steps.iter().filter(|step| step.mode == mode) {
            if stopped.load(Ordering::Relaxed) {
                return;
            }
            engine.timed(&step.label, || {
                if mode == Mode::Serial {
                    let reduced =
                        step.operands.iter().filter(|operand| operand.access == Access::Reduce);
                    reduced.for_each(|operand| memory.reduce(operand.buffer, &images));
                }
                (step.run)(&work, &|id| memory.slots_within(id, shard, &images, block));
            });
            // Reading the clock would be a noticeable share of a small step.
            if step.cost.of(work.images) > LONG_CYCLES {
                (self.tick)();
            }
        }
    }
}
