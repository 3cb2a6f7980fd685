//! A direct convolution's input gradient. It transposes the kernel piece by piece as it goes,
//! which costs less than keeping a second copy up to date.

use std::ops::Range;

use super::tables::{Tables, share, strides, turn, weights_dominate};
use crate::Result;
use crate::graph::Window;
use crate::kernels::gemm::{Gemm, Panels};
use crate::kernels::transpose::{row_runs, transpose};
use crate::memory::{LANES, PANEL_SLOTS, Slot, slots_for};
use crate::ops::conv::Convolution;
use crate::ops::conv::groups::{GroupBlock, group_blocks};
use crate::ops::indirection::{Direction, regions};
use crate::program::{CACHE_SLOTS, Work, pieces};

/// Maps transposed at a time in a dense layer, so that its weights are read in long runs.
const MAP_BLOCK: usize = 256;

operands! {
    /// Only a transposed convolution, whose forward pass this is, has a `bias`. Any `addend` is
    /// what other readers have passed back.
    pub struct InputGradientOperands { dy: Read, weights: Read, bias: Read, addend: Read, dx: Write }
}

pub struct InputGradient {
    shapes: Convolution,
    /// Images that the tables cover.
    turn: usize,
    group_blocks: Vec<GroupBlock>,
    tables: Tables,
    /// Taps in the transposed kernel.
    taps: usize,
    /// Rows for each tap of the transposed kernel.
    map_block: usize,
    /// For each block of groups and slot of channels written: the kernel rows that it comes from.
    runs: Vec<Vec<[u32; 2]>>,
}

impl InputGradient {
    /// Builds the tables for up to `images` at a time. A dense layer may `flatten` its input, and
    /// treat all of it as one pixel.
    pub fn new(shapes: Convolution, images: usize, flatten: bool) -> Result<Self> {
        let (Convolution { input, output, .. }, group_blocks, turn) =
            (shapes, group_blocks(&shapes), turn(&shapes, images));
        let (window, pixels) =
            if flatten { (Window::whole(1, 1), input.shape.pixels()) } else { (shapes.window, 1) };
        let maps = group_blocks[0].maps.len().next_multiple_of(LANES);
        let map_block = match window.taps() {
            _ if shapes.is_depthwise() => 1,
            1 => maps.min(MAP_BLOCK),
            _ => maps,
        };
        let regions =
            regions(&window, Direction::Backward, [strides(output), strides(input)], turn)?;
        let terms =
            |group: &GroupBlock| group.maps.start..group.maps.end.min(group.maps.start + map_block);
        let runs = |group: &GroupBlock| {
            let channels = group.channels.len();
            (0..pixels).flat_map(|pixel| row_runs(pixel * channels, channels)).collect()
        };
        Ok(Self {
            tables: Tables::new(regions, &group_blocks, terms, |_| map_block)?,
            taps: window.taps(),
            runs: group_blocks.iter().map(runs).collect(),
            shapes,
            turn,
            group_blocks,
            map_block,
        })
    }

    fn rows(&self) -> usize {
        self.taps * self.map_block
    }

    fn panels_at_once(&self) -> usize {
        let fitting = CACHE_SLOTS / 4 / (self.rows() * PANEL_SLOTS);
        fitting.max(2).min(self.runs[0].len().div_ceil(PANEL_SLOTS))
    }

    /// Scratch slots.
    pub fn scratch(&self) -> usize {
        self.panels_at_once() * self.rows() * PANEL_SLOTS
    }

    /// Writes `dx`, with nothing below `clamp_min`.
    pub fn run(&self, work: &Work, operands: InputGradientOperands<&[Slot]>, clamp_min: f32) {
        let (InputGradientOperands { dy, weights, bias, addend, dx }, depthwise) =
            (operands, self.shapes.is_depthwise());
        for (index, (group, runs)) in self.group_blocks.iter().zip(&self.runs).enumerate() {
            let weights = Panels::packed(&weights[group.slots.clone()], group.rows);
            let (rows, columns) = share(
                work.part,
                runs.len(),
                weights_dominate(&self.shapes, work.images, work.part.count),
            );
            let pass = |kernel: Panels, maps: Range<usize>, columns: Range<usize>| {
                let first = group.channels.start / LANES + columns.start;
                let is_last = depthwise || maps.end == group.maps.len();
                for images in pieces(0..work.images, self.turn) {
                    let dy = &self.shapes.output.images(dy, &images)[maps.start / LANES..];
                    let dx = Panels::contiguous(&self.shapes.input.images(dx, &images)[first..]);
                    let [bias, addend] = match maps.start {
                        0 => [bias, self.shapes.input.images(addend, &images)]
                            .map(|slots| slots.get(first..).unwrap_or_default()),
                        _ => [&[], dx.slots],
                    };
                    for (pixels, depth) in self.tables.products(work, index, images.len(), rows) {
                        // Only a single tap's maps come in blocks, of which the last may be short.
                        let terms =
                            if self.taps == 1 { depth.len().min(maps.len()) } else { depth.len() };
                        Gemm {
                            bias,
                            clamp_min: if is_last { clamp_min } else { f32::NEG_INFINITY },
                            depthwise,
                            addend,
                            background: work.background,
                            ..Gemm::new(dy, kernel, dx, pixels, &depth[..terms], 0..columns.len())
                        }
                        .run(work.level);
                    }
                }
            };
            if depthwise {
                debug_assert!(work.part.count == 1 || work.part.is_band);
                return pass(weights, 0..1, 0..self.shapes.input.width());
            }
            let at_once = self.panels_at_once() * PANEL_SLOTS;
            for first in work.until_stopped(columns.clone().step_by(at_once)) {
                let columns = first..columns.end.min(first + at_once);
                for first_map in (0..group.maps.len()).step_by(self.map_block) {
                    let maps = first_map..group.maps.len().min(first_map + self.map_block);
                    for tap in 0..self.taps {
                        let from = &weights.slots[tap * group.channels.len() * PANEL_SLOTS..];
                        let to = &work.scratch[tap * self.map_block * PANEL_SLOTS..];
                        transpose(
                            work.level,
                            Panels::packed(from, group.rows),
                            &runs[columns.clone()],
                            maps.start / LANES..slots_for(maps.end),
                            Panels::packed(to, self.rows()),
                        );
                    }
                    pass(Panels::packed(work.scratch, self.rows()), maps, columns.clone());
                }
            }
        }
    }
}
