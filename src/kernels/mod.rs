//! Arithmetic on slots, written once and compiled for every SIMD level.
//!
//! Each kernel dispatches on a [`Level`](crate::simd::Level) and inlines all that is below it: a
//! vector operation that is not inlined into the dispatched function becomes a call.

pub mod activation;
pub mod depthwise;
pub mod elementwise;
pub mod gemm;
pub mod layer_norm;
pub mod loss;
mod peak;
pub mod permute;
pub mod pool;
pub mod prefetch;
pub mod resample;
pub mod transpose;
pub mod update;
mod vector;
pub mod warp;
pub mod winners;
pub mod winograd;

use fearless_simd::{f32x8, prelude::*, u32x8};
pub use peak::peak_gflops;

/// Pairs of offsets: a table that walks two buffers together.
pub type Offsets = [[u32; 2]];

/// Reads a pair in one load. A second scalar load in an inner loop costs the narrowest tile a
/// quarter of its speed.
#[inline(always)]
fn unpack(pair: &[u32; 2]) -> [usize; 2] {
    let both = bytemuck::pod_read_unaligned::<u64>(bytemuck::bytes_of(pair));
    [both as u32 as usize, (both >> 32) as usize]
}

/// The largest offset on each side of a table.
#[inline(always)]
fn largest<S: Simd>(simd: S, table: &Offsets) -> [usize; 2] {
    let (vectors, rest) = table.as_flattened().as_chunks::<8>();
    let mut most = u32x8::splat(simd, 0);
    for lanes in vectors {
        most = most.max(u32x8::load_array(simd, *lanes));
    }
    let mut sides = [0; 2];
    for pair in most.as_chunks::<2>().0.iter().chain(rest.as_chunks::<2>().0) {
        sides = [sides[0].max(pair[0]), sides[1].max(pair[1])];
    }
    sides.map(|offset| offset as usize)
}

/// The vector, with `filler` in the lanes past its first `count`.
#[inline(always)]
fn first_lanes<S: Simd>(vector: f32x8<S>, count: usize, filler: f32) -> f32x8<S> {
    let simd = vector.token();
    let lanes = f32x8::from_fn(simd, |lane| lane as f32);
    lanes.simd_lt(count as f32).select(vector, f32x8::splat(simd, filler))
}
