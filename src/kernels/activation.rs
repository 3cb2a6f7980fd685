//! Activations and their slopes, on one vector.
//!
//! `exp(x)` is `2ⁿ × (1 + q(f))`, where `n` is the integer nearest to `x / ln 2`, `f` is the rest,
//! and `q` is a minimax polynomial of degree 5 for `2ᶠ − 1`. Sigmoid, tanh and SiLU built on it
//! have a relative error under 2e-6 for |x| ≤ 30, and keep their value at ±30 beyond that.
//! GELU's Φ is within 3e-7.

use std::f32::consts::LOG2_E;

use fearless_simd::prelude::*;

use super::vector::Vector;
use crate::graph::{Activation, Nonlinearity};

/// A sigmoid this far out is within 1e-13 of its limit. Going further only breeds denormals,
/// which are slow.
const SATURATION: f32 = 30.0;

/// `2ⁿ` and `q(f)` for `exp(scale × x)`, whose argument must lie within ±87.
#[inline(always)]
fn exp_parts<S: Simd, V: Vector<S>>(x: V, scale: f32) -> (V, V) {
    // Adding this leaves n, with the exponent's bias, in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    const Q: [f32; 5] =
        [std::f32::consts::LN_2, 0.240_223_51, 0.055_505_004, 0.009_666_245, 0.001_333_353_8];
    let rounded = x.mul_add(scale * LOG2_E, ROUNDER);
    let f = x.mul_sub(scale * LOG2_E, rounded - ROUNDER);
    let q = f.mul_add(Q[4], Q[3]).mul_add(f, Q[2]).mul_add(f, Q[1]).mul_add(f, Q[0]) * f;
    (V::from_bits(rounded.to_bits() << 23), q)
}

/// `exp(x)` for x within ±87.
#[inline(always)]
pub fn exp<S: Simd, V: Vector<S>>(x: V) -> V {
    let (power, q) = exp_parts(x, 1.0);
    power.mul_add(q, power)
}

/// Limits `x` to ±`limit`. In this order of operands a NaN survives.
#[inline(always)]
pub fn saturate<S: Simd, V: Vector<S>>(x: V, limit: f32) -> V {
    let simd = x.token();
    V::splat(simd, limit).min(V::splat(simd, -limit).max(x))
}

#[inline(always)]
pub fn sigmoid<S: Simd, V: Vector<S>>(x: V) -> V {
    let (power, q) = exp_parts(saturate(x, SATURATION), -1.0);
    power.mul_add(q, power + 1.0).recip()
}

/// `exp(scale × x) − 1`, which keeps its precision near zero.
#[inline(always)]
fn exp_m1<S: Simd, V: Vector<S>>(x: V, scale: f32) -> V {
    let (power, q) = exp_parts(saturate(x, SATURATION), scale);
    power.mul_add(q, power - 1.0)
}

/// `ln(1 + x)` for x from 0 to 1, by the series for `2 artanh(x / (2 + x))`.
#[inline(always)]
pub fn ln_1p<S: Simd, V: Vector<S>>(x: V) -> V {
    let ratio = x / (x + 2.0);
    let square = ratio * ratio;
    let mut series = V::splat(x.token(), 2.0 / 13.0);
    for odd in [11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series.mul_add(square, 2.0 / odd);
    }
    series * ratio
}

/// `ln(x)` for x of at least 1.
#[inline(always)]
pub fn ln<S: Simd, V: Vector<S>>(x: V) -> V {
    let bits = |value: f32| V::splat(x.token(), value).to_bits();
    // The exponent, moved to the lowest bits of 2²³, and the rest, as a number from 1 to 2.
    let exponent = V::from_bits((x.to_bits() >> 23) | bits(8_388_608.0)) - (8_388_608.0 + 127.0);
    let mantissa = V::from_bits((x.to_bits() << 9 >> 9) | bits(1.0));
    exponent.mul_add(std::f32::consts::LN_2, ln_1p(mantissa - 1.0))
}

/// |x|, as far as it matters to GELU, and the normal distribution's tail beyond that.
#[inline(always)]
fn normal_tail<S: Simd, V: Vector<S>>(x: V) -> (V, V) {
    // A minimax polynomial for the tail's logarithm to base 2, highest power first.
    const LOG_TAIL: [f32; 7] = [
        2.386_262_5e-5,
        -6.893_477_5e-4,
        7.823_518e-3,
        -0.053_027_68,
        -0.459_041_5,
        -1.151_121_8,
        -1.0,
    ];
    let distance = V::splat(x.token(), 6.0).min(x.abs());
    let mut logarithm = V::splat(x.token(), LOG_TAIL[0]);
    for coefficient in &LOG_TAIL[1..] {
        logarithm = logarithm.mul_add(distance, *coefficient);
    }
    let (power, q) = exp_parts(logarithm, std::f32::consts::LN_2);
    (distance, power.mul_add(q, power))
}

/// GELU's approximation is `x × sigmoid(x × (a + b x²))`, with these a and b.
const GELU_TANH: [f32; 2] = [1.595_769, 0.071_354_814];

#[inline(always)]
fn hardsigmoid<S: Simd, V: Vector<S>>(x: V) -> V {
    let simd = x.token();
    V::splat(simd, 1.0).min(V::splat(simd, 0.0).max(x.mul_add(1.0 / 6.0, 0.5)))
}

/// The activation of `x`.
#[inline(always)]
pub fn apply<S: Simd, V: Vector<S>>(activation: Nonlinearity, x: V) -> V {
    let splat = |value: f32| V::splat(x.token(), value);
    match activation.kind {
        Activation::Sigmoid => sigmoid(x),
        Activation::Tanh => {
            let growth = exp_m1(x, 2.0);
            growth / (growth + 2.0)
        }
        Activation::Relu => splat(0.0).max(x),
        Activation::LeakyRelu => x.simd_gt(0.0).select(x, x * activation.slope),
        Activation::Relu6 => splat(6.0).min(splat(0.0).max(x)),
        Activation::Elu => x.simd_gt(0.0).select(x, exp_m1(x, 1.0)),
        Activation::Silu => splat(-SATURATION).max(x) * sigmoid(x),
        Activation::Gelu => {
            let (distance, tail) = normal_tail(x);
            splat(0.0).max(x) - distance * tail
        }
        Activation::GeluTanh => {
            splat(-SATURATION).max(x) * sigmoid(x * (x * x).mul_add(GELU_TANH[1], GELU_TANH[0]))
        }
        Activation::Hardsigmoid => hardsigmoid(x),
        Activation::Hardswish => x * hardsigmoid(x),
        Activation::Linear | Activation::Softmax => x,
    }
}

/// Passes a gradient back through an activation whose input was `x`.
#[inline(always)]
pub fn back_from_input<S: Simd, V: Vector<S>>(activation: Nonlinearity, x: V, gradient: V) -> V {
    let saved = match activation.kind {
        // Their outputs pass the same tests as their inputs.
        Activation::Relu | Activation::LeakyRelu | Activation::Relu6 => x,
        _ if activation.properties().differentiable_from_output => apply(activation, x),
        _ => x,
    };
    back(activation, saved, gradient)
}

/// Passes a gradient back. `saved` is the activation's output if it is differentiable from that,
/// and otherwise its input.
#[inline(always)]
pub fn back<S: Simd, V: Vector<S>>(activation: Nonlinearity, saved: V, gradient: V) -> V {
    let (zero, one) = (V::splat(saved.token(), 0.0), V::splat(saved.token(), 1.0));
    match activation.kind {
        Activation::Sigmoid => gradient * saved * (one - saved),
        Activation::Tanh => gradient * (one - saved) * (one + saved),
        Activation::Relu => saved.simd_gt(0.0).select(gradient, zero),
        Activation::LeakyRelu => saved.simd_gt(0.0).select(gradient, gradient * activation.slope),
        Activation::Relu6 => (saved.simd_gt(0.0) & saved.simd_lt(6.0)).select(gradient, zero),
        Activation::Elu => gradient * one.min(saved + one),
        Activation::Silu => {
            let gate = sigmoid(saved);
            gradient * gate * saved.mul_add(one - gate, one)
        }
        Activation::Gelu => {
            let (distance, tail) = normal_tail(saved);
            let density = exp(distance * distance * -0.5) * 0.398_942_3;
            let below = tail - distance * density;
            gradient * saved.simd_gt(0.0).select(one - below, below)
        }
        Activation::GeluTanh => {
            let x = saturate(saved, SATURATION);
            let gate = sigmoid(x * (x * x).mul_add(GELU_TANH[1], GELU_TANH[0]));
            let steepness = x * (x * x).mul_add(3.0 * GELU_TANH[1], GELU_TANH[0]);
            gradient * gate * steepness.mul_add(one - gate, one)
        }
        Activation::Hardsigmoid => {
            (saved.simd_gt(0.0) & saved.simd_lt(1.0)).select(gradient * (1.0 / 6.0), zero)
        }
        Activation::Hardswish => {
            let slope = saved.simd_lt(3.0).select(saved.mul_add(1.0 / 3.0, 0.5), one);
            saved.simd_gt(-3.0).select(gradient * slope, zero)
        }
        Activation::Linear | Activation::Softmax => gradient,
    }
}

/// Compiles `$body` once for each activation, so that its loops hold no `match`.
macro_rules! for_each_activation {
    ($activation:ident => $body:expr) => {
        for_each_activation!($activation => $body;
            Sigmoid Tanh Relu LeakyRelu Relu6 Elu Silu Gelu GeluTanh Hardsigmoid Hardswish Linear)
    };
    ($activation:ident => $body:expr; $($kind:ident)*) => {
        match $activation.kind {
            $($crate::graph::Activation::$kind => {
                let $activation = Nonlinearity { kind: $crate::graph::Activation::$kind, ..$activation };
                $body
            })*
            $crate::graph::Activation::Softmax => unreachable!("softmax is an operator of its own"),
        }
    };
}
pub(super) use for_each_activation;

#[cfg(test)]
mod tests {
    use fearless_simd::{dispatch, f32x8};
    use strum::VariantArray;

    use super::*;
    use crate::simd::levels;

    #[test]
    fn smooth_activations_keep_their_error_bound() {
        let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
        for (name, level) in levels() {
            for step in (-30_000..=30_000).filter(|&step| step != 0) {
                let x = (step as f32 / 30_000.0).powi(3) * SATURATION;
                let exact = f64::from(x);
                for (activation, expected) in [
                    (Activation::Sigmoid, sigmoid(exact)),
                    (Activation::Tanh, exact.tanh()),
                    (Activation::Silu, exact * sigmoid(exact)),
                ] {
                    let got = dispatch!(level, simd => apply(activation.into(), f32x8::splat(simd, x))[0]);
                    let error = (f64::from(got) / expected - 1.0).abs();
                    assert!(error < 2e-6, "{activation:?}({x}) on {name}: {error}");
                }
            }
        }
    }

    #[test]
    fn the_logarithm_keeps_its_precision() {
        for (name, level) in levels() {
            for x in (1..4_000).map(|step| 1.0 + 1.01_f32.powi(step) * 1e-7) {
                let got = dispatch!(level, simd => ln(f32x8::splat(simd, x))[0]);
                assert!(
                    (f64::from(got) / f64::from(x).ln() - 1.0).abs() < 4e-7,
                    "ln({x}) on {name}"
                );
            }
        }
    }

    #[test]
    fn gelu_follows_the_integral_of_the_normal_density() {
        const STEP: f64 = 1.0 / 1024.0;
        let density = |x: f64| (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt();
        for (name, level) in levels() {
            let mut below = 0.0;
            for x in (-10 * 1024..10 * 1024).map(|step| f64::from(step) * STEP) {
                below +=
                    (density(x - STEP) + 4.0 * density(x - STEP / 2.0) + density(x)) * STEP / 6.0;
                let gelu = Activation::Gelu.into();
                let [value, slope] = dispatch!(level, simd => {
                    let (x, one) = (f32x8::splat(simd, x as f32), f32x8::splat(simd, 1.0));
                    [apply(gelu, x)[0], back(gelu, x, one)[0]].map(f64::from)
                });
                assert!((value - x * below).abs() <= 3e-7 * x.abs(), "{x} on {name}");
                assert!((slope - below - x * density(x)).abs() < 5e-7, "{x} on {name}");
            }
        }
    }

    #[test]
    fn nan_passes_through_every_activation() {
        for (name, level) in levels() {
            for &activation in Activation::VARIANTS {
                let nan = std::hint::black_box(f32::NAN);
                let got =
                    dispatch!(level, simd => apply(activation.into(), f32x8::splat(simd, nan))[0]);
                assert!(got.is_nan(), "{activation:?} on {name}");
            }
        }
    }
}
