//! The sizes and the cost of one way to use Winograd's method, which the planner compares.

use std::ops::Range;

use crate::graph::Shape;
use crate::memory::{LANES, PANEL_SLOTS};
use crate::ops::conv::Convolution;
use crate::ops::conv::groups::widened;
use crate::program::{CACHE_SLOTS, Cost, Layout, Part, fetch_cycles};

/// The rows of the product's usual register tile.
pub(super) const TILE_ROWS: usize = 6;

/// The most tiles in a block.
const MOST_TILES: usize = 144;

/// The sizes of one way to do a convolution: enough to cost it, before any table is built.
#[derive(Clone, Copy)]
pub struct Scheme {
    /// The layer, with any narrow groups merged.
    pub whole: Convolution,
    /// One of those groups.
    pub(super) shapes: Convolution,
    /// Points a side.
    pub points: usize,
    /// Whether each pass transforms a piece of the kernel as it needs them. A large kernel
    /// that changes at every step would otherwise take four times its size through memory.
    pub is_lazy: bool,
}

/// An odd number of cache lines, so that the points of a tile fall in different cache sets.
pub(super) fn staggered(slots: usize) -> usize {
    (slots.div_ceil(PANEL_SLOTS) | 1) * PANEL_SLOTS
}

impl Scheme {
    /// The scheme with so many points, if it can do this convolution.
    pub fn new(layer: Convolution, points: usize) -> Option<Self> {
        let whole @ Convolution { window, input, output, groups } = widened(layer);
        let group = |Layout { shape, .. }| {
            Layout::padded(Shape { channels: shape.channels / groups, ..shape })
        };
        let shapes = Convolution { window, input: group(input), output: group(output), groups: 1 };
        let (y, x) = (window.y, window.x);
        let fits = !layer.is_depthwise()
            && !window.is_dilated()
            && (y.stride, x.stride) == (1, 1)
            && (2..points).contains(&x.kernel)
            && (y.kernel == x.kernel || y.kernel == 1)
            && input.pitch.is_multiple_of(LANES)
            && input.pitch * shapes.output.pitch <= 1 << 22;
        fits.then_some(Self { whole, shapes, points, is_lazy: false })
    }

    /// Eight points have four times the error of six, which a small kernel does not repay.
    pub fn wastes_precision(&self) -> bool {
        self.points == 8 && self.shapes.window.x.kernel <= 3
    }

    pub(super) fn square(&self) -> bool {
        self.shapes.window.y.kernel > 1
    }

    /// Outputs down and across a tile.
    pub(super) fn step(&self) -> [usize; 2] {
        let across = self.points + 1 - self.shapes.window.x.kernel;
        [if self.square() { across } else { 1 }, across]
    }

    pub(super) fn all_points(&self) -> usize {
        self.points * if self.square() { self.points } else { 1 }
    }

    /// Tiles in an image.
    pub fn tiles(&self) -> usize {
        let (window, [down, across]) = (self.shapes.window, self.step());
        window.y.output.div_ceil(down) * window.x.output.div_ceil(across)
    }

    /// With few tiles, so many `parts` divide U between them: by its groups, or else by its
    /// columns, for which each must make all of V.
    pub(super) fn divides_kernel(&self, images: usize, parts: usize) -> bool {
        let shares =
            if self.whole.groups > 1 { self.whole.groups } else { self.shapes.output.width() / 4 };
        images * self.tiles() < parts * 2 * TILE_ROWS && shares >= parts
    }

    /// A part's share of the tiles of so many images.
    pub(super) fn share(&self, images: usize, part: Part) -> Range<usize> {
        if !part.is_band {
            return part.range(images * self.tiles());
        }
        let (window, [down, across]) = (self.shapes.window, self.step());
        let (rows, in_row) = (part.range(window.y.output), window.x.output.div_ceil(across));
        rows.start / down * in_row..rows.end.div_ceil(down) * in_row
    }

    /// Slots in U, and in its gradient.
    pub fn kernel_slots(&self) -> usize {
        let point = staggered(self.shapes.weight_slots() / self.shapes.window.taps());
        self.whole.groups * self.all_points() * point
    }

    /// The same, made lazy if it can be, and if that is `forced` or suits a shard's `images`.
    pub fn lazy_for(self, images: usize, forced: bool) -> Self {
        let suits = self.kernel_slots() > 8 * CACHE_SLOTS && images * self.tiles() <= MOST_TILES;
        // Half a panel's gradient would be left unwritten in the scratch.
        let can = self.shapes.output.width().is_multiple_of(PANEL_SLOTS);
        Self { is_lazy: can && (suits || forced), ..self }
    }

    /// Tiles a block: few enough for V and M to stay in cache, unless U is so large that
    /// fetching it less often matters more.
    pub(super) fn block(&self) -> usize {
        let tile = self.all_points() * (self.shapes.input.width() + self.shapes.output.width());
        let least = match self.kernel_slots() / CACHE_SLOTS {
            _ if self.is_lazy => MOST_TILES,
            0 => 36,
            1..16 => 48,
            _ => 72,
        };
        (CACHE_SLOTS / 3 / tile / TILE_ROWS * TILE_ROWS).clamp(least, MOST_TILES)
    }

    /// The cost of the forward pass. Each gradient costs about as much.
    pub fn cost(&self) -> Cost {
        let Convolution { input, output, .. } = self.shapes;
        let eighths = if output.width() == 1 { 6 } else { 4 };
        let products = output.width() * (input.shape.channels * eighths / 8 + 2);
        // Seven points have no zero among them, whose terms would drop out.
        let transforms = (input.width() * 4 + output.width() * 3) * (4 + self.points % 2) / 4;
        let fetch = fetch_cycles(self.kernel_slots());
        let tile = self.whole.groups * (self.all_points() * (products + transforms) + 20);
        let call = self.whole.groups * (500 + self.all_points() * (30 + products));
        Cost { image: self.tiles() * (tile + fetch / 2 / self.block()), call: call + fetch }
    }

    /// The cost of one pass between the kernel and its points.
    pub fn kernel_cycles(&self) -> usize {
        2 * self.kernel_slots() + fetch_cycles(self.kernel_slots())
    }
}
