//! Moves, turns and stretches an unpadded image. Pixels from outside repeat the nearest edge.

use std::cell::Cell;

use fearless_simd::{Level, f32x4, f32x8, i32x8, prelude::*};

use crate::memory::LANES;

/// Where each pixel of the result comes from: `matrix × (pixel − centre) + centre + shift`.
pub struct Motion {
    pub matrix: [[f32; 2]; 2],
    pub shift: [f32; 2],
}

impl Motion {
    /// The source of the first pixel of row `y`.
    fn row_start(&self, [height, width, _]: [usize; 3], y: usize) -> [f32; 2] {
        let centre = [height, width].map(|side| (side - 1) as f32 / 2.0);
        let along = |axis: usize| {
            let [down, across] = self.matrix[axis];
            down * (y as f32 - centre[0]) - across * centre[1] + centre[axis] + self.shift[axis]
        };
        [along(0), along(1)]
    }

    /// For a motion that takes whole pixels to whole pixels: each row comes from a row or a column.
    pub fn copy(&self, sides: [usize; 3], from: &[Cell<f32>], to: &[Cell<f32>]) {
        let [height, width, channels] = sides;
        let (last, strides) =
            ([height as isize - 1, width as isize - 1], [width * channels, channels]);
        let moving = usize::from(self.matrix[1][1] != 0.0);
        let (fixed, step) = (1 - moving, self.matrix[moving][1] as isize);
        for (y, row) in to.chunks_exact(strides[0]).enumerate() {
            let start = self.row_start(sides, y).map(|place| place as isize);
            let line = &from[start[fixed].clamp(0, last[fixed]) as usize * strides[fixed]..];
            let source = |x: usize| {
                (start[moving] + step * x as isize).clamp(0, last[moving]) as usize
                    * strides[moving]
            };
            for channel in 0..channels {
                for (x, cell) in row[channel..].iter().step_by(channels).enumerate() {
                    cell.set(line[source(x) + channel].get());
                }
            }
        }
    }

    /// For any motion: each pixel `blends` its four nearest sources, or takes the nearest.
    pub fn interpolate(
        &self,
        level: Level,
        sides: [usize; 3],
        blends: bool,
        from: &[Cell<f32>],
        to: &[Cell<f32>],
    ) {
        let [height, width, channels] = sides;
        vectorized!(level, simd => {
            for y in 0..height {
                let start = self.row_start(sides, y);
                for first in (0..width).step_by(LANES) {
                    let x = f32x8::from_fn(simd, |lane| lane as f32) + first as f32;
                    let (top, bottom, down) = neighbours(x.mul_add(self.matrix[0][1], start[0]), height, width * channels, blends);
                    let (left, right, across) = neighbours(x.mul_add(self.matrix[1][1], start[1]), width, channels, blends);
                    let corners = [top + left, top + right, bottom + left, bottom + right];
                    let (place, count) = ((y * width + first) * channels, LANES.min(width - first));
                    if channels == 1 {
                        let mut values = [down; 4];
                        for (value, corner) in values.iter_mut().zip(corners) {
                            *value = f32x8::from_fn(simd, |lane| from[corner[lane] as usize].get());
                        }
                        let blended = blend::<_, f32x8<_>>(values, across, down).to_array();
                        to[place..][..count].iter().zip(blended).for_each(|(cell, value)| cell.set(value));
                        continue;
                    }
                    // Four channels at a time. Any too many are overwritten by the next pixel's.
                    for lane in 0..count {
                        let [across, down] = [f32x4::splat(simd, across[lane]), f32x4::splat(simd, down[lane])];
                        for channel in (0..channels).step_by(4) {
                            let mut values = [down; 4];
                            for (value, corner) in values.iter_mut().zip(&corners) {
                                *value = f32x4::load_array(simd, four(&from[corner[lane] as usize + channel..]));
                            }
                            let (blended, to) = (blend(values, across, down).to_array(), &to[place + lane * channels + channel..]);
                            match to.first_chunk::<4>() {
                                Some(cells) => (0..4).for_each(|at| cells[at].set(blended[at])),
                                None => to.iter().zip(blended).for_each(|(cell, value)| cell.set(value)),
                            }
                        }
                    }
                }
            }
        });
    }
}

/// The offsets of the positions on either side of each place, and the second's share.
#[inline(always)]
fn neighbours<S: Simd>(
    place: f32x8<S>,
    side: usize,
    stride: usize,
    blends: bool,
) -> (i32x8<S>, i32x8<S>, f32x8<S>) {
    let place = place.max(0.0).min((side - 1) as f32);
    let before = if blends { place } else { place + 0.5 }.to_int::<i32x8<S>>().min(side as i32 - 1);
    let share = if blends { place - before.to_float::<f32x8<S>>() } else { place * 0.0 };
    (before * stride as i32, (before + 1).min(side as i32 - 1) * stride as i32, share)
}

#[inline(always)]
fn blend<S: Simd, V: SimdFloat<S, Element = f32>>([a, b, c, d]: [V; 4], across: V, down: V) -> V {
    let (upper, lower) = ((b - a).mul_add(across, a), (d - c).mul_add(across, c));
    (lower - upper).mul_add(down, upper)
}

/// The first four values, with zeros for any that are missing.
#[inline(always)]
fn four(cells: &[Cell<f32>]) -> [f32; 4] {
    match cells.first_chunk::<4>() {
        Some(cells) => [cells[0].get(), cells[1].get(), cells[2].get(), cells[3].get()],
        None => std::array::from_fn(|at| cells.get(at).map_or(0.0, Cell::get)),
    }
}
