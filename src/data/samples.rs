//! Borrowed images of any numeric type and strides, read as floats one at a time.

use std::cell::Cell;

use ndarray::{ArrayView4, Axis};

use crate::Result;
use crate::error::ensure;
use crate::memory::{self, Buffer, Slot, slots_for};
use crate::simd::Level;

/// A survey reads no more values than this. It then ends within a fraction of a second, on
/// figures that more data would not move.
const SURVEYED_VALUES: usize = 1 << 28;

/// A type that pixels can be stored in. Its values keep their meaning: 200 is 200.0.
pub trait Pixel: Copy + Sync {
    /// The nearest float.
    fn to_f32(self) -> f32;
}

macro_rules! pixel_types {
    ($($type:ty)*) => {$(
        impl Pixel for $type {
            #[inline(always)]
            fn to_f32(self) -> f32 {
                self as f32
            }
        }
    )*};
}
pixel_types!(u8 i8 u16 i16 u32 i32 u64 i64 f32 f64);

trait Source: Sync {
    fn read(&self, level: Level, row: usize, into: &[Cell<f32>]);
}

impl<T: Pixel> Source for ArrayView4<'_, T> {
    fn read(&self, level: Level, row: usize, into: &[Cell<f32>]) {
        let image = self.index_axis(Axis(0), row);
        if let Some(values) = image.as_slice() {
            return vectorized!(level, _ => {
                for (to, value) in into.iter().zip(values) {
                    to.set(value.to_f32());
                }
            });
        }
        let (_, width, channels) = image.dim();
        for (line, into) in image.outer_iter().zip(into.chunks_exact(width * channels)) {
            for (channel, values) in line.columns().into_iter().enumerate() {
                for x in 0..width {
                    into[x * channels + channel].set(values[x].to_f32());
                }
            }
        }
    }
}

/// Images, or regression targets, of shape (N, height, width, channels). Nothing is copied.
pub struct Samples<'a> {
    source: Box<dyn Source + 'a>,
    rows: Option<&'a [usize]>,
    shape: [usize; 4],
}

impl<'a> Samples<'a> {
    /// All the images of an array.
    pub fn new<T: Pixel>(images: ArrayView4<'a, T>) -> Self {
        Self { shape: images.dim().into(), source: Box::new(images), rows: None }
    }

    /// Only these rows of the array, in this order.
    pub fn select(self, rows: &'a [usize]) -> Result<Self> {
        let count = self.shape[0];
        ensure!(rows.iter().all(|&row| row < count), "a row is outside the {count} samples");
        Ok(Self { rows: Some(rows), ..self })
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.rows.map_or(self.shape[0], <[_]>::len)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Height, width and channels.
    pub fn sides(&self) -> [usize; 3] {
        [self.shape[1], self.shape[2], self.shape[3]]
    }

    /// Values in one sample.
    pub fn values(&self) -> usize {
        self.sides().iter().product()
    }

    /// Writes one sample, unpadded, to the start of `into`, and zeroes the rest of its last slot.
    pub(crate) fn read<'s>(&self, level: Level, index: usize, into: &'s [Slot]) -> &'s [Slot] {
        let into = &into[..slots_for(self.values())];
        memory::clear(&into[into.len() - 1..]);
        let row = self.rows.map_or(index, |rows| rows[index]);
        self.source.read(level, row, &memory::floats(into)[..self.values()]);
        into
    }

    /// Calls `visit` with each of at most `limit` samples, evenly spread.
    pub(super) fn survey(&self, limit: usize, mut visit: impl FnMut(&mut [f32])) -> Result<()> {
        let mut buffer = Buffer::zeroed(slots_for(self.values()), "an image")?;
        let count = self.len().min(limit).min((SURVEYED_VALUES / self.values()).max(1));
        for step in 0..count {
            self.read(Level::new(), step * self.len() / count, buffer.slots());
            visit(&mut buffer.values_mut()[..self.values()]);
        }
        Ok(())
    }
}

/// What a network should answer for each image.
pub enum Targets<'a> {
    /// The number of a class.
    Classes(&'a [u32]),
    /// Values shaped like the network's output, in the user's units.
    Values(Samples<'a>),
}
