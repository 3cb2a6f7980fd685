//! Runs a plan's phases.

use std::sync::{Arc, Mutex};

use super::Watch;
use super::arenas::Memory;
use super::shard::Shard;
use super::threads::{Job, Threads};
use crate::Result;
use crate::compile::{Arena, Plan};
use crate::kernels::prefetch::Span;
use crate::memory::{Buffer, Slot};
use crate::program::{Batch, BufferId, Metrics, Mode};

/// A plan with the memory and threads for one run at a time.
pub struct Runner {
    pub(super) plan: Arc<Plan>,
    derived: Arc<Buffer>,
    pub(super) gradients: Buffer,
    batch: Buffer,
    shards: Vec<Buffer>,
    spans: Vec<Mutex<Vec<Span>>>,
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
            spans: (0..plan.shards).map(|_| Mutex::default()).collect(),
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
        let Self { plan, derived, gradients, batch, shards, spans, threads, .. } = self;
        (Memory { plan, parameters, derived, gradients, batch, shards, spans }, threads)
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
        let job: Job = &move |part, round, tick| {
            let phase = &plan.schedule.phases[round];
            Shard { memory, batch, stopped, tick, phase, part }.run(images);
        };
        for (round, phase) in plan.schedule.phases.iter().enumerate() {
            if (phase.mode == Mode::Setup) != batch.is_none() {
                continue;
            }
            let count = match phase.mode {
                Mode::ByImage => busy_shards,
                Mode::InParts if plan.schedule.sums_in_parts => busy_shards,
                Mode::InParts if !phase.chains.is_empty() => plan.shards,
                Mode::Serial => 1,
                _ => plan.engine.worth(plan.shards, phase.cost.of(images)),
            };
            // The check is a system call, which a small run on one thread would feel.
            if count > 1 && !std::mem::replace(&mut threads_checked, true) {
                threads.survive_fork();
            }
            threads.run(count, round, &|| watch.tick(), &job);
            watch.result()?;
            if let (Mode::Serial, Some(batch)) = (phase.mode, batch) {
                batch.result()?;
            }
        }
        Ok(())
    }
}
