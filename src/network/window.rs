//! The geometry of a window that slides over a map, for convolution and pooling alike.

use super::{Padding, Shape};
use crate::Result;
use crate::error::ensure;

/// A window's movement along one axis: tap `t` of output `o` reads input `o × stride + t − before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slide {
    /// The input's length.
    pub input: usize,
    /// The output's length.
    pub output: usize,
    /// The window's length.
    pub kernel: usize,
    /// The step.
    pub stride: usize,
    /// Padding before the first input.
    pub before: usize,
}

/// A window's movement down and across.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Down.
    pub y: Slide,
    /// Across.
    pub x: Slide,
}

impl Window {
    /// Checks that the window fits. Its sizes must be small enough not to overflow.
    pub(super) fn new(
        input: Shape,
        kernel: [usize; 2],
        stride: [usize; 2],
        padding: Padding,
    ) -> Result<Self> {
        let slide = |axis: usize, length: usize| {
            let (size, stride) = (kernel[axis], stride[axis]);
            let total = match padding {
                Padding::Cells(cells) => 2 * cells[axis],
                Padding::Same => ((length - 1) / stride * stride + size).saturating_sub(length),
            };
            ensure!(
                size <= length + total,
                "its {}×{} window does not fit its {}×{} input",
                kernel[0],
                kernel[1],
                input.height,
                input.width
            );
            let output = (length + total - size) / stride + 1;
            Ok(Slide { input: length, output, kernel: size, stride, before: total / 2 })
        };
        Ok(Self { y: slide(0, input.height)?, x: slide(1, input.width)? })
    }

    /// One window over a whole map.
    pub fn whole(height: usize, width: usize) -> Self {
        let slide = |input| Slide { input, output: 1, kernel: input, stride: input, before: 0 };
        Self { y: slide(height), x: slide(width) }
    }

    /// Cells in the window.
    pub fn taps(&self) -> usize {
        self.y.kernel * self.x.kernel
    }

    /// Pixels in the output.
    pub fn outputs(&self) -> usize {
        self.y.output * self.x.output
    }

    /// Whether the windows cover every input exactly once, and no padding.
    pub fn tiles_input(&self) -> bool {
        [self.y, self.x].iter().all(|slide| {
            slide.before == 0
                && slide.stride == slide.kernel
                && slide.output * slide.kernel == slide.input
        })
    }

    /// The same windows over an input without the last rows and columns, which none reaches.
    pub fn without_remainder(self) -> Self {
        let trim = |slide: Slide| {
            let reach = (slide.output - 1) * slide.stride + slide.kernel - slide.before;
            Slide { input: slide.input.min(reach), ..slide }
        };
        Self { y: trim(self.y), x: trim(self.x) }
    }
}
