//! The mean and deviation that bring each channel to a network's scale.

use std::cell::Cell;

use serde::{Deserialize, Serialize};

use super::Samples;
use crate::Result;
use crate::error::ensure;
use crate::memory::PANEL;
use crate::simd::Level;

/// An image's own statistics come from at least this many of its lines, evenly spread.
const SURVEYED_LINES: usize = 128;
/// One value in this many at each end, such as a hot pixel, is left out of an image's range.
const OUTLIERS: usize = 500;
/// A range counts as at least this many times the mean step between neighbours, so that the noise
/// of an empty image is not stretched into structure.
const NOISE_FLOOR: f64 = 16.0;
/// The deviations that a range is taken to span.
const DEVIATIONS: f64 = 4.0;

/// Which of an image's channels have statistics in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channels {
    /// All, so that colours are kept.
    Together,
    /// None.
    Apart,
}

/// `(value − mean) / std`, channel by channel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scaling {
    /// Subtracted.
    pub mean: Vec<f32>,
    /// Divided by.
    pub std: Vec<f32>,
}

impl Scaling {
    /// Leaves values alone.
    pub fn identity(channels: usize) -> Self {
        Self { mean: vec![0.0; channels], std: vec![1.0; channels] }
    }

    /// Checks the figures, and repeats a single one for every channel.
    pub(crate) fn for_channels(mut self, channels: usize) -> Result<Self> {
        for values in [&mut self.mean, &mut self.std] {
            if let [only] = values[..] {
                *values = vec![only; channels];
            }
            let given = values.len();
            ensure!(
                given == channels,
                "the normalisation has {given} values for {channels} channels"
            );
        }
        ensure!(
            self.mean.iter().all(|mean| mean.is_finite())
                && self.std.iter().all(|&std| std > 0.0 && std.is_normal()),
            "the normalisation needs a finite mean and a positive divisor"
        );
        Ok(self)
    }

    /// Each channel's mean and deviation. A constant channel gets a deviation of 1.
    pub(crate) fn standard(samples: &Samples) -> Result<Self> {
        let channels = samples.sides()[2];
        // A run holds whole pixels and fills whole vectors.
        let run = (channels * PANEL).min(samples.values());
        let (mut pivots, mut sums, mut squares) = (Vec::new(), vec![0.0; run], vec![0.0; run]);
        let mut pixels = 0.0;
        samples.survey(usize::MAX, |image| {
            if pivots.is_empty() {
                pivots = (0..run).map(|at| f64::from(image[at % channels])).collect();
            }
            pixels += (image.len() / channels) as f64;
            add_moments(image, &pivots, &mut sums, &mut squares);
        })?;
        let mut scaling = Self::identity(channels);
        for (channel, pivot) in pivots.iter().enumerate().take(channels) {
            let mean_of =
                |totals: &[f64]| totals[channel..].iter().step_by(channels).sum::<f64>() / pixels;
            let (offset, square) = (mean_of(&sums), mean_of(&squares));
            ensure!(
                square.is_finite(),
                "the data holds NaN or infinity; replace or drop those values"
            );
            let std = (square - offset * offset).max(0.0).sqrt() as f32;
            scaling.mean[channel] = (pivot + offset) as f32;
            scaling.std[channel] = if std.is_normal() { std } else { 1.0 };
        }
        Ok(scaling)
    }

    /// Robust statistics of one image, under which it is the same at any gain and offset.
    pub fn of_image(samples: &Samples, index: usize, channels: Channels) -> Self {
        let [height, width, depth] = samples.sides();
        let step = (height / SURVEYED_LINES).max(1);
        let mut values = vec![0.0; height.div_ceil(step) * width * depth];
        for (line, into) in values.chunks_mut(width * depth).enumerate() {
            let into = Cell::from_mut(into).as_slice_of_cells();
            samples.read_floats(Level::new(), index, line * step, into);
        }
        let (mean, std) = match channels {
            Channels::Together => vec![centre_and_spread(&values, width, depth); depth],
            Channels::Apart => (0..depth)
                .map(|channel| values[channel..].iter().step_by(depth).copied().collect::<Vec<_>>())
                .map(|plane| centre_and_spread(&plane, width, 1))
                .collect(),
        }
        .into_iter()
        .unzip();
        Self { mean, std }
    }

    /// Maps each channel onto `floor` to 1, unless the values already lie there and span a tenth.
    pub(crate) fn into_range(samples: &Samples, floor: f32) -> Result<Self> {
        let channels = samples.sides()[2];
        let mut ranges = vec![(f32::MAX, f32::MIN); channels];
        samples.survey(usize::MAX, |image| {
            for pixel in image.chunks_exact(channels) {
                for ((low, high), &value) in ranges.iter_mut().zip(pixel) {
                    (*low, *high) = (low.min(value), high.max(value));
                }
            }
        })?;
        let inside = ranges.iter().all(|&(low, high)| floor <= low && high <= 1.0);
        let widest = ranges.iter().map(|(low, high)| high - low).fold(0.0, f32::max);
        if inside && (widest == 0.0 || widest >= 0.1) {
            return Ok(Self::identity(channels));
        }
        let (mean, std) = ranges
            .iter()
            .map(|&(low, high)| {
                let std = if high > low { (high - low) / (1.0 - floor) } else { 1.0 };
                (low - floor * std, std)
            })
            .unzip();
        Self { mean, std }.for_channels(channels)
    }
}

/// The mean of some lines without their outliers, and a deviation from their range.
fn centre_and_spread(values: &[f32], width: usize, channels: usize) -> (f32, f32) {
    let (mut ranked, outliers) = (values.to_vec(), values.len() / OUTLIERS);
    let low = *ranked.select_nth_unstable_by(outliers, f32::total_cmp).1;
    let high = *ranked.select_nth_unstable_by(values.len() - 1 - outliers, f32::total_cmp).1;
    let clipped = |value: &f32| f64::from(value.max(low).min(high));
    let mean = values.iter().map(clipped).sum::<f64>() / values.len() as f64;
    let steps = values.chunks(width * channels).flat_map(|line| {
        line.iter().zip(&line[channels..]).map(|(a, b)| (clipped(a) - clipped(b)).abs())
    });
    let noise = steps.sum::<f64>() / values.len() as f64;
    let mut range = (f64::from(high) - f64::from(low)).max(NOISE_FLOOR * noise);
    if range == 0.0 {
        // On a flat ground, the outliers are all that there is to see.
        range = values.iter().map(|value| f64::from((value - low).abs())).fold(0.0, f64::max);
    }
    let std = (range / DEVIATIONS) as f32;
    (mean as f32, if std.is_normal() { std } else { 1.0 })
}

/// Adds up each value's distance from its pivot, and its square, run by run.
fn add_moments(values: &[f32], pivots: &[f64], sums: &mut [f64], squares: &mut [f64]) {
    vectorized!(Level::new(), _ => {
        for run in values.chunks(pivots.len()) {
            for (((value, pivot), sum), square) in run.iter().zip(pivots).zip(&mut *sums).zip(&mut *squares) {
                let offset = f64::from(*value) - pivot;
                *sum += offset;
                *square += offset * offset;
            }
        }
    });
}
