//! Slots as vectors of the widest kind that a SIMD level has. Places here count floats.
//!
//! A vector of 16 lanes spans two slots, so the last one in a buffer may be only half there.

use fearless_simd::prelude::*;

use crate::memory::{LANES, Slot, floats};

/// A vector of floats of any width.
pub trait Vector<S: Simd>: SimdFloat<S, Element = f32> {}

impl<S: Simd, V: SimdFloat<S, Element = f32>> Vector<S> for V {}

/// # Safety
/// A whole vector must be readable at `pointer`.
#[inline(always)]
pub unsafe fn read<S: Simd, V: Vector<S>>(simd: S, pointer: *const f32) -> V {
    // SAFETY: the caller's promise.
    V::load_array(simd, unsafe { pointer.cast::<V::Array>().read_unaligned() })
}

/// Two floats, repeated through a vector.
///
/// # Safety
/// Both must be readable at `pointer`.
#[inline(always)]
pub unsafe fn read_pair<S: Simd, V: Vector<S>>(simd: S, pointer: *const f32) -> V {
    // As one double, which a load can broadcast.
    // SAFETY: the caller's promise.
    let repeated = [unsafe { pointer.cast::<f64>().read_unaligned() }; 8];
    V::from_slice(simd, &bytemuck::cast_slice(&repeated)[..V::LEN])
}

/// # Safety
/// A whole vector must be writable at `pointer`.
#[inline(always)]
pub unsafe fn write<S: Simd, V: Vector<S>>(pointer: *mut f32, vector: V) {
    // SAFETY: the caller's promise.
    unsafe { pointer.cast::<V::Array>().write_unaligned(vector.to_array()) }
}

/// The first float of some slots. They are cells, so it may be written through.
#[inline(always)]
pub fn pointer(slots: &[Slot]) -> *mut f32 {
    slots.as_ptr().cast::<f32>().cast_mut()
}

/// Asks for the cache line at a place, which need not exist.
#[inline(always)]
pub fn prefetch(slots: &[Slot], at: usize) {
    prefetch_line::<false>(pointer(slots).wrapping_add(at));
}

/// The same by address. A line that is wanted `LATER` is kept out of the first-level cache.
#[inline(always)]
pub fn prefetch_line<const LATER: bool>(place: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 CPU has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match LATER {
            true => _mm_prefetch::<_MM_HINT_T1>(place.cast()),
            false => _mm_prefetch::<_MM_HINT_T0>(place.cast()),
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register and no memory.
    unsafe {
        use std::arch::asm;
        let place = place.addr();
        match LATER {
            true => {
                asm!("prfm pldl2keep, [{}]", in(reg) place, options(nostack, readonly, preserves_flags))
            }
            false => {
                asm!("prfm pldl1keep, [{}]", in(reg) place, options(nostack, readonly, preserves_flags))
            }
        }
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = place;
}

/// Reads and writes the widest vectors.
#[derive(Clone, Copy)]
pub struct Wide<S>(pub S);

impl<S: Simd> Wide<S> {
    const LEN: usize = S::f32s::LEN;

    /// Floats in a vector.
    #[inline(always)]
    pub fn lanes(self) -> usize {
        Self::LEN
    }

    /// The place of each vector in some slots.
    #[inline(always)]
    pub fn places(self, slots: &[Slot]) -> impl Iterator<Item = usize> + use<S> {
        (0..(slots.len() * LANES).div_ceil(Self::LEN)).map(|index| index * Self::LEN)
    }

    #[inline(always)]
    pub fn splat(self, value: f32) -> S::f32s {
        S::f32s::splat(self.0, value)
    }

    /// The vector at a place, with `filler`'s lanes for any that are past the end.
    #[inline(always)]
    pub fn load_or(self, slots: &[Slot], at: usize, mut filler: S::f32s) -> S::f32s {
        if Self::LEN > LANES && at + Self::LEN > slots.len() * LANES {
            filler.as_mut_slice()[..LANES].copy_from_slice(&slots[at / LANES].get());
            return filler;
        }
        // SAFETY: the slice holds a whole vector.
        unsafe { read(self.0, floats(slots)[at..at + Self::LEN].as_ptr().cast()) }
    }

    /// The vector at a place, with zeros for any lanes that are past the end.
    #[inline(always)]
    pub fn load(self, slots: &[Slot], at: usize) -> S::f32s {
        self.load_or(slots, at, self.splat(0.0))
    }

    #[inline(always)]
    pub fn store(self, slots: &[Slot], at: usize, vector: S::f32s) {
        if Self::LEN > LANES && at + Self::LEN > slots.len() * LANES {
            return slots[at / LANES].set(half::<S>(vector, 0));
        }
        // SAFETY: the slice holds a whole vector, and cells may be written.
        unsafe { write(floats(slots)[at..at + Self::LEN].as_ptr().cast_mut().cast(), vector) }
    }

    /// Floats after which vectors and pixels of `width` slots line up again.
    #[inline(always)]
    pub fn period(self, width: usize) -> usize {
        if (width * LANES).is_multiple_of(Self::LEN) { width * LANES } else { 2 * width * LANES }
    }

    /// The vector at a place within the period of a `row` that repeats.
    #[inline(always)]
    pub fn cyclic(self, row: &[Slot], at: usize) -> S::f32s {
        let at = at - if at < row.len() * LANES { 0 } else { row.len() * LANES };
        let mut wrapped = self.splat(0.0);
        if Self::LEN > LANES && at + Self::LEN > row.len() * LANES {
            wrapped.as_mut_slice()[LANES..].copy_from_slice(&row[0].get());
        }
        self.load_or(row, at, wrapped)
    }

    /// Adds to what [`Self::cyclic`] would give.
    #[inline(always)]
    pub fn add_cyclic(self, row: &[Slot], at: usize, vector: S::f32s) {
        let at = at - if at < row.len() * LANES { 0 } else { row.len() * LANES };
        self.store(row, at, self.load(row, at) + vector);
        if Self::LEN > LANES && at + Self::LEN > row.len() * LANES {
            let upper = fearless_simd::f32x8::load_array(self.0, half::<S>(vector, 1));
            row[0].store(row[0].load(self.0) + upper);
        }
    }
}

#[inline(always)]
fn half<S: Simd>(vector: S::f32s, which: usize) -> [f32; LANES] {
    let mut lanes = [0.0; LANES];
    lanes.copy_from_slice(&vector.as_slice()[which * LANES..][..LANES]);
    lanes
}
