//! Depthwise convolution that slides along a row, with one row of the kernel in registers.
//!
//! The indirect GEMM loads once for each multiplication here. A tile of neighbouring pixels shares
//! its inputs instead, so that each is loaded once for a whole row of the kernel.

use std::ops::Range;

use fearless_simd::{Level, f32x8, prelude::*};

use super::prefetch::Prefetch;
use super::vector::{Vector, pointer, prefetch_line, read, write};
use crate::graph::{Slide, Window};
use crate::memory::{LANES, PANEL, Slot};

/// Outputs in a tile. With seven weights and an input, they fill AVX2's sixteen registers.
const TILE: usize = 7;
/// Inputs in a tile of the input gradient, which a stride must divide.
const fn gradient_tile(stride: usize) -> usize {
    TILE.next_multiple_of(stride)
}

/// Which operand is written.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// `y = max(bias + x ∗ w, clamp_min)`.
    Forward,
    /// `x` becomes the gradient that `y` passes back.
    InputGradient,
    /// `weights` gain their gradient from `x` and the gradient `y`.
    WeightGradient,
}

/// One pass over part of one image.
#[derive(Clone)]
pub struct Depthwise<'a> {
    pub window: Window,
    /// Slots in a pixel.
    pub width: usize,
    pub x: &'a [Slot],
    /// A packed kernel, with a row for each tap.
    pub weights: &'a [Slot],
    /// One value a channel, or none.
    pub bias: &'a [Slot],
    pub y: &'a [Slot],
    pub clamp_min: f32,
    /// The rows to do: those of `x` for the input gradient, and otherwise those of `y`.
    pub rows: Range<usize>,
    /// The slots of each pixel to do.
    pub channels: Range<usize>,
    /// What to fetch meanwhile.
    pub background: Option<&'a dyn Prefetch>,
}

/// Calls `$method` with the kernel's width and the stride as constants, or gives `$otherwise`.
macro_rules! with_sizes {
    ($slide:expr, $self:ident . $method:ident $arguments:tt, $otherwise:expr) => {
        with_sizes!($slide, $self.$method $arguments, $otherwise; 3 1, 3 2, 5 1, 5 2, 7 1, 7 2)
    };
    ($slide:expr, $self:ident . $method:ident $arguments:tt, $otherwise:expr; $($kernel:literal $stride:literal),*) => {
        match ($slide.kernel, $slide.stride, $slide.dilation) {
            $(($kernel, $stride, 1) => $self.$method::<$kernel, $stride> $arguments,)*
            _ => $otherwise,
        }
    };
}

/// A loop of at most 19 turns that is sure to be unrolled, so that its indices are constants.
macro_rules! unrolled {
    ($index:ident in 0..$end:expr => $body:expr) => {
        unrolled!($index, $end, $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18)
    };
    ($index:ident, $end:expr, $body:expr; $($turn:literal)*) => {$(
        let $index: usize = $turn;
        if $index < $end {
            $body
        }
    )*};
}

/// Whether [`Depthwise`] has such a window.
pub fn slides(window: &Window) -> bool {
    matches!(window.x, Slide { kernel: 3 | 5 | 7, stride: 1 | 2, dilation: 1, .. })
}

/// A bit for each of `count` positions from `first` that lies within `length`.
#[inline(always)]
fn present(first: isize, count: usize, length: usize) -> u32 {
    let [start, end] = [0, length as isize].map(|edge| (edge - first).clamp(0, count as isize));
    (1 << end) - (1 << start)
}

/// One tile's place, for one vector of channels. Pointers are to its first columns in row 0, and
/// may be followed only where the masks have a bit.
#[derive(Clone, Copy)]
struct Tile {
    x: *mut f32,
    y: *mut f32,
    weights: *mut f32,
    x_mask: u32,
    y_mask: u32,
    channel: usize,
}

impl Depthwise<'_> {
    /// # Panics
    /// If the window does not [slide](slides), or an operand is too small.
    pub fn run(&self, level: Level, pass: Pass) {
        let Self { window: Window { y, x }, width, .. } = *self;
        let rows = if pass == Pass::InputGradient { y.input } else { y.output };
        assert!(
            self.x.len() >= y.input * x.input * width
                && self.y.len() >= y.output * x.output * width
        );
        assert!(
            self.weights.len() * LANES
                >= (width * LANES).next_multiple_of(PANEL) * self.window.taps()
        );
        assert!(
            self.rows.end <= rows
                && self.channels.end <= width
                && (self.bias.is_empty() || self.bias.len() >= width)
        );
        with_sizes!(x, self.run_sized(level, pass), unreachable!("no depthwise kernel for {x:?}"));
    }

    fn run_sized<const K: usize, const STRIDE: usize>(&self, level: Level, pass: Pass) {
        let this = self.clone();
        vectorized!(level, simd => this.tiles::<_, K, STRIDE>(simd, pass));
    }

    #[inline(always)]
    fn tiles<S: Simd, const K: usize, const STRIDE: usize>(&self, simd: S, pass: Pass) {
        let (across, pitch) = (self.window.x, self.width * LANES);
        let (before, backward) = (across.before as isize, pass == Pass::InputGradient);
        // A tile of the input gradient starts where a window does, so its taps are constants.
        let (step, tiles) = match backward {
            true => (
                gradient_tile(STRIDE) / STRIDE,
                (across.before + across.input).div_ceil(gradient_tile(STRIDE)),
            ),
            false => (TILE, across.output.div_ceil(TILE)),
        };
        let first = if backward && STRIDE == 1 { before } else { 0 };
        for row in self.rows.clone() {
            for output in (0..tiles).map(|tile| first + (tile * step) as isize) {
                let input = output * STRIDE as isize - before;
                let output = output - if backward { ((K - 1) / STRIDE) as isize } else { 0 };
                let x_mask = present(
                    input,
                    if backward { gradient_tile(STRIDE) } else { (TILE - 1) * STRIDE + K },
                    across.input,
                );
                let y_mask = present(
                    output,
                    if backward { step + (K - 1) / STRIDE } else { TILE },
                    across.output,
                );
                // By the backward pass, `x` has left the caches.
                if pass == Pass::WeightGradient {
                    self.prefetch_rows(row, input, TILE * STRIDE);
                }
                if let Some(background) = self.background {
                    // Its loads take about as long again.
                    background.advance(2 * TILE * self.window.taps() * pitch / S::f32s::LEN);
                }
                let (mut channel, end) = (self.channels.start * LANES, self.channels.end * LANES);
                while channel < end && (x_mask != 0 || !backward) {
                    let at = |slots, column: isize| {
                        pointer(slots)
                            .wrapping_offset(column * pitch as isize)
                            .wrapping_add(channel)
                    };
                    let weights = pointer(self.weights).wrapping_add(
                        channel / PANEL * self.window.taps() * PANEL + channel % PANEL,
                    );
                    let tile = Tile {
                        x: at(self.x, input),
                        y: at(self.y, output),
                        weights,
                        x_mask,
                        y_mask,
                        channel,
                    };
                    let fits = channel.is_multiple_of(PANEL) && channel + PANEL <= end;
                    channel += if const { S::f32s::LEN <= LANES } || fits {
                        self.tile::<S, S::f32s, K, STRIDE>(simd, pass, row, tile)
                    } else {
                        self.tile::<S, f32x8<S>, K, STRIDE>(simd, pass, row, tile)
                    };
                }
            }
        }
    }

    /// Asks for some columns of the rows of `x` that the output's next `row` will be first to read.
    #[inline(always)]
    fn prefetch_rows(&self, row: usize, first: isize, columns: usize) {
        let (Window { y: down, x: across }, pitch) = (self.window, self.width * LANES);
        for tap in down.kernel.saturating_sub(down.stride)..down.kernel {
            let Some(input) = self.input_row(row + 1, tap) else { continue };
            let pixel = (input * across.input) as isize + first;
            let start = pointer(self.x).wrapping_offset(pixel * pitch as isize);
            for at in (0..columns * pitch).step_by(PANEL) {
                prefetch_line::<true>(start.wrapping_add(at));
            }
        }
    }

    /// Returns how many channels it has done.
    #[inline(always)]
    fn tile<S: Simd, V: Vector<S>, const K: usize, const STRIDE: usize>(
        &self,
        simd: S,
        pass: Pass,
        row: usize,
        tile: Tile,
    ) -> usize {
        // SAFETY: `run` checked the operands' sizes and the rows. The masks keep to the columns
        // that exist, and `tiles` keeps a vector within its pixel and its panel.
        unsafe {
            match pass {
                Pass::Forward => self.forward::<S, V, K, STRIDE>(simd, row, tile),
                Pass::InputGradient => self.input_gradient::<S, V, K, STRIDE>(simd, row, tile),
                Pass::WeightGradient => self.weight_gradient::<S, V, K, STRIDE>(simd, row, tile),
            }
        }
        V::LEN
    }

    /// The row of the input that an output's row reads through a row of the kernel.
    #[inline(always)]
    fn input_row(&self, output: usize, tap: usize) -> Option<usize> {
        let Slide { input, stride, dilation, before, .. } = self.window.y;
        (output * stride + tap * dilation).checked_sub(before).filter(|&row| row < input)
    }

    #[inline(always)]
    unsafe fn forward<S: Simd, V: Vector<S>, const K: usize, const STRIDE: usize>(
        &self,
        simd: S,
        row: usize,
        tile: Tile,
    ) {
        let (pitch, Window { y: down, x: across }) = (self.width * LANES, self.window);
        // SAFETY: see `tile`.
        unsafe {
            let bias = if self.bias.is_empty() {
                V::splat(simd, 0.0)
            } else {
                read(simd, pointer(self.bias).add(tile.channel))
            };
            let mut sums = [bias; TILE];
            for tap in 0..down.kernel {
                let Some(input) = self.input_row(row, tap) else { continue };
                let weights = kernel_row::<S, V, K>(simd, tile.weights.add(tap * K * PANEL));
                let x = tile.x.wrapping_add(input * across.input * pitch);
                for_each_input::<S, V, K, STRIDE>(
                    simd,
                    x,
                    pitch,
                    tile.x_mask,
                    #[inline(always)]
                    |output, tap, value| {
                        sums[output] = value.mul_add(weights[tap], sums[output]);
                    },
                );
            }
            let (y, least) =
                (tile.y.wrapping_add(row * across.output * pitch), V::splat(simd, self.clamp_min));
            for output in 0..TILE {
                if tile.y_mask >> output & 1 == 1 {
                    write(y.wrapping_add(output * pitch), least.max(sums[output]));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn weight_gradient<S: Simd, V: Vector<S>, const K: usize, const STRIDE: usize>(
        &self,
        simd: S,
        row: usize,
        tile: Tile,
    ) {
        let (pitch, Window { y: down, x: across }) = (self.width * LANES, self.window);
        let (y, zero) = (tile.y.wrapping_add(row * across.output * pitch), V::splat(simd, 0.0));
        // SAFETY: see `tile`.
        unsafe {
            let mut gradients = [zero; TILE];
            for output in 0..TILE {
                if tile.y_mask >> output & 1 == 1 {
                    gradients[output] = read(simd, y.wrapping_add(output * pitch));
                }
            }
            for tap in 0..down.kernel {
                let Some(input) = self.input_row(row, tap) else { continue };
                let (x, mut sums) = (tile.x.wrapping_add(input * across.input * pitch), [zero; K]);
                for_each_input::<S, V, K, STRIDE>(
                    simd,
                    x,
                    pitch,
                    tile.x_mask,
                    #[inline(always)]
                    |output, tap, value| {
                        sums[tap] = value.mul_add(gradients[output], sums[tap]);
                    },
                );
                for column in 0..K {
                    let total = tile.weights.add((tap * K + column) * PANEL);
                    write(total, read::<S, V>(simd, total) + sums[column]);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn input_gradient<S: Simd, V: Vector<S>, const K: usize, const STRIDE: usize>(
        &self,
        simd: S,
        row: usize,
        tile: Tile,
    ) {
        let (pitch, Window { y: down, x: across }) = (self.width * LANES, self.window);
        let (inputs, behind) = (gradient_tile(STRIDE), (K - 1) / STRIDE);
        let mut sums = [V::splat(simd, 0.0); gradient_tile(2)];
        // SAFETY: see `tile`.
        unsafe {
            for tap in 0..down.kernel {
                let Some(place) = (row + down.before).checked_sub(tap * down.dilation) else {
                    break;
                };
                // Dividing by a constant is far quicker, and the two strides are nearly always equal.
                let output =
                    if down.stride == STRIDE { place / STRIDE } else { place / down.stride };
                if output * down.stride != place || output >= down.output {
                    continue;
                }
                let weights = kernel_row::<S, V, K>(simd, tile.weights.add(tap * K * PANEL));
                let y = tile.y.wrapping_add(output * across.output * pitch);
                unrolled!(output in 0..behind + inputs / STRIDE => if tile.y_mask >> output & 1 == 1 {
                    let gradient: V = read(simd, y.wrapping_add(output * pitch));
                    for tap in 0..K {
                        if let Some(input) = (output * STRIDE + tap).checked_sub(behind * STRIDE) && input < inputs {
                            sums[input] = gradient.mul_add(weights[tap], sums[input]);
                        }
                    }
                });
            }
            let x = tile.x.wrapping_add(row * across.input * pitch);
            for input in 0..inputs {
                if tile.x_mask >> input & 1 == 1 {
                    write(x.wrapping_add(input * pitch), sums[input]);
                }
            }
        }
    }
}

/// # Safety
/// K rows of a panel must be readable from `first`.
#[inline(always)]
unsafe fn kernel_row<S: Simd, V: Vector<S>, const K: usize>(simd: S, first: *const f32) -> [V; K] {
    let mut weights = [V::splat(simd, 0.0); K];
    for tap in 0..K {
        // SAFETY: the caller's promise.
        weights[tap] = unsafe { read(simd, first.add(tap * PANEL)) };
    }
    weights
}

/// Loads each input of a tile's row that `mask` has, and visits each output and tap that reads it.
///
/// # Safety
/// A vector must be readable at each of those inputs.
#[inline(always)]
unsafe fn for_each_input<S: Simd, V: Vector<S>, const K: usize, const STRIDE: usize>(
    simd: S,
    first: *const f32,
    pitch: usize,
    mask: u32,
    mut visit: impl FnMut(usize, usize, V),
) {
    // Hidden from the optimiser, which would otherwise keep every input's address in memory.
    let mut next = std::hint::black_box(first);
    unrolled!(input in 0..(TILE - 1) * STRIDE + K => {
        if mask >> input & 1 == 1 {
            // SAFETY: the caller's promise.
            let value = unsafe { read(simd, next) };
            for output in 0..TILE {
                if let Some(tap) = input.checked_sub(output * STRIDE) && tap < K {
                    visit(output, tap, value);
                }
            }
        }
        next = next.wrapping_add(pitch);
    });
    let _ = next;
}
