//! What a step says of its rows, so that the compiler may run it on a band of them at a time.

use std::ops::Range;

use super::{BufferId, NONE, Step};
use crate::graph::{Shape, Slide, Window};

/// Which rows of an operand go with some of a step's own.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    /// The same ones.
    Same,
    /// Those under their windows.
    Windows(Slide),
    /// Those whose windows cover them.
    Transposed(Slide),
    /// It has no rows, like a value for each channel.
    Whole,
}

impl Reach {
    /// The operand's rows for some of the step's. The range must not be empty.
    fn of(self, Range { start, end }: Range<usize>) -> Range<usize> {
        let span = |slide: Slide| (slide.kernel - 1) * slide.dilation;
        match self {
            Self::Same | Self::Whole => start..end,
            Self::Windows(slide @ Slide { input, stride, before, .. }) => {
                let clip = |row: usize| row.saturating_sub(before).min(input);
                clip(start * stride)..clip((end - 1) * stride + span(slide) + 1)
            }
            Self::Transposed(slide @ Slide { output, stride, before, .. }) => {
                let first = (start + before).saturating_sub(span(slide)).div_ceil(stride);
                first.min(output)..output.min((end - 1 + before) / stride + 1)
            }
        }
    }

    /// The operand's height, for a step of this one.
    pub fn height(self, own: usize) -> usize {
        match self {
            Self::Same => own,
            Self::Windows(slide) => slide.input,
            Self::Transposed(slide) => slide.output,
            Self::Whole => 1,
        }
    }
}

/// A step's promise that, given a [band](super::Part::band), it touches only those rows of its maps.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// The height and width that it divides.
    pub size: [usize; 2],
    /// A band starts at a multiple of this.
    pub unit: usize,
    /// Operands that have other rows than the step's own, and which.
    others: [BufferId; 2],
    reach: Reach,
}

impl Rows {
    pub fn reach(&self, buffer: BufferId) -> Reach {
        if self.others.contains(&buffer) { self.reach } else { Reach::Same }
    }

    /// The rows of an operand that it touches for some of its `own`. A last unit reads as far as
    /// a whole one would.
    pub fn touched(&self, buffer: BufferId, own: &Range<usize>) -> Range<usize> {
        match self.reach(buffer) {
            _ if own.is_empty() => 0..0,
            reach @ Reach::Windows(_) => reach.of(own.start..own.end.next_multiple_of(self.unit)),
            reach => reach.of(own.clone()),
        }
    }

    /// Whether each pixel needs no other, so that a band may be any run of pixels.
    pub fn is_pointwise(&self) -> bool {
        self.unit == 1 && matches!(self.reach, Reach::Same | Reach::Whole)
    }
}

impl Step {
    fn by_rows(&mut self, size: [usize; 2], others: [BufferId; 2], reach: Reach) -> &mut Self {
        // If a buffer is two operands its reach is ambiguous, so the step cannot go in bands.
        let serves_once = |other| self.buffers().filter(|&buffer| buffer == other).count() <= 1;
        let is_clear = matches!(reach, Reach::Same) || others.into_iter().all(serves_once);
        self.rows = (is_clear && size != [1, 1]).then_some(Rows { size, unit: 1, others, reach });
        self
    }

    /// It works on each pixel of maps of this shape alone.
    pub fn by_pixels(&mut self, shape: Shape) -> &mut Self {
        self.by_pixels_with(shape, NONE)
    }

    /// The same, and on the `whole` of one operand.
    pub fn by_pixels_with(&mut self, shape: Shape, whole: BufferId) -> &mut Self {
        self.by_rows(shape.size(), [whole, NONE], Reach::Whole)
    }

    /// It divides a window's outputs, and reads the `input` under them.
    pub fn by_outputs(&mut self, window: Window, input: BufferId) -> &mut Self {
        let reach = if window.is_pointwise() { Reach::Same } else { Reach::Windows(window.y) };
        self.by_rows(window.output_size(), [input, NONE], reach)
    }

    /// It divides a window's inputs, and reads the `outputs` of the windows that cover them.
    pub fn by_inputs(&mut self, window: Window, outputs: [BufferId; 2]) -> &mut Self {
        let reach = if window.is_pointwise() { Reach::Same } else { Reach::Transposed(window.y) };
        self.by_rows([window.y.input, window.x.input], outputs, reach)
    }

    /// Its bands start at multiples of `unit` rows.
    pub fn in_units(&mut self, unit: usize) -> &mut Self {
        self.rows = self.rows.map(|rows| Rows { unit, ..rows });
        self
    }

    /// Keeps it out of chains, unless bands are `allowed`.
    pub fn allow_bands(&mut self, allowed: bool) -> &mut Self {
        self.rows = self.rows.filter(|_| allowed);
        self
    }
}
