//! Takes an image through a chain of steps a band of rows at a time, so that large maps stay in
//! cache.
//!
//! Maps that only the chain uses get a sliding window: room for the rows that are still needed,
//! which move to its start between bands (Ragan-Kelley et al., "Halide", 2013). Threads that divide
//! an image each take their rows through the whole chain. They do not meet within it, since each
//! computes for itself the neighbouring rows that its windows need.

use std::ops::Range;

use super::allocator::Life;
use crate::program::{BufferId, Part};

/// Neighbouring steps, with the rows that each does in each band.
#[derive(Debug)]
pub struct Chain {
    /// Its steps, in order. Any that lie between them do not work on maps.
    pub steps: Vec<usize>,
    /// The maps that have a sliding window.
    pub sliding: Vec<BufferId>,
    /// For each thread that shares an image, its bands.
    pub parts: Vec<Vec<Band>>,
}

#[derive(Debug)]
pub struct Band {
    /// For each step.
    pub rows: Vec<Part>,
    /// For each of the sliding maps.
    pub windows: Vec<WindowContents>,
}

/// The slots of an image that a sliding window holds during a band.
#[derive(Clone, Debug)]
pub struct WindowContents {
    pub slots: Range<usize>,
    /// How many of the first of them come from the band before.
    pub carried: usize,
}

impl Chain {
    pub fn span(&self) -> Life {
        self.steps[0]..=self.steps[self.steps.len() - 1]
    }

    /// All that one of the sliding windows holds in turn.
    pub fn held(&self, window: usize) -> impl Iterator<Item = &WindowContents> {
        self.parts.iter().flatten().map(move |band| &band.windows[window])
    }
}
