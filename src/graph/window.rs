//! The geometry of a window that slides over a map, for convolution and pooling alike.

/// A window's movement along one axis: tap `t` of output `o` reads input
/// `o × stride + t × dilation − before`.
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
    /// The step between taps.
    pub dilation: usize,
    /// Padding before the first input.
    pub before: usize,
}

impl Slide {
    /// The inputs, with padding, from the first window's start to the last one's end.
    pub fn reach(&self) -> usize {
        (self.output - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
    }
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
    /// One window over a whole map.
    pub fn whole(height: usize, width: usize) -> Self {
        let slide = |input| Slide {
            input,
            output: 1,
            kernel: input,
            stride: input,
            dilation: 1,
            before: 0,
        };
        Self { y: slide(height), x: slide(width) }
    }

    /// Cells in the window.
    pub fn taps(&self) -> usize {
        self.y.kernel * self.x.kernel
    }

    /// Whether its taps have gaps between them.
    pub fn is_dilated(&self) -> bool {
        self.y.dilation > 1 || self.x.dilation > 1
    }

    /// The output's height and width.
    pub fn output_size(&self) -> [usize; 2] {
        [self.y.output, self.x.output]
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
        let trim =
            |slide: Slide| Slide { input: slide.input.min(slide.reach() - slide.before), ..slide };
        Self { y: trim(self.y), x: trim(self.x) }
    }

    /// Whether each output reads its own pixel and no other.
    pub fn is_pointwise(&self) -> bool {
        [self.y, self.x].iter().all(|slide| {
            (slide.kernel, slide.stride, slide.before, slide.output) == (1, 1, 0, slide.input)
        })
    }
}
