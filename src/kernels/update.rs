//! The optimisers' arithmetic, with PyTorch's formulas.

use fearless_simd::{Level, prelude::*};

use super::vector::{Vector, Wide};
use crate::memory::Slot;

/// Smaller gradients, moments and weights become zero, before they decay into slow denormals.
const NEGLIGIBLE: f32 = 1e-17;

/// One step's coefficients.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    /// Multiplies the gradient: clipping.
    pub gradient_scale: f32,
    /// The share of the weight that is added to the gradient: coupled weight decay.
    pub penalty: f32,
    /// The share of the weight that is kept: decoupled weight decay.
    pub retention: f32,
    /// Multiplies the direction.
    pub rate: f32,
    /// How the direction is found.
    pub direction: Direction,
}

/// How a gradient becomes the direction of a step. `keep` and `take` mix a moment's old value
/// with the new one.
#[derive(Clone, Copy, Debug)]
pub enum Direction {
    /// The gradient itself.
    Gradient,
    /// A running sum of gradients.
    Momentum {
        /// The share of the velocity kept.
        keep: f32,
        /// The share of the gradient taken.
        take: f32,
        /// Whether to look one step ahead.
        nesterov: bool,
    },
    /// The running mean over the root of the running mean square.
    Adam {
        /// The shares of the mean and the mean square kept.
        keep: [f32; 2],
        /// The shares of the gradient and its square taken.
        take: [f32; 2],
        /// Multiplies the root, to undo its bias towards zero.
        correction: f32,
        /// Added to the root.
        epsilon: f32,
        /// Whether to use the largest mean square so far.
        amsgrad: bool,
    },
}

#[inline(always)]
fn flush<S: Simd, V: Vector<S>>(x: V, below: f32) -> V {
    x.abs().simd_lt(below).select(V::splat(x.token(), 0.0), x)
}

impl Update {
    /// Steps `weights` against the sum of two `gradients`, of which the second may be empty. The
    /// results go to `to`, which may be the same slots.
    ///
    /// A weight that would stop being finite keeps its value, and the result is then false.
    pub fn apply(
        &self,
        level: Level,
        [weights, to]: [&[Slot]; 2],
        gradients: [&[Slot]; 2],
        moments: [&[Slot]; 3],
    ) -> bool {
        let Self { gradient_scale, penalty, retention, rate, direction } = *self;
        vectorized!(level, simd => {
            let v = Wide(simd);
            let mut all_finite = v.splat(0.0).simd_eq(0.0);
            for at in v.places(weights) {
                let (weight, mut gradient) = (v.load(weights, at), v.load(gradients[0], at));
                if !gradients[1].is_empty() {
                    gradient += v.load(gradients[1], at);
                }
                let gradient = flush(gradient.mul_add(gradient_scale, weight * penalty), NEGLIGIBLE);
                let stepped = direction.follow(v, gradient, moments, at).mul_add(-rate, weight * retention);
                let finite = stepped.abs().simd_le(f32::MAX);
                v.store(to, at, finite.select(flush(stepped, NEGLIGIBLE), weight));
                all_finite &= finite;
            }
            all_finite.all_true()
        })
    }
}

impl Direction {
    /// Moves the moments at a place, and returns the direction.
    #[inline(always)]
    fn follow<S: Simd>(
        self,
        v: Wide<S>,
        gradient: S::f32s,
        moments: [&[Slot]; 3],
        at: usize,
    ) -> S::f32s {
        match self {
            Self::Gradient => gradient,
            Self::Momentum { keep, take, nesterov } => {
                let velocity = blend(v, moments[0], at, keep, gradient * take, NEGLIGIBLE);
                if nesterov { velocity.mul_add(keep, gradient) } else { velocity }
            }
            Self::Adam { keep, take, correction, epsilon, amsgrad } => {
                let mean = blend(v, moments[0], at, keep[0], gradient * take[0], NEGLIGIBLE);
                let square = gradient * gradient * take[1];
                let mut square = blend(v, moments[1], at, keep[1], square, 1e-37);
                if amsgrad {
                    square = square.max(v.load(moments[2], at));
                    v.store(moments[2], at, square);
                }
                mean / square.sqrt().mul_add(correction, epsilon)
            }
        }
    }
}

#[inline(always)]
fn blend<S: Simd>(
    v: Wide<S>,
    moment: &[Slot],
    at: usize,
    keep: f32,
    addition: S::f32s,
    negligible: f32,
) -> S::f32s {
    let blended = flush(v.load(moment, at).mul_add(keep, addition), negligible);
    v.store(moment, at, blended);
    blended
}

/// The sum of the squares.
pub fn sum_of_squares(level: Level, x: &[Slot]) -> f64 {
    vectorized!(level, simd => {
        // In doubles, since the gradients most in need of clipping overflow when squared.
        let mut totals = [fearless_simd::f64x4::splat(simd, 0.0); 2];
        for slot in x {
            let (low, high) = slot.load(simd).widen();
            totals = [low.mul_add(low, totals[0]), high.mul_add(high, totals[1])];
        }
        (totals[0] + totals[1]).reduce_sum()
    })
}
