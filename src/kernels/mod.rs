//! Arithmetic on slots, written once and compiled for every SIMD level.
//!
//! Each public kernel dispatches on a [`Level`] and inlines all that is below it: a vector
//! operation that is not inlined into the dispatched function becomes a call.

/// Runs `$body` compiled for `$level`. It works on copies of the variables that it uses: the
/// compiler must otherwise reload them after every store to a slot.
macro_rules! vectorized {
    ($level:expr, $simd:pat => $body:expr) => {
        fearless_simd::dispatch!($level, token => $crate::kernels::call(
            #[inline(always)]
            move || {
                let $simd = token;
                $body
            }
        ))
    };
}
pub(crate) use vectorized;

pub mod activation;
pub mod elementwise;
pub mod loss;
mod peak;
pub mod pool;
pub mod product;
pub mod transpose;
pub mod update;
pub mod winners;
pub mod winograd;

pub use fearless_simd::Level;
use fearless_simd::{prelude::*, u32x8};
pub use peak::peak_gflops;

/// Pairs of offsets: a table that walks two buffers together.
pub type Offsets = [[u32; 2]];

/// The SIMD levels that this CPU can run, by name, best first.
pub fn levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    let levels = [
        best.as_avx512().map(|simd| ("avx512", Level::Avx512(simd))),
        best.as_avx2().map(|simd| ("avx2", Level::Avx2(simd))),
        best.as_sse2().map(|simd| ("sse2", Level::Sse2(simd))),
    ];
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
    let levels = [Some((if cfg!(target_arch = "aarch64") { "neon" } else { "portable" }, best))];
    levels.into_iter().flatten().collect()
}

#[inline(always)]
pub(crate) fn call<R>(body: impl FnOnce() -> R) -> R {
    body()
}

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
