//! Transposes part of a packed weight matrix, for the input gradient.

use std::ops::Range;

use fearless_simd::{Level, f32x4, prelude::*};

use super::Offsets;
use super::gemm::Panels;
use crate::memory::{LANES, PANEL_SLOTS, Slot};

/// Slots from the first of eight rows of a panel to the last.
const SPAN: usize = (LANES - 1) * PANEL_SLOTS + 1;

/// Cuts `count` rows from `first` into the runs that [`transpose`] takes.
pub fn row_runs(first: usize, count: usize) -> impl Iterator<Item = [u32; 2]> {
    (0..count)
        .step_by(LANES)
        .map(move |row| [first + row, LANES.min(count - row)].map(|n| n as u32))
}

/// Turns rows of `from` into columns of `to`.
///
/// Each of the `runs` is a first row and a count of at most eight, and becomes one slot across
/// `to`, with zeros in the lanes beyond the count. The `columns` of `from`, in slots, become the
/// rows of `to` from its first.
pub fn transpose(level: Level, from: Panels, runs: &Offsets, columns: Range<usize>, to: Panels) {
    let Range { start, end } = columns;
    vectorized!(level, simd => {
        for column in start..end {
            let source = &from.slots[from.offset(column) / LANES..];
            let first_row = (column - start) * LANES * PANEL_SLOTS;
            for (run, &[first, count]) in runs.iter().enumerate() {
                let source = &source[first as usize * PANEL_SLOTS..];
                let target = &to.slots[to.offset(run) / LANES + first_row..][..SPAN];
                if count as usize == LANES {
                    transpose_block(simd, &source[..SPAN], target);
                } else {
                    let padded: [Slot; SPAN] = Default::default();
                    for row in (0..count as usize).map(|row| row * PANEL_SLOTS) {
                        padded[row].set(source[row].get());
                    }
                    transpose_block(simd, &padded, target);
                }
            }
        }
    });
}

/// Transposes 8 × 8 floats as four squares of 4 × 4, since shuffles within 128 bits are cheapest.
#[inline(always)]
fn transpose_block<S: Simd>(simd: S, from: &[Slot], to: &[Slot]) {
    for half in 0..2 {
        let mut squares = [[f32x4::splat(simd, 0.0); 4]; 2];
        for (square, rows) in squares.iter_mut().enumerate() {
            for (row, vector) in rows.iter_mut().enumerate() {
                let lanes = from[(4 * square + row) * PANEL_SLOTS].get();
                *vector = f32x4::from_slice(simd, &lanes[4 * half..][..4]);
            }
            for _ in 0..2 {
                let (first, second) = rows[0].interleave(rows[2]);
                let (third, fourth) = rows[1].interleave(rows[3]);
                *rows = [first, second, third, fourth];
            }
        }
        for row in 0..4 {
            to[(4 * half + row) * PANEL_SLOTS].store(squares[0][row].combine(squares[1][row]));
        }
    }
}
