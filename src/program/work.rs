//! What one call of a step is to do, and the ways to divide that.

use std::ops::Range;

use super::Batch;
use crate::kernels::prefetch::Prefetch;
use crate::memory::{PANEL_SLOTS, Slot};
use crate::simd::Level;

/// A share of some work: one of several equal ones, or a band of an image's rows.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// Which share, or the band's first row.
    pub index: usize,
    end: usize,
    /// How many shares or rows there are.
    pub count: usize,
    /// Whether a step must divide its maps at exactly these [rows](super::Rows).
    pub is_band: bool,
}

impl Part {
    /// All of the work.
    pub const WHOLE: Self = Self::nth(0, 1);

    /// One of `count` equal shares.
    pub const fn nth(index: usize, count: usize) -> Self {
        Self { index, end: index + 1, count, is_band: false }
    }

    /// Some `rows` of maps of this `height`.
    pub fn band(rows: Range<usize>, height: usize) -> Self {
        Self { index: rows.start, end: rows.end, count: height, is_band: true }
    }

    /// Whether it is the first share, or the top band.
    pub fn is_first(self) -> bool {
        self.index == 0
    }

    /// A band's rows.
    pub fn rows(self) -> Range<usize> {
        self.index..self.end
    }

    pub fn is_empty(self) -> bool {
        self.index == self.end
    }

    /// Its share of `total` things.
    pub fn range(self, total: usize) -> Range<usize> {
        if self.count == 1 {
            return self.index * total..self.end * total;
        }
        let edge = |index: usize| (total * index).div_ceil(self.count);
        edge(self.index)..edge(self.end)
    }

    /// Its share of a slice.
    pub fn of<T>(self, items: &[T]) -> &[T] {
        &items[self.range(items.len())]
    }

    /// Its share of `slots` slots, in whole cache lines unless it is a band.
    pub fn lines(self, slots: usize) -> Range<usize> {
        if self.is_band {
            return self.range(slots);
        }
        let lines = self.range(slots.div_ceil(PANEL_SLOTS));
        slots.min(lines.start * PANEL_SLOTS)..slots.min(lines.end * PANEL_SLOTS)
    }
}

/// The fewest equal pieces, of at most `limit`, that cover `range`.
pub fn pieces(range: Range<usize>, limit: usize) -> impl Iterator<Item = Range<usize>> {
    let count = range.len().div_ceil(limit);
    (0..count).map(move |index| {
        let piece = Part::nth(index, count).range(range.len());
        range.start + piece.start..range.start + piece.end
    })
}

/// What one call of a step is to do.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    /// The SIMD level.
    pub level: Level,
    /// Images in the buffers.
    pub images: usize,
    /// The share to do. Different parts write different slots, since those that compute the same
    /// border rows of a chain have windows of their own.
    pub part: Part,
    /// Room for this call alone, holding anything.
    pub scratch: &'a [Slot],
    /// Asked now and then in long work, which may be left unfinished once it says no.
    pub proceed: &'a dyn Fn() -> bool,
    /// What to fetch for later steps while multiplying.
    pub background: Option<&'a dyn Prefetch>,
    /// The batch, and the number within it of the first of the images. Setup has none.
    pub batch: Option<(&'a Batch<'a>, usize)>,
}

impl<'a> Work<'a> {
    /// All of some work that needs no batch and is never stopped.
    pub fn new(level: Level, images: usize, scratch: &'a [Slot]) -> Self {
        Self {
            level,
            images,
            part: Part::WHOLE,
            scratch,
            proceed: &|| true,
            background: None,
            batch: None,
        }
    }

    pub fn batch(&self) -> &'a Batch<'a> {
        self.batch.expect("only setup runs without a batch").0
    }

    /// The positions in the feed of its images.
    pub fn positions(&self) -> Range<usize> {
        let first = self.batch().positions.start + self.batch.map_or(0, |(_, first)| first);
        first..first + self.images
    }

    /// Its part of a buffer that is walked slot by slot.
    pub fn share<'s>(&self, buffer: &'s [Slot]) -> &'s [Slot] {
        &buffer[self.part.lines(buffer.len())]
    }

    /// The items, for as long as the work should proceed. The first costs no asking.
    pub fn until_stopped<T>(&self, items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        let proceeding = items.enumerate().take_while(|(index, _)| *index == 0 || (self.proceed)());
        proceeding.map(|(_, item)| item)
    }
}
