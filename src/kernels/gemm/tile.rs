//! The register tile, and the strip of columns that it runs down. Nothing here checks bounds:
//! a [`Strip`] is made only from a product whose bounds have been checked.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;

use super::{DEPTH_BLOCK, STRIP_SLOTS};
use crate::kernels::prefetch::Prefetch;
use crate::kernels::vector::{Vector, prefetch_line, read, read_pair, write};
use crate::kernels::{Offsets, unpack};
use crate::memory::{LANES, PANEL, Slot};

// What a tile loads from `a` as one factor. A `const` parameter cannot be an enum.
/// One value, for every lane.
pub(super) const BROADCAST: u8 = 0;
/// A value for each lane.
pub(super) const DEPTHWISE: u8 = 1;
/// The values of two depths, in alternate lanes.
pub(super) const DEPTH_PAIRS: u8 = 2;
/// The values of two rows, in alternate lanes.
pub(super) const ROW_PAIRS: u8 = 3;

/// Rows, M at a time. A partial tile repeats its last row or pair of rows, and so stores the same sums twice.
pub(super) struct Tiles<'a, const M: usize> {
    whole: &'a [[[u32; 2]; M]],
    partial: [[u32; 2]; M],
    pub count: usize,
}

impl<'a, const M: usize> Tiles<'a, M> {
    #[inline(always)]
    pub fn new<const FACTOR: u8>(rows: &'a Offsets) -> Self {
        let (whole, rest) = rows.as_chunks::<M>();
        let mut partial = [[0; 2]; M];
        if let Some(&last) = rest.last() {
            partial = [last; M];
            if FACTOR == ROW_PAIRS {
                partial.iter_mut().step_by(2).for_each(|row| *row = rest[rest.len() - 2]);
            }
            partial[..rest.len()].copy_from_slice(rest);
        }
        Self { whole, partial, count: rows.len().div_ceil(M) }
    }
}

/// Where a pass's operands start, for N vectors of columns. With `HALF`, the last has one slot.
pub(super) struct Strip<'a, const N: usize, const HALF: bool> {
    pub a: *mut f32,
    pub b: [*mut f32; N],
    pub c: [*mut f32; N],
    pub depth: &'a Offsets,
    /// What each column's sums start from, unless it is empty.
    pub bias: &'a [Slot],
    /// Values that are added, laid out as `c` is.
    pub addend: Option<[*mut f32; N]>,
    pub clamp_min: f32,
    pub is_c_far: bool,
}

/// What the next strip will read. Each tile asks for a little, so that memory works while it does.
pub(super) struct Ahead<'a, const N: usize> {
    /// The first row of `a`, and the cache lines to fetch from there at each depth.
    pub across: (*mut f32, usize),
    /// Or else `a`, and the depth to fetch along each of its rows.
    pub along: (*mut f32, &'a Offsets),
    pub b: [*mut f32; N],
    /// The rows of `b`, in a share for each tile.
    pub rows: std::slice::Chunks<'a, [u32; 2]>,
    pub background: Option<&'a dyn Prefetch>,
}

impl<const N: usize> Ahead<'_, N> {
    #[inline(always)]
    fn is_busy(&self) -> bool {
        self.rows.len() > 0 || !self.along.1.is_empty() || self.background.is_some()
    }

    /// Before a tile of these `rows`, whose own `c` it also asks for. A cache line holds `step`
    /// vectors. It is not inlined, so that a small product does not pay for its registers.
    #[inline(never)]
    fn prefetch(&mut self, step: usize, c: &[*mut f32], rows: &Offsets, multiply_adds: usize) {
        for &[_, row] in rows {
            c.iter()
                .step_by(step)
                .for_each(|c| prefetch_line::<false>(c.wrapping_add(row as usize)));
        }
        for &[into_a, into_b] in self.rows.next().unwrap_or_default() {
            for line in 0..self.across.1 {
                prefetch_line::<true>(self.across.0.wrapping_add(into_a as usize + line * PANEL));
            }
            for b in self.b.iter().step_by(step) {
                prefetch_line::<true>(b.wrapping_add(into_b as usize));
            }
        }
        for &[into_a, _] in self.along.1.iter().step_by(PANEL) {
            for &[row, _] in rows {
                prefetch_line::<true>(self.along.0.wrapping_add(into_a as usize + row as usize));
            }
        }
        if let Some(background) = self.background {
            background.advance(multiply_adds);
        }
    }
}

/// Room for a copy of one strip of `b`, and for the depth table that goes with it. It starts on a
/// cache line, so that no vector straddles two.
#[repr(C, align(64))]
pub(super) struct Staging {
    b: [MaybeUninit<Slot>; STRIP_SLOTS],
    depth: [MaybeUninit<[u32; 2]>; DEPTH_BLOCK],
}

impl Staging {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            b: [const { MaybeUninit::uninit() }; STRIP_SLOTS],
            depth: [MaybeUninit::uninit(); DEPTH_BLOCK],
        }
    }
}

impl<'a, const N: usize, const HALF: bool> Strip<'a, N, HALF> {
    /// # Safety
    /// The strip's vector `n` must be readable at `pointer`.
    #[inline(always)]
    unsafe fn load<S: Simd, V: Vector<S>>(simd: S, n: usize, pointer: *const f32) -> V {
        let mut vector = V::splat(simd, 0.0);
        // SAFETY: the caller's promise.
        unsafe {
            match HALF && n == N - 1 {
                true => vector.as_mut_slice()[..LANES]
                    .copy_from_slice(&pointer.cast::<[f32; LANES]>().read()),
                false => vector = read(simd, pointer),
            }
        }
        vector
    }

    /// The same strip, with its rows of `b` copied side by side. For [`DEPTH_PAIRS`], each two are
    /// interleaved.
    #[inline(always)]
    pub fn gathered<S, V, const FACTOR: u8>(self, simd: S, staging: &'a mut Staging) -> Self
    where
        S: Simd,
        V: Vector<S>,
    {
        let together = if FACTOR == DEPTH_PAIRS { 2 } else { 1 };
        let (rows, row) = (self.depth.len() / together, together * N * V::LEN);
        let copy = staging.b[..rows * row / LANES].as_mut_ptr().cast::<f32>();
        let depth = &mut staging.depth[..rows];
        for (index, (entries, entry)) in
            self.depth.chunks_exact(together).zip(&mut *depth).enumerate()
        {
            let [into_a, into_b] = unpack(&entries[0]);
            entry.write([into_a as u32, (index * row) as u32]);
            for n in 0..N {
                // SAFETY: these reads were checked for `tile`, and the copy was cut to hold them all.
                unsafe {
                    let place = copy.add(index * row + n * V::LEN);
                    let mut vector = Self::load::<S, V>(simd, n, self.b[n].add(into_b));
                    if FACTOR == DEPTH_PAIRS {
                        let next: V = Self::load(simd, n, self.b[n].add(entries[1][1] as usize));
                        if !HALF {
                            write(place.add(N * V::LEN), vector.zip_high(next));
                        }
                        vector = vector.zip_low(next);
                    }
                    write(place, vector);
                }
            }
        }
        // SAFETY: the loop wrote every entry.
        let depth = unsafe { std::slice::from_raw_parts(depth.as_ptr().cast(), rows) };
        Self { b: std::array::from_fn(|n| copy.wrapping_add(n * V::LEN)), depth, ..self }
    }

    #[inline(always)]
    pub fn tiles<S, V, const M: usize, const FACTOR: u8>(
        &self,
        simd: S,
        tiles: &Tiles<M>,
        ahead: &mut Ahead<N>,
    ) where
        S: Simd,
        V: Vector<S>,
    {
        let prefetches = self.is_c_far || ahead.is_busy();
        for index in 0..tiles.count {
            let rows = tiles.whole.get(index).unwrap_or(&tiles.partial);
            if prefetches {
                let c =
                    if self.is_c_far { &self.addend.as_ref().unwrap_or(&self.c)[..] } else { &[] };
                let terms = self.depth.len() * if FACTOR == DEPTH_PAIRS { 2 } else { 1 };
                ahead.prefetch(PANEL / V::LEN, c, rows, M * N * terms);
            }
            self.tile::<S, V, M, FACTOR>(simd, rows);
        }
    }

    /// The microkernel: M rows by N vectors of sums, held in registers down the whole depth.
    #[inline(always)]
    pub fn tile<S, V, const M: usize, const FACTOR: u8>(&self, simd: S, rows: &[[u32; 2]; M])
    where
        S: Simd,
        V: Vector<S>,
    {
        let c = &self.c;
        let a: [_; M] = std::array::from_fn(|m| self.a.wrapping_add(rows[m][0] as usize));
        // SAFETY: `check_bounds` compared the largest sum of offsets with each operand's length,
        // and `widest_strips` keeps the N vectors inside the columns. Slots are cells, so may be written.
        // Both of a pair of factors are in the tables, as `narrow_factor` has seen.
        unsafe {
            let mut sums = [[V::splat(simd, 0.0); N]; M];
            if !self.bias.is_empty() {
                for n in 0..N {
                    let bias =
                        Self::load(simd, n, self.bias.as_ptr().cast::<f32>().add(n * V::LEN));
                    sums.iter_mut().for_each(|row| row[n] = bias);
                }
            }
            match FACTOR {
                BROADCAST | DEPTHWISE => self.add_products::<S, V, M, FACTOR>(simd, a, &mut sums),
                _ => self.add_paired_products::<S, V, M, FACTOR>(simd, a, &mut sums),
            }
            // Added last, so that a long sum is rounded once a pass instead of once a term.
            if let Some(addend) = &self.addend {
                for m in 0..M {
                    for n in 0..N {
                        sums[m][n] +=
                            Self::load::<S, V>(simd, n, addend[n].add(rows[m][1] as usize));
                    }
                }
            }
            let clamp_min = V::splat(simd, self.clamp_min);
            for m in 0..M {
                let row = rows[m][1] as usize;
                for n in 0..N {
                    // In this order a NaN survives, for the loss to reveal.
                    let (result, place) = (clamp_min.max(sums[m][n]), c[n].add(row));
                    match HALF && n == N - 1 {
                        true => place.copy_from_nonoverlapping(result.as_slice().as_ptr(), LANES),
                        false => write(place, result),
                    }
                }
            }
        }
    }

    /// # Safety
    /// Each row of `a`, and `b`, must be readable down the whole depth.
    #[inline(always)]
    unsafe fn add_products<S: Simd, V: Vector<S>, const M: usize, const FACTOR: u8>(
        &self,
        simd: S,
        a: [*mut f32; M],
        sums: &mut [[V; N]; M],
    ) {
        for entry in self.depth {
            let [into_a, into_b] = unpack(entry);
            let mut vectors = [V::splat(simd, 0.0); N];
            // SAFETY: the caller's promise.
            unsafe {
                for n in 0..N {
                    vectors[n] = Self::load(simd, n, self.b[n].add(into_b));
                }
                for m in 0..M {
                    let a = a[m].add(into_a);
                    for n in 0..N {
                        let factor = match FACTOR {
                            DEPTHWISE => read(simd, a.add(n * V::LEN)),
                            _ => V::splat(simd, *a),
                        };
                        sums[m][n] = factor.mul_add(vectors[n], sums[m][n]);
                    }
                }
            }
        }
    }

    /// The same for one vector of columns, whose factors come in pairs. Each column takes two
    /// neighbouring lanes, so the lower and the upper half of the columns have a vector each.
    ///
    /// # Safety
    /// The same, and the float after each factor too. For [`DEPTH_PAIRS`], the strip must have been
    /// [gathered](Self::gathered), unless it has a lone row, which would not repay that.
    #[inline(always)]
    unsafe fn add_paired_products<S: Simd, V: Vector<S>, const M: usize, const FACTOR: u8>(
        &self,
        simd: S,
        a: [*mut f32; M],
        sums: &mut [[V; N]; M],
    ) {
        let (b, step) = (self.b[0], if FACTOR == ROW_PAIRS { 2 } else { 1 });
        let mut halves = [[V::splat(simd, 0.0); 2]; M];
        for entries in self.depth.chunks_exact(if M == 1 { 2 } else { 1 }) {
            let [into_a, into_b] = unpack(&entries[0]);
            // SAFETY: the caller's promise.
            unsafe {
                let (lower, upper): (V, V) = if FACTOR == DEPTH_PAIRS && M > 1 {
                    (
                        read(simd, b.add(into_b)),
                        read(simd, b.add(into_b + if HALF { 0 } else { V::LEN })),
                    )
                } else {
                    let second: V =
                        Self::load(simd, 0, b.add(unpack(&entries[entries.len() - 1])[1]));
                    Self::load::<S, V>(simd, 0, b.add(into_b)).interleave(second)
                };
                for m in 0..M / step {
                    let factors: V = read_pair(simd, a[m * step].add(into_a));
                    halves[m][0] = factors.mul_add(lower, halves[m][0]);
                    if !HALF {
                        halves[m][1] = factors.mul_add(upper, halves[m][1]);
                    }
                }
            }
        }
        for m in 0..M / step {
            let (first, second) = halves[m][0].deinterleave(halves[m][1]);
            sums[m * step][0] += first;
            sums[m * step + step - 1][0] += second;
        }
    }
}
