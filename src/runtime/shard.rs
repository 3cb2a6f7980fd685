//! One thread's way through one phase: block by block, stretch by stretch and band by band.

use std::ops::Range;
use std::sync::PoisonError;
use std::sync::atomic::{AtomicBool, Ordering};

use super::arenas::{Block, Memory};
use crate::compile::{Band, Chain, Phase};
use crate::kernels::prefetch::{Prefetch, Prefetcher, Span};
use crate::memory::{Slot, clear};
use crate::program::{Access, Batch, Locate, Mode, Part, Reach, Work, pieces};

/// Cycles of steps after which it is worth seeing whether the caller is due a report.
const LONG_CYCLES: usize = 100_000;

pub(super) struct Shard<'a> {
    pub memory: Memory<'a>,
    pub batch: Option<&'a Batch<'a>>,
    pub stopped: &'a AtomicBool,
    pub tick: &'a dyn Fn(),
    pub phase: &'a Phase,
    pub part: Part,
}

/// One call of a step.
struct Call<'a, 'm> {
    step: usize,
    images: Range<usize>,
    part: Part,
    /// Whether it is the step's first on its block.
    is_first: bool,
    locate: Locate<'a, 'm>,
}

enum Action<'a, 'm> {
    Call(Call<'a, 'm>),
    /// Moves a chain's windows from one band to the next.
    ShiftWindows(&'a Chain, [&'a Band; 2]),
}

impl Shard<'_> {
    /// Does its share of a batch of so many `images`.
    pub fn run(&self, images: usize) {
        for &id in &self.phase.cleared {
            clear(self.memory.slots(id, self.part.index, &(0..0)));
        }
        if self.phase.prefetched.is_empty() {
            return self.perform(images, None);
        }
        // A first walk lists what will have to come from memory, in the order that it is needed.
        let spans = self.memory.spans[self.part.index].lock();
        let mut spans = spans.unwrap_or_else(PoisonError::into_inner);
        spans.clear();
        self.walk(images, &mut |action| {
            if let Action::Call(call) = action {
                self.far_slots(&call, |slots| Span::append(&mut spans, slots));
            }
        });
        self.perform(images, Some(&Prefetcher::new(&spans)));
    }

    fn perform(&self, images: usize, prefetcher: Option<&Prefetcher>) {
        let mut cycles = 0;
        self.walk(images, &mut |action| match action {
            _ if self.stopped.load(Ordering::Relaxed) => {}
            Action::ShiftWindows(chain, bands) => {
                self.memory.shift_windows(self.part.index, chain, bands)
            }
            Action::Call(call) => {
                if let Some(prefetcher) = prefetcher {
                    self.far_slots(&call, |slots| prefetcher.mark_used(slots));
                }
                cycles += self.call(call, prefetcher.map(|prefetcher| prefetcher as _));
                // Reading the clock would be a noticeable share of a small step.
                if cycles > LONG_CYCLES {
                    cycles = 0;
                    (self.tick)();
                }
            }
        });
    }

    /// Returns roughly the cycles that it took.
    #[inline]
    fn call(&self, call: Call, background: Option<&dyn Prefetch>) -> usize {
        let (Self { memory, batch, stopped, .. }, Call { step, images, part, locate, .. }) =
            (self, call);
        let step = &memory.plan.schedule.steps[step];
        if step.mode == Mode::Serial {
            let reduced = step.operands.iter().filter(|operand| operand.access == Access::Reduce);
            reduced.for_each(|operand| memory.reduce(operand.buffer, &images));
        }
        let proceed = &|| {
            (self.tick)();
            !stopped.load(Ordering::Relaxed)
        };
        let (engine, batch) = (&memory.plan.engine, batch.map(|batch| (batch, images.start)));
        let (level, scratch) = (engine.level, memory.scratch(self.part.index));
        let work = Work { level, images: images.len(), part, scratch, proceed, background, batch };
        engine.timed(&step.label, || (step.run)(&work, locate));
        step.cost.of(work.images)
    }

    /// Visits the slots of its far operands that a call is the first to touch.
    fn far_slots(&self, call: &Call, mut visit: impl FnMut(&[Slot])) {
        let schedule = &self.memory.plan.schedule;
        let rows = schedule.steps[call.step].rows.filter(|_| call.part.is_band);
        for &id in &self.phase.prefetched[call.step - self.phase.steps.start] {
            let slots = (call.locate)(id);
            match rows.filter(|_| schedule.places[id.0].per_image) {
                Some(rows) if matches!(rows.reach(id), Reach::Whole) => {}
                Some(rows) => {
                    let (own, row) =
                        (call.part.rows(), slots.len() / rows.reach(id).height(call.part.count));
                    let [start, end] = [0..own.start, own].map(|own| rows.touched(id, &own).end);
                    visit(&slots[start * row..end.max(start) * row]);
                }
                None if call.is_first => visit(slots),
                None => {}
            }
        }
    }

    fn walk(&self, images: usize, visit: &mut impl FnMut(Action)) {
        let phase = self.phase;
        let all_steps = |mode, images, part, visit: &mut _| {
            self.walk_steps(phase.steps.clone(), mode, &Block { images, start: 0 }, part, visit);
        };
        if phase.mode != Mode::ByImage {
            return all_steps(phase.mode, 0..images, self.part, visit);
        }
        all_steps(Mode::BeforeImages, 0..0, Part::WHOLE, visit);
        for block in pieces(self.part.range(images), phase.block) {
            for stretch in &phase.stretches {
                for images in pieces(block.clone(), stretch.block) {
                    let block = Block { images, start: block.start };
                    self.walk_steps(stretch.steps.clone(), phase.mode, &block, Part::WHOLE, visit);
                }
            }
        }
        all_steps(Mode::AfterImages, 0..0, Part::WHOLE, visit);
    }

    /// Goes through those of some `steps` that have this mode.
    fn walk_steps(
        &self,
        steps: Range<usize>,
        mode: Mode,
        block: &Block,
        part: Part,
        visit: &mut impl FnMut(Action),
    ) {
        let chains = self.phase.chains.iter().skip_while(|chain| chain.steps[0] < steps.start);
        let (mut chains, mut next) = (chains.peekable(), steps.start);
        let locate = &|id| self.memory.slots_in_block(id, self.part.index, block);
        while next < steps.end {
            let step = next;
            next += 1;
            if self.memory.plan.schedule.steps[step].mode != mode {
                continue;
            }
            if let Some(chain) = chains.next_if(|chain| chain.steps[0] == step) {
                self.walk_chain(chain, &chain.parts[part.index], block, visit);
                next = chain.span().end() + 1;
            } else {
                let images = block.images.clone();
                visit(Action::Call(Call { step, images, part, is_first: true, locate }));
            }
        }
    }

    fn walk_chain(
        &self,
        chain: &Chain,
        bands: &[Band],
        block: &Block,
        visit: &mut impl FnMut(Action),
    ) {
        for (nth, image) in block.images.clone().enumerate() {
            for (index, band) in bands.iter().enumerate() {
                if index > 0 {
                    visit(Action::ShiftWindows(chain, [&bands[index - 1], band]));
                }
                let locate = &|id| self.memory.slots_in_band(id, self.part.index, block, nth, band);
                let calls = chain.steps.iter().zip(&band.rows).filter(|(_, part)| !part.is_empty());
                for (&step, &part) in calls {
                    let (images, is_first) = (image..image + 1, index + nth == 0);
                    visit(Action::Call(Call { step, images, part, is_first, locate }));
                }
            }
        }
    }
}
