//! Layer norm over the channels of each pixel.

use fearless_simd::{Level, f32x8, prelude::*};

use super::first_lanes;
use crate::memory::{LANES, Slot};

/// `(x − mean) / √(variance + eps) × weight + bias`. Both have zeros in their spare lanes.
#[derive(Clone, Copy)]
pub struct LayerNorm<'a> {
    pub channels: usize,
    pub eps: f32,
    pub weight: &'a [Slot],
    pub bias: &'a [Slot],
}

impl LayerNorm<'_> {
    /// A pixel's mean and inverse deviation.
    #[inline(always)]
    fn statistics<S: Simd>(&self, simd: S, pixel: &[Slot]) -> [f32; 2] {
        let (last, whole) = pixel.split_last().expect("a pixel has channels");
        let (lanes, share) = (self.channels - whole.len() * LANES, (self.channels as f32).recip());
        let mut sum = first_lanes(last.load(simd), lanes, 0.0);
        for slot in whole {
            sum += slot.load(simd);
        }
        let mean = sum.reduce_sum() * share;
        let mut squares = first_lanes(last.load(simd) - mean, lanes, 0.0);
        squares *= squares;
        for slot in whole {
            let centred = slot.load(simd) - mean;
            squares = centred.mul_add(centred, squares);
        }
        [mean, (squares.reduce_sum() * share + self.eps).sqrt().recip()]
    }

    pub fn forward(self, level: Level, x: &[Slot], y: &[Slot]) {
        let width = self.weight.len();
        vectorized!(level, simd => {
            for (x, y) in x.chunks_exact(width).zip(y.chunks_exact(width)) {
                let [mean, inverse] = self.statistics(simd, x);
                for (((x, y), weight), bias) in x.iter().zip(y).zip(self.weight).zip(self.bias) {
                    y.store(((x.load(simd) - mean) * inverse).mul_add(weight.load(simd), bias.load(simd)));
                }
            }
        });
    }

    /// Writes `dx`, and adds to the gradients of the weight and the bias.
    pub fn backward(
        self,
        level: Level,
        x: &[Slot],
        dy: &[Slot],
        dx: &[Slot],
        [dw, db]: [&[Slot]; 2],
    ) {
        let (width, share) = (self.weight.len(), (self.channels as f32).recip());
        let (weight, dw, db) = (self.weight, &dw[..width], &db[..width]);
        vectorized!(level, simd => {
            for ((x, dy), dx) in x.chunks_exact(width).zip(dy.chunks_exact(width)).zip(dx.chunks_exact(width)) {
                let [mean, inverse] = self.statistics(simd, x);
                let [mut plain, mut weighted] = [f32x8::splat(simd, 0.0); 2];
                for at in 0..width {
                    let (standard, gradient) = ((x[at].load(simd) - mean) * inverse, dy[at].load(simd));
                    dw[at].store(gradient.mul_add(standard, dw[at].load(simd)));
                    db[at].store(gradient + db[at].load(simd));
                    let scaled = gradient * weight[at].load(simd);
                    plain += scaled;
                    weighted = scaled.mul_add(standard, weighted);
                }
                let (plain, weighted) = (plain.reduce_sum() * share, weighted.reduce_sum() * share);
                for at in 0..width {
                    let standard = (x[at].load(simd) - mean) * inverse;
                    let own = dy[at].load(simd).mul_sub(weight[at].load(simd), plain);
                    dx[at].store(standard.mul_add(-weighted, own) * inverse);
                }
                let last = &dx[width - 1];
                last.store(first_lanes(last.load(simd), self.channels - (width - 1) * LANES, 0.0));
            }
        });
    }
}
