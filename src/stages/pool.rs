//! Mean and max pooling.

use super::regions::{Direction, Region, Strides, regions};
use super::{Cost, Layout, Work};
use crate::Result;
use crate::kernels::pool::Windows;
use crate::memory::{Slot, clear};
use crate::network::{PoolMode, Window};

/// Pooling over any windows: overlapping, padded or global.
pub struct Pool {
    window: Window,
    mode: PoolMode,
    input: Layout,
    output: Layout,
    regions: Vec<Region>,
}

impl Pool {
    /// Builds the tables.
    pub fn new(window: Window, mode: PoolMode, input: Layout, output: Layout) -> Result<Self> {
        let sides =
            [input, output].map(|maps| Strides { pixel: maps.width(), image: maps.slots() });
        Ok(Self {
            window,
            mode,
            input,
            output,
            regions: regions(&window, Direction::Forward, sides, 1)?,
        })
    }

    /// The cost of either pass.
    pub fn cost(&self) -> Cost {
        Cost::per_image(self.output.slots() * (self.window.taps() + 2))
    }

    fn scale(&self) -> f32 {
        1.0 / self.window.taps() as f32
    }

    /// Calls `pass` for each region of each image, with the image's part of the three buffers.
    fn for_each(
        &self,
        work: &Work,
        [fine, coarse, winners]: [&[Slot]; 3],
        pass: impl Fn(Windows, [&[Slot]; 3]),
    ) {
        for image in 0..work.images {
            let image = image..image + 1;
            let winners =
                if winners.is_empty() { winners } else { self.output.images(winners, &image) };
            let buffers =
                [self.input.images(fine, &image), self.output.images(coarse, &image), winners];
            for region in &self.regions {
                let pixels = work.part.of(region.pixels(1));
                pass(Windows { pixels, taps: &region.taps, width: self.input.width() }, buffers);
            }
        }
    }

    /// Writes `y`, and for max-pooling the `winners` unless they are empty. With winners, it
    /// can rank values by their products with `gains`.
    pub fn forward(&self, work: &Work, buffers: [&[Slot]; 3], gains: &[Slot]) {
        self.for_each(work, buffers, |windows, [x, y, winners]| match self.mode {
            PoolMode::Mean => windows.mean(work.level, self.scale(), x, y),
            PoolMode::Max if winners.is_empty() => windows.max(work.level, x, y),
            PoolMode::Max => windows.pick(work.level, gains, [x, y, winners]),
        });
    }

    /// Writes `dx` from `dy` and the winners.
    pub fn backward(&self, work: &Work, buffers: [&[Slot]; 3]) {
        let overlap = !self.window.tiles_input();
        if overlap {
            clear(buffers[0]);
        }
        self.for_each(work, buffers, |windows, [dx, dy, winners]| match self.mode {
            PoolMode::Mean => windows.mean_back(work.level, self.scale(), overlap, dy, dx),
            PoolMode::Max => windows.max_back(work.level, overlap, [winners, dy, dx]),
        });
    }
}
