//! The indexed sum behind the winner-only weight gradient.
//!
//! ```text
//! sums[map][n] += Σ over windows of  dy[window][map] × x[place[window][map] + patch[n]]
//! ```
//!
//! Each map reads the inputs under its own winner, so the lanes run along the kernel's rows.

use fearless_simd::{Level, f32x8, prelude::*, u32x8};

use super::vector::read;
use crate::memory::{LANES, Slot, floats};

/// The most vectors of sums that fit the registers beside their addresses.
pub const MOST_VECTORS: usize = 10;

/// Some windows of one image. Offsets count floats.
#[derive(Clone, Copy)]
pub struct WinnerSum<'a> {
    /// The convolution's input.
    pub x: &'a [Slot],
    /// For each window: where the inputs of its first cell start.
    pub origins: &'a [u32],
    /// Cells across a window, and how far the inputs move for a cell down and a cell across.
    pub window: [u32; 3],
    /// For each window and map: the number of the cell that won.
    pub winners: &'a [Slot],
    /// For each window and map: the gradient.
    pub dy: &'a [Slot],
    /// Maps.
    pub maps: usize,
    /// Where each vector of a cell's inputs starts.
    pub patch: &'a [u32],
}

impl WinnerSum<'_> {
    /// Adds to `sums`, which has a slot for each vector of the patch, for each map and its
    /// padding. `places` is scratch as long as `winners`.
    pub fn run(&self, level: Level, places: &[Slot], sums: &[Slot]) {
        let places = &places[..self.winners.len()];
        self.locate(level, places);
        let size = self.patch.len().div_ceil(self.patch.len().div_ceil(MOST_VECTORS));
        for (index, vectors) in self.patch.chunks(size).enumerate() {
            let sums = &sums[index * size..];
            macro_rules! sized {
                ($($n:literal $m:literal),*) => {
                    match vectors.len() {
                        $($n => self.add::<$m, $n>(level, vectors, places, sums),)*
                        _ => unreachable!("chunks are at most MOST_VECTORS long"),
                    }
                };
            }
            // Short patches take two maps at once, to have enough sums in flight.
            sized!(1 2, 2 2, 3 2, 4 2, 5 2, 6 1, 7 1, 8 1, 9 1, 10 1);
        }
    }

    /// Turns winners into offsets into `x`, none so far that a patch would leave it.
    fn locate(&self, level: Level, places: &[Slot]) {
        let Self { origins, winners, window: [cells, down, across], .. } = *self;
        let width = self.maps.div_ceil(LANES);
        assert!(winners.len() == origins.len() * width && self.dy.len() == winners.len());
        let reach = self.patch.iter().max().map_or(0, |&last| last as usize + LANES);
        let furthest = (self.x.len() * LANES).checked_sub(reach).expect("x holds a patch");
        let furthest = u32::try_from(furthest).unwrap_or(u32::MAX);
        vectorized!(level, simd => {
            for ((winners, places), &origin) in winners.chunks(width).zip(places.chunks(width)).zip(origins) {
                for (winner, place) in winners.iter().zip(places) {
                    let cell = winner.load(simd).to_bits();
                    let middle = cell.cast_signed().to_float::<f32x8<_>>() + 0.5;
                    let row: u32x8<_> = (middle * (cells as f32).recip()).to_int::<fearless_simd::i32x8<_>>().cast_unsigned();
                    let offset = row * down.wrapping_sub(cells.wrapping_mul(across)) + cell * across + origin;
                    place.store(f32x8::from_bits(offset.min(furthest)));
                }
            }
        });
    }

    fn add<const M: usize, const N: usize>(
        &self,
        level: Level,
        vectors: &[u32],
        places: &[Slot],
        sums: &[Slot],
    ) {
        let Self { maps, origins, patch, .. } = *self;
        let pitch = maps.next_multiple_of(LANES);
        let (places, dy) =
            (floats(places).as_ptr().cast::<u32>(), floats(self.dy).as_ptr().cast::<f32>());
        let x: [_; N] =
            std::array::from_fn(|n| floats(self.x)[vectors[n] as usize..].as_ptr().cast::<f32>());
        vectorized!(level, simd => {
            for first in (0..maps).step_by(M) {
                let mut totals = [[f32x8::splat(simd, 0.0); N]; M];
                for window in 0..origins.len() {
                    for (m, totals) in totals.iter_mut().enumerate() {
                        let at = window * pitch + first + m;
                        // SAFETY: `locate` checked that `places` and `dy` hold `pitch` values for
                        // each window, which M divides, and kept every place's patch within `x`.
                        unsafe {
                            let (place, gradient) = (*places.add(at) as usize, f32x8::splat(simd, *dy.add(at)));
                            for n in 0..N {
                                totals[n] = gradient.mul_add(read::<_, f32x8<_>>(simd, x[n].add(place)), totals[n]);
                            }
                        }
                    }
                }
                for (m, totals) in totals.iter().enumerate() {
                    for (sum, total) in sums[(first + m) * patch.len()..][..N].iter().zip(totals) {
                        sum.store(sum.load(simd) + *total);
                    }
                }
            }
        });
    }
}
