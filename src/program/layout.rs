//! How maps lie in a buffer.

use std::ops::Range;

use ndarray::ArrayD;

use super::{Part, pieces};
use crate::graph::Shape;
use crate::memory::{LANES, Slot, clear, floats, slots_for, zeros};

/// How one image's maps lie in a buffer: rows of pixels, each `pitch` floats of channels.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The maps' shape.
    pub shape: Shape,
    /// Floats from one pixel to the next.
    pub pitch: usize,
}

impl Layout {
    /// Each pixel fills whole slots. The spare lanes hold finite values that count for nothing,
    /// and zeros in a gradient.
    pub fn padded(shape: Shape) -> Self {
        Self { shape, pitch: shape.channels.next_multiple_of(LANES) }
    }

    /// No spare lanes. Only a first layer reads this.
    pub fn compact(shape: Shape) -> Self {
        Self { shape, pitch: shape.channels }
    }

    /// Slots in a pixel.
    pub fn width(&self) -> usize {
        slots_for(self.pitch)
    }

    /// Slots in an image.
    pub fn slots(&self) -> usize {
        slots_for(self.shape.pixels() * self.pitch)
    }

    /// Cuts a part of `slots` of maps into runs of whole pixels, each short enough to sum in floats.
    pub fn summable(&self, part: Part, slots: usize) -> impl Iterator<Item = Range<usize>> {
        let width = self.width();
        pieces(part.range(slots / width), 1024)
            .map(move |pixels| pixels.start * width..pixels.end * width)
    }

    /// The slots of one of a buffer's images.
    pub fn image<'a>(&self, buffer: &'a [Slot], image: usize) -> &'a [Slot] {
        self.images(buffer, &(image..image + 1))
    }

    /// A part's share of a buffer's pixels.
    pub fn pixels<'a>(&self, buffer: &'a [Slot], part: Part) -> &'a [Slot] {
        let pixels = part.range(buffer.len() / self.width());
        &buffer[pixels.start * self.width()..pixels.end * self.width()]
    }

    /// Copies padded maps out, without their spare lanes.
    pub fn unpad(&self, maps: &[Slot], into: &mut [f32]) {
        for (to, from) in into.chunks_mut(self.shape.channels).zip(floats(maps).chunks(self.pitch))
        {
            to.iter_mut().zip(from).for_each(|(to, from)| *to = from.get());
        }
    }

    /// Copies values into padded maps, with zeros in the spare lanes.
    pub fn pad(&self, mut values: impl Iterator<Item = f32>, maps: &[Slot]) {
        clear(maps);
        for pixel in floats(maps).chunks(self.pitch) {
            pixel[..self.shape.channels]
                .iter()
                .zip(&mut values)
                .for_each(|(to, value)| to.set(value));
        }
    }

    /// Padded maps as an array of (N, units) or (N, height, width, channels).
    pub fn to_array(self, maps: &[Slot]) -> crate::Result<ArrayD<f32>> {
        let mut values =
            zeros(maps.len() / self.slots() * self.shape.values(), "a layer's outputs")?;
        self.unpad(maps, &mut values);
        Ok(self.shape.stack(values))
    }

    /// The slots of some of a buffer's images. An absent buffer has none.
    pub fn images<'a>(&self, buffer: &'a [Slot], images: &Range<usize>) -> &'a [Slot] {
        if buffer.is_empty() {
            return buffer;
        }
        &buffer[images.start * self.slots()..images.end * self.slots()]
    }
}
