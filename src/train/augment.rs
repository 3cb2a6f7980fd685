//! Random changes to training images, made in the worker threads as each image is read.

use std::cell::Cell;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::ensure;
use crate::kernels::warp::Motion;
use crate::memory::{Slot, floats};
use crate::network::Network;
use crate::program::{Content, Distort};
use crate::simd::Level;

/// Which changes to make, and the most of each. Pixels from outside repeat the nearest edge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Augment {
    /// Whole pixels, up or down and left or right.
    pub shift: usize,
    /// Mirror left to right, half of the time.
    pub flip_horizontal: bool,
    /// Mirror top to bottom, half of the time.
    pub flip_vertical: bool,
    /// Turn by 0, 90, 180 or 270 degrees. Images must be square.
    pub quarter_turns: bool,
    /// Degrees either way.
    pub rotation: f32,
    /// The share by which to enlarge or shrink.
    pub zoom: f32,
    /// The least share of the area that a random crop keeps, before it is stretched back to the
    /// whole size; 0 for none.
    pub crop: f32,
    /// The share by which to scale all values.
    pub brightness: f32,
    /// The share by which to scale their distance from the image's mean.
    pub contrast: f32,
    /// The side of a square to fill with the image's mean.
    pub cutout: usize,
}

fn within(random: &mut Rng, most: f32) -> f32 {
    (2.0 * random.f32() - 1.0) * most
}

impl Augment {
    /// Refuses settings that make no sense, for this network.
    pub fn check(&self, network: &Network) -> Result<()> {
        let (input, output) = (network.input(), network.output());
        for (name, share) in [
            ("zoom", self.zoom),
            ("crop", self.crop),
            ("brightness", self.brightness),
            ("contrast", self.contrast),
        ] {
            ensure!(
                (0.0..1.0).contains(&share),
                "{name} must be at least 0 and below 1, not {share}"
            );
        }
        ensure!((0.0..=180.0).contains(&self.rotation), "rotation must be from 0 to 180 degrees");
        ensure!(self.rotation == 0.0 || input.height > 1, "a 1-D signal cannot be rotated");
        let side = input.height.max(input.width);
        ensure!(
            self.shift < side && self.cutout <= side,
            "shift and cutout must be smaller than the {input} images"
        );
        ensure!(
            !self.quarter_turns || input.height == input.width,
            "quarter turns need square images, not {input}"
        );
        let moves = Self { brightness: 0.0, contrast: 0.0, cutout: 0, ..*self } != Self::default();
        ensure!(
            !moves || output.flat || (output.height, output.width) == (input.height, input.width),
            "{output} targets cannot be moved along with {input} images; pad the layers with \"same\""
        );
        Ok(())
    }

    fn draw_motion(&self, random: &mut Rng, sides: [usize; 2]) -> Motion {
        let (sine, cosine) = within(random, self.rotation).to_radians().sin_cos();
        let scale = 1.0 / (1.0 + within(random, self.zoom));
        let mut matrix = [[cosine * scale, -sine * scale], [sine * scale, cosine * scale]];
        let turns = if self.quarter_turns { random.u8(..4) } else { 0 };
        for _ in 0..turns {
            matrix = matrix.map(|[y, x]| [x, -y]);
        }
        for (axis, wanted) in [self.flip_vertical, self.flip_horizontal].into_iter().enumerate() {
            if wanted && random.bool() {
                matrix[axis] = matrix[axis].map(|factor| -factor);
            }
        }
        let mut shift = sides.map(|side| {
            let most = self.shift.min(side - 1) as isize;
            random.isize(-most..=most) as f32
        });
        if self.crop > 0.0 {
            // Proportions change by up to 4 to 3, and a signal has only its length to lose.
            let (area, stretch) =
                (1.0 - random.f32() * (1.0 - self.crop), within(random, 0.144).exp());
            let across =
                if sides[0] == 1 { area } else { (area.sqrt() * stretch).clamp(area, 1.0) };
            for (axis, share) in [area / across, across].into_iter().enumerate() {
                matrix[axis] = matrix[axis].map(|factor| factor * share);
                shift[axis] += within(random, (1.0 - share) * (sides[axis] - 1) as f32 / 2.0);
            }
        }
        Motion { matrix, shift }
    }

    /// Changes the values, but not their places.
    fn retouch(
        &self,
        random: &mut Rng,
        [height, width, channels]: [usize; 3],
        image: &[Cell<f32>],
    ) {
        let brightness = 1.0 + within(random, self.brightness);
        let contrast = 1.0 + within(random, self.contrast);
        let [rows, columns] = [height, width].map(|side| {
            let centre = random.usize(..side);
            centre.saturating_sub(self.cutout / 2)..side.min(centre + self.cutout.div_ceil(2))
        });
        for channel in 0..channels {
            let plane = || image[channel..].iter().step_by(channels);
            // In doubles, since a float stops counting long before a large image ends.
            let sum: f64 = plane().map(|cell| f64::from(cell.get())).sum();
            let mean = (sum / (height * width) as f64) as f32;
            plane().for_each(|cell| {
                cell.update(|value| ((value - mean) * contrast + mean) * brightness)
            });
            for y in rows.clone() {
                for x in columns.clone() {
                    image[(y * width + x) * channels + channel].set(mean * brightness);
                }
            }
        }
    }
}

impl Distort for Augment {
    fn apply(
        &self,
        level: Level,
        key: u64,
        sides: [usize; 3],
        content: Content,
        from: &[Slot],
        to: &[Slot],
    ) {
        let mut random = Rng::with_seed(key);
        let values = sides.iter().product();
        let motion = self.draw_motion(&mut random, [sides[0], sides[1]]);
        if self.rotation == 0.0 && self.zoom == 0.0 && self.crop == 0.0 {
            motion.copy(sides, &floats(from)[..values], &floats(to)[..values]);
        } else {
            motion.interpolate(
                level,
                sides,
                content != Content::Mask,
                floats(from),
                &floats(to)[..values],
            );
        }
        if content == Content::Image
            && (self.brightness > 0.0 || self.contrast > 0.0 || self.cutout > 0)
        {
            self.retouch(&mut random, sides, &floats(to)[..values]);
        }
    }
}
