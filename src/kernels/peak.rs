//! Measures the arithmetic peak that benchmarks are compared with.

use std::hint::black_box;
use std::time::Instant;

use fearless_simd::{Level, dispatch, prelude::*};

/// Enough independent sums to hide the latency of a multiply-add.
const SUMS: usize = 12;
const ROUNDS: usize = 1 << 20;

/// One core's best rate of float32 multiply-adds, in GFLOP/s. Takes about a tenth of a second.
pub fn peak_gflops() -> f64 {
    let rates = (0..50).map(|_| dispatch!(Level::new(), simd => timed_rounds(simd)));
    rates.fold(0.0, f64::max)
}

#[inline(always)]
fn timed_rounds<S: Simd>(simd: S) -> f64 {
    let factor = S::f32s::splat(simd, black_box(1e-3));
    let mut sums = black_box([factor; SUMS]);
    let start = Instant::now();
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, factor);
        }
    }
    black_box(sums);
    (2 * S::f32s::LEN * SUMS * ROUNDS) as f64 / start.elapsed().as_secs_f64() / 1e9
}
