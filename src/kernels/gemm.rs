//! The indirect GEMM behind every convolution, dense layer and gradient (Dukhan, "The Indirect
//! Convolution Algorithm", 2019).
//!
//! ```text
//! c[row.1 + column] = bias + addend + Σ over depth of  a[row.0 + depth.0] × b[depth.1 + column]
//! ```
//!
//! `rows` and `depth` are indirection buffers, which hold offsets, so the operands are never gathered into matrices.
//! In a convolution the rows are pixels and the depth is the kernel's taps. Swapping the two
//! tables gives the weight gradient.

#[cfg(test)]
mod tests;
mod tile;

use std::ops::Range;

use fearless_simd::{Level, f32x8, prelude::*};

use self::tile::{Ahead, BROADCAST, DEPTH_PAIRS, DEPTHWISE, ROW_PAIRS, Staging, Strip, Tiles};
use super::prefetch::Prefetch;
use super::vector::Vector;
use super::{Offsets, largest};
use crate::memory::{LANES, PANEL, PANEL_SLOTS, Slot};

/// Depth of one pass, and slots in its strip of `b`, which stays in the first-level cache.
const DEPTH_BLOCK: usize = 320;
const STRIP_SLOTS: usize = 640;
/// Rows of `b` this many floats apart crowd into a few cache sets. If a strip will serve enough
/// rows of `a`, it is first copied together.
const FAR_APART: u32 = 64;
const WORTH_COPYING: usize = 36;
/// The depth that repays the shuffles of a tile that takes its factors in pairs.
const WORTH_PAIRING: usize = 12;
/// Rows of one pass: their part of `a` stays in the second-level cache.
pub const ROW_BLOCK: usize = 144;
/// An operand of more slots than this is unlikely to be in cache.
const FAR_SLOTS: usize = 4096;
/// One of more than this comes from memory on every pass.
const STREAMED_SLOTS: usize = 8 * FAR_SLOTS;
/// The least depth for which a strip is prefetched.
const WORTH_FETCHING: usize = 32;
/// Slots that a tile can ask for at once and still multiply while they arrive.
const FETCHED_SLOTS: usize = 88;
/// A multiple of the tall tiles' heights.
const TILE_HEIGHTS: usize = 72;

/// A matrix whose columns come in panels of [`PANEL`] floats.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    /// The storage.
    pub slots: &'a [Slot],
    /// Floats from one panel to the next.
    pub stride: usize,
}

impl<'a> Panels<'a> {
    /// Columns that follow one another, as a pixel's channels do.
    pub fn contiguous(slots: &'a [Slot]) -> Self {
        Self { slots, stride: PANEL }
    }

    /// A weight matrix: each panel holds all its `rows` before the next begins.
    pub fn packed(slots: &'a [Slot], rows: usize) -> Self {
        Self { slots, stride: rows * PANEL }
    }

    /// The float at which a slot of columns starts, in the first row.
    #[inline(always)]
    pub(super) fn offset(&self, slot: usize) -> usize {
        slot / PANEL_SLOTS * self.stride + slot % PANEL_SLOTS * LANES
    }
}

/// One product. Offsets count floats; see the [module](self) for the formula.
#[derive(Clone)]
pub struct Gemm<'a> {
    /// The operand that is broadcast across the columns.
    pub a: &'a [Slot],
    /// The operand whose columns fill the vector lanes.
    pub b: Panels<'a>,
    /// The result.
    pub c: Panels<'a>,
    /// Offsets into `a` and `c`.
    pub rows: &'a Offsets,
    /// Offsets into `a` and `b`.
    pub depth: &'a Offsets,
    /// The columns, in slots.
    pub columns: Range<usize>,
    /// Unless it is empty, one value for each column, which is added to it.
    pub bias: &'a [Slot],
    /// Unless it is empty, values laid out as `c` is, which are added to it. They may be `c` itself.
    pub addend: &'a [Slot],
    /// Results below this are raised to it: 0 is a ReLU.
    pub clamp_min: f32,
    /// Read `a` at each column too, instead of broadcasting it: a depthwise convolution.
    pub depthwise: bool,
    /// How many times to do it all.
    pub repeats: usize,
    /// How far `a`, `b` and `c` move from one repeat to the next.
    pub repeat_strides: [usize; 3],
    /// What to fetch meanwhile.
    pub background: Option<&'a dyn Prefetch>,
}

impl<'a> Gemm<'a> {
    /// A plain product that overwrites `c`.
    pub fn new(
        a: &'a [Slot],
        b: Panels<'a>,
        c: Panels<'a>,
        rows: &'a Offsets,
        depth: &'a Offsets,
        columns: Range<usize>,
    ) -> Self {
        Self {
            a,
            b,
            c,
            rows,
            depth,
            columns,
            bias: &[],
            addend: &[],
            clamp_min: f32::NEG_INFINITY,
            depthwise: false,
            repeats: 1,
            repeat_strides: [0; 3],
            background: None,
        }
    }

    /// Computes it.
    ///
    /// # Panics
    /// If a table reaches outside its operand.
    pub fn run(&self, level: Level) {
        vectorized!(level, simd => self.run_natively(simd));
    }

    #[inline(always)]
    fn run_natively<S: Simd>(&self, simd: S) {
        // NEON has registers enough to treat each pair as one vector.
        if const { cfg!(target_arch = "aarch64") } {
            self.run_with::<S, f32x8<S>>(simd);
        } else {
            self.run_with::<S, S::f32s>(simd);
        }
    }

    /// `V` is the widest vector to use.
    #[inline(always)]
    fn run_with<S: Simd, V: Vector<S>>(&self, simd: S) {
        if self.rows.is_empty() || self.columns.is_empty() || self.repeats == 0 {
            return;
        }
        self.check_bounds(simd);
        let row_block = balanced(self.rows.len(), ROW_BLOCK).next_multiple_of(TILE_HEIGHTS);
        for rows in self.rows.chunks(row_block) {
            let (block, mut first) = (Self { rows, ..self.clone() }, self.columns.start);
            while first < self.columns.end {
                first += match self.depthwise {
                    true => block.widest_strips::<S, V, DEPTHWISE>(simd, first),
                    false => block.widest_strips::<S, V, BROADCAST>(simd, first),
                };
            }
        }
    }

    /// Everything that the tiles read or write without checks is checked here.
    #[inline(always)]
    fn check_bounds<S: Simd>(&self, simd: S) {
        let [row_a, row_c] = largest(simd, self.rows);
        let [depth_a, depth_b] = largest(simd, self.depth);
        let [shift_a, shift_b, shift_c] = self.repeat_strides.map(|by| by * (self.repeats - 1));
        let last = self.columns.end - 1;
        let width_a = if self.depthwise { self.columns.end * LANES } else { 1 };
        assert!(self.b.stride >= PANEL && self.c.stride >= PANEL);
        assert!(shift_c + row_c + self.c.offset(last) + LANES <= self.c.slots.len() * LANES);
        assert!(self.addend.is_empty() || self.addend.len() >= self.c.slots.len());
        if !self.depth.is_empty() {
            assert!(shift_a + row_a + depth_a + width_a <= self.a.len() * LANES);
            assert!(shift_b + depth_b + self.b.offset(last) + LANES <= self.b.slots.len() * LANES);
        }
        assert!(self.bias.is_empty() || last < self.bias.len());
    }

    /// Does as many columns from `first` as suit the widest tile that fits, and returns how many.
    ///
    /// This is the table of tile sizes: the vector, the vectors across, and two heights.
    #[inline(always)]
    fn widest_strips<S, V, const FACTOR: u8>(&self, simd: S, first: usize) -> usize
    where
        S: Simd,
        V: Vector<S>,
    {
        let left = self.columns.end - first;
        if const { V::LEN == 4 } {
            self.strips::<S, V, 2, 6, 4, FACTOR, false>(simd, first, left)
        } else if const { V::LEN == 8 } {
            // An odd slot joins the last two, since a narrow tile is slower.
            let pairs = (left / 2).saturating_sub(left % 2);
            match left {
                4.. if FACTOR != DEPTHWISE && self.rows.len() <= 2 => {
                    self.strips::<S, V, 4, 2, 1, BROADCAST, false>(simd, first, left / 4)
                }
                1 if FACTOR == DEPTHWISE => {
                    self.strips::<S, V, 1, 9, 7, DEPTHWISE, false>(simd, first, 1)
                }
                1 => self.narrow_strip::<S, V, false>(simd, first),
                3 => self.strips::<S, V, 3, 3, 2, FACTOR, false>(simd, first, 1),
                _ if FACTOR != DEPTHWISE && matches!(self.rows.len(), 5 | 9 | 13) => {
                    self.strips::<S, V, 2, 5, 4, BROADCAST, false>(simd, first, pairs)
                }
                _ => self.strips::<S, V, 2, 6, 4, FACTOR, false>(simd, first, pairs),
            }
        } else if const { FACTOR == DEPTHWISE } {
            match if first.is_multiple_of(PANEL_SLOTS) { left / PANEL_SLOTS } else { 0 } {
                0 => self.strips::<S, f32x8<S>, 1, 9, 7, DEPTHWISE, false>(simd, first, 1),
                panels => self.strips::<S, V, 1, 9, 7, DEPTHWISE, false>(simd, first, panels),
            }
        } else {
            // The last strips share out what is left, since a narrow one is slower.
            match if first.is_multiple_of(PANEL_SLOTS) { left } else { 1 } {
                1 => self.narrow_strip::<S, V, true>(simd, first),
                2 => self.narrow_strip::<S, V, false>(simd, first),
                3 => self.strips::<S, V, 2, 9, 4, BROADCAST, true>(simd, first, 1),
                4 => self.strips::<S, V, 2, 9, 4, BROADCAST, false>(simd, first, 1),
                // Nine rows fill one tall tile, where wide tiles would read `b` twice.
                8.. if self.rows.len() == 9 => {
                    self.strips::<S, V, 2, 9, 4, BROADCAST, false>(simd, first, left / 8 * 2)
                }
                5 => self.strips::<S, V, 3, 8, 4, BROADCAST, true>(simd, first, 1),
                6 | 9 | 10 => self.strips::<S, V, 3, 8, 4, BROADCAST, false>(simd, first, 1),
                7 => self.strips::<S, V, 4, 6, 4, BROADCAST, true>(simd, first, 1),
                _ => self.strips::<S, V, 4, 6, 4, BROADCAST, false>(
                    simd,
                    first,
                    left / 8 - usize::from(matches!(left % 8, 1 | 2)),
                ),
            }
        }
    }

    /// Does a strip of one vector, or with `HALF` of its first slot.
    #[inline(always)]
    fn narrow_strip<S: Simd, V: Vector<S>, const HALF: bool>(
        &self,
        simd: S,
        first: usize,
    ) -> usize {
        match (self.narrow_factor(), HALF) {
            (DEPTH_PAIRS, false) => {
                self.strips::<S, V, 1, 6, 4, DEPTH_PAIRS, false>(simd, first, 1)
            }
            (DEPTH_PAIRS, true) => self.strips::<S, V, 1, 9, 7, DEPTH_PAIRS, true>(simd, first, 1),
            (ROW_PAIRS, false) => self.strips::<S, V, 1, 12, 8, ROW_PAIRS, false>(simd, first, 1),
            (ROW_PAIRS, true) => self.strips::<S, V, 1, 18, 8, ROW_PAIRS, true>(simd, first, 1),
            (_, false) => self.strips::<S, V, 1, 9, 7, BROADCAST, false>(simd, first, 1),
            (_, true) => self.strips::<S, f32x8<S>, 1, 9, 7, BROADCAST, false>(simd, first, 1),
        }
    }

    /// A tile of one vector loads a factor for each multiplication, and so waits for its loads.
    /// It takes two factors in one load wherever they are neighbours in `a`.
    #[inline(always)]
    fn narrow_factor(&self) -> u8 {
        match self.depth.len() {
            ..WORTH_PAIRING => BROADCAST,
            _ if is_in_pairs(self.depth) => DEPTH_PAIRS,
            _ if is_in_pairs(self.rows) => ROW_PAIRS,
            _ => BROADCAST,
        }
    }

    /// Does `count` strips of N vectors, in blocks that fit the caches, and returns their slots.
    /// With `HALF`, one strip ends in a vector of which only one slot exists.
    #[inline(never)]
    fn strips<
        S,
        V,
        const N: usize,
        const TALL: usize,
        const SHORT: usize,
        const FACTOR: u8,
        const HALF: bool,
    >(
        &self,
        simd: S,
        first: usize,
        count: usize,
    ) -> usize
    where
        S: Simd,
        V: Vector<S>,
    {
        let width = N * V::LEN / LANES;
        let mut deepest = DEPTH_BLOCK.min(STRIP_SLOTS / width);
        if self.rows.len() > TALL && self.b.slots.len() > STREAMED_SLOTS {
            // The tiles share the fetching of the next strip, so a few of them need a short one.
            let fetched = self.rows.len().div_ceil(TALL) * FETCHED_SLOTS / width;
            deepest = deepest.min(fetched.max(WORTH_FETCHING));
        }
        let depth_block = balanced(self.depth.len(), deepest);
        let depth_block = depth_block.next_multiple_of(if FACTOR == DEPTH_PAIRS { 2 } else { 1 });
        let scattered =
            matches!(self.depth, [first, second, ..] if second[1] >= first[1] + FAR_APART);
        let gather = FACTOR == DEPTH_PAIRS || scattered && self.rows.len() >= WORTH_COPYING;
        let mut staging = Staging::new();
        // The fewest tiles that cover the rows, as many of them short as can be.
        let rows = self.rows.len();
        let shortened = (rows.next_multiple_of(TALL) - rows) / (TALL - SHORT);
        let tall = rows.div_ceil(TALL).saturating_sub(shortened) * TALL;
        let (tall, short) = self.rows.split_at(tall.min(rows));
        let (tall, short) =
            (Tiles::<TALL>::new::<FACTOR>(tall), Tiles::<SHORT>::new::<FACTOR>(short));
        let tiles = tall.count + short.count;
        // A weight gradient reads `a` across its rows, which the CPU does not foresee.
        let [top, bottom] = [0, rows - 1].map(|row| self.rows[row][0]);
        let is_a_far = self.a.len() > 2 * FAR_SLOTS;
        let is_across = is_a_far && bottom.wrapping_sub(top) as usize == rows - 1;
        let is_along = FACTOR != DEPTHWISE
            && !is_across
            && self.a.len() > 4 * FAR_SLOTS
            && (self.repeats > 1 || self.depth.len() > depth_block);
        let fetches_rows = tiles > 1
            && self.depth.len() >= WORTH_FETCHING
            && (is_across || self.b.slots.len() > FAR_SLOTS);
        // The strip after one. An empty depth still takes one pass, to write the bias.
        let next = |[repeat, done, column]: [usize; 3]| {
            let across = Some(column + width).filter(|&column| column < first + count * width);
            let down = Some(done + depth_block).filter(|&done| done < self.depth.len());
            match (down, across) {
                // One tile reads `b` only once, and so takes it in the order of memory.
                (Some(done), _) if tiles == 1 => Some([repeat, done, column]),
                (_, Some(column)) => Some([repeat, if tiles == 1 { 0 } else { done }, column]),
                (Some(done), None) => Some([repeat, done, first]),
                (None, None) => (repeat + 1 < self.repeats).then_some([repeat + 1, 0, first]),
            }
        };
        simd.vectorize(
            #[inline(always)]
            || {
                let mut place = Some([0, 0, first]);
                while let Some(here) = place {
                    place = next(here);
                    let mut strip = self.locate::<N, HALF>(here, depth_block, V::LEN);
                    // A lone row uses each weight once, as fast as memory gives it.
                    if let ([row], BROADCAST | DEPTH_PAIRS) = (self.rows, FACTOR) {
                        strip.tile::<S, V, 1, FACTOR>(simd, &[*row]);
                        continue;
                    }
                    let background = self.background.filter(|background| background.is_busy());
                    let (a, b, none) = (strip.a, strip.b, [].chunks(1));
                    let mut ahead =
                        Ahead { across: (a, 0), along: (a, &[]), b, rows: none, background };
                    if let Some(place) = place.filter(|_| fetches_rows || is_along) {
                        let Strip { a, b, depth, .. } =
                            self.locate::<N, HALF>(place, depth_block, V::LEN);
                        if fetches_rows {
                            (ahead.b, ahead.rows) =
                                (b, depth.chunks(depth.len().div_ceil(tiles).max(1)));
                        }
                        // The other strips of a depth read the same `a` again.
                        if place[2] == first && is_across {
                            ahead.across = (a.wrapping_add(top as usize), rows.div_ceil(PANEL));
                        } else if place[2] == first && is_along {
                            ahead.along = (a, depth);
                        }
                    }
                    if gather {
                        strip = strip.gathered::<S, V, FACTOR>(simd, &mut staging);
                    }
                    strip.tiles::<S, V, TALL, FACTOR>(simd, &tall, &mut ahead);
                    strip.tiles::<S, V, SHORT, FACTOR>(simd, &short, &mut ahead);
                }
            },
        );
        count * width - usize::from(HALF)
    }

    #[inline(always)]
    fn locate<const N: usize, const HALF: bool>(
        &self,
        [repeat, done, column]: [usize; 3],
        depth_block: usize,
        lanes: usize,
    ) -> Strip<'_, N, HALF> {
        let depth = done..self.depth.len().min(done + depth_block);
        let at = |slots: &[Slot], operand: usize, offset: usize| {
            let first = slots.as_ptr().cast::<f32>().cast_mut();
            first.wrapping_add(repeat * self.repeat_strides[operand] + offset)
        };
        let vector = |of: &Panels, operand: usize, n: usize| {
            at(of.slots, operand, of.offset(column + n * lanes / LANES) + n * lanes % LANES)
        };
        let c = std::array::from_fn(|n| vector(&self.c, 2, n));
        Strip {
            a: at(self.a, 0, if self.depthwise { column * LANES } else { 0 }),
            b: std::array::from_fn(|n| vector(&self.b, 1, n)),
            c,
            depth: &self.depth[depth.clone()],
            is_c_far: done == 0 && self.c.slots.len() > 8 * FAR_SLOTS,
            bias: if done == 0 { self.bias.get(column..).unwrap_or_default() } else { &[] },
            addend: match () {
                () if done > 0 => Some(c),
                () if self.addend.is_empty() => None,
                () => Some(std::array::from_fn(|n| {
                    vector(&Panels { slots: self.addend, ..self.c }, 2, n)
                })),
            },
            clamp_min: if depth.end == self.depth.len() {
                self.clamp_min
            } else {
                f32::NEG_INFINITY
            },
        }
    }
}

/// Whether a table's entries come in pairs that are neighbours in `a`.
#[inline(always)]
fn is_in_pairs(table: &Offsets) -> bool {
    let (pairs, rest) = table.as_chunks();
    let follows = |[first, second]: &[[u32; 2]; 2]| u64::from(first[0]) + 1 == u64::from(second[0]);
    // A fold has no early exit, and so can be vectorised.
    rest.is_empty()
        && pairs.first().is_some_and(follows)
        && pairs.iter().fold(true, |all, pair| all & follows(pair))
}

/// The size of the fewest equal blocks, of at most `limit`, that cover `total`.
fn balanced(total: usize, limit: usize) -> usize {
    if total <= limit { total } else { total.div_ceil(total.div_ceil(limit)) }
}
