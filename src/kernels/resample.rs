//! Maps whose every row and column is a blend of at most two of another map's.

use fearless_simd::{Level, f32x8, prelude::*};

use crate::memory::Slot;

/// Where one position of the output comes from.
#[derive(Clone, Copy)]
pub struct Tap {
    pub positions: [u32; 2],
    pub weights: [f32; 2],
}

/// Some rows of one image.
#[derive(Clone, Copy)]
pub struct Resampling<'a> {
    pub rows: &'a [Tap],
    pub columns: &'a [Tap],
    /// Whether the taps' second positions count.
    pub blends: bool,
    /// Slots in a pixel, and in a row of the input.
    pub width: usize,
    pub row_slots: usize,
}

impl Resampling<'_> {
    /// Visits each pixel of `output`, with N of the `input`'s and their weights.
    #[inline(always)]
    fn for_each<const N: usize>(
        self,
        input: &[Slot],
        output: &[Slot],
        mut visit: impl FnMut(&[Slot], [(&[Slot], f32); N]),
    ) {
        let Self { rows, columns, width, row_slots, .. } = self;
        for (row, line) in rows.iter().zip(output.chunks_exact(columns.len() * width)) {
            for (column, pixel) in columns.iter().zip(line.chunks_exact(width)) {
                let source = |n: usize| {
                    let first = row.positions[n / 2] as usize * row_slots
                        + column.positions[n % 2] as usize * width;
                    (&input[first..][..width], row.weights[n / 2] * column.weights[n % 2])
                };
                visit(pixel, std::array::from_fn(source));
            }
        }
    }

    /// Writes `y`.
    pub fn forward(self, level: Level, x: &[Slot], y: &[Slot]) {
        if self.blends { self.gather::<4>(level, x, y) } else { self.gather::<1>(level, x, y) }
    }

    /// Adds to `dx`.
    pub fn backward(self, level: Level, dy: &[Slot], dx: &[Slot]) {
        if self.blends {
            self.scatter::<4>(level, dy, dx)
        } else {
            self.scatter::<1>(level, dy, dx)
        }
    }

    fn gather<const N: usize>(self, level: Level, x: &[Slot], y: &[Slot]) {
        vectorized!(level, simd => self.for_each::<N>(x, y, #[inline(always)] |pixel, sources| {
            for (at, slot) in pixel.iter().enumerate() {
                let mut sum = f32x8::splat(simd, 0.0);
                for (source, weight) in sources {
                    sum = source[at].load(simd).mul_add(weight, sum);
                }
                slot.store(sum);
            }
        }));
    }

    fn scatter<const N: usize>(self, level: Level, dy: &[Slot], dx: &[Slot]) {
        vectorized!(level, simd => self.for_each::<N>(dx, dy, #[inline(always)] |pixel, sources| {
            for (source, weight) in sources {
                for (total, gradient) in source.iter().zip(pixel) {
                    total.store(gradient.load(simd).mul_add(weight, total.load(simd)));
                }
            }
        }));
    }
}
