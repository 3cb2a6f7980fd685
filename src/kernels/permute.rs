//! Moves values between the lanes of two rows of slots: a pixel's channels, or a whole image.

use std::ops::Range;

use fearless_simd::{Level, prelude::*, u8x32};

use super::vector::Wide;
use crate::memory::{LANES, Slot, clear};

/// Rows that are done together, so that a shuffle's indices stay in a register.
const BAND: usize = 16;
/// A byte's index that gives zero.
const ABSENT: u8 = 0xff;

/// Some lanes of one slot, on their way to another.
struct Shuffle {
    from: u32,
    to: u32,
    bytes: [u8; 4 * LANES],
    /// Whether the slot has been written before.
    adds: bool,
}

/// The same moves in every row. Values that go to one place are summed.
pub struct Permutation {
    /// Slots in a row that is read, and in one that is written.
    widths: [usize; 2],
    /// The first slot read and the slots written, for runs that move as they are.
    copies: Vec<(usize, Range<usize>)>,
    shuffles: Vec<Shuffle>,
    cleared: Vec<Range<usize>>,
}

impl Permutation {
    /// Bytes for each pair, at the most.
    pub const BYTES: usize = size_of::<Shuffle>() + size_of::<[usize; 2]>();

    /// From pairs of floats' places in the two rows. It fills the `fresh` slots, with zeros where
    /// nothing goes, and adds to any other.
    pub fn new(widths: [usize; 2], mut pairs: Vec<[usize; 2]>, fresh: Range<usize>) -> Self {
        let mut this =
            Self { widths, copies: Vec::new(), shuffles: Vec::new(), cleared: Vec::new() };
        let slots = |&[from, to]: &[usize; 2]| (to / LANES, from / LANES);
        pairs.sort_unstable_by_key(|pair| (slots(pair), *pair));
        let mut unwritten = fresh.start;
        for group in pairs.chunk_by(|a, b| slots(a) == slots(b)) {
            let (to, from) = slots(&group[0]);
            let adds = to < unwritten;
            if !adds {
                this.cleared.extend(Some(unwritten..to).filter(|gap| !gap.is_empty()));
                unwritten = to + 1;
            }
            let is_whole = group.len() == LANES
                && group
                    .iter()
                    .enumerate()
                    .all(|(lane, pair)| pair.map(|at| at % LANES) == [lane; 2]);
            match this.copies.last_mut() {
                _ if adds || !is_whole => this.add_shuffles(group, adds),
                Some((first, run)) if run.end == to && *first + run.len() == from => run.end += 1,
                _ => this.copies.push((from, to..to + 1)),
            }
        }
        this.cleared.extend(Some(unwritten..fresh.end).filter(|gap| !gap.is_empty()));
        this
    }

    /// For pairs that all join the same two slots. A lane that is written twice takes two.
    fn add_shuffles(&mut self, pairs: &[[usize; 2]], adds: bool) {
        let first = self.shuffles.len();
        for &[from, to] in pairs {
            let lane = 4 * (to % LANES);
            if self.shuffles[first..].last().is_none_or(|last| last.bytes[lane] != ABSENT) {
                let [from, to] = [from, to].map(|place| (place / LANES) as u32);
                let adds = adds || self.shuffles.len() > first;
                self.shuffles.push(Shuffle { from, to, bytes: [ABSENT; 4 * LANES], adds });
            }
            let bytes = &mut self.shuffles.last_mut().expect("there is one by now").bytes;
            (0..4).for_each(|byte| bytes[lane + byte] = (4 * (from % LANES) + byte) as u8);
        }
    }

    /// Cycles for one row.
    pub fn cycles(&self) -> usize {
        let runs = self.copies.iter().map(|(_, run)| run).chain(&self.cleared);
        runs.map(|run| 2 + run.len()).sum::<usize>() + 3 * self.shuffles.len()
    }

    pub fn run(&self, level: Level, x: &[Slot], y: &[Slot]) {
        let [from_width, to_width] = self.widths;
        vectorized!(level, simd => {
            for (x, y) in x.chunks(BAND * from_width).zip(y.chunks(BAND * to_width)) {
                let rows = || x.chunks_exact(from_width).zip(y.chunks_exact(to_width));
                for (first, run) in &self.copies {
                    let (first, start, length, v) = (*first, run.start, run.len(), Wide(simd));
                    for (x, y) in rows() {
                        let (from, to) = (&x[first..][..length], &y[start..][..length]);
                        v.places(to).for_each(#[inline(always)] |at| v.store(to, at, v.load(from, at)));
                    }
                }
                for run in &self.cleared {
                    rows().for_each(|(_, y)| clear(&y[run.clone()]));
                }
                for &Shuffle { from, to, bytes, adds } in &self.shuffles {
                    let bytes = u8x32::load_array(simd, bytes);
                    for (x, y) in rows() {
                        let (moved, to) = (x[from as usize].load(simd).swizzle_dyn_precise(bytes), &y[to as usize]);
                        to.store(if adds { to.load(simd) + moved } else { moved });
                    }
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::levels;
    use crate::testing::{assert_close, random_slots, values};

    #[test]
    fn any_pairs_are_moved_and_summed() {
        let random = &mut fastrand::Rng::with_seed(0);
        for case in 0..300 {
            let (widths, rows) =
                ([random.usize(1..5), random.usize(1..5)], random.usize(1..2 * BAND + 2));
            let [from_floats, to_floats] = widths.map(|width| width * LANES);
            let shift = random.usize(..to_floats) / (1 + case % 2 * 7) * (1 + case % 2 * 7);
            let run = (0..from_floats.min(to_floats - shift)).map(|at| [at, at + shift]);
            let stray =
                (0..case % 5).map(|_| [random.usize(..from_floats), random.usize(..to_floats)]);
            let pairs: Vec<_> = run.chain(stray).collect();
            let fresh = random.usize(..=1)..widths[1];
            let (x, before) =
                (random_slots(random, rows * widths[0]), random_slots(random, rows * widths[1]));
            let (inputs, mut expected) = (values(&x), values(&before));
            for (inputs, row) in inputs.chunks(from_floats).zip(expected.chunks_mut(to_floats)) {
                row[fresh.start * LANES..].fill(0.0);
                pairs.iter().for_each(|&[from, to]| row[to] += inputs[from]);
            }
            let permutation = Permutation::new(widths, pairs, fresh);
            for (name, level) in levels() {
                let y = before.clone();
                permutation.run(level, &x, &y);
                assert_close(&values(&y), &expected, 1e-6, (case, name));
            }
        }
    }
}
