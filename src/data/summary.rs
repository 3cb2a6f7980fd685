//! The figures of one image that its scale is judged by.
//!
//! Every training image is summarised in each call to train, so bytes are read as they are.

use fearless_simd::{f32x8, prelude::*};

use super::Pixel;
use crate::simd::Level;

/// One in this many is an exception: a hot pixel in an image, or an odd image in a set.
pub(super) const RARE: usize = 50;
/// A count looks at so many values before it asks whether it has found enough.
const COUNTED_TOGETHER: usize = 128;

/// How many of so many values may be hot pixels.
pub(super) fn hot_pixels(values: usize) -> usize {
    (values / RARE).max(2).min(values.saturating_sub(1) / 2)
}

#[derive(Clone, Copy)]
enum Values<'a> {
    Bytes(&'a [u8]),
    Floats(&'a [f32]),
}

pub(super) struct Summary<'a> {
    values: Values<'a>,
    channels: usize,
    pub len: usize,
    pub low: f32,
    pub high: f32,
    pub fractional: bool,
    pub nonzero: usize,
}

impl<'a> Summary<'a> {
    pub fn of_floats(values: &'a [f32], channels: usize) -> Self {
        let (vectors, rest) = values.as_chunks::<8>();
        let (mut low, mut high, mut fractional) = vectorized!(Level::new(), simd => {
            let [mut low, mut high, mut fraction] =
                [f32::MAX, f32::MIN, 0.0].map(|start| f32x8::splat(simd, start));
            for lanes in vectors {
                let vector = f32x8::load_array(simd, *lanes);
                (low, high) = (vector.min(low), vector.max(high));
                fraction = (vector - vector.floor()).max(fraction);
            }
            (low.reduce_min(), high.reduce_max(), fraction.reduce_max() > 0.0)
        });
        for &value in rest {
            (low, high) = (low.min(value), high.max(value));
            fractional |= value.fract() != 0.0;
        }
        let nonzero = vectorized!(Level::new(), _ => count(values, |value| value != 0.0));
        let (len, values) = (values.len(), Values::Floats(values));
        Self { values, channels, len, low, high, fractional, nonzero }
    }

    pub fn of_bytes(values: &'a [u8], channels: usize) -> Self {
        const WIDTH: usize = 16;
        let (vectors, rest) = values.as_chunks::<WIDTH>();
        let (mut lows, mut highs, mut zeros) = ([u8::MAX; WIDTH], [0; WIDTH], 0);
        // Each lane counts in a byte, which must not overflow.
        for run in vectors.chunks(u8::MAX.into()) {
            let mut counts = [0u8; WIDTH];
            for vector in run {
                for lane in 0..WIDTH {
                    lows[lane] = lows[lane].min(vector[lane]);
                    highs[lane] = highs[lane].max(vector[lane]);
                    counts[lane] += u8::from(vector[lane] == 0);
                }
            }
            zeros += counts.into_iter().map(usize::from).sum::<usize>();
        }
        let low = lows.into_iter().chain(rest.iter().copied()).fold(u8::MAX, u8::min);
        let high = highs.into_iter().chain(rest.iter().copied()).fold(0, u8::max);
        Self {
            values: Values::Bytes(values),
            channels,
            len: values.len(),
            low: low.into(),
            high: high.into(),
            fractional: false,
            nonzero: values.len() - zeros - rest.iter().filter(|&&value| value == 0).count(),
        }
    }

    /// Whether more than `limit` of the values pass a test.
    pub fn has_more_than(&self, limit: usize, test: impl Fn(f32) -> bool + Copy) -> bool {
        match self.values {
            Values::Bytes(values) => has_more_than(values, limit, test),
            Values::Floats(values) => has_more_than(values, limit, test),
        }
    }

    pub fn peak(&self) -> f32 {
        self.high.max(-self.low)
    }

    /// Whether it is all of one colour, but for a hot pixel or two.
    pub fn is_blank(&self) -> bool {
        let (hot, low) = (hot_pixels(self.len).min(2), self.low);
        let is_one_colour = || match self.values {
            Values::Bytes(values) => repeats(values, self.channels),
            Values::Floats(values) => repeats(values, self.channels),
        };
        self.nonzero <= hot
            || low != 0.0 && !self.has_more_than(hot, |value| value != low)
            || self.channels > 1 && is_one_colour()
    }
}

fn repeats<T: PartialEq>(values: &[T], period: usize) -> bool {
    values.len() > period && values[period..] == values[..values.len() - period]
}

fn has_more_than<T: Pixel>(values: &[T], limit: usize, test: impl Fn(f32) -> bool + Copy) -> bool {
    vectorized!(Level::new(), _ => {
        let ((runs, rest), mut total) = (values.as_chunks::<COUNTED_TOGETHER>(), 0);
        for run in runs {
            total += count(run, test);
            if total > limit {
                return true;
            }
        }
        total + count(rest, test) > limit
    })
}

#[inline(always)]
fn count<T: Pixel>(values: &[T], test: impl Fn(f32) -> bool) -> usize {
    // Sums of 32 bits fill the vectors as the values do.
    let add = |sum: u32, value: &T| sum.wrapping_add(u32::from(test(value.to_f32())));
    values.iter().fold(0, add) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_and_floats_give_the_figures_that_counting_does() {
        let mut random = fastrand::Rng::with_seed(0);
        for pixels in [1, 2, 5, 16, 17, 127, 128, 129, 784, 4080, 4097, 9000] {
            for (channels, ground, share) in
                [(1, 0, 0.0), (1, 0, 0.001), (3, 7, 0.0), (1, 7, 0.002), (3, 0, 0.2), (1, 0, 1.0)]
            {
                let mut draw = |_| if random.f32() < share { random.u8(..) } else { ground };
                let bytes: Vec<u8> = (0..pixels * channels).map(&mut draw).collect();
                let floats: Vec<f32> = bytes.iter().map(|&byte| byte.into()).collect();
                let counted = |test: fn(&&u8) -> bool| bytes.iter().filter(test).count();
                let ends =
                    [bytes.iter().min(), bytes.iter().max()].map(|end| f32::from(*end.unwrap()));
                let both =
                    [Summary::of_bytes(&bytes, channels), Summary::of_floats(&floats, channels)];
                for summary in &both {
                    assert_eq!([summary.low, summary.high], ends);
                    assert_eq!(summary.nonzero, counted(|&&byte| byte != 0));
                    let bright = counted(|&&byte| byte > 99);
                    assert!(!summary.has_more_than(bright, |value| value > 99.0));
                    assert!(bright == 0 || summary.has_more_than(bright - 1, |value| value > 99.0));
                }
                assert_eq!(both[0].is_blank(), both[1].is_blank());
            }
        }
    }
}
