//! Fetches what later steps will need from memory, a little at a time, while a kernel multiplies.

use std::cell::Cell;
use std::ops::Range;

use super::vector::{pointer, prefetch_line};
use crate::memory::{PANEL, PANEL_SLOTS, Slot};

/// Vector multiply-adds for each cache line, at which memory keeps up.
pub const MULTIPLY_ADDS: usize = 28;
/// How far ahead it goes, in cache lines: 256 KB.
pub const LEAD: usize = 4096;

/// Asks for the cache line at a float, which need not exist, and is not wanted at once.
#[inline(always)]
pub fn prefetch_later(slots: &[Slot], at: usize) {
    prefetch_line::<true>(pointer(slots).wrapping_add(at));
}

/// Some cache lines of a sequence of them.
#[derive(Clone, Debug)]
pub struct Span {
    /// Where the first is. It is only ever prefetched, so need not stay valid.
    address: usize,
    /// Their numbers in the sequence.
    lines: Range<usize>,
}

impl Span {
    /// Adds some `slots` to a sequence.
    pub fn append(spans: &mut Vec<Self>, slots: &[Slot]) {
        let first = spans.last().map_or(0, |span| span.lines.end);
        spans.push(Self { address: slots.as_ptr().addr(), lines: first..first + lines_in(slots) });
    }
}

fn lines_in(slots: &[Slot]) -> usize {
    slots.len().div_ceil(PANEL_SLOTS)
}

/// Works through a sequence of spans, ahead of the steps that use them.
pub struct Prefetcher<'a> {
    spans: Cell<&'a [Span]>,
    next: Cell<usize>,
    /// Lines that steps have begun to use.
    used: Cell<usize>,
    total: usize,
}

impl<'a> Prefetcher<'a> {
    pub fn new(spans: &'a [Span]) -> Self {
        let total = spans.last().map_or(0, |span| span.lines.end);
        Self { spans: Cell::new(spans), next: Cell::new(0), used: Cell::new(0), total }
    }

    /// Notes that a step is about to use the `slots` of the next span, and will fetch any that it lacks.
    pub fn mark_used(&self, slots: &[Slot]) {
        self.used.update(|used| used + lines_in(slots));
        self.next.update(|next| next.max(self.used.get()));
    }
}

/// What a kernel sees of a [`Prefetcher`].
pub trait Prefetch {
    /// Whether anything is left to fetch for now.
    fn is_busy(&self) -> bool;
    /// Fetches as much as fits behind so many vector multiply-adds.
    fn advance(&self, multiply_adds: usize);
}

impl Prefetch for Prefetcher<'_> {
    fn is_busy(&self) -> bool {
        self.next.get() < self.total.min(self.used.get() + LEAD)
    }

    fn advance(&self, multiply_adds: usize) {
        let mut next = self.next.get();
        let end = (next + multiply_adds / MULTIPLY_ADDS).min(self.used.get() + LEAD);
        while let [Span { address, lines }, later @ ..] = self.spans.get()
            && next < end
        {
            let first = std::ptr::without_provenance::<f32>(*address);
            for line in next..end.min(lines.end) {
                prefetch_line::<true>(first.wrapping_add((line - lines.start) * PANEL));
            }
            next = next.max(end.min(lines.end));
            if next >= lines.end {
                self.spans.set(later);
            }
        }
        self.next.set(next);
    }
}
