//! Borrowed images of any numeric type and strides, read as floats one at a time.

use std::cell::Cell;
use std::ops::Range;

use ndarray::{ArrayView4, Axis};

use super::Patches;
use super::summary::Summary;
use crate::Result;
use crate::error::ensure;
use crate::memory::{self, Buffer, Slot, slots_for};
use crate::simd::Level;

/// A survey reads no more values than this. It then ends within a fraction of a second, on
/// figures that more data would not move.
const SURVEYED_VALUES: usize = 1 << 28;
/// A search for rare samples reads more, but not so much that Ctrl-C goes unanswered for long.
const SEARCHED_VALUES: usize = u32::MAX as usize;
/// Fewer or smaller images are not worth a system call each.
const MANY_VALUES: usize = 1 << 25;
const LARGE_IMAGE_VALUES: usize = 1 << 15;

/// A type that pixels can be stored in. Its values keep their meaning: 200 is 200.0.
pub trait Pixel: Copy + Sync {
    /// Full brightness, in the types that image files have one for.
    const WHITE: Option<f32> = None;

    /// The nearest float.
    fn to_f32(self) -> f32;

    /// The same values, if this type is `u8`.
    fn as_bytes(_values: &[Self]) -> Option<&[u8]> {
        None
    }
}

macro_rules! pixel_types {
    ($white:expr; $($type:ty)*) => {$(
        impl Pixel for $type {
            const WHITE: Option<f32> = $white;

            #[inline(always)]
            fn to_f32(self) -> f32 {
                self as f32
            }
        }
    )*};
}
pixel_types!(Some(Self::MAX as f32); u16);
pixel_types!(None; i8 i16 u32 i32 u64 i64 f32 f64);

impl Pixel for u8 {
    const WHITE: Option<f32> = Some(255.0);

    #[inline(always)]
    fn to_f32(self) -> f32 {
        self.into()
    }

    fn as_bytes(values: &[Self]) -> Option<&[u8]> {
        Some(values)
    }
}

/// Writes values to the start of `into`, as floats.
pub(super) fn convert<T: Pixel>(level: Level, values: &[T], into: &[Cell<f32>]) {
    vectorized!(level, _ => {
        for (to, value) in into.iter().zip(values) {
            to.set(value.to_f32());
        }
    });
}

/// Where samples lie: in one array, or in patches of several.
pub(super) trait Storage: Sync {
    /// Fills `into` with whole lines of an image, from `line`.
    fn read(&self, level: Level, row: usize, line: usize, into: &[Cell<f32>]);

    /// Says that an image will soon be read.
    fn read_ahead(&self, _row: usize) {}

    /// Gives `visit` an image's summary, or returns false if its values do not lie in order.
    fn summarize(&self, _row: usize, _visit: &mut dyn FnMut(&Summary)) -> bool {
        false
    }
}

impl<T: Pixel> Storage for ArrayView4<'_, T> {
    fn summarize(&self, row: usize, visit: &mut dyn FnMut(&Summary)) -> bool {
        let image = self.index_axis(Axis(0), row);
        image.as_slice().map(|values| visit(&Summary::new(&values, image.dim().2))).is_some()
    }

    fn read_ahead(&self, row: usize) {
        if let Some(values) = self.index_axis(Axis(0), row).as_slice_memory_order() {
            memory::read_ahead(values);
        }
    }

    fn read(&self, level: Level, row: usize, line: usize, into: &[Cell<f32>]) {
        let image = self.index_axis(Axis(0), row);
        let (_, width, channels) = image.dim();
        if let Some(values) = image.as_slice() {
            return convert(level, &values[line * width * channels..], into);
        }
        for (line, into) in image.outer_iter().skip(line).zip(into.chunks_exact(width * channels)) {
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
    storage: Box<dyn Storage + 'a>,
    rows: Option<&'a [usize]>,
    shape: [usize; 4],
    white: Option<f32>,
    are_patches: bool,
}

impl<'a> Samples<'a> {
    /// All the images of an array.
    pub fn new<T: Pixel>(images: ArrayView4<'a, T>) -> Self {
        let shape = images.dim().into();
        Self { shape, storage: Box::new(images), rows: None, white: T::WHITE, are_patches: false }
    }

    /// Patches of larger images. A model that normalises each image by its own statistics takes
    /// them as they are, so give each image the scaling from [`Scaling::of_image`](super::Scaling::of_image).
    pub fn patches(patches: Patches<'a>) -> Self {
        let shape = patches.shape();
        Self { shape, storage: Box::new(patches), rows: None, white: None, are_patches: true }
    }

    /// Whether they are parts of images.
    pub(crate) fn are_patches(&self) -> bool {
        self.are_patches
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

    /// Full brightness in the array's type, if it has one.
    pub(super) fn white(&self) -> Option<f32> {
        self.white
    }

    /// Says that these samples will soon be read. From a mapped file they then arrive while others
    /// are worked on, and without the neighbours that a page fault would bring along.
    pub(crate) fn read_ahead(&self, indices: impl IntoIterator<Item = usize>) {
        if self.len() * self.values() >= MANY_VALUES && self.values() >= LARGE_IMAGE_VALUES {
            for index in indices.into_iter().take_while(|&index| index < self.len()) {
                self.storage.read_ahead(self.row(index));
            }
        }
    }

    fn row(&self, index: usize) -> usize {
        self.rows.map_or(index, |rows| rows[index])
    }

    pub(super) fn read_floats(&self, level: Level, index: usize, line: usize, into: &[Cell<f32>]) {
        self.storage.read(level, self.row(index), line, into);
    }

    /// Writes some lines of a sample, unpadded, to the start of `into`, and returns the slots that
    /// they take, the last filled up with zeros.
    pub(crate) fn read<'s>(
        &self,
        level: Level,
        index: usize,
        lines: Range<usize>,
        into: &'s [Slot],
    ) -> &'s [Slot] {
        let values = lines.len() * self.shape[2] * self.shape[3];
        let into = &into[..slots_for(values)];
        memory::clear(&into[into.len() - 1..]);
        self.read_floats(level, index, lines.start, &memory::floats(into)[..values]);
        into
    }

    /// Calls `visit` with each of at most `limit` samples, evenly spread.
    pub(super) fn survey(&self, limit: usize, visit: impl FnMut(&mut [f32])) -> Result<()> {
        self.survey_lines(limit, 1, visit)
    }

    /// The same, with only one line in every `step` of each.
    pub(super) fn survey_lines(
        &self,
        limit: usize,
        step: usize,
        visit: impl FnMut(&mut [f32]),
    ) -> Result<()> {
        self.visit(limit.min(SURVEYED_VALUES * step / self.values()), step, visit)
    }

    /// Calls `visit` with the summary of every sample.
    pub(super) fn summarize_all(&self, mut visit: impl FnMut(&Summary)) -> Result<()> {
        let limit = SEARCHED_VALUES / self.values();
        // All the images are laid out alike, so this fails at the first or not at all.
        if self.spread(limit).all(|index| self.storage.summarize(self.row(index), &mut visit)) {
            return Ok(());
        }
        self.visit(limit, 1, |floats| visit(&Summary::new(&&*floats, self.shape[3])))
    }

    /// The indices of at most `limit` samples, evenly spread. Each is read ahead as it is taken.
    fn spread(&self, limit: usize) -> impl Iterator<Item = usize> {
        let count = self.len().min(limit.max(1));
        let indices = (0..count).map(move |number| number * self.len() / count);
        indices.inspect(|&index| self.read_ahead([index]))
    }

    fn visit(&self, limit: usize, step: usize, mut visit: impl FnMut(&mut [f32])) -> Result<()> {
        let values = self.shape[1].div_ceil(step) * self.shape[2] * self.shape[3];
        let run = if step == 1 { values } else { self.shape[2] * self.shape[3] };
        let mut buffer = Buffer::zeroed(slots_for(values), "an image")?;
        for index in self.spread(limit) {
            for (line, into) in memory::floats(buffer.slots())[..values].chunks(run).enumerate() {
                self.read_floats(Level::new(), index, line * step, into);
            }
            visit(&mut buffer.values_mut()[..values]);
        }
        Ok(())
    }
}

/// What a network should answer for each image.
pub enum Targets<'a> {
    /// The number of a class.
    Classes(&'a [u32]),
    /// Values shaped like the network's output, in the user's units. Tags are 0 or 1.
    Values(Samples<'a>),
    /// The number of each pixel's class, in one channel. A negative one is not labelled.
    Masks(Samples<'a>),
}
