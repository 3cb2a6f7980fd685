//! Mean and max pooling over windows given as tables. Offsets count slots.

use std::ops::Range;

use fearless_simd::{Level, f32x8, prelude::*, u32x8};

use super::{Offsets, largest, unpack};
use crate::memory::Slot;

/// Taps that are summed plainly.
const RUN: usize = 32;

/// Windows that all have the same taps.
pub struct Windows<'a> {
    /// Each window's first input and its output.
    pub pixels: &'a Offsets,
    /// Each tap's distance from the first input, and its number. Never empty.
    pub taps: &'a Offsets,
    /// Slots in a pixel.
    pub width: usize,
}

/// One slot of one window's input.
struct Inputs<'a> {
    first: *const Slot,
    taps: &'a Offsets,
}

impl Inputs<'_> {
    #[inline(always)]
    fn sum<S: Simd>(&self, simd: S, taps: Range<usize>) -> f32x8<S> {
        let mut sum = self.tap(taps.start).0.load(simd);
        for index in taps.start + 1..taps.end {
            sum += self.tap(index).0.load(simd);
        }
        sum
    }

    /// A tap's slot and its number.
    #[inline(always)]
    fn tap(&self, index: usize) -> (&Slot, u32) {
        let [offset, number] = self.taps[index];
        // SAFETY: `Windows::check` compared the furthest tap of any window with the length.
        (unsafe { &*self.first.add(offset as usize) }, number)
    }
}

/// Runs `$body` for each output slot. The usual four taps get a copy with that loop unrolled.
macro_rules! for_each_output {
    ($simd:ident, $windows:expr, $fine:expr, |$inputs:ident, $output:ident, $column:pat_param| $body:block) => {{
        let Windows { pixels, taps, width } = *$windows;
        $windows.check($simd, $fine);
        match <[[u32; 2]; 4]>::try_from(taps) {
            Ok(four) => for_each_output!(@ pixels, &four, width, $fine, $inputs, $output, $column, $body),
            Err(_) => for_each_output!(@ pixels, taps, width, $fine, $inputs, $output, $column, $body),
        }
    }};
    (@ $pixels:ident, $taps:expr, $width:ident, $fine:expr, $inputs:ident, $output:ident, $column:pat_param, $body:block) => {{
        let (mut pixel, mut column) = (0, 0);
        // One flat loop, since the setup of an inner one would outweigh a pixel of few slots.
        while let Some(pair) = $pixels.get(pixel) {
            let [first, output] = unpack(pair).map(|offset| offset + column);
            let $inputs = Inputs { first: $fine.as_ptr().wrapping_add(first), taps: $taps };
            let ($output, $column) = (output, column);
            $body
            column += 1;
            pixel += usize::from(column == $width);
            column = if column == $width { 0 } else { column };
        }
    }};
}

impl Windows<'_> {
    #[inline(always)]
    fn check<S: Simd>(&self, simd: S, fine: &[Slot]) {
        let reach = largest(simd, self.pixels)[0] + largest(simd, self.taps)[0];
        assert!(self.width > 0 && reach + self.width <= fine.len());
    }

    /// `y = scale × the sum of each window`.
    pub fn mean(&self, level: Level, scale: f32, x: &[Slot], y: &[Slot]) {
        vectorized!(level, simd => for_each_output!(simd, self, x, |inputs, output, _| {
            let taps = inputs.taps.len();
            let mut total = inputs.sum(simd, 0..taps.min(RUN));
            // Kahan's sum of the runs, since a global window can have millions of taps.
            let mut lost = f32x8::splat(simd, 0.0);
            for first in (RUN..taps).step_by(RUN) {
                let run = inputs.sum(simd, first..taps.min(first + RUN)) + lost;
                lost = run - ((total + run) - total);
                total += run;
            }
            y[output].store(total * scale);
        }));
    }

    /// `y = the largest of each window`.
    pub fn max(&self, level: Level, x: &[Slot], y: &[Slot]) {
        vectorized!(level, simd => for_each_output!(simd, self, x, |inputs, output, _| {
            let mut best = inputs.tap(0).0.load(simd);
            for index in 1..inputs.taps.len() {
                best = inputs.tap(index).0.load(simd).max(best);
            }
            y[output].store(best);
        }));
    }

    /// As [`Self::max`], and `winners` gets the number of the tap that won, the first of equals.
    ///
    /// Given `gains`, one a channel, the winner is the value that is largest once multiplied by
    /// its gain: the one that a batch norm to come will make the largest.
    pub fn pick(&self, level: Level, gains: &[Slot], [x, y, winners]: [&[Slot]; 3]) {
        vectorized!(level, simd => for_each_output!(simd, self, x, |inputs, output, column| {
            let gain = if gains.is_empty() { f32x8::splat(simd, 1.0) } else { gains[column].load(simd) };
            let (first, number) = inputs.tap(0);
            let (mut best, mut winner) = (first.load(simd), u32x8::splat(simd, number));
            let mut score = best * gain;
            for index in 1..inputs.taps.len() {
                let (slot, number) = inputs.tap(index);
                let value = slot.load(simd);
                let wins = (value * gain).simd_gt(score);
                winner = wins.select(u32x8::splat(simd, number), winner);
                best = wins.select(value, best);
                score = (value * gain).max(score);
            }
            y[output].store(best);
            winners[output].store(f32x8::from_bits(winner));
        }));
    }

    /// Gives each input `scale × dy` of its window; adds it if windows `overlap`.
    pub fn mean_back(&self, level: Level, scale: f32, overlap: bool, dy: &[Slot], dx: &[Slot]) {
        vectorized!(level, simd => for_each_output!(simd, self, dx, |inputs, output, _| {
            let share = dy[output].load(simd) * scale;
            for index in 0..inputs.taps.len() {
                give(inputs.tap(index).0, share, overlap);
            }
        }));
    }

    /// Gives each window's `dy` to its winner, and zero to the rest; adds if windows `overlap`.
    pub fn max_back(&self, level: Level, overlap: bool, [winners, dy, dx]: [&[Slot]; 3]) {
        vectorized!(level, simd => for_each_output!(simd, self, dx, |inputs, output, _| {
            let (gradient, winner) = (dy[output].load(simd), winners[output].load(simd).to_bits());
            for index in 0..inputs.taps.len() {
                let (slot, number) = inputs.tap(index);
                give(slot, winner.simd_eq(number).select(gradient, f32x8::splat(simd, 0.0)), overlap);
            }
        }));
    }
}

#[inline(always)]
fn give<S: Simd>(slot: &Slot, share: f32x8<S>, add: bool) {
    slot.store(if add { slot.load(share.token()) + share } else { share });
}
