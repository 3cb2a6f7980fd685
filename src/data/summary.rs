//! The figures of one image that its scale is judged by.
//!
//! Every training image is summarised in each call to train, so bytes are read as they are.

use fearless_simd::{f32x8, prelude::*, u8x32};

use super::Pixel;
use crate::simd::Level;

/// One in this many is an exception: a hot pixel in an image, or an odd image in a set.
pub(super) const RARE: usize = 50;
/// A count looks at so many values before it asks whether it has found enough.
const COUNTED_TOGETHER: usize = 256;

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
        let (vectors, rest) = values.as_chunks::<32>();
        let (low, high, nonzero) = vectorized!(Level::new(), simd => {
            let [mut low, mut high] = [u8::MAX, 0].map(|start| u8x32::splat(simd, start));
            let mut nonzero = 0;
            for lanes in vectors {
                let vector = u8x32::load_array(simd, *lanes);
                (low, high) = (vector.min(low), vector.max(high));
                nonzero += 32 - vector.simd_eq(0).to_bitmask().count_ones() as usize;
            }
            // These overlap the last whole vector, which changes neither end.
            if let Some(lanes) = values.last_chunk::<32>() {
                let vector = u8x32::load_array(simd, *lanes);
                let zeros = vector.simd_eq(0).to_bitmask() >> (32 - rest.len());
                let nonzero = nonzero + rest.len() - zeros.count_ones() as usize;
                return (vector.min(low).reduce_min(), vector.max(high).reduce_max(), nonzero);
            }
            rest.iter().fold((u8::MAX, 0, 0), |(low, high, nonzero), &value| {
                (value.min(low), value.max(high), nonzero + usize::from(value != 0))
            })
        });
        let (len, values) = (values.len(), Values::Bytes(values));
        Self {
            values,
            channels,
            len,
            low: low.into(),
            high: high.into(),
            fractional: false,
            nonzero,
        }
    }

    /// Whether more than `limit` of the values pass a test.
    pub fn has_more_than(&self, limit: usize, test: impl Fn(f32) -> bool + Copy) -> bool {
        match self.values {
            Values::Bytes(values) => has_more_than(values, limit, test),
            Values::Floats(values) => has_more_than(values, limit, test),
        }
    }

    /// Whether more than `limit` of the values are at least `bound` from zero.
    pub fn has_more_from(&self, limit: usize, bound: f32) -> bool {
        let (Values::Bytes(values), 0.0..=255.0) = (self.values, bound) else {
            return self.has_more_than(limit, |value| value.abs() >= bound);
        };
        let (vectors, rest) = values.as_chunks::<32>();
        vectorized!(Level::new(), simd => {
            let (bound, mut total) = (bound.ceil() as u8, 0);
            for lanes in vectors {
                total += u8x32::load_array(simd, *lanes).simd_ge(bound).to_bitmask().count_ones() as usize;
                if total > limit {
                    return true;
                }
            }
            total + rest.iter().filter(|&&value| value >= bound).count() > limit
        })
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
        let mut total = 0;
        for run in values.chunks(COUNTED_TOGETHER) {
            total += count(run, test);
            if total > limit {
                return true;
            }
        }
        false
    })
}

#[inline(always)]
fn count<T: Pixel>(values: &[T], test: impl Fn(f32) -> bool) -> usize {
    // Sums of 32 bits fill the vectors as the values do.
    let mut sum = 0u32;
    for value in values {
        sum = sum.wrapping_add(u32::from(test(value.to_f32())));
    }
    sum as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_and_floats_give_the_figures_that_counting_does() {
        let mut random = fastrand::Rng::with_seed(0);
        for pixels in [1, 2, 5, 31, 32, 33, 64, 255, 256, 257, 784, 9000] {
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
                    assert!(!summary.has_more_from(bright, 99.5));
                    assert!(bright == 0 || summary.has_more_from(bright - 1, 99.5));
                    assert!(!summary.has_more_than(bright, |value| value > 99.0));
                    assert!(bright == 0 || summary.has_more_than(bright - 1, |value| value > 99.0));
                }
                assert_eq!(both[0].is_blank(), both[1].is_blank());
            }
        }
    }
}
