//! Chooses the instructions at run time, so that one build suits every CPU.

pub use fearless_simd::Level;

/// Runs `$body` compiled for `$level`. It works on copies of the variables that it uses: the
/// compiler must otherwise reload them after every store to a slot.
macro_rules! vectorized {
    ($level:expr, $simd:pat => $body:expr) => {
        fearless_simd::dispatch!($level, token => $crate::simd::call(
            #[inline(always)]
            move || {
                let $simd = token;
                $body
            }
        ))
    };
}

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
