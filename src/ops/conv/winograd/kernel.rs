//! A packed kernel, or its transpose, on its way to and from the Winograd domain.

use std::ops::Range;

use super::scheme::{Scheme, staggered};
use crate::kernels::winograd::{Tile, Transform};
use crate::memory::{PANEL_SLOTS, Slot};
use crate::program::pieces;

/// Columns of a lazy kernel that are in the domain at a time, in slots.
const LAZY_COLUMNS: usize = 8;

pub(super) struct Kernel {
    scheme: Scheme,
    /// Rows for each tap.
    pub rows: usize,
    /// Each panel is a tile, whose cells are all the rows of one tap.
    panels: Vec<Tile>,
    /// Columns in the domain at a time.
    held: usize,
    /// Slots from one point to the next.
    pub stride: usize,
}

impl Kernel {
    /// `columns` counts slots.
    pub fn new(scheme: Scheme, rows: usize, columns: usize) -> Self {
        let (window, columns) = (scheme.shapes.window, columns.next_multiple_of(PANEL_SLOTS));
        let tile = |panel: usize| Tile {
            origin: (panel * window.taps() * rows * PANEL_SLOTS) as isize,
            rows: 0..window.y.kernel as u8,
            columns: 0..window.x.kernel as u8,
        };
        let held = if scheme.is_lazy { columns.min(LAZY_COLUMNS) } else { columns };
        let panels = (0..columns / PANEL_SLOTS).map(tile).collect();
        Self { scheme, rows, panels, held, stride: staggered(held * rows) }
    }

    /// Slots in the domain.
    pub fn slots(&self) -> usize {
        self.scheme.all_points() * self.stride
    }

    pub fn panels(&self) -> usize {
        self.panels.len()
    }

    /// Cuts `columns`, which start on a panel, into as many as the domain holds.
    pub fn turns(&self, columns: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let panels = columns.start / PANEL_SLOTS..columns.end.div_ceil(PANEL_SLOTS);
        pieces(panels, self.held / PANEL_SLOTS).map(move |panels| {
            panels.start * PANEL_SLOTS..columns.end.min(panels.end * PANEL_SLOTS)
        })
    }

    /// The transform between some `columns` of `weights` and the start of `domain`.
    pub fn transform<'a>(
        &'a self,
        columns: &Range<usize>,
        weights: &'a [Slot],
        domain: &'a [Slot],
    ) -> Transform<'a> {
        let (tap, width) = (self.rows * PANEL_SLOTS, self.scheme.shapes.window.x.kernel);
        Transform {
            points: self.scheme.points,
            width,
            square: self.scheme.square(),
            tiles: &self.panels[columns.start / PANEL_SLOTS..columns.end.div_ceil(PANEL_SLOTS)],
            channels: 0..tap,
            cells: weights,
            cell_strides: [width * tap, tap],
            domain,
            domain_strides: [self.stride, tap],
        }
    }
}
