//! Batch normalisation: `y = activation(γ × (z − mean) / deviation + β)`.
//!
//! In training each pass has three steps, since the statistics need the whole batch: every shard
//! adds to its own sums, one thread turns the totals into coefficients, and every shard applies
//! them. With fixed statistics there is nothing to do at run time: see [`fold_norm`].

use std::cell::Cell;

use super::{Layout, Work};
use crate::kernels::elementwise::{Affine, moments};
use crate::memory::{LANES, PANEL_SLOTS, Slot, clear, doubles, floats};
use crate::network::Activation;
use crate::simd::Level;

/// Added to the variance, as in PyTorch.
const EPSILON: f64 = 1e-5;

// The rows of the coefficients, each one value a channel.
const MEAN: usize = 0;
const UNBIASED_VARIANCE: usize = 1;
const INVERSE_DEVIATION: usize = 2;
const SCALE: usize = 3;
const SHIFT: usize = 4;
const GRADIENT_SCALE: usize = 5;
const GRADIENT_SHIFT: usize = 6;

/// Batch norm on the batch's own statistics, with the activation that follows it.
#[derive(Clone, Copy)]
pub struct BatchNorm {
    /// The maps.
    pub layout: Layout,
    /// The activation.
    pub activation: Activation,
}

impl BatchNorm {
    /// Slots for two sums a channel, in doubles.
    pub fn sum_slots(&self) -> usize {
        4 * self.layout.width()
    }

    /// Slots for the coefficients.
    pub fn coefficient_slots(&self) -> usize {
        (GRADIENT_SHIFT + 1) * self.layout.width()
    }

    /// Scratch slots.
    pub fn scratch(&self) -> usize {
        2 * self.layout.width()
    }

    fn row<'a>(&self, coefficients: &'a [Slot], row: usize) -> &'a [Slot] {
        &coefficients[row * self.layout.width()..][..self.layout.width()]
    }

    fn affine<'a>(&self, coefficients: &'a [Slot], scale: usize, shift: usize) -> Affine<'a> {
        let [centre, scale, shift] = [MEAN, scale, shift].map(|row| self.row(coefficients, row));
        Affine { centre, scale, shift }
    }

    /// The batch's mean and unbiased variance, for the running statistics.
    pub fn statistics<'a>(&self, coefficients: &'a [Slot]) -> [&'a [Slot]; 2] {
        [MEAN, UNBIASED_VARIANCE].map(|row| self.row(coefficients, row))
    }

    fn fresh_totals<'a>(&self, work: &Work<'a>) -> [&'a [Slot]; 2] {
        clear(&work.scratch[..self.scratch()]);
        [0, 1].map(|row| self.row(work.scratch, row))
    }

    fn split<'a>(&self, sums: &'a [Slot]) -> (&'a [Cell<f64>], &'a [Cell<f64>]) {
        doubles(sums).split_at(self.layout.pitch)
    }

    /// Adds each channel's Σz and Σz² to `sums`.
    pub fn measure(&self, work: &Work, [z, sums]: [&[Slot]; 2]) {
        let (first, second) = self.split(sums);
        for run in self.layout.summable(z.len()) {
            // Floats suffice for distances from a typical pixel; the raw moments need doubles.
            let count = run.len() / self.layout.width();
            let (pivot, totals) = (self.row(&z[run.clone()], count / 2), self.fresh_totals(work));
            moments(work.level, &z[run], pivot, totals);
            for channel in 0..self.layout.shape.channels {
                let [pivot, sum, squares] =
                    [pivot, totals[0], totals[1]].map(|row| value(row, channel));
                let pivots = count as f64 * pivot;
                first[channel].update(|total| total + sum + pivots);
                second[channel].update(|total| total + squares + pivot * (2.0 * sum + pivots));
            }
        }
    }

    /// Turns the sums of a batch of `images` into coefficients. One value a channel has no
    /// spread, so the running statistics stand in for its own.
    pub fn settle(
        &self,
        images: usize,
        [sums, coefficients]: [&[Slot]; 2],
        parameters: [&[Slot]; 4],
    ) {
        let count = (images * self.layout.shape.pixels()) as f64;
        let (first, second) = self.split(sums);
        clear(coefficients);
        for channel in 0..self.layout.shape.channels {
            let [gain, bias, mut mean, mut variance] = parameters.map(|row| value(row, channel));
            let mut unbiased = variance;
            if count > 1.0 {
                mean = first[channel].get() / count;
                variance = (second[channel].get() / count - mean * mean).abs();
                unbiased = variance * count / (count - 1.0);
            }
            let inverse = (variance + EPSILON).sqrt().recip();
            let set = |row, to: f64| floats(self.row(coefficients, row))[channel].set(to as f32);
            set(MEAN, mean);
            set(UNBIASED_VARIANCE, unbiased);
            set(INVERSE_DEVIATION, inverse);
            set(SCALE, gain * inverse);
            set(SHIFT, bias);
        }
    }

    /// Writes `y`.
    pub fn forward(&self, work: &Work, [z, coefficients, y]: [&[Slot]; 3]) {
        self.affine(coefficients, SCALE, SHIFT).activate(work.level, self.activation, z, y);
    }

    /// Passes `dy` back through the activation into `inner`, and adds each channel's Σinner and
    /// Σinner × (z − mean) to `sums`.
    pub fn measure_back(&self, work: &Work, [z, dy, coefficients, inner, sums]: [&[Slot]; 5]) {
        let affine = self.affine(coefficients, SCALE, SHIFT);
        for run in self.layout.summable(z.len()) {
            let maps = [z, dy, inner].map(|maps| &maps[run.clone()]);
            affine.activate_back(work.level, self.activation, maps, self.fresh_totals(work));
            for (sum, total) in doubles(sums).iter().zip(floats(work.scratch)) {
                sum.update(|sum| sum + f64::from(total.get()));
            }
        }
    }

    /// Writes the gradients of γ and β from the sums.
    pub fn parameter_gradients(&self, [sums, coefficients, gain, bias]: [&[Slot]; 4]) {
        let (plain, weighted) = self.split(sums);
        for channel in 0..self.layout.shape.channels {
            let inverse = value(self.row(coefficients, INVERSE_DEVIATION), channel);
            floats(gain)[channel].set((weighted[channel].get() * inverse) as f32);
            floats(bias)[channel].set(plain[channel].get() as f32);
        }
    }

    /// Turns the sums of a batch of `images` into the coefficients of [`Self::backward`].
    pub fn settle_back(&self, images: usize, [sums, coefficients]: [&[Slot]; 2]) {
        let count = images * self.layout.shape.pixels();
        // The running statistics do not depend on the batch, so nothing flows through them.
        let share = if count > 1 { 1.0 / count as f64 } else { 0.0 };
        let (plain, weighted) = self.split(sums);
        for channel in 0..self.layout.shape.channels {
            let [inverse, scale] =
                [INVERSE_DEVIATION, SCALE].map(|row| value(self.row(coefficients, row), channel));
            let set = |row, to: f64| floats(self.row(coefficients, row))[channel].set(to as f32);
            set(GRADIENT_SCALE, -scale * share * inverse * inverse * weighted[channel].get());
            set(GRADIENT_SHIFT, -scale * share * plain[channel].get());
        }
    }

    /// Writes `dz`.
    pub fn backward(&self, work: &Work, [z, inner, coefficients, dz]: [&[Slot]; 4]) {
        let through_statistics = self.affine(coefficients, GRADIENT_SCALE, GRADIENT_SHIFT);
        through_statistics.add_weighted(work.level, self.row(coefficients, SCALE), [z, inner, dz]);
    }
}

fn value(row: &[Slot], channel: usize) -> f64 {
    floats(row)[channel].get().into()
}

/// Makes a kernel and a bias that do the work of `weights` and a batch norm with fixed
/// statistics, whose `parameters` are γ, β, the mean and the variance.
pub fn fold_norm(
    level: Level,
    weights: &[Slot],
    parameters: [&[Slot]; 4],
    [folded, bias]: [&[Slot]; 2],
) {
    let panel_slots = weights.len() / (bias.len() / PANEL_SLOTS);
    let [zeros, scale]: [[Slot; PANEL_SLOTS]; 2] = Default::default();
    for (panel, (from, to)) in
        weights.chunks(panel_slots).zip(folded.chunks(panel_slots)).enumerate()
    {
        for (lane, factor) in floats(&scale).iter().enumerate() {
            let map = panel * PANEL_SLOTS * LANES + lane;
            let [gain, shift, mean, variance] = parameters.map(|row| value(row, map));
            let gain = gain / (variance + EPSILON).sqrt();
            factor.set(gain as f32);
            floats(bias)[map].set((shift - mean * gain) as f32);
        }
        Affine { centre: &zeros, scale: &scale, shift: &zeros }.activate(
            level,
            Activation::Linear,
            from,
            to,
        );
    }
}
