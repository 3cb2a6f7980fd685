//! Samples that are cut out of images of any sizes and types, as they are read.

use std::cell::Cell;

use ndarray::{ArrayView3, Axis, Slice};

use super::samples::{Storage, convert};
use super::{Pixel, Scaling};
use crate::Result;
use crate::error::ensure;
use crate::simd::Level;

trait Pixels: Sync {
    /// Fills `into` with whole pixels of line `y`, from `x`.
    fn read(&self, level: Level, y: usize, x: usize, into: &[Cell<f32>]);
}

impl<T: Pixel> Pixels for ArrayView3<'_, T> {
    fn read(&self, level: Level, y: usize, x: usize, into: &[Cell<f32>]) {
        let channels = self.dim().2;
        let mut run = self.index_axis(Axis(0), y);
        run.slice_axis_inplace(Axis(0), Slice::from(x..x + into.len() / channels));
        if let Some(values) = run.as_slice() {
            return convert(level, values, into);
        }
        for (channel, values) in run.columns().into_iter().enumerate() {
            for (to, value) in into[channel..].iter().step_by(channels).zip(values) {
                to.set(value.to_f32());
            }
        }
    }
}

/// A borrowed (height, width, channels) image to cut patches from.
pub struct Image<'a> {
    pixels: Box<dyn Pixels + 'a>,
    sides: [usize; 3],
    scaling: Option<Scaling>,
}

impl<'a> Image<'a> {
    /// Its patches' values go through `scaling`, if there is one.
    pub fn new<T: Pixel>(pixels: ArrayView3<'a, T>, scaling: Option<Scaling>) -> Result<Self> {
        let sides: [usize; 3] = pixels.dim().into();
        ensure!(!pixels.is_empty(), "an image has no pixels");
        let scaling = scaling.map(|scaling| scaling.for_channels(sides[2])).transpose()?;
        Ok(Self { pixels: Box::new(pixels), sides, scaling })
    }

    fn scale(&self, level: Level, values: &[Cell<f32>]) {
        let Some(Scaling { mean, std }) = &self.scaling else { return };
        if mean.iter().zip(std).all(|pair| pair == (&mean[0], &std[0])) {
            let (mean, inverse) = (mean[0], std[0].recip());
            return vectorized!(level, _ => {
                for cell in values {
                    cell.set((cell.get() - mean) * inverse);
                }
            });
        }
        for (channel, (mean, std)) in mean.iter().zip(std).enumerate() {
            let inverse = std.recip();
            for cell in values[channel..].iter().step_by(self.sides[2]) {
                cell.set((cell.get() - mean) * inverse);
            }
        }
    }
}

/// Where a patch lies. It may reach outside its image.
#[derive(Clone, Copy, Debug)]
pub struct Corner {
    /// The image's place in the list.
    pub image: usize,
    /// The patch's first line.
    pub top: isize,
    /// Its first column.
    pub left: isize,
}

/// Patches of one size.
pub struct Patches<'a> {
    images: Vec<Image<'a>>,
    corners: Vec<Corner>,
    size: [usize; 2],
    outside: Option<f32>,
}

impl<'a> Patches<'a> {
    /// Pixels outside an image have the value `outside`, or else repeat the nearest edge.
    pub fn new(
        images: Vec<Image<'a>>,
        corners: Vec<Corner>,
        size: [usize; 2],
        outside: Option<f32>,
    ) -> Result<Self> {
        ensure!(
            images.first().is_some_and(|first| images.iter().all(|i| i.sides[2] == first.sides[2])),
            "patches need images that all have the same channels"
        );
        ensure!(size.iter().all(|side| (1..1 << 31).contains(side)), "a patch cannot be {size:?}");
        let meets = |start: isize, length: usize, side: usize| {
            (1 - length as isize..side as isize).contains(&start)
        };
        let is_on_image = |&Corner { image, top, left }| {
            images.get(image).is_some_and(|Image { sides, .. }: &Image| {
                meets(top, size[0], sides[0]) && meets(left, size[1], sides[1])
            })
        };
        ensure!(corners.iter().all(is_on_image), "a patch lies wholly outside its image");
        Ok(Self { images, corners, size, outside })
    }

    pub(super) fn shape(&self) -> [usize; 4] {
        [self.corners.len(), self.size[0], self.size[1], self.images[0].sides[2]]
    }
}

impl Storage for Patches<'_> {
    fn read(&self, level: Level, row: usize, line: usize, into: &[Cell<f32>]) {
        let Corner { image, top, left } = self.corners[row];
        let image = &self.images[image];
        let [height, width, channels] = image.sides;
        let columns = left.max(0)..(left + self.size[1] as isize).min(width as isize);
        for (y, into) in (top + line as isize..).zip(into.chunks_exact(self.size[1] * channels)) {
            let nearest = y.clamp(0, height as isize - 1);
            if let Some(value) = self.outside.filter(|_| nearest != y) {
                into.iter().for_each(|cell| cell.set(value));
                continue;
            }
            let (before, rest) = into.split_at((columns.start - left) as usize * channels);
            let (inside, after) = rest.split_at(columns.len() * channels);
            image.pixels.read(level, nearest as usize, columns.start as usize, inside);
            image.scale(level, inside);
            let (first, last) = (&inside[..channels], &inside[inside.len() - channels..]);
            for (border, edge) in [(before, first), (after, last)] {
                for (cell, edge) in border.iter().zip(edge.iter().cycle()) {
                    cell.set(self.outside.unwrap_or(edge.get()));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array3, array};

    use super::*;

    fn cut(top: isize, left: isize, outside: Option<f32>) -> Result<Vec<f32>> {
        let pixels: Array3<u8> = array![[[10], [20]], [[30], [40]]];
        let scaling = Scaling { mean: vec![10.0], std: vec![2.0] };
        let images = vec![Image::new(pixels.view(), Some(scaling))?];
        let patches = Patches::new(images, vec![Corner { image: 0, top, left }], [2, 3], outside)?;
        let mut values = vec![0.0; 6];
        patches.read(Level::new(), 0, 0, Cell::from_mut(&mut values[..]).as_slice_of_cells());
        Ok(values)
    }

    #[test]
    fn a_patch_that_reaches_outside_repeats_the_edge_or_is_filled() {
        assert_eq!(cut(1, -1, None).unwrap(), [10.0, 10.0, 15.0, 10.0, 10.0, 15.0]);
        assert_eq!(cut(-1, 1, Some(-1.0)).unwrap(), [-1.0, -1.0, -1.0, 5.0, -1.0, -1.0]);
        assert!(cut(2, 0, None).is_err() && cut(0, -3, None).is_err());
    }
}
