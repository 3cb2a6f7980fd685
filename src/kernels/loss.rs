//! Softmax and the two losses, for one sample. Lanes past the last channel count for nothing.

use fearless_simd::{Level, f32x8, prelude::*};

use super::activation::{exp, saturate};
use crate::memory::{LANES, Slot};

/// Logits further below the largest than this count as this far, which keeps denormals out of
/// the gradients. The probability there is 4e-18.
const LOGIT_RANGE: f32 = 40.0;

/// The slot, with `filler` in the lanes past its first `count`.
#[inline(always)]
fn first_lanes<S: Simd>(vector: f32x8<S>, count: usize, filler: f32) -> f32x8<S> {
    let simd = vector.token();
    let lanes = f32x8::from_fn(simd, |lane| lane as f32);
    lanes.simd_lt(count as f32).select(vector, f32x8::splat(simd, filler))
}

/// Writes the softmax of `classes` logits, and returns the logarithm of their exponentials' sum
/// in two parts: the largest logit, and the rest.
pub fn softmax(level: Level, classes: usize, logits: &[Slot], probabilities: &[Slot]) -> [f32; 2] {
    vectorized!(level, simd => {
        let mut largest = f32x8::splat(simd, f32::MIN);
        for (index, logit) in logits.iter().enumerate() {
            largest = largest.max(first_lanes(logit.load(simd), classes - index * LANES, f32::MIN));
        }
        let largest = largest.reduce_max();
        let mut total = f32x8::splat(simd, 0.0);
        for (index, (logit, probability)) in logits.iter().zip(probabilities).enumerate() {
            let power = exp(saturate(logit.load(simd) - largest, LOGIT_RANGE));
            let power = first_lanes(power, classes - index * LANES, 0.0);
            probability.store(power);
            total += power;
        }
        let total = total.reduce_sum();
        for probability in &probabilities[..logits.len()] {
            probability.store(probability.load(simd) * total.recip());
        }
        [largest, total.ln()]
    })
}

/// Returns `−Σ target × ln softmax(logits)`, and writes `scale ×` its gradient at the logits.
/// The target need not sum to one, and must be zero past the classes.
pub fn cross_entropy(
    level: Level,
    classes: usize,
    scale: f32,
    [logits, target, gradient]: [&[Slot]; 3],
) -> f32 {
    let [largest, rest] = softmax(level, classes, logits, gradient);
    vectorized!(level, simd => {
        let [mut mass, mut loss] = [f32x8::splat(simd, 0.0); 2];
        for (index, (logit, target)) in logits.iter().zip(target).enumerate() {
            let surprise = -(logit.load(simd) - largest) + rest;
            let surprise = first_lanes(surprise, classes - index * LANES, 0.0);
            mass += target.load(simd);
            loss = target.load(simd).mul_add(surprise, loss);
        }
        let mass = mass.reduce_sum();
        for (gradient, target) in gradient.iter().zip(target) {
            gradient.store(gradient.load(simd).mul_sub(mass, target.load(simd)) * scale);
        }
        loss.reduce_sum()
    })
}

/// Returns `½ Σ (output − target)²` over pixels of `channels`, and writes `scale ×` its gradient.
pub fn squared_error(
    level: Level,
    channels: usize,
    scale: f32,
    [output, target, gradient]: [&[Slot]; 3],
) -> f32 {
    vectorized!(level, simd => {
        let mut loss = f32x8::splat(simd, 0.0);
        let mut left = channels;
        for ((output, target), gradient) in output.iter().zip(target).zip(gradient) {
            let error = first_lanes(output.load(simd) - target.load(simd), left, 0.0);
            gradient.store(error * scale);
            loss = error.mul_add(error, loss);
            left = if left > LANES { left - LANES } else { channels };
        }
        0.5 * loss.reduce_sum()
    })
}
