//! Space-to-depth: rewrites a convolution as one over blocks of pixels, which suits Winograd's
//! method better.
//!
//! Each block of f × f inputs becomes one pixel with f² times the channels, and each block of
//! u × u outputs likewise, where f is u times the stride. The same convolution then has stride 1,
//! a smaller kernel and more channels: a 7 × 7 kernel over 3 channels becomes 4 × 4 over 12.

use std::sync::Arc;

use super::repacking::{Repacking, packed_place};
use super::winograd::{self, Scheme};
use super::{Convolution, Job, direct};
use crate::Result;
use crate::graph::{Shape, Slide, Window};
use crate::memory::{LANES, PANEL, PANEL_SLOTS, Slot, clear, copy, floats};
use crate::ops::indirection::pair;
use crate::program::{BufferId, Builder, Cost, Layout, Mode, NONE, Unary, Value, Work};

/// The most channels or maps that a rewritten convolution may have.
const MOST_CHANNELS: usize = 2048;

/// Moves maps between their own layout and blocks.
#[derive(Clone, Copy)]
pub struct BlockLayout {
    /// The maps themselves.
    pub fine: Layout,
    /// The maps in blocks.
    pub blocked: Layout,
    /// Pixels down and across a block.
    size: [usize; 2],
    /// Padding before the first row and column.
    before: [usize; 2],
}

/// A convolution, and the same one over blocks.
#[derive(Clone, Copy)]
pub struct SpaceToDepth {
    original: Convolution,
    /// The convolution over blocks.
    pub shapes: Convolution,
    /// Its input.
    pub input: BlockLayout,
    /// Its output.
    pub output: BlockLayout,
}

impl SpaceToDepth {
    /// With `outputs` outputs a side to a block, if that changes anything and stays small enough.
    pub fn new(original: Convolution, outputs: usize) -> Option<Self> {
        let slides = [original.window.y, original.window.x];
        let out = slides.map(|slide| if slide.kernel > 1 { outputs } else { 1 });
        let size = [0, 1].map(|axis| out[axis] * slides[axis].stride);
        let channels = (size[0] * size[1]).checked_mul(original.input.pitch)?;
        let maps = out[0] * out[1] * original.output.pitch;
        let unchanged = size == [1, 1] && original.input.pitch.is_multiple_of(LANES);
        if original.groups > 1
            || original.window.is_dilated()
            || unchanged
            || channels.max(maps) > MOST_CHANNELS
        {
            return None;
        }
        let [y, x] = [0, 1].map(|axis| {
            let Slide { output, kernel, stride, .. } = slides[axis];
            let kernel = (kernel + (out[axis] - 1) * stride).div_ceil(size[axis]);
            let output = output.div_ceil(out[axis]);
            Slide { input: output + kernel - 1, output, kernel, stride: 1, dilation: 1, before: 0 }
        });
        let layout = |height, width, channels| {
            Layout::padded(Shape { height, width, channels, flat: false })
        };
        let (input, output) =
            (layout(y.input, x.input, channels), layout(y.output, x.output, maps));
        let before = slides.map(|slide| slide.before);
        Some(Self {
            original,
            shapes: Convolution { window: Window { y, x }, input, output, groups: 1 },
            input: BlockLayout { fine: original.input, blocked: input, size, before },
            output: BlockLayout {
                fine: original.output,
                blocked: output,
                size: out,
                before: [0, 0],
            },
        })
    }

    /// With pairs of outputs side by side as blocks, and the inputs as they are. That moves no
    /// maps, and gives a direct convolution of one slot of maps a tile twice as wide.
    pub fn paired(original: Convolution) -> Option<Self> {
        let Convolution { window: Window { y, x }, input, output, groups } = original;
        if groups > 1
            || original.window.is_dilated()
            || output.width() > 1
            || !x.output.is_multiple_of(2)
        {
            return None;
        }
        let x =
            Slide { output: x.output / 2, kernel: x.kernel + x.stride, stride: 2 * x.stride, ..x };
        let blocked =
            Layout::padded(Shape { width: x.output, channels: 2 * LANES, ..output.shape });
        Some(Self {
            original,
            shapes: Convolution { window: Window { y, x }, input, output: blocked, groups },
            input: BlockLayout { fine: input, blocked: input, size: [1, 1], before: [0, 0] },
            output: BlockLayout { fine: output, blocked, size: [1, 2], before: [0, 0] },
        })
    }

    /// Makes a job that of the convolution over `blocks`, but for its input.
    fn rewrite(&self, b: &mut Builder, job: &mut Job, blocks: &str) -> Result<()> {
        if job.bias != NONE && self.output.pixels() > 1 {
            job.bias =
                job.repack(b, &format!("bias over {blocks}"), job.bias, Arc::new(self.bias()?));
            // The kernel need not wait for the bias.
            job.preparations -= 1;
        }
        job.repack_kernel(b, &format!("kernel over {blocks}"), self.kernel()?);
        job.shapes = self.shapes;
        Ok(())
    }

    /// For [`Self::paired`].
    pub fn emit_direct<'a>(&self, b: &mut Builder<'a>, mut job: Job<'a>) -> Result<Value> {
        self.rewrite(b, &mut job, "pairs")?;
        Ok(direct::emit(b, job)?.viewed_as(self.output.fine))
    }

    pub fn emit_winograd<'a>(
        &self,
        b: &mut Builder<'a>,
        mut job: Job<'a>,
        scheme: Scheme,
    ) -> Result<Value> {
        let name = job.name;
        self.rewrite(b, &mut job, "blocks")?;
        job.x = self.input.emit(b, name, true, job.x);
        let sums = winograd::emit(b, job, scheme);
        Ok(match self.output.pixels() {
            1 => sums.viewed_as(self.output.fine),
            _ => self.output.emit(b, name, false, sums),
        })
    }

    /// Where each weight goes in the new kernel: once for each output of a block.
    pub fn kernel(&self) -> Result<Repacking> {
        let Convolution { window, input, output, .. } = self.original;
        let (channels, maps) = (input.shape.channels, output.shape.channels);
        let (rows, new_channels) = (window.taps() * channels, self.shapes.input.shape.channels);
        let ([down, across], new) = (self.input.size, self.shapes.window);
        let pairs = (0..self.output.pixels() * rows).flat_map(|at| {
            let (place, row) = (at / rows, at % rows);
            let (tap, channel) = (row / channels, row % channels);
            let y = place / self.output.size[1] * window.y.stride + tap / window.x.kernel;
            let x = place % self.output.size[1] * window.x.stride + tap % window.x.kernel;
            let new_channel = (y % down * across + x % across) * input.pitch + channel;
            let new_row = (y / down * new.x.kernel + x / across) * new_channels + new_channel;
            (0..maps).map(move |map| {
                let moved =
                    packed_place(new.taps() * new_channels, new_row, place * output.pitch + map);
                pair(packed_place(rows, row, map), moved)
            })
        });
        Repacking::new(self.shapes.weight_slots(), self.copies(), pairs)
    }

    /// Where each bias goes in the new one.
    pub fn bias(&self) -> Result<Repacking> {
        let (pitch, maps) = (self.original.output.pitch, self.shapes.output.pitch);
        let pairs = (0..maps).map(|map| pair(map % pitch, map));
        Repacking::new(maps.div_ceil(PANEL) * PANEL_SLOTS, maps, pairs)
    }

    /// Weights in the new kernel that are not always zero.
    pub fn copies(&self) -> usize {
        let Convolution { window, input, output, .. } = self.original;
        self.output.pixels() * window.taps() * input.shape.channels * output.shape.channels
    }
}

impl BlockLayout {
    /// Pixels in a block.
    pub fn pixels(&self) -> usize {
        self.size[0] * self.size[1]
    }

    /// The cost of a move either way.
    pub fn cost(&self) -> Cost {
        let runs = self.blocked.shape.pixels() * self.size[0];
        Cost::per_image(10 * runs + 2 * self.blocked.slots())
    }

    /// Moves maps into blocks or out of them. Each is the other's backward pass.
    fn emit<'a>(self, b: &mut Builder<'a>, name: &'a str, gather: bool, x: Value) -> Value {
        let emit = move |b: &mut Builder, gather: bool, from: BufferId| {
            let (layout, what) = match gather {
                true => (self.blocked, "space-to-depth into blocks"),
                false => (self.fine, "depth-to-space out of blocks"),
            };
            let to = b.maps(layout);
            let mode =
                if gather || self.covers_maps() { b.mode_for(self.cost()) } else { Mode::ByImage };
            let pass = if gather { Self::gather } else { Self::scatter };
            let step = b.program.step(
                format!("{name} {what}"),
                self.cost(),
                Unary { from, to },
                move |work, maps| {
                    pass(&self, work, maps);
                },
            );
            step.mode(mode);
            (to, layout)
        };
        let (y, layout) = emit(b, gather, x.buffer);
        b.record(y, layout, x.needs_gradient(), move |b, dy| {
            let (dx, _) = emit(b, !gather, dy);
            b.pass_back(name, x, dx);
            Ok(())
        })
    }

    /// Writes `blocked`, with zeros for padding.
    fn gather(&self, work: &Work, Unary { from: fine, to: blocked }: Unary<&[Slot]>) {
        self.for_each_run(work, [fine, blocked], true);
    }

    /// Whether every pixel of the maps is in some block.
    fn covers_maps(&self) -> bool {
        let (inner, outer) = (self.fine.shape.size(), self.blocked.shape.size());
        (0..2).all(|axis| outer[axis] * self.size[axis] >= self.before[axis] + inner[axis])
    }

    /// Writes `fine`. If the blocks leave a gap it clears all of that, and so must not run in parts.
    fn scatter(&self, work: &Work, Unary { from: blocked, to: fine }: Unary<&[Slot]>) {
        if !self.covers_maps() {
            clear(fine);
        }
        self.for_each_run(work, [fine, blocked], false);
    }

    /// A row of a block is one run of floats in both layouts.
    fn for_each_run(&self, work: &Work, [fine, blocked]: [&[Slot]; 2], gather: bool) {
        let Self { size: [down, across], before: [top, left], .. } = *self;
        let (Shape { height, width, .. }, pitch) = (self.fine.shape, self.fine.pitch);
        let (block_rows, row_slots) =
            (self.blocked.shape.height, self.blocked.shape.width * self.blocked.width());
        for row in work.part.range(work.images * block_rows) {
            let image = floats(self.fine.image(fine, row / block_rows));
            let blocks = &blocked[row * row_slots..][..row_slots];
            if gather {
                clear(blocks);
            }
            for inner in 0..down {
                let Some(y) =
                    (row % block_rows * down + inner).checked_sub(top).filter(|&y| y < height)
                else {
                    continue;
                };
                for (column, block) in floats(blocks).chunks_exact(self.blocked.pitch).enumerate() {
                    let (start, end) =
                        ((column * across).max(left), ((column + 1) * across).min(left + width));
                    if start < end {
                        let own =
                            &image[(y * width + start - left) * pitch..][..(end - start) * pitch];
                        let place = &block[(inner * across + start - column * across) * pitch..]
                            [..own.len()];
                        if gather { copy(own, place) } else { copy(place, own) }
                    }
                }
            }
        }
    }
}
