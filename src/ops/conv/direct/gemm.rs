//! A direct convolution's forward pass and weight gradient, which share their tables.

use super::tables::{Tables, share, strides, turn, weights_dominate};
use crate::Result;
use crate::graph::Slide;
use crate::kernels::gemm::{Gemm, Panels, ROW_BLOCK};
use crate::memory::{LANES, PANEL, PANEL_SLOTS, Slot, clear, slots_for};
use crate::ops::conv::groups::{GroupBlock, group_blocks};
use crate::ops::conv::{Convolution, Epilogue, Forward};
use crate::ops::indirection::{Direction, regions};
use crate::program::{Cost, Part, Work, fetch_cycles, pieces};

operands! {
    pub struct WeightGradient { x: Read, dy: Read, dw: Update }
}

/// The rows, and the slots across, of one piece of a streamed weight gradient.
const STREAM_ROWS: usize = 288;
const STREAM_SLOTS: usize = 16;

/// A convolution computed term by term.
pub struct Direct {
    shapes: Convolution,
    /// Images that the tables cover.
    turn: usize,
    group_blocks: Vec<GroupBlock>,
    tables: Tables,
}

impl Direct {
    /// Scratch slots for [`Self::stream_weight_gradient`].
    pub const STREAM_SCRATCH: usize = STREAM_ROWS * STREAM_SLOTS;

    /// Builds the tables for up to `images` at a time.
    pub fn new(shapes: Convolution, images: usize) -> Result<Self> {
        let (turn, group_blocks) = (turn(&shapes, images), group_blocks(&shapes));
        let sides = [strides(shapes.input), strides(shapes.output)];
        let regions = regions(&shapes.window, Direction::Forward, sides, turn)?;
        let tables = Tables::new(
            regions,
            &group_blocks,
            |group| group.channels.clone(),
            |group| group.channels.len(),
        )?;
        Ok(Self { shapes, turn, group_blocks, tables })
    }

    /// The cost of any one of the three passes.
    pub fn cost(shapes: &Convolution) -> Cost {
        let Convolution { window, input, output, .. } = shapes;
        let used = |slide: Slide| {
            let lost = (slide.before * (slide.before / slide.dilation + 1)).div_ceil(slide.stride);
            (slide.output * slide.kernel).saturating_sub(lost).max(slide.output)
        };
        let (channels, eighths) = match shapes.groups {
            _ if shapes.is_depthwise() => (1, 8),
            1 => (input.shape.channels, if output.width() == 1 { 6 } else { 4 }),
            _ => (group_blocks(shapes)[0].channels.len(), 5),
        };
        let sums = used(window.y) * used(window.x) * channels * output.width();
        let image = sums * eighths / 8 + 2 * output.slots();
        // Each region starts its own product, and ends on a partial tile.
        let regions: usize = [window.y, window.x]
            .map(|slide| 1 + 2 * slide.before / slide.stride.max(slide.dilation))
            .iter()
            .product();
        let partial_tiles = (regions - 1) * (100 + window.taps() * channels * output.width());
        Cost { image, call: 200 + partial_tiles + fetch_cycles(shapes.weight_slots()) }
    }

    /// Writes `y`. If the `epilogue` needs a pass of its own, the windows must be unpadded.
    pub fn forward(
        &self,
        work: &Work,
        Forward { x, weights, bias, addend, y }: Forward<&[Slot]>,
        epilogue: Epilogue,
    ) {
        let Convolution { input, output, .. } = self.shapes;
        for images in pieces(0..work.images, self.turn) {
            for (index, group) in self.group_blocks.iter().enumerate() {
                let first = group.maps.start / LANES;
                let (rows, columns) = share(
                    work.part,
                    slots_for(group.maps.len()),
                    weights_dominate(&self.shapes, work.images, work.part.count),
                );
                let x = input.images(x, &images);
                let weights = Panels::packed(&weights[group.slots.clone()], group.rows);
                let addend = output.images(addend, &images).get(first..).unwrap_or_default();
                let y = Panels::contiguous(&output.images(y, &images)[first..]);
                for (pixels, depth) in self.tables.products(work, index, images.len(), rows) {
                    let run = if epilogue.needs_pass() { ROW_BLOCK } else { usize::MAX };
                    for pixels in pixels.chunks(run) {
                        Gemm {
                            bias: bias.get(first..).unwrap_or_default(),
                            addend,
                            clamp_min: epilogue.clamp_min(),
                            depthwise: self.shapes.is_depthwise(),
                            background: work.background,
                            ..Gemm::new(x, weights, y, pixels, &depth, columns.clone())
                        }
                        .run(work.level);
                        if epilogue.needs_pass() {
                            let written = &y.slots[pixels[0][1] as usize / LANES..]
                                [..pixels.len() * output.width()];
                            // Parts that divide the columns share each pixel.
                            match columns.len() == output.width() {
                                true => epilogue.finish(work.level, written),
                                false => written.chunks(output.width()).for_each(|pixel| {
                                    epilogue.finish(work.level, &pixel[columns.clone()])
                                }),
                            }
                        }
                    }
                }
            }
        }
    }

    /// Adds its part of the pixels to `dw`, or with `overwrite` replaces its part of `dw`.
    pub fn weight_gradient(
        &self,
        work: &Work,
        WeightGradient { x, dy, dw }: WeightGradient<&[Slot]>,
        overwrite: bool,
    ) {
        let Convolution { input, output, .. } = self.shapes;
        // Regions share taps, so rows can be divided, or written afresh, only if there is one.
        let one_region = self.tables.regions.len() == 1 && work.images > 0;
        let one_region =
            one_region && self.tables.regions[0].tap_count() == self.shapes.window.taps();
        for (index, group) in self.group_blocks.iter().enumerate() {
            let width = slots_for(group.maps.len());
            let (rows, columns) = match one_region {
                _ if !overwrite => (Part::WHOLE, 0..width),
                true => share(work.part, width, true),
                false => (Part::WHOLE, work.part.lines(width)),
            };
            let (dw, mut fresh) = (&dw[group.slots.clone()], overwrite && one_region);
            if overwrite && !one_region {
                let [start, end] = [columns.start, columns.end]
                    .map(|at| at.next_multiple_of(PANEL_SLOTS) * group.rows);
                clear(&dw[start..end]);
            }
            for images in pieces(0..work.images, self.turn) {
                let x = input.images(x, &images);
                let dy =
                    Panels::contiguous(&output.images(dy, &images)[group.maps.start / LANES..]);
                let part = if overwrite { Part::WHOLE } else { work.part };
                for (pixels, taps) in self.tables.products(work, index, images.len(), part) {
                    let dw = Panels::packed(dw, group.rows);
                    Gemm {
                        addend: if std::mem::take(&mut fresh) { &[] } else { dw.slots },
                        depthwise: self.shapes.is_depthwise(),
                        background: work.background,
                        ..Gemm::new(x, dy, dw, rows.of(&taps), pixels, columns.clone())
                    }
                    .run(work.level);
                }
            }
        }
    }

    /// Whether [`Self::stream_weight_gradient`] can take so many images.
    pub fn can_stream(&self, images: usize) -> bool {
        self.shapes.is_dense() && images <= self.turn
    }

    /// Hands a dense layer's weight gradient to `consume` piece by piece, while each is in cache,
    /// with its first slot. It needs [`Self::STREAM_SCRATCH`].
    pub fn stream_weight_gradient(
        &self,
        work: &Work,
        [x, dy]: [&[Slot]; 2],
        mut consume: impl FnMut(usize, &[Slot]),
    ) {
        let (pixels, taps) = (self.tables.regions[0].pixels(work.images), self.tables.depth(0, 0));
        let (width, row_blocks) = (self.shapes.output.width(), taps.len().div_ceil(STREAM_ROWS));
        for block in work.part.range(width.div_ceil(STREAM_SLOTS) * row_blocks) {
            let (column, row) =
                (block / row_blocks * STREAM_SLOTS, block % row_blocks * STREAM_ROWS);
            let (columns, count) =
                (STREAM_SLOTS.min(width - column), STREAM_ROWS.min(taps.len() - row));
            let mut rows = [[0; 2]; STREAM_ROWS];
            for (index, (entry, tap)) in rows.iter_mut().zip(&taps[row..]).enumerate() {
                *entry = [tap[0], (index * PANEL) as u32];
            }
            let piece = &work.scratch[..columns.next_multiple_of(PANEL_SLOTS) * count];
            if !columns.is_multiple_of(PANEL_SLOTS) {
                clear(piece);
            }
            let (dy, dw) = (Panels::contiguous(&dy[column..]), Panels::packed(piece, count));
            Gemm::new(x, dy, dw, &rows[..count], pixels, 0..columns).run(work.level);
            for (index, panel) in piece.chunks(count * PANEL_SLOTS).enumerate() {
                consume((column + index * PANEL_SLOTS) * taps.len() + row * PANEL_SLOTS, panel);
            }
        }
    }
}
