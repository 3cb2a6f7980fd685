//! Passes that visit each value once. An output may be the same slots as an input.
//!
//! Maps are channels last, so a "column" here is one slot of channels, down all the pixels.

use fearless_simd::{Level, f32x8, mask32x8, prelude::*, u32x8};

use super::activation::{apply, back, back_from_input, for_each_activation};
use crate::graph::Nonlinearity;
use crate::memory::{LANES, Slot};

/// One column's slots within a band of rows.
struct Column {
    next: usize,
    end: usize,
    width: usize,
}

impl Iterator for Column {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let index = self.next;
        self.next += self.width;
        (index < self.end).then_some(index)
    }
}

/// Walks `length` slots, `width` to a row, a column at a time within short bands.
/// A column's coefficients and sums then stay in registers.
#[inline(always)]
fn columns(length: usize, width: usize) -> impl Iterator<Item = (usize, Column)> {
    // Short bands keep the walk nearly in order, which prefetching from memory needs.
    let band = width * (32 / width).max(3);
    let (mut start, mut column) = (0, 0);
    std::iter::from_fn(move || {
        if column == width {
            (start, column) = (start + band, 0);
        }
        column += 1;
        let slots = Column { next: start + column - 1, end: length.min(start + band), width };
        (start < length).then_some((column - 1, slots))
    })
}

#[inline(always)]
fn add_to<S: Simd>(total: &Slot, vector: f32x8<S>) {
    total.store(total.load(vector.token()) + vector);
}

/// `y = activation(x)`.
pub fn activate(level: Level, activation: Nonlinearity, x: &[Slot], y: &[Slot]) {
    vectorized!(level, simd => for_each_activation!(activation => {
        for (x, y) in x.iter().zip(y) {
            y.store(apply(activation, x.load(simd)));
        }
    }));
}

/// `y = activation(a + b)`.
pub fn add(level: Level, activation: Nonlinearity, a: &[Slot], b: &[Slot], y: &[Slot]) {
    vectorized!(level, simd => for_each_activation!(activation => {
        for ((a, b), y) in a.iter().zip(b).zip(y) {
            y.store(apply(activation, a.load(simd) + b.load(simd)));
        }
    }));
}

/// `y = a × b`.
pub fn multiply(level: Level, a: &[Slot], b: &[Slot], y: &[Slot]) {
    vectorized!(level, simd => {
        for ((a, b), y) in a.iter().zip(b).zip(y) {
            y.store(a.load(simd) * b.load(simd));
        }
    });
}

/// `y = x × gate`, with one factor a channel.
pub fn gate(level: Level, gate: &[Slot], x: &[Slot], y: &[Slot]) {
    let y = &y[..x.len()];
    vectorized!(level, simd => {
        for (column, slots) in columns(x.len(), gate.len()) {
            let factor = gate[column].load(simd);
            for at in slots {
                y[at].store(x[at].load(simd) * factor);
            }
        }
    });
}

/// Adds each column's sum to `totals`.
pub fn sum_columns(level: Level, x: &[Slot], totals: &[Slot]) {
    vectorized!(level, simd => {
        for (column, slots) in columns(x.len(), totals.len()) {
            let mut total = f32x8::splat(simd, 0.0);
            for at in slots {
                total += x[at].load(simd);
            }
            add_to(&totals[column], total);
        }
    });
}

/// Adds each column's sum of `a × b` to `totals`.
pub fn dot_columns(level: Level, a: &[Slot], b: &[Slot], totals: &[Slot]) {
    let b = &b[..a.len()];
    vectorized!(level, simd => {
        for (column, slots) in columns(a.len(), totals.len()) {
            let mut total = f32x8::splat(simd, 0.0);
            for at in slots {
                total = a[at].load(simd).mul_add(b[at].load(simd), total);
            }
            add_to(&totals[column], total);
        }
    });
}

/// `dx = dy × slope`, and adds each column of `dx` to `totals`: the gradient of a bias.
pub fn activate_back(
    level: Level,
    activation: Nonlinearity,
    [saved, dy, dx]: [&[Slot]; 3],
    totals: &[Slot],
) {
    let (saved, dx) = (&saved[..dy.len()], &dx[..dy.len()]);
    vectorized!(level, simd => for_each_activation!(activation => {
        for (column, slots) in columns(dy.len(), totals.len()) {
            let mut total = f32x8::splat(simd, 0.0);
            for at in slots {
                let gradient = back(activation, saved[at].load(simd), dy[at].load(simd));
                dx[at].store(gradient);
                total += gradient;
            }
            add_to(&totals[column], total);
        }
    }));
}

/// `(x − centre) × scale + shift`, with one coefficient of each kind a channel.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    /// Subtracted first, so that a large mean costs no precision.
    pub centre: &'a [Slot],
    /// The factor.
    pub scale: &'a [Slot],
    /// Added last.
    pub shift: &'a [Slot],
}

impl Affine<'_> {
    #[inline(always)]
    fn column<S: Simd>(&self, simd: S, column: usize) -> [f32x8<S>; 3] {
        let Self { centre, scale, shift } = self;
        [centre[column].load(simd), scale[column].load(simd), shift[column].load(simd)]
    }

    /// `y = activation(self(x))`.
    pub fn activate(&self, level: Level, activation: Nonlinearity, x: &[Slot], y: &[Slot]) {
        let y = &y[..x.len()];
        vectorized!(level, simd => for_each_activation!(activation => {
            for (column, slots) in columns(x.len(), self.scale.len()) {
                let [centre, scale, shift] = self.column(simd, column);
                for at in slots {
                    y[at].store(apply(activation, (x[at].load(simd) - centre).mul_add(scale, shift)));
                }
            }
        }));
    }

    /// Passes `dy` back through the activation of [`Self::activate`] into `result`, and on
    /// `through_scale` if asked. Adds each column's sums of the gradient between the two, and of
    /// that times `x − centre`, to the `totals`.
    pub fn activate_back(
        &self,
        level: Level,
        activation: Nonlinearity,
        [x, dy, result]: [&[Slot]; 3],
        through_scale: bool,
        totals: [&[Slot]; 2],
    ) {
        let (dy, result) = (&dy[..x.len()], &result[..x.len()]);
        vectorized!(level, simd => for_each_activation!(activation => {
            for (column, slots) in columns(x.len(), self.scale.len()) {
                let [centre, scale, shift] = self.column(simd, column);
                let factor = if through_scale { scale } else { f32x8::splat(simd, 1.0) };
                let [mut plain, mut weighted] = [f32x8::splat(simd, 0.0); 2];
                for at in slots {
                    let centred = x[at].load(simd) - centre;
                    let gradient = back_from_input(activation, centred.mul_add(scale, shift), dy[at].load(simd));
                    result[at].store(gradient * factor);
                    plain += gradient;
                    weighted = gradient.mul_add(centred, weighted);
                }
                add_to(&totals[0][column], plain);
                add_to(&totals[1][column], weighted);
            }
        }));
    }

    /// `y = self(x) + weights × other`, with one weight a channel.
    pub fn add_weighted(&self, level: Level, weights: &[Slot], [x, other, y]: [&[Slot]; 3]) {
        let (other, y) = (&other[..x.len()], &y[..x.len()]);
        vectorized!(level, simd => {
            for (column, slots) in columns(x.len(), self.scale.len()) {
                let [centre, scale, shift] = self.column(simd, column);
                let weight = weights[column].load(simd);
                for at in slots {
                    let affine = (x[at].load(simd) - centre).mul_add(scale, shift);
                    y[at].store(other[at].load(simd).mul_add(weight, affine));
                }
            }
        });
    }
}

/// Adds each column's sums of `x − pivot` and of its square to the two `totals`.
pub fn moments(level: Level, x: &[Slot], pivot: &[Slot], totals: [&[Slot]; 2]) {
    vectorized!(level, simd => {
        for (column, slots) in columns(x.len(), pivot.len()) {
            let pivot = pivot[column].load(simd);
            let [mut sum, mut squares] = [f32x8::splat(simd, 0.0); 2];
            for at in slots {
                let offset = x[at].load(simd) - pivot;
                sum += offset;
                squares = offset.mul_add(offset, squares);
            }
            add_to(&totals[0][column], sum);
            add_to(&totals[1][column], squares);
        }
    });
}

/// `y = (x − pattern.0) × pattern.1`, with the pattern repeated. False if any `y` is not finite.
pub fn standardize(level: Level, pattern: &[[[f32; LANES]; 2]], x: &[Slot], y: &[Slot]) -> bool {
    vectorized!(level, simd => {
        let mut finite = mask32x8::splat(simd, true);
        for ((x, y), &[mean, inverse]) in x.iter().zip(y).zip(pattern.iter().cycle()) {
            let value = (x.load(simd) - f32x8::load_array(simd, mean)) * f32x8::load_array(simd, inverse);
            finite &= value.abs().simd_le(f32::MAX);
            y.store(value);
        }
        finite.all_true()
    })
}

/// Zeroes each value with probability `rate` and scales up the rest. The same `key` drops the
/// same places, so the backward pass needs no stored mask.
pub fn dropout(level: Level, rate: f32, key: u64, x: &[Slot], y: &[Slot]) {
    let threshold = (f64::from(rate) * f64::from(u32::MAX)) as u32;
    vectorized!(level, simd => {
        let mut counter = u32x8::from_fn(simd, |lane| lane as u32) + key as u32;
        for (x, y) in x.iter().zip(y) {
            let mut hash = counter * 0x9e37_79b1;
            hash = (hash ^ (hash >> 16) ^ (key >> 32) as u32) * 0x85eb_ca6b;
            hash = (hash ^ (hash >> 13)) * 0xc2b2_ae35;
            let kept = x.load(simd) * (1.0 / (1.0 - rate));
            y.store(hash.simd_ge(threshold).select(kept, f32x8::splat(simd, 0.0)));
            counter += LANES as u32;
        }
    });
}
