//! Mean and max pooling over windows given as tables. Offsets count slots.

use std::ops::Range;

use fearless_simd::{Level, f32x8, prelude::*};

use super::vector::{Vector, pointer, read, write};
use super::{Offsets, largest, unpack};
use crate::memory::{LANES, Slot};

/// Taps that are summed plainly.
const RUN: usize = 32;

/// Windows that all have the same taps.
#[derive(Clone, Copy)]
pub struct Windows<'a> {
    /// Each window's first input and its output.
    pub pixels: &'a Offsets,
    /// Each tap's distance from the first input, and its number. Never empty.
    pub taps: &'a Offsets,
    /// Slots in a pixel.
    pub width: usize,
}

/// One vector of channels of one window.
struct Inputs<'a, S> {
    simd: S,
    first: *mut f32,
    taps: &'a Offsets,
}

impl<S: Simd> Inputs<'_, S> {
    #[inline(always)]
    fn sum<V: Vector<S>>(&self, taps: Range<usize>) -> V {
        let mut sum: V = self.load(taps.start);
        for index in taps.start + 1..taps.end {
            sum += self.load::<V>(index);
        }
        sum
    }

    #[inline(always)]
    fn load<V: Vector<S>>(&self, tap: usize) -> V {
        // SAFETY: `Windows::check` compared the furthest tap of any window with the length.
        unsafe { read(self.simd, self.first.add(self.taps[tap][0] as usize * LANES)) }
    }

    /// Sets a tap's values, or `adds` to them.
    #[inline(always)]
    fn give<V: Vector<S>>(&self, tap: usize, share: V, adds: bool) {
        let value = if adds { self.load::<V>(tap) + share } else { share };
        // SAFETY: as for `load`, and slots are cells, so may be written.
        unsafe { write(self.first.add(self.taps[tap][0] as usize * LANES), value) }
    }

    /// A tap's number, as the bits of each lane.
    #[inline(always)]
    fn number<V: Vector<S>>(&self, tap: usize) -> V {
        V::splat(self.simd, f32::from_bits(self.taps[tap][1]))
    }
}

#[inline(always)]
fn load<S: Simd, V: Vector<S>>(simd: S, slots: &[Slot], at: usize) -> V {
    // SAFETY: the slice holds a whole vector.
    unsafe { read(simd, pointer(&slots[at..at + V::LEN / LANES])) }
}

#[inline(always)]
fn store<S: Simd, V: Vector<S>>(slots: &[Slot], at: usize, vector: V) {
    // SAFETY: the slice holds a whole vector, and cells may be written.
    unsafe { write(pointer(&slots[at..at + V::LEN / LANES]), vector) }
}

/// What to do for one vector of channels, from this `column`, of the window of one `output`.
trait Pass: Copy {
    fn run<S: Simd, V: Vector<S>>(self, inputs: Inputs<S>, output: usize, column: usize);
}

#[derive(Clone, Copy)]
struct Mean<'a> {
    scale: f32,
    y: &'a [Slot],
}

impl Pass for Mean<'_> {
    #[inline(always)]
    fn run<S: Simd, V: Vector<S>>(self, inputs: Inputs<S>, output: usize, _: usize) {
        let taps = inputs.taps.len();
        let mut total: V = inputs.sum(0..taps.min(RUN));
        // Kahan's sum of the runs, since a global window can have millions of taps.
        let mut lost = V::splat(inputs.simd, 0.0);
        for first in (RUN..taps).step_by(RUN) {
            let run = inputs.sum::<V>(first..taps.min(first + RUN)) + lost;
            lost = run - ((total + run) - total);
            total += run;
        }
        store(self.y, output, total * self.scale);
    }
}

#[derive(Clone, Copy)]
struct Max<'a> {
    y: &'a [Slot],
}

impl Pass for Max<'_> {
    #[inline(always)]
    fn run<S: Simd, V: Vector<S>>(self, inputs: Inputs<S>, output: usize, _: usize) {
        let mut best: V = inputs.load(0);
        for tap in 1..inputs.taps.len() {
            best = inputs.load::<V>(tap).max(best);
        }
        store(self.y, output, best);
    }
}

#[derive(Clone, Copy)]
struct Pick<'a> {
    gains: &'a [Slot],
    y: &'a [Slot],
    winners: &'a [Slot],
}

impl Pass for Pick<'_> {
    #[inline(always)]
    fn run<S: Simd, V: Vector<S>>(self, inputs: Inputs<S>, output: usize, column: usize) {
        let simd = inputs.simd;
        let gain = if self.gains.is_empty() {
            V::splat(simd, 1.0)
        } else {
            load(simd, self.gains, column)
        };
        let (mut best, mut winner): (V, V) = (inputs.load(0), inputs.number(0));
        let mut score = best * gain;
        for tap in 1..inputs.taps.len() {
            let value: V = inputs.load(tap);
            let wins = (value * gain).simd_gt(score);
            winner = wins.select(inputs.number(tap), winner);
            best = wins.select(value, best);
            score = (value * gain).max(score);
        }
        store(self.y, output, best);
        store(self.winners, output, winner);
    }
}

#[derive(Clone, Copy)]
struct MeanBack<'a> {
    scale: f32,
    overlap: bool,
    dy: &'a [Slot],
}

impl Pass for MeanBack<'_> {
    #[inline(always)]
    fn run<S: Simd, V: Vector<S>>(self, inputs: Inputs<S>, output: usize, _: usize) {
        let share = load::<S, V>(inputs.simd, self.dy, output) * self.scale;
        for tap in 0..inputs.taps.len() {
            inputs.give(tap, share, self.overlap);
        }
    }
}

#[derive(Clone, Copy)]
struct MaxBack<'a> {
    overlap: bool,
    winners: &'a [Slot],
    dy: &'a [Slot],
}

impl Pass for MaxBack<'_> {
    #[inline(always)]
    fn run<S: Simd, V: Vector<S>>(self, inputs: Inputs<S>, output: usize, _: usize) {
        let (simd, zero) = (inputs.simd, V::splat(inputs.simd, 0.0));
        let (gradient, winner): (V, V) =
            (load(simd, self.dy, output), load(simd, self.winners, output));
        for tap in 0..inputs.taps.len() {
            let won = winner.to_bits().simd_eq(inputs.number::<V>(tap).to_bits());
            inputs.give(tap, won.select(gradient, zero), self.overlap);
        }
    }
}

impl Windows<'_> {
    #[inline(always)]
    fn check<S: Simd>(&self, simd: S, fine: &[Slot]) {
        let reach = largest(simd, self.pixels)[0] + largest(simd, self.taps)[0];
        assert!(self.width > 0 && reach + self.width <= fine.len());
    }

    /// Does a pass over the windows of the `fine` maps.
    fn run(&self, level: Level, fine: &[Slot], pass: impl Pass) {
        let this = *self;
        vectorized!(level, simd => this.run_natively(simd, fine, pass));
    }

    #[inline(always)]
    fn run_natively<S: Simd>(&self, simd: S, fine: &[Slot], pass: impl Pass) {
        self.check(simd, fine);
        let paired = if const { S::f32s::LEN > LANES } { self.width / 2 * 2 } else { 0 };
        self.run_columns::<S, S::f32s>(simd, fine, 0..paired, pass);
        self.run_columns::<S, f32x8<S>>(simd, fine, paired..self.width, pass);
    }

    #[inline(always)]
    fn run_columns<S: Simd, V: Vector<S>>(
        &self,
        simd: S,
        fine: &[Slot],
        columns: Range<usize>,
        pass: impl Pass,
    ) {
        if columns.is_empty() {
            return;
        }
        let run = std::convert::identity(
            #[inline(always)]
            |taps: &Offsets| {
                let (mut pixel, mut column) = (0, columns.start);
                // One flat loop, since the setup of an inner one would outweigh a pixel of few slots.
                while let Some(pair) = self.pixels.get(pixel) {
                    let [first, output] = unpack(pair).map(|offset| offset + column);
                    let first = pointer(fine).wrapping_add(first * LANES);
                    pass.run::<S, V>(Inputs { simd, first, taps }, output, column);
                    column += V::LEN / LANES;
                    pixel += usize::from(column == columns.end);
                    column = if column == columns.end { columns.start } else { column };
                }
            },
        );
        // The usual four taps get a copy with their loop unrolled.
        match <[[u32; 2]; 4]>::try_from(self.taps) {
            Ok(four) => run(&four),
            Err(_) => run(self.taps),
        }
    }

    /// `y = scale × the sum of each window`.
    pub fn mean(&self, level: Level, scale: f32, x: &[Slot], y: &[Slot]) {
        self.run(level, x, Mean { scale, y });
    }

    /// `y = the largest of each window`.
    pub fn max(&self, level: Level, x: &[Slot], y: &[Slot]) {
        self.run(level, x, Max { y });
    }

    /// As [`Self::max`], and `winners` gets the number of the tap that won, the first of equals.
    ///
    /// Given `gains`, one a channel, the winner is the value that is largest once multiplied by
    /// its gain: the one that a batch norm to come will make the largest.
    pub fn pick(&self, level: Level, gains: &[Slot], [x, y, winners]: [&[Slot]; 3]) {
        self.run(level, x, Pick { gains, y, winners });
    }

    /// Gives each input `scale × dy` of its window; adds it if windows `overlap`.
    pub fn mean_back(&self, level: Level, scale: f32, overlap: bool, dy: &[Slot], dx: &[Slot]) {
        self.run(level, dx, MeanBack { scale, overlap, dy });
    }

    /// Gives each window's `dy` to its winner, and zero to the rest; adds if windows `overlap`.
    pub fn max_back(&self, level: Level, overlap: bool, [winners, dy, dx]: [&[Slot]; 3]) {
        self.run(level, dx, MaxBack { overlap, winners, dy });
    }
}
