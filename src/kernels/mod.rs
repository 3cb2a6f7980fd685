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
#[cfg(test)]
mod testing;
pub mod transpose;
pub mod update;
pub mod winograd;

pub use fearless_simd::Level;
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

/// The largest offset on each side of a table.
#[inline(always)]
fn largest(table: &Offsets) -> [usize; 2] {
    let fold = |most: [u32; 2], pair: &[u32; 2]| [most[0].max(pair[0]), most[1].max(pair[1])];
    // Four pairs at a time fill a vector.
    let (groups, rest) = table.as_chunks::<4>();
    let mut lanes = [[0; 2]; 4];
    for group in groups {
        for lane in 0..4 {
            lanes[lane] = fold(lanes[lane], &group[lane]);
        }
    }
    lanes.iter().chain(rest).fold([0; 2], fold).map(|offset| offset as usize)
}
