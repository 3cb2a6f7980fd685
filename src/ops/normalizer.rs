//! What batch norm, group norm and a plain scale share:
//! `y = activation(γ × (x − mean) / deviation + β)`.
//!
//! Each pass sums over some maps, turns the sums into coefficients for each channel, and applies
//! those. The operators differ in what they sum over.

use std::cell::Cell;

use crate::graph::{self, Nonlinearity};
use crate::kernels::elementwise::{Affine, moments};
use crate::memory::{Slot, clear, doubles, floats};
use crate::program::{BufferId, Builder, Cost, Layout, Work};

// The rows of the coefficients, each one value a channel. `Tracked` relies on the first two.
const MEAN: usize = 0;
const UNBIASED_VARIANCE: usize = 1;
const INVERSE_DEVIATION: usize = 2;
const SCALE: usize = 3;
const SHIFT: usize = 4;
const GRADIENT_SCALE: usize = 5;
const GRADIENT_SHIFT: usize = 6;

operands! {
    /// Without `sums` it takes the running statistics, and without those, 0 and 1.
    pub struct Settle { sums: Reduce, weight: Read, bias: Read, mean: Read, variance: Read, coefficients: Write }
    pub struct Apply { x: Read, coefficients: Read, y: Write }
    pub struct MeasureBack { x: Read, dy: Read, coefficients: Read, result: Write, sums: Update }
    pub struct ParameterGradients { sums: Read, coefficients: Read, weight: Update, bias: Update }
    pub struct ApplyBack { x: Read, inner: Read, coefficients: Read, dx: Write }
}

impl Settle<BufferId> {
    pub fn of(
        b: &mut Builder,
        affine: graph::Affine,
        sums: BufferId,
        coefficients: BufferId,
    ) -> Self {
        let (weight, bias) = (b.parameter(affine.weight), b.parameter(affine.bias));
        let mean = b.parameter(affine.statistics.map(|statistics| statistics.mean));
        let variance = b.parameter(affine.statistics.map(|statistics| statistics.variance));
        Self { sums, weight, bias, mean, variance, coefficients }
    }
}

#[derive(Clone, Copy)]
pub struct Normalizer {
    pub layout: Layout,
    pub activation: Nonlinearity,
    /// Neighbouring channels that share their statistics.
    pub group: usize,
    /// Added to the variance.
    pub eps: f64,
}

/// A channel's value in a row, or `absent` if there is no such row.
pub fn value(row: &[Slot], channel: usize, absent: f64) -> f64 {
    floats(row).get(channel).map_or(absent, |value| value.get().into())
}

impl Normalizer {
    /// For statistics of each channel on its own, if there are any.
    pub fn by_channel(layout: Layout, activation: Nonlinearity, affine: graph::Affine) -> Self {
        Self {
            layout,
            activation,
            group: 1,
            eps: affine.statistics.map_or(0.0, |statistics| statistics.eps),
        }
    }

    /// The cost of one pass over maps.
    pub fn cost(layout: Layout) -> Cost {
        Cost { image: 2 * layout.slots(), call: 8 * layout.pitch }
    }

    /// Slots for two sums a channel, in doubles.
    pub fn sum_slots(&self) -> usize {
        4 * self.layout.width()
    }

    pub fn coefficient_slots(&self) -> usize {
        (GRADIENT_SHIFT + 1) * self.layout.width()
    }

    /// Scratch slots for the two passes that sum.
    pub fn scratch(&self) -> usize {
        2 * self.layout.width()
    }

    fn row<'a>(&self, coefficients: &'a [Slot], row: usize) -> &'a [Slot] {
        &coefficients[row * self.layout.width()..][..self.layout.width()]
    }

    /// What the forward pass does before its activation.
    pub fn affine<'a>(&self, coefficients: &'a [Slot]) -> Affine<'a> {
        let [centre, scale, shift] = [MEAN, SCALE, SHIFT].map(|row| self.row(coefficients, row));
        Affine { centre, scale, shift }
    }

    pub fn inverse_deviations<'a>(&self, coefficients: &'a [Slot]) -> &'a [Slot] {
        self.row(coefficients, INVERSE_DEVIATION)
    }

    fn fresh_totals<'a>(&self, work: &Work<'a>) -> [&'a [Slot]; 2] {
        clear(&work.scratch[..self.scratch()]);
        [0, 1].map(|row| self.row(work.scratch, row))
    }

    fn split<'a>(&self, sums: &'a [Slot]) -> (&'a [Cell<f64>], &'a [Cell<f64>]) {
        doubles(sums).split_at(doubles(sums).len() / 2)
    }

    fn groups(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        (0..self.layout.shape.channels).step_by(self.group).map(|first| first..first + self.group)
    }

    /// Adds each channel's Σx and Σx² to `sums`.
    pub fn measure(&self, work: &Work, x: &[Slot], sums: &[Slot]) {
        let (first, second) = self.split(sums);
        for run in self.layout.summable(work.part, x.len()) {
            // Floats suffice for distances from a typical pixel; the raw moments need doubles.
            let count = run.len() / self.layout.width();
            let (pivot, totals) = (self.row(&x[run.clone()], count / 2), self.fresh_totals(work));
            moments(work.level, &x[run], pivot, totals);
            for channel in 0..self.layout.shape.channels {
                let [pivot, sum, squares] =
                    [pivot, totals[0], totals[1]].map(|row| value(row, channel, 0.0));
                let pivots = count as f64 * pivot;
                first[channel].update(|total| total + sum + pivots);
                second[channel].update(|total| total + squares + pivot * (2.0 * sum + pivots));
            }
        }
    }

    /// Turns the sums over so many `images` into coefficients.
    pub fn settle(&self, images: usize, operands: Settle<&[Slot]>) {
        let count = (images * self.layout.shape.pixels() * self.group) as f64;
        let (first, second) = self.split(operands.sums);
        clear(operands.coefficients);
        for group in self.groups() {
            let mut mean = value(operands.mean, group.start, 0.0);
            let mut variance = value(operands.variance, group.start, 1.0);
            let mut unbiased = variance;
            if !operands.sums.is_empty() {
                let average = |sums: &[Cell<f64>]| {
                    sums[group.clone()].iter().map(Cell::get).sum::<f64>() / count
                };
                mean = average(first);
                variance = (average(second) - mean * mean).abs();
                unbiased = variance * count / (count - 1.0).max(1.0);
            }
            let inverse = (variance + self.eps).sqrt().recip();
            for channel in group {
                let set = |row, to: f64| {
                    floats(self.row(operands.coefficients, row))[channel].set(to as f32)
                };
                set(MEAN, mean);
                set(UNBIASED_VARIANCE, unbiased);
                set(INVERSE_DEVIATION, inverse);
                set(SCALE, value(operands.weight, channel, 1.0) * inverse);
                set(SHIFT, value(operands.bias, channel, 0.0));
            }
        }
    }

    /// Writes its part of `y`.
    pub fn apply(&self, work: &Work, Apply { x, coefficients, y }: Apply<&[Slot]>) {
        let [x, y] = [x, y].map(|maps| self.layout.pixels(maps, work.part));
        self.affine(coefficients).activate(work.level, self.activation, x, y);
    }

    /// Passes `dy` back through the activation, to an inner gradient, and adds each channel's
    /// Σinner and Σinner × (x − mean) to `sums`. The `result` is that inner gradient, or with
    /// `fixed` statistics the input's. It may be absent.
    pub fn measure_back(&self, work: &Work, fixed: bool, operands: MeasureBack<&[Slot]>) {
        let MeasureBack { x, dy, coefficients, result, sums } = operands;
        for run in self.layout.summable(work.part, x.len()) {
            let (maps, totals) = (
                [x, dy, result].map(|maps| maps.get(run.clone()).unwrap_or_default()),
                self.fresh_totals(work),
            );
            self.affine(coefficients).activate_back(
                work.level,
                self.activation,
                maps,
                fixed,
                totals,
            );
            for (sum, total) in doubles(sums).iter().zip(floats(work.scratch)) {
                sum.update(|sum| sum + f64::from(total.get()));
            }
        }
    }

    /// Adds to the gradients of γ and β, if they have any.
    pub fn parameter_gradients(&self, operands: ParameterGradients<&[Slot]>) {
        let (plain, weighted) = self.split(operands.sums);
        let inverses = floats(self.inverse_deviations(operands.coefficients));
        for ((gradient, sum), inverse) in floats(operands.weight).iter().zip(weighted).zip(inverses)
        {
            gradient.update(|total| total + (sum.get() * f64::from(inverse.get())) as f32);
        }
        for (gradient, sum) in floats(operands.bias).iter().zip(plain) {
            gradient.update(|total| total + sum.get() as f32);
        }
    }

    /// Turns the sums over so many `images` into the coefficients of [`Self::apply_back`].
    pub fn settle_back(&self, images: usize, sums: &[Slot], coefficients: &[Slot]) {
        let share = ((images * self.layout.shape.pixels() * self.group) as f64).recip();
        let (plain, weighted) = self.split(sums);
        for group in self.groups() {
            let coefficient = |row, channel| value(self.row(coefficients, row), channel, 0.0);
            let average = |sums: &[Cell<f64>]| {
                share * group.clone().map(|at| coefficient(SCALE, at) * sums[at].get()).sum::<f64>()
            };
            let slope = -coefficient(INVERSE_DEVIATION, group.start).powi(2) * average(weighted);
            for (row, to) in [(GRADIENT_SCALE, slope), (GRADIENT_SHIFT, -average(plain))] {
                floats(self.row(coefficients, row))[group.clone()]
                    .iter()
                    .for_each(|cell| cell.set(to as f32));
            }
        }
    }

    /// Writes its part of `dx`.
    pub fn apply_back(
        &self,
        work: &Work,
        ApplyBack { x, inner, coefficients, dx }: ApplyBack<&[Slot]>,
    ) {
        let [scale, shift] =
            [GRADIENT_SCALE, GRADIENT_SHIFT].map(|row| self.row(coefficients, row));
        let forward = self.affine(coefficients);
        let maps = [x, inner, dx].map(|maps| self.layout.pixels(maps, work.part));
        Affine { scale, shift, ..forward }.add_weighted(work.level, forward.scale, maps);
    }
}
