//! The weight gradient of a convolution under max-pooling, from the winners alone.
//!
//! Only one output in each window has a gradient, so this does a quarter of the multiplications
//! for 2 × 2 windows, and the full-size gradient is never written. It pays in a first layer: that
//! needs no input gradient, and has too few channels for Winograd's method.

use std::sync::Arc;

use super::Convolution;
use super::repacking::{Repacking, packed_place};
use crate::Result;
use crate::graph::{Pool, Slide, TensorId, Window};
use crate::kernels::winners::WinnerSum;
use crate::memory::{LANES, Slot, clear, copy, floats, slots_for};
use crate::ops::indirection::pair;
use crate::ops::pool::{Forward, Pooling};
use crate::program::{Builder, Cost, Layout, NONE, Value, Work, pieces};

operands! {
    /// `dy` and `winners` are pooled maps.
    pub struct Backward { x: Read, dy: Read, winners: Read, sums: Update }
}

/// Max-pools the `sums` of a convolution of `x`, with a backward pass that goes straight from the
/// winners to the kernel's gradient.
pub fn emit<'a>(
    b: &mut Builder<'a>,
    name: &'a str,
    kernel: TensorId,
    sizes: Pooled,
    pool: Pool,
    [x, sums]: [Value; 2],
) -> Result<Value> {
    let pooling = Arc::new(Pooling::new(pool, sums.layout)?);
    let (Forward { y, winners, .. }, layout) =
        (pooling.emit_forward(b, name, sums, NONE, true), pooling.output);
    Ok(b.record(y, layout, true, move |b, dy| {
        let gradient = Winners::new(sizes);
        Arc::new(gradient.repacking()?).gradient(b, name, kernel, |b, sums| {
            let (operands, scratch) =
                (Backward { x: x.buffer, dy, winners, sums }, gradient.scratch());
            let label = format!("{name} winners weight gradient");
            let step = b.program.step(label, sizes.cost(), operands, move |work, operands| {
                gradient.weight_gradient(work, layout, operands);
            });
            step.scratch(scratch);
        });
        Ok(())
    }))
}

/// Gradients taken at a time, so that they and their places stay in the first-level cache.
const BLOCK_VALUES: usize = 2048;

/// The sizes of a convolution and of the max-pooling that follows it.
#[derive(Clone, Copy)]
pub struct Pooled {
    /// The convolution.
    pub shapes: Convolution,
    /// The pooling.
    pub pool: Window,
}

/// The winner-only weight gradient.
pub struct Winners {
    sizes: Pooled,
    origins: Vec<u32>,
    patch: Vec<u32>,
}

/// The inputs that an axis spans, padding included.
fn span(slide: Slide) -> usize {
    slide.reach().max(slide.before + slide.input)
}

impl Pooled {
    /// Whether [`Winners`] can do it.
    pub fn is_supported(&self) -> bool {
        let whole = |slide: Slide| slide.before == 0 && span(slide) == slide.input;
        self.shapes.groups == 1
            && !self.shapes.window.is_dilated()
            && whole(self.pool.y)
            && whole(self.pool.x)
            && self.pool.taps() <= 1024
            && self.bordered_slots() < 1 << 28
    }

    /// Its cost.
    pub fn cost(&self) -> Cost {
        // Nearly half of the unaligned loads straddle two cache lines, and count twice.
        let entry = (3 * self.patch_slots() + 6).max(10);
        let image = self.pool.outputs() * self.shapes.output.shape.channels * entry / 4;
        Cost { image: image + 2 * self.bordered_slots(), call: 200 }
    }

    /// Floats in a row of the input, once it has its border of zeros.
    fn row(&self) -> usize {
        span(self.shapes.window.x) * self.shapes.input.pitch
    }

    /// One slot more than the input needs, for the spare lanes of a kernel row's last vector.
    fn bordered_slots(&self) -> usize {
        slots_for(span(self.shapes.window.y) * self.row()) + 1
    }

    fn row_slots(&self) -> usize {
        slots_for(self.shapes.window.x.kernel * self.shapes.input.pitch)
    }

    fn patch_slots(&self) -> usize {
        self.shapes.window.y.kernel * self.row_slots()
    }

    fn block(&self) -> usize {
        (BLOCK_VALUES / self.shapes.output.pitch).max(48)
    }

    /// How far the inputs move for one output down, and one across.
    fn steps(&self) -> [usize; 2] {
        let Convolution { window, input, .. } = self.shapes;
        [window.y.stride * self.row(), window.x.stride * input.pitch]
    }
}

impl Winners {
    /// Builds the tables.
    pub fn new(sizes: Pooled) -> Self {
        let ([down, across], Window { y, x }) = (sizes.steps(), sizes.pool);
        let origin =
            |at: usize| at / x.output * y.stride * down + at % x.output * x.stride * across;
        let vector =
            |at: usize| at / sizes.row_slots() * sizes.row() + at % sizes.row_slots() * LANES;
        Self {
            origins: (0..sizes.pool.outputs()).map(|at| origin(at) as u32).collect(),
            patch: (0..sizes.patch_slots()).map(|at| vector(at) as u32).collect(),
            sizes,
        }
    }

    /// Where the kernel's gradient lies in the sums: map by map, as rows of the input do.
    pub fn repacking(&self) -> Result<Repacking> {
        let Convolution { window, input, output, .. } = self.sizes.shapes;
        let (channels, maps) = (input.shape.channels, output.shape.channels);
        let rows = window.taps() * channels;
        let place = |at: usize| {
            let (row, map) = (at / maps, at % maps);
            let (tap, channel) = (row / channels, row % channels);
            let vector = map * self.patch.len() + tap / window.x.kernel * self.sizes.row_slots();
            pair(
                packed_place(rows, row, map),
                vector * LANES + tap % window.x.kernel * input.pitch + channel,
            )
        };
        Repacking::new(output.pitch * self.patch.len(), rows * maps, (0..rows * maps).map(place))
    }

    /// Scratch slots.
    pub fn scratch(&self) -> usize {
        self.sizes.bordered_slots() + self.sizes.block() * self.sizes.shapes.output.width()
    }

    /// Adds to `sums`. `dy` and `winners` have the `pooled` layout.
    pub fn weight_gradient(
        &self,
        work: &Work,
        pooled: Layout,
        Backward { x, dy, winners, sums }: Backward<&[Slot]>,
    ) {
        let Pooled { shapes: Convolution { window, input, .. }, pool } = self.sizes;
        let (bordered, places) = work.scratch.split_at(self.sizes.bordered_slots());
        let (row, line) = (self.sizes.row(), input.shape.width * input.pitch);
        let inside = &floats(bordered)[window.y.before * row + window.x.before * input.pitch..];
        let [down, across] = self.sizes.steps();
        clear(bordered);
        for image in (0..work.images).map(|image| image..image + 1) {
            let lines = floats(input.images(x, &image)).chunks_exact(line).take(input.shape.height);
            lines.zip(inside.chunks(row)).for_each(|(from, to)| copy(from, to));
            for windows in pieces(0..pool.outputs(), self.sizes.block()) {
                let slots = windows.start * pooled.width()..windows.end * pooled.width();
                WinnerSum {
                    x: bordered,
                    origins: &self.origins[windows],
                    window: [pool.x.kernel, down, across].map(|value| value as u32),
                    winners: &pooled.images(winners, &image)[slots.clone()],
                    dy: &pooled.images(dy, &image)[slots],
                    maps: pooled.shape.channels,
                    patch: &self.patch,
                }
                .run(work.level, places, sums);
            }
        }
    }
}
