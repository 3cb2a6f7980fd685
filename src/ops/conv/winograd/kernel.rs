//! A packed kernel, or its transpose, on its way to and from the Winograd domain.

use std::cell::Cell;
use std::ops::Range;

use super::scheme::{Scheme, staggered};
use crate::kernels::prefetch::{MULTIPLY_ADDS, Prefetch, prefetch_later};
use crate::kernels::winograd::{Tile, Transform};
use crate::memory::{LANES, PANEL, PANEL_SLOTS, Slot, slots_for};
use crate::program::{CACHE_SLOTS, pieces};

/// Columns of a lazy kernel that are in the domain at a time, in slots.
const LAZY_COLUMNS: usize = 8;
/// Slots of it: about what the cache holds.
const LAZY_SLOTS: usize = CACHE_SLOTS * 9 / 8;

pub(super) struct Kernel {
    scheme: Scheme,
    /// Rows for each tap.
    pub rows: usize,
    /// Each panel is a tile, whose cells are all the rows of one tap.
    panels: Vec<Tile>,
    /// Rows, and slots of columns, in the domain at a time.
    held: [usize; 2],
    /// Slots from one point to the next.
    pub stride: usize,
}

/// Some rows of each tap, and some slots of columns that start on a panel.
#[derive(Clone)]
pub(super) struct Piece {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// Fetches the weights of a piece, one tap of one panel after another.
pub(super) struct NextPiece<'a> {
    weights: &'a [Slot],
    kernel: &'a Kernel,
    rows: Range<usize>,
    /// Taps of panels that are yet to be fetched.
    left: Cell<[usize; 2]>,
    credit: Cell<usize>,
}

impl Prefetch for NextPiece<'_> {
    fn is_busy(&self) -> bool {
        let [next, end] = self.left.get();
        next < end
    }

    fn advance(&self, multiply_adds: usize) {
        let ([mut next, end], mut credit) = (self.left.get(), self.credit.get() + multiply_adds);
        while next < end && credit >= self.rows.len() * MULTIPLY_ADDS {
            for row in self.rows.clone() {
                prefetch_later(self.weights, (next * self.kernel.rows + row) * PANEL);
            }
            (next, credit) = (next + 1, credit - self.rows.len() * MULTIPLY_ADDS);
        }
        self.left.set([next, end]);
        self.credit.set(credit);
    }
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
        let fitting = (LAZY_SLOTS / LAZY_COLUMNS / scheme.all_points()).next_multiple_of(LANES);
        let held = if scheme.is_lazy {
            [rows.min(fitting), columns.min(LAZY_COLUMNS)]
        } else {
            [rows, columns]
        };
        let panels = (0..columns / PANEL_SLOTS).map(tile).collect();
        Self { scheme, rows, panels, held, stride: staggered(held[0] * held[1]) }
    }

    /// Slots in the domain.
    pub fn slots(&self) -> usize {
        self.scheme.all_points() * self.stride
    }

    pub fn panels(&self) -> usize {
        self.panels.len()
    }

    /// Cuts `columns`, which start on a panel, into pieces that the domain holds.
    pub fn pieces(&self, columns: Range<usize>) -> impl Iterator<Item = Piece> {
        let panels = columns.start / PANEL_SLOTS..columns.end.div_ceil(PANEL_SLOTS);
        pieces(panels, self.held[1] / PANEL_SLOTS).flat_map(move |panels| {
            let columns = panels.start * PANEL_SLOTS..columns.end.min(panels.end * PANEL_SLOTS);
            pieces(0..slots_for(self.rows), slots_for(self.held[0])).map(move |slots| Piece {
                rows: slots.start * LANES..self.rows.min(slots.end * LANES),
                columns: columns.clone(),
            })
        })
    }

    /// The same, each with what fetches the `weights` of the one after it.
    pub fn pieces_of<'a>(
        &'a self,
        weights: &'a [Slot],
        columns: Range<usize>,
    ) -> impl Iterator<Item = (Piece, NextPiece<'a>)> {
        let none = Piece { rows: 0..0, columns: 0..0 };
        let later = self.pieces(columns.clone()).skip(1).chain([none]);
        self.pieces(columns).zip(later.map(move |Piece { rows, columns }| {
            let taps = self.scheme.shapes.window.taps();
            let left = [columns.start, columns.end].map(|edge| edge.div_ceil(PANEL_SLOTS) * taps);
            NextPiece { weights, kernel: self, rows, left: Cell::new(left), credit: Cell::new(0) }
        }))
    }

    /// The transform between a piece of `weights` and the start of `domain`.
    pub fn transform<'a>(
        &'a self,
        Piece { rows, columns }: &Piece,
        weights: &'a [Slot],
        domain: &'a [Slot],
    ) -> Transform<'a> {
        let (tap, width) = (self.rows * PANEL_SLOTS, self.scheme.shapes.window.x.kernel);
        Transform {
            points: self.scheme.points,
            width,
            square: self.scheme.square(),
            tiles: &self.panels[columns.start / PANEL_SLOTS..columns.end.div_ceil(PANEL_SLOTS)],
            channels: 0..rows.len() * PANEL_SLOTS,
            cells: &weights[rows.start * PANEL_SLOTS..],
            cell_strides: [width * tap, tap],
            domain,
            domain_strides: [self.stride, rows.len() * PANEL_SLOTS],
        }
    }
}
