//! Passes that visit each value once. An output may be the same slots as an input.
//!
//! Maps are channels last, so a "column" here is one vector of channels, down all the pixels.

use fearless_simd::{Level, f32x8, mask32x8, prelude::*, u32x8};

use super::activation::{apply, back, back_from_input, for_each_activation};
use super::vector::{Wide, prefetch};
use crate::graph::Nonlinearity;
use crate::memory::{LANES, Slot};

/// Floats in a band of rows, and the fewest rows.
const BAND: usize = 1024;
const BAND_ROWS: usize = 4;
/// Floats beyond the next band that are asked for.
const LEAD: usize = 1024;

/// The places of one column within a band of rows.
struct Column {
    /// Its place within a row.
    start: usize,
    next: usize,
    end: usize,
    period: usize,
    /// A walk that is out of order must ask for later bands itself, and does so in order.
    ahead: usize,
    lanes: usize,
}

impl Iterator for Column {
    /// A place, and one to prefetch.
    type Item = (usize, usize);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let places = (self.next, self.ahead);
        (self.next, self.ahead) = (self.next + self.period, self.ahead + self.lanes);
        (places.0 < self.end).then_some(places)
    }
}

/// Walks maps whose pixels are like `row`, a column at a time within short bands. A column's
/// coefficients and sums then stay in registers.
#[inline(always)]
fn columns<S: Simd>(
    v: Wide<S>,
    maps: &[Slot],
    row: &[Slot],
) -> impl Iterator<Item = Column> + use<S> {
    let (length, period) = (maps.len() * LANES, v.period(row.len()));
    let rows = (BAND / period).max(BAND_ROWS);
    let band = period * rows;
    let lead = band + LEAD;
    let (mut first, mut column) = (0, 0);
    std::iter::from_fn(
        #[inline(always)]
        move || {
            if column == period {
                (first, column) = (first + band, 0);
            }
            let start = column;
            column += v.lanes();
            (first < length).then_some(Column {
                start,
                ahead: first + lead + start * rows,
                lanes: v.lanes(),
                next: first + start,
                end: length.min(first + band),
                period,
            })
        },
    )
}

/// `y = activation(x)`.
pub fn activate(level: Level, activation: Nonlinearity, x: &[Slot], y: &[Slot]) {
    let y = &y[..x.len()];
    vectorized!(level, simd => for_each_activation!(activation => {
        let v = Wide(simd);
        for at in v.places(x) {
            v.store(y, at, apply(activation, v.load(x, at)));
        }
    }));
}

/// `y = activation(a + b)`, as far as `y` goes.
pub fn add(level: Level, activation: Nonlinearity, a: &[Slot], b: &[Slot], y: &[Slot]) {
    let (a, b) = (&a[..y.len()], &b[..y.len()]);
    vectorized!(level, simd => for_each_activation!(activation => {
        let v = Wide(simd);
        for at in v.places(y) {
            v.store(y, at, apply(activation, v.load(a, at) + v.load(b, at)));
        }
    }));
}

/// Adds `terms` to `totals`, as far as both go.
pub fn accumulate(level: Level, totals: &[Slot], terms: &[Slot]) {
    let totals = &totals[..totals.len().min(terms.len())];
    add(level, Nonlinearity::NONE, totals, terms, totals);
}

/// `y = a × b`.
pub fn multiply(level: Level, a: &[Slot], b: &[Slot], y: &[Slot]) {
    let (a, b) = (&a[..y.len()], &b[..y.len()]);
    vectorized!(level, simd => {
        let v = Wide(simd);
        for at in v.places(y) {
            v.store(y, at, v.load(a, at) * v.load(b, at));
        }
    });
}

/// `y = x × gate`, with one factor a channel.
pub fn gate(level: Level, gate: &[Slot], x: &[Slot], y: &[Slot]) {
    let y = &y[..x.len()];
    vectorized!(level, simd => {
        let v = Wide(simd);
        for column in columns(v, x, gate) {
            let factor = v.cyclic(gate, column.start);
            for (at, ahead) in column {
                prefetch(x, ahead);
                v.store(y, at, v.load(x, at) * factor);
            }
        }
    });
}

/// Adds each column's sum to `totals`.
pub fn sum_columns(level: Level, x: &[Slot], totals: &[Slot]) {
    vectorized!(level, simd => {
        let v = Wide(simd);
        for column in columns(v, x, totals) {
            let (start, mut total) = (column.start, v.splat(0.0));
            for (at, ahead) in column {
                prefetch(x, ahead);
                total += v.load(x, at);
            }
            v.add_cyclic(totals, start, total);
        }
    });
}

/// Adds each column's sum of `a × b` to `totals`.
pub fn dot_columns(level: Level, a: &[Slot], b: &[Slot], totals: &[Slot]) {
    let b = &b[..a.len()];
    vectorized!(level, simd => {
        let v = Wide(simd);
        for column in columns(v, a, totals) {
            let (start, mut total) = (column.start, v.splat(0.0));
            for (at, ahead) in column {
                prefetch(a, ahead);
                total = v.load(a, at).mul_add(v.load(b, at), total);
            }
            v.add_cyclic(totals, start, total);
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
        let v = Wide(simd);
        for column in columns(v, dy, totals) {
            let (start, mut total) = (column.start, v.splat(0.0));
            for (at, ahead) in column {
                prefetch(saved, ahead);
                prefetch(dy, ahead);
                let gradient = back(activation, v.load(saved, at), v.load(dy, at));
                v.store(dx, at, gradient);
                total += gradient;
            }
            v.add_cyclic(totals, start, total);
        }
    }));
}

/// `(x − centre) × scale + shift`, with one coefficient of each kind a channel.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    /// Subtracted first, so that a large mean costs no precision.
    pub centre: &'a [Slot],
    pub scale: &'a [Slot],
    pub shift: &'a [Slot],
}

impl Affine<'_> {
    #[inline(always)]
    fn column<S: Simd>(&self, v: Wide<S>, start: usize) -> [S::f32s; 3] {
        [v.cyclic(self.centre, start), v.cyclic(self.scale, start), v.cyclic(self.shift, start)]
    }

    /// `y = activation(self(x))`.
    pub fn activate(self, level: Level, activation: Nonlinearity, x: &[Slot], y: &[Slot]) {
        let y = &y[..x.len()];
        vectorized!(level, simd => for_each_activation!(activation => {
            let v = Wide(simd);
            for column in columns(v, x, self.scale) {
                let [centre, scale, shift] = self.column(v, column.start);
                for (at, ahead) in column {
                    prefetch(x, ahead);
                    prefetch(y, ahead);
                    v.store(y, at, apply(activation, (v.load(x, at) - centre).mul_add(scale, shift)));
                }
            }
        }));
    }

    /// Passes `dy` back through the activation of [`Self::activate`] into `result`, unless that is
    /// empty, and on `through_scale` if asked. Adds each column's sums of the gradient between the
    /// two, and of that times `x − centre`, to the `totals`.
    pub fn activate_back(
        self,
        level: Level,
        activation: Nonlinearity,
        [x, dy, result]: [&[Slot]; 3],
        through_scale: bool,
        totals: [&[Slot]; 2],
    ) {
        let dy = &dy[..x.len()];
        vectorized!(level, simd => for_each_activation!(activation => {
            let v = Wide(simd);
            for column in columns(v, x, self.scale) {
                let start = column.start;
                let [centre, scale, shift] = self.column(v, start);
                let factor = if through_scale { scale } else { v.splat(1.0) };
                let [mut plain, mut weighted] = [v.splat(0.0); 2];
                for (at, ahead) in column {
                    prefetch(x, ahead);
                    prefetch(dy, ahead);
                    let centred = v.load(x, at) - centre;
                    let gradient = back_from_input(activation, centred.mul_add(scale, shift), v.load(dy, at));
                    if !result.is_empty() {
                        prefetch(result, ahead);
                        v.store(result, at, gradient * factor);
                    }
                    plain += gradient;
                    weighted = gradient.mul_add(centred, weighted);
                }
                v.add_cyclic(totals[0], start, plain);
                v.add_cyclic(totals[1], start, weighted);
            }
        }));
    }

    /// `y = self(x) + weights × other`, with one weight a channel.
    pub fn add_weighted(self, level: Level, weights: &[Slot], [x, other, y]: [&[Slot]; 3]) {
        let (other, y) = (&other[..x.len()], &y[..x.len()]);
        vectorized!(level, simd => {
            let v = Wide(simd);
            for column in columns(v, x, self.scale) {
                let [centre, scale, shift] = self.column(v, column.start);
                let weight = v.cyclic(weights, column.start);
                for (at, ahead) in column {
                    prefetch(x, ahead);
                    prefetch(other, ahead);
                    prefetch(y, ahead);
                    let affine = (v.load(x, at) - centre).mul_add(scale, shift);
                    v.store(y, at, v.load(other, at).mul_add(weight, affine));
                }
            }
        });
    }
}

/// Adds each column's sums of `x − pivot` and of its square to the two `totals`.
pub fn moments(level: Level, x: &[Slot], pivot: &[Slot], totals: [&[Slot]; 2]) {
    vectorized!(level, simd => {
        let v = Wide(simd);
        for column in columns(v, x, pivot) {
            let start = column.start;
            let ([mut sum, mut squares], pivot) = ([v.splat(0.0); 2], v.cyclic(pivot, start));
            for (at, ahead) in column {
                prefetch(x, ahead);
                let offset = v.load_or(x, at, pivot) - pivot;
                sum += offset;
                squares = offset.mul_add(offset, squares);
            }
            v.add_cyclic(totals[0], start, sum);
            v.add_cyclic(totals[1], start, squares);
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
