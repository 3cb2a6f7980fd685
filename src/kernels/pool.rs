//! Mean and max pooling over windows given as tables. Offsets count slots.

use fearless_simd::{Level, f32x8, prelude::*, u32x8};

use super::Offsets;
use crate::memory::Slot;

/// Windows that all have the same taps.
pub struct Windows<'a> {
    /// Each window's first input and its output.
    pub pixels: &'a Offsets,
    /// Each tap's distance from the first input, and its number. Never empty.
    pub taps: &'a Offsets,
    /// Slots in a pixel.
    pub width: usize,
}

/// Runs `$body` for each output slot, with `$first` its window's first input. The usual four taps
/// get a copy in which the loop over them is unrolled.
macro_rules! for_each_output {
    ($windows:expr, |$taps:ident, $first:ident, $output:ident| $body:block) => {
        match <[[u32; 2]; 4]>::try_from($windows.taps) {
            Ok(four) => for_each_output!($windows, &four, $taps, $first, $output, $body),
            Err(_) => for_each_output!($windows, $windows.taps, $taps, $first, $output, $body),
        }
    };
    ($windows:expr, $table:expr, $taps:ident, $first:ident, $output:ident, $body:block) => {{
        let ($taps, width) = ($table, $windows.width);
        for &[first, output] in $windows.pixels {
            for column in 0..width {
                let ($first, $output) = (first as usize + column, output as usize + column);
                $body
            }
        }
    }};
}

impl Windows<'_> {
    /// `y = scale × the sum of each window`.
    pub fn mean(&self, level: Level, scale: f32, x: &[Slot], y: &[Slot]) {
        vectorized!(level, simd => for_each_output!(self, |taps, first, output| {
            let mut sum = x[first + taps[0][0] as usize].load(simd);
            for &[offset, _] in &taps[1..] {
                sum += x[first + offset as usize].load(simd);
            }
            y[output].store(sum * scale);
        }));
    }

    /// `y = the largest of each window`. Unless `winners` is empty, it gets the number of the tap
    /// that won, the first of equals.
    pub fn max(&self, level: Level, x: &[Slot], y: &[Slot], winners: &[Slot]) {
        if winners.is_empty() {
            return vectorized!(level, simd => for_each_output!(self, |taps, first, output| {
                let mut best = x[first + taps[0][0] as usize].load(simd);
                for &[offset, _] in &taps[1..] {
                    best = x[first + offset as usize].load(simd).max(best);
                }
                y[output].store(best);
            }));
        }
        vectorized!(level, simd => for_each_output!(self, |taps, first, output| {
            let mut best = x[first + taps[0][0] as usize].load(simd);
            let mut winner = u32x8::splat(simd, taps[0][1]);
            for &[offset, tap] in &taps[1..] {
                let value = x[first + offset as usize].load(simd);
                winner = value.simd_gt(best).select(u32x8::splat(simd, tap), winner);
                best = value.max(best);
            }
            y[output].store(best);
            winners[output].store(f32x8::from_bits(winner));
        }));
    }

    /// Gives each input `scale × dy` of its window; adds it if windows `overlap`.
    pub fn mean_back(&self, level: Level, scale: f32, overlap: bool, dy: &[Slot], dx: &[Slot]) {
        vectorized!(level, simd => for_each_output!(self, |taps, first, output| {
            let share = dy[output].load(simd) * scale;
            for &[offset, _] in taps {
                give(&dx[first + offset as usize], share, overlap);
            }
        }));
    }

    /// Gives each window's `dy` to its winner, and zero to the rest; adds if windows `overlap`.
    pub fn max_back(&self, level: Level, overlap: bool, [winners, dy, dx]: [&[Slot]; 3]) {
        vectorized!(level, simd => for_each_output!(self, |taps, first, output| {
            let (gradient, winner) = (dy[output].load(simd), winners[output].load(simd).to_bits());
            for &[offset, tap] in taps {
                let share = winner.simd_eq(tap).select(gradient, f32x8::splat(simd, 0.0));
                give(&dx[first + offset as usize], share, overlap);
            }
        }));
    }
}

#[inline(always)]
fn give<S: Simd>(slot: &Slot, share: f32x8<S>, add: bool) {
    slot.store(if add { slot.load(share.token()) + share } else { share });
}
