//! Notices images on a plainly different scale from those that a model was trained on.

use serde::{Deserialize, Serialize};

use super::Samples;
use crate::Result;
use crate::error::ensure;
use crate::simd::Level;

/// Images that a verdict rests on, and the few that decide whether one is needed.
const SURVEYED: usize = 256;
const GLANCED: usize = 2;
const GLANCED_VALUES: usize = 8192;
/// Ranking values is slow, so fewer large images are.
const RANKED_VALUES: usize = 1 << 24;
/// One value in this many may be a hot pixel, and is not taken as a sign of the scale.
const HOT_PIXELS: usize = 50;
/// Values this many times the brightest in training are on another scale. Bytes are 255 times
/// fractions, and 16 bits 257 times bytes.
const TOO_BRIGHT: f32 = 20.0;

/// The scale of a training set.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ValueRange {
    /// The lowest value, hot pixels aside.
    pub low: f32,
    /// The highest value, hot pixels aside.
    pub high: f32,
    /// Whether the values are counts, like bytes, so that fractions within 1 cannot belong.
    pub counts: bool,
}

impl ValueRange {
    /// Finds the scale of a training set.
    pub fn survey(samples: &Samples) -> Result<Self> {
        let mut all = Extremes::NONE;
        let (mut low, mut high, mut dimmest) = (f32::MAX, f32::MIN, f32::MAX);
        samples.survey(SURVEYED.min(RANKED_VALUES / samples.values()).max(4), |image| {
            let extremes = Extremes::of(image);
            all = all.join(extremes);
            let hot = hot_pixels(image.len());
            let brightest = *image.select_nth_unstable_by(hot, |a, b| b.total_cmp(a)).1;
            low = low.min(*image.select_nth_unstable_by(hot, f32::total_cmp).1);
            high = high.max(brightest);
            dimmest = dimmest.min(if extremes.fractional { brightest } else { f32::MAX });
        })?;
        // In sparse images, such as of stars, the few bright pixels are the signal.
        if high <= low {
            (low, high) = (all.low, all.high);
        }
        ensure!(
            (high - low).is_finite(),
            "the images hold NaN or infinity; replace or drop those values"
        );
        Ok(Self { low, high, counts: high >= 16.0 && low >= 0.0 && dimmest > 1.0 })
    }

    /// Refuses images on a plainly different scale. Blank, dark and hot-pixel images pass.
    pub fn check(&self, samples: &Samples) -> Result<()> {
        if self.misfit(samples, true)?.is_none() {
            return Ok(());
        }
        let Some(Extremes { low, high, .. }) = self.misfit(samples, false)? else {
            return Ok(());
        };
        Err(crate::error::invalid!(
            "these images have values from {low} to {high}, but the model was trained on values \
             from {} to {}. Give it images on that scale (it normalises them itself), or pass \
             check_scale=False",
            self.low,
            self.high
        ))
    }

    /// The extremes of the surveyed images, if they are on another scale.
    fn misfit(&self, samples: &Samples, glance: bool) -> Result<Option<Extremes>> {
        let (limit, step) = if glance {
            (GLANCED, samples.values().div_ceil(GLANCED_VALUES))
        } else {
            (SURVEYED, 1)
        };
        let bound = TOO_BRIGHT * self.high.max(-self.low);
        let (mut all, mut varied, mut glaring) = (Extremes::NONE, 0, 0);
        samples.survey_lines(limit, step, |image| {
            let extremes = Extremes::of(image);
            all = all.join(extremes);
            varied += usize::from(extremes.low < extremes.high);
            if extremes.low < extremes.high && extremes.magnitude() > bound && bound > 0.0 {
                let over = image.iter().filter(|value| value.abs() > bound).count();
                glaring += usize::from(over > hot_pixels(image.len()));
            }
        })?;
        // A glance errs towards suspicion, since a full survey follows.
        let too_bright = 2 * glaring > varied || glance && (glaring > 0 || varied == 0);
        let darkest = if glance { 0.0 } else { 0.1 };
        let fractions = all.fractional && (darkest..=1.0).contains(&all.magnitude());
        Ok((too_bright || self.counts && fractions && varied > 0).then_some(all))
    }
}

fn hot_pixels(values: usize) -> usize {
    (values / HOT_PIXELS).max(2).min((values - 1) / 2)
}

#[derive(Clone, Copy)]
struct Extremes {
    low: f32,
    high: f32,
    fractional: bool,
}

impl Extremes {
    const NONE: Self = Self { low: f32::MAX, high: f32::MIN, fractional: false };

    fn of(values: &[f32]) -> Self {
        use fearless_simd::{f32x8, prelude::*};
        let (vectors, rest) = values.as_chunks::<8>();
        let whole = vectorized!(Level::new(), simd => {
            let [mut low, mut high, mut fraction] = [f32::MAX, f32::MIN, 0.0].map(|start| f32x8::splat(simd, start));
            for lanes in vectors {
                let vector = f32x8::load_array(simd, *lanes);
                (low, high) = (vector.min(low), vector.max(high));
                fraction = (vector - vector.floor()).max(fraction);
            }
            Self { low: low.reduce_min(), high: high.reduce_max(), fractional: fraction.reduce_max() > 0.0 }
        });
        let one = |&value: &f32| Self { low: value, high: value, fractional: value.fract() != 0.0 };
        rest.iter().map(one).fold(whole, Self::join)
    }

    fn join(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
            fractional: self.fractional || other.fractional,
        }
    }

    fn magnitude(&self) -> f32 {
        self.high.max(-self.low)
    }
}
