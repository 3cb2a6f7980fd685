//! Softmax and the losses, over the pixels of one sample. A vector is one pixel.
//!
//! Each pixel has `channels` values in whole slots, and the lanes past those count for nothing.

use fearless_simd::{Level, f32x8, prelude::*};

use super::activation::{exp, ln, ln_1p, saturate, sigmoid};
use super::first_lanes;
use crate::graph::Loss;
use crate::memory::{LANES, Slot, slots_for};

/// Logits further below the largest than this count as this far, which keeps denormals out of
/// the gradients. The probability there is 4e-18.
const LOGIT_RANGE: f32 = 40.0;

/// Compiles `$body` apart for pixels of one slot, whose loops over slots would outweigh the work.
macro_rules! with_width {
    ($channels:expr, $width:ident => $body:expr) => {
        match slots_for($channels) {
            1 => {
                let $width = 1;
                $body
            }
            $width => $body,
        }
    };
}

/// Writes one pixel's softmax, and returns the largest logit and the sum of the exponentials of
/// the logits less that.
#[inline(always)]
fn softmax_of<S: Simd>(
    simd: S,
    channels: usize,
    logits: &[Slot],
    probabilities: &[Slot],
) -> [f32; 2] {
    let mut largest = f32x8::splat(simd, f32::MIN);
    for (index, logit) in logits.iter().enumerate() {
        largest = largest.max(first_lanes(logit.load(simd), channels - index * LANES, f32::MIN));
    }
    let largest = largest.reduce_max();
    let mut total = f32x8::splat(simd, 0.0);
    for (index, (logit, probability)) in logits.iter().zip(probabilities).enumerate() {
        let power = exp(saturate(logit.load(simd) - largest, LOGIT_RANGE));
        let power = first_lanes(power, channels - index * LANES, 0.0);
        probability.store(power);
        total += power;
    }
    let total = total.reduce_sum();
    for probability in probabilities {
        probability.store(probability.load(simd) * total.recip());
    }
    [largest, total]
}

/// Writes each pixel's softmax.
pub fn softmax(level: Level, channels: usize, logits: &[Slot], probabilities: &[Slot]) {
    vectorized!(level, simd => with_width!(channels, width => {
        for (logits, probabilities) in logits.chunks_exact(width).zip(probabilities.chunks_exact(width)) {
            softmax_of(simd, channels, logits, probabilities);
        }
    }));
}

/// `dx = p × (dy − Σ p × dy)` at each pixel.
pub fn softmax_back(level: Level, channels: usize, p: &[Slot], dy: &[Slot], dx: &[Slot]) {
    vectorized!(level, simd => with_width!(channels, width => {
        for ((p, dy), dx) in p.chunks_exact(width).zip(dy.chunks_exact(width)).zip(dx.chunks_exact(width)) {
            let mut total = f32x8::splat(simd, 0.0);
            for (p, dy) in p.iter().zip(dy) {
                total = p.load(simd).mul_add(dy.load(simd), total);
            }
            let total = total.reduce_sum();
            for ((p, dy), dx) in p.iter().zip(dy).zip(dx) {
                dx.store(p.load(simd) * (dy.load(simd) - total));
            }
        }
    }));
}

/// One sample's outputs or logits, what they should be, and room for the loss's gradient there.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    pub channels: usize,
    pub outputs: &'a [Slot],
    /// Zero in the spare lanes.
    pub targets: &'a [Slot],
    pub gradient: &'a [Slot],
    /// Multiplies the gradient.
    pub scale: f32,
}

impl Comparison<'_> {
    /// Returns `−Σ target × ln softmax(logits)`, and writes the softmax too. A pixel's targets
    /// need not sum to one.
    pub fn cross_entropy(self, level: Level, probabilities: &[Slot]) -> f64 {
        let Self { channels, outputs, targets, gradient, scale } = self;
        vectorized!(level, simd => with_width!(channels, width => {
            // Logarithms are taken for a vector of pixels at a time.
            let logarithms = std::convert::identity(#[inline(always)] |totals, masses| {
                (ln(f32x8::load_array(simd, totals)) * f32x8::load_array(simd, masses)).reduce_sum()
            });
            let (mut loss, mut totals, mut masses) = (0.0, [1.0; LANES], [0.0; LANES]);
            for (number, pixel) in (0..outputs.len()).step_by(width).enumerate() {
                if number.is_multiple_of(LANES) && number > 0 {
                    loss += f64::from(logarithms(totals, std::mem::take(&mut masses)));
                }
                let (logits, targets) = (&outputs[pixel..][..width], &targets[pixel..][..width]);
                let (p, gradient) = (&probabilities[pixel..][..width], &gradient[pixel..][..width]);
                let [largest, total] = softmax_of(simd, channels, logits, p);
                let [mut mass, mut shortfall] = [f32x8::splat(simd, 0.0); 2];
                for (index, (logit, target)) in logits.iter().zip(targets).enumerate() {
                    let below = first_lanes(-(logit.load(simd) - largest), channels - index * LANES, 0.0);
                    mass += target.load(simd);
                    shortfall = target.load(simd).mul_add(below, shortfall);
                }
                let mass = mass.reduce_sum();
                for ((gradient, p), target) in gradient.iter().zip(p).zip(targets) {
                    gradient.store(p.load(simd).mul_sub(mass, target.load(simd)) * scale);
                }
                (totals[number % LANES], masses[number % LANES]) = (total, mass);
                loss += f64::from(shortfall.reduce_sum());
            }
            loss + f64::from(logarithms(totals, masses))
        }))
    }

    /// Returns the sum of a loss that compares each value on its own.
    pub fn elementwise(self, level: Level, loss: Loss) -> f64 {
        let Self { channels, outputs, targets, gradient, scale } = self;
        vectorized!(level, simd => {
            let (zero, one) = (f32x8::splat(simd, 0.0), f32x8::splat(simd, 1.0));
            let (mut total, mut left) = (zero, channels);
            for ((output, target), gradient) in outputs.iter().zip(targets).zip(gradient) {
                let (output, target) = (output.load(simd), target.load(simd));
                let error = output - target;
                let (value, slope) = match loss {
                    Loss::AbsoluteError => (error.abs(), error.simd_eq(0.0).select(zero, one.copysign(error))),
                    Loss::Huber => {
                        let slope = saturate(error, 1.0);
                        (slope * slope.mul_add(-0.5, error), slope)
                    }
                    Loss::BinaryCrossEntropy => {
                        let tail = ln_1p(exp(-saturate(output, LOGIT_RANGE).abs()));
                        (zero.max(output) - output * target + tail, sigmoid(output) - target)
                    }
                    _ => (error * error * 0.5, error),
                };
                gradient.store(first_lanes(slope * scale, left, 0.0));
                total += first_lanes(value, left, 0.0);
                left = if left > LANES { left - LANES } else { channels };
            }
            f64::from(total.reduce_sum())
        })
    }
}
