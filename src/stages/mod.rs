//! Algorithms, one a file, each with its forward and backward passes side by side.
//!
//! A stage is built once from shapes. It owns tables of offsets and no data: each call gives it
//! the buffers of a block of images, and says which part of the work to do.

mod blocks;
mod direct;
mod groups;
mod loss;
mod norm;
mod pool;
mod rearrangement;
mod regions;
mod scheme;
#[cfg(test)]
mod tests;
mod winners;
mod winograd;

use std::ops::Range;

pub use blocks::{Blocked, Blocking};
pub use direct::Direct;
pub use loss::{Loss, Target};
pub use norm::{BatchNorm, fold_norm};
pub use pool::Pool;
pub use rearrangement::Rearrangement;
pub use scheme::Scheme;
pub use winners::{Pooled, Winners};
pub use winograd::Winograd;

use crate::memory::{LANES, PANEL_SLOTS, Slot, slots_for};
use crate::network::{Shape, Window};
use crate::simd::Level;

/// The second-level cache, in slots, that blocks are sized for: 512 KB.
pub const CACHE_SLOTS: usize = 16_384;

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

    /// Cuts `slots` of maps into runs of whole pixels, each short enough to sum in floats.
    pub fn summable(&self, slots: usize) -> impl Iterator<Item = Range<usize>> {
        let width = self.width();
        pieces(0..slots / width, 1024).map(move |pixels| pixels.start * width..pixels.end * width)
    }

    /// The slots of some of a buffer's images.
    pub fn images<'a>(&self, buffer: &'a [Slot], images: &Range<usize>) -> &'a [Slot] {
        &buffer[images.start * self.slots()..images.end * self.slots()]
    }
}

/// The shapes of a convolution or a dense layer.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    /// Its geometry.
    pub window: Window,
    /// What it reads.
    pub input: Layout,
    /// What it writes.
    pub output: Layout,
    /// Independent sets of channels and maps.
    pub groups: usize,
}

/// What follows a forward convolution's sums while they are in registers.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    /// One value a map, or empty.
    pub bias: &'a [Slot],
    /// Results below this are raised to it: 0 is a ReLU.
    pub floor: f32,
}

/// One of several equal shares of some work.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// Which share.
    pub index: usize,
    /// How many there are.
    pub count: usize,
}

impl Part {
    /// All of the work.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Its share of `total` things.
    pub fn range(self, total: usize) -> Range<usize> {
        if self.count == 1 {
            return 0..total;
        }
        let edge = |index: usize| (total * index).div_ceil(self.count);
        edge(self.index)..edge(self.index + 1)
    }

    /// Its share of a slice.
    pub fn of<T>(self, items: &[T]) -> &[T] {
        &items[self.range(items.len())]
    }

    /// Its share of `slots` slots, in whole cache lines.
    pub fn lines(self, slots: usize) -> Range<usize> {
        let lines = self.range(slots.div_ceil(PANEL_SLOTS));
        slots.min(lines.start * PANEL_SLOTS)..slots.min(lines.end * PANEL_SLOTS)
    }
}

/// The fewest equal pieces, of at most `limit`, that cover `range`.
pub fn pieces(range: Range<usize>, limit: usize) -> impl Iterator<Item = Range<usize>> {
    let count = range.len().div_ceil(limit);
    (0..count).map(move |index| {
        let piece = Part { index, count }.range(range.len());
        range.start + piece.start..range.start + piece.end
    })
}

/// What one call of a stage is to do.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    /// The SIMD level.
    pub level: Level,
    /// Images in the buffers.
    pub images: usize,
    /// The share to do. Different parts write different slots.
    pub part: Part,
    /// Room for this call alone, holding anything.
    pub scratch: &'a [Slot],
    /// Asked now and then in long work, which may be left unfinished once it says no.
    pub proceed: &'a dyn Fn() -> bool,
}

impl Work<'_> {
    /// The steps of some work, for as long as it should proceed. A single step costs no asking.
    fn steps<T>(&self, steps: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        let proceeding = steps.enumerate().take_while(|(index, _)| *index == 0 || (self.proceed)());
        proceeding.map(|(_, step)| step)
    }
}

/// An estimate of a stage's time, in cycles of a core that does two 8-lane multiply-adds a cycle.
///
/// Plans depend on shapes alone through these, never on timings, so that results repeat.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// For each image.
    pub image: usize,
    /// For each call, however many images it has: mostly moving weights.
    pub call: usize,
}

impl Cost {
    /// A cost with no fixed part.
    pub fn per_image(image: usize) -> Self {
        Self { image, call: 0 }
    }

    /// A cost that does not depend on the images.
    pub fn per_call(call: usize) -> Self {
        Self { image: 0, call }
    }

    /// One call on `images` images.
    pub fn of(self, images: usize) -> usize {
        self.call + self.image * images
    }
}

/// Cycles, beyond the arithmetic, to bring `slots` of weights in from wherever that many live.
pub fn fetch_cycles(slots: usize) -> usize {
    match slots / CACHE_SLOTS {
        0 => slots / 2,
        1..16 => slots * 3 / 2,
        _ => slots * 4,
    }
}
