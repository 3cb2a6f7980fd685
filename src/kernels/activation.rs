//! Activations and their slopes, on one vector.
//!
//! `exp(x)` is `2ⁿ × (1 + q(f))`, where `n` is the integer nearest to `x / ln 2`, `f` is the rest,
//! and `q` is a minimax polynomial of degree 5 for `2ᶠ − 1`. Sigmoid, tanh and SiLU built on it
//! have a relative error under 2e-6 for |x| ≤ 30, and keep their value at ±30 beyond that.

use std::f32::consts::LOG2_E;

use fearless_simd::{f32x8, prelude::*};

use crate::network::Activation;

/// The slope of `leaky_relu` below zero, as in PyTorch.
const LEAK: f32 = 0.01;
/// A sigmoid this far out is within 1e-13 of its limit. Going further only breeds denormals,
/// which are slow.
const SATURATION: f32 = 30.0;

/// `2ⁿ` and `q(f)` for `exp(scale × x)`, whose argument must lie within ±87.
#[inline(always)]
fn exp_parts<S: Simd>(x: f32x8<S>, scale: f32) -> (f32x8<S>, f32x8<S>) {
    // Adding this leaves n, with the exponent's bias, in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    const Q: [f32; 5] =
        [std::f32::consts::LN_2, 0.240_223_51, 0.055_505_004, 0.009_666_245, 0.001_333_353_8];
    let rounded = x.mul_add(scale * LOG2_E, ROUNDER);
    let f = x.mul_sub(scale * LOG2_E, rounded - ROUNDER);
    let q = f.mul_add(Q[4], Q[3]).mul_add(f, Q[2]).mul_add(f, Q[1]).mul_add(f, Q[0]) * f;
    (f32x8::from_bits(rounded.to_bits() << 23), q)
}

/// `exp(x)` for x within ±87.
#[inline(always)]
pub fn exp<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    let (power, q) = exp_parts(x, 1.0);
    power.mul_add(q, power)
}

/// Limits `x` to ±`limit`. In this order of operands a NaN survives.
#[inline(always)]
pub fn saturate<S: Simd>(x: f32x8<S>, limit: f32) -> f32x8<S> {
    let simd = x.token();
    f32x8::splat(simd, limit).min(f32x8::splat(simd, -limit).max(x))
}

#[inline(always)]
fn sigmoid<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    let (power, q) = exp_parts(saturate(x, SATURATION), -1.0);
    power.mul_add(q, power + 1.0).recip()
}

#[inline(always)]
fn tanh<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    // Through exp(2x) − 1, which keeps its precision near zero.
    let (power, q) = exp_parts(saturate(x, SATURATION), 2.0);
    let growth = power.mul_add(q, power - 1.0);
    growth / (growth + 2.0)
}

/// The activation of `x`. Softmax is not lane by lane, and is left to the loss kernels.
#[inline(always)]
pub fn apply<S: Simd>(activation: Activation, x: f32x8<S>) -> f32x8<S> {
    match activation {
        Activation::Sigmoid => sigmoid(x),
        Activation::Tanh => tanh(x),
        Activation::Relu => f32x8::splat(x.token(), 0.0).max(x),
        Activation::LeakyRelu => (x * LEAK).max(x),
        Activation::Silu => f32x8::splat(x.token(), -SATURATION).max(x) * sigmoid(x),
        Activation::Linear | Activation::Softmax => x,
    }
}

/// What [`back`] needs to know of an activation whose input was `x`.
#[inline(always)]
pub fn witness<S: Simd>(activation: Activation, x: f32x8<S>) -> f32x8<S> {
    match activation {
        Activation::Sigmoid | Activation::Tanh => apply(activation, x),
        _ => x,
    }
}

/// Passes a gradient back. `witness` is the output of a monotonic activation, the input of SiLU.
#[inline(always)]
pub fn back<S: Simd>(activation: Activation, witness: f32x8<S>, gradient: f32x8<S>) -> f32x8<S> {
    let (zero, one) = (f32x8::splat(witness.token(), 0.0), f32x8::splat(witness.token(), 1.0));
    match activation {
        Activation::Sigmoid => gradient * witness * (one - witness),
        Activation::Tanh => gradient * (one - witness) * (one + witness),
        Activation::Relu => witness.simd_gt(0.0).select(gradient, zero),
        Activation::LeakyRelu => witness.simd_gt(0.0).select(gradient, gradient * LEAK),
        Activation::Silu => {
            let gate = sigmoid(witness);
            gradient * gate * witness.mul_add(one - gate, one)
        }
        Activation::Linear | Activation::Softmax => gradient,
    }
}

/// Compiles `$body` once for each activation, so that its loops hold no `match`.
macro_rules! for_each_activation {
    ($activation:ident => $body:expr) => {
        for_each_activation!($activation => $body; Sigmoid Tanh Relu LeakyRelu Silu)
    };
    ($activation:ident => $body:expr; $($variant:ident)*) => {
        match $activation {
            $(Activation::$variant => {
                let $activation = Activation::$variant;
                $body
            })*
            Activation::Linear | Activation::Softmax => {
                let $activation = Activation::Linear;
                $body
            }
        }
    };
}
pub(super) use for_each_activation;

#[cfg(test)]
mod tests {
    use fearless_simd::dispatch;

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
                    let got = dispatch!(level, simd => apply(activation, f32x8::splat(simd, x))[0]);
                    let error = (f64::from(got) / expected - 1.0).abs();
                    assert!(error < 2e-6, "{activation:?}({x}) on {name}: {error}");
                }
            }
        }
    }

    #[test]
    fn nan_passes_through_every_activation() {
        use Activation::*;
        for (name, level) in levels() {
            for activation in [Sigmoid, Tanh, Relu, LeakyRelu, Silu, Linear] {
                let nan = std::hint::black_box(f32::NAN);
                let got = dispatch!(level, simd => apply(activation, f32x8::splat(simd, nan))[0]);
                assert!(got.is_nan(), "{activation:?} on {name}");
            }
        }
    }
}
