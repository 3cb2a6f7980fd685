//! The figures of one image that its scale is judged by.
//!
//! Every training image is summarised in each call to train, so values are read where they lie,
//! in their own type, and a count ends as soon as its answer is known.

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

/// The values to count.
#[derive(Clone, Copy)]
pub(super) enum Test {
    /// At least this far from zero.
    Reaches(f32),
    /// Further than this from zero.
    Exceeds(f32),
    Below(f32),
    Not(f32),
}

pub(super) struct Summary<'a> {
    values: &'a dyn Values,
    channels: usize,
    pub len: usize,
    pub low: f32,
    pub high: f32,
    pub fractional: bool,
    pub nonzero: usize,
}

impl<'a> Summary<'a> {
    pub fn new<T: Pixel>(values: &'a &[T], channels: usize) -> Self {
        let (low, high, fractional, nonzero) = match T::as_bytes(values) {
            Some(bytes) => scan_bytes(bytes),
            None => scan(values),
        };
        Self { values, channels, len: values.len(), low, high, fractional, nonzero }
    }

    /// Whether more than `limit` of the values pass a test.
    pub fn has_more_than(&self, limit: usize, test: Test) -> bool {
        self.values.has_more_than(limit, test)
    }

    pub fn peak(&self) -> f32 {
        self.high.max(-self.low)
    }

    /// Whether it is all of one colour, but for a hot pixel or two.
    pub fn is_blank(&self) -> bool {
        let hot = hot_pixels(self.len).min(2);
        self.nonzero <= hot
            || self.low != 0.0 && !self.has_more_than(hot, Test::Not(self.low))
            || self.channels > 1 && self.values.repeat_after(self.channels)
    }
}

/// Values of any type.
trait Values {
    fn has_more_than(&self, limit: usize, test: Test) -> bool;
    fn repeat_after(&self, period: usize) -> bool;
}

impl<T: Pixel> Values for &[T] {
    fn has_more_than(&self, limit: usize, test: Test) -> bool {
        match (test, T::as_bytes(self)) {
            (Test::Reaches(bound @ 0.0..=255.0), Some(bytes)) => {
                more_bytes_reach(bytes, limit, bound.ceil() as u8)
            }
            (Test::Reaches(bound), _) => more_pass(self, limit, move |x| x.abs() >= bound),
            (Test::Exceeds(bound), _) => more_pass(self, limit, move |x| x.abs() > bound),
            (Test::Below(bound), _) => more_pass(self, limit, move |x| x < bound),
            // The first few values nearly always settle this one.
            (Test::Not(value), _) => {
                self.iter().filter(|x| x.to_f32() != value).nth(limit).is_some()
            }
        }
    }

    fn repeat_after(&self, period: usize) -> bool {
        let mut pairs = self.iter().zip(&self[period..]);
        self.len() > period && pairs.all(|(a, b)| a.to_f32() == b.to_f32())
    }
}

/// The lowest and the highest value, whether any has a fraction, and how many are not zero.
fn scan<T: Pixel>(values: &[T]) -> (f32, f32, bool, usize) {
    let (vectors, rest) = values.as_chunks::<8>();
    let (mut low, mut high, mut fractional, mut zeros) = vectorized!(Level::new(), simd => {
        let [mut low, mut high, mut fraction] =
            [f32::MAX, f32::MIN, 0.0].map(|start| f32x8::splat(simd, start));
        let mut zeros = 0;
        for lanes in vectors {
            let mut floats = [0.0; 8];
            for lane in 0..8 {
                floats[lane] = lanes[lane].to_f32();
            }
            let vector = f32x8::load_array(simd, floats);
            (low, high) = (vector.min(low), vector.max(high));
            fraction = (vector - vector.floor()).max(fraction);
            zeros += vector.simd_eq(0.0).to_bitmask().count_ones() as usize;
        }
        (low.reduce_min(), high.reduce_max(), fraction.reduce_max() > 0.0, zeros)
    });
    for value in rest.iter().map(|value| value.to_f32()) {
        (low, high) = (low.min(value), high.max(value));
        fractional |= value.fract() != 0.0;
        zeros += usize::from(value == 0.0);
    }
    (low, high, fractional, values.len() - zeros)
}

/// The same, 32 values at a time.
fn scan_bytes(values: &[u8]) -> (f32, f32, bool, usize) {
    let (vectors, rest) = values.as_chunks::<32>();
    let Some(&last) = values.last_chunk::<32>() else { return scan(values) };
    vectorized!(Level::new(), simd => {
        // These overlap the last whole vector, so only the zeros in the rest are counted.
        let last = u8x32::load_array(simd, last);
        let mut zeros = (last.simd_eq(0).to_bitmask() >> (32 - rest.len())).count_ones() as usize;
        let (mut low, mut high) = (last, last);
        for lanes in vectors {
            let vector = u8x32::load_array(simd, *lanes);
            (low, high) = (vector.min(low), vector.max(high));
            zeros += vector.simd_eq(0).to_bitmask().count_ones() as usize;
        }
        (low.reduce_min().into(), high.reduce_max().into(), false, values.len() - zeros)
    })
}

fn more_pass<T: Pixel>(values: &[T], limit: usize, test: impl Fn(f32) -> bool) -> bool {
    vectorized!(Level::new(), _ => {
        let mut total = 0;
        for run in values.chunks(COUNTED_TOGETHER) {
            // Sums of 32 bits fill the vectors as the values do.
            let mut count = 0u32;
            for value in run {
                count += u32::from(test(value.to_f32()));
            }
            total += count as usize;
            if total > limit {
                return true;
            }
        }
        false
    })
}

fn more_bytes_reach(values: &[u8], limit: usize, bound: u8) -> bool {
    let (vectors, rest) = values.as_chunks::<32>();
    vectorized!(Level::new(), simd => {
        let mut total = 0;
        for lanes in vectors {
            let passed = u8x32::load_array(simd, *lanes).simd_ge(bound);
            total += passed.to_bitmask().count_ones() as usize;
            if total > limit {
                return true;
            }
        }
        total + rest.iter().filter(|&&value| value >= bound).count() > limit
    })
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
                let slices = (&bytes[..], &floats[..]);
                let both = [Summary::new(&slices.0, channels), Summary::new(&slices.1, channels)];
                for summary in &both {
                    assert_eq!([summary.low, summary.high], ends);
                    assert_eq!(summary.nonzero, counted(|&&byte| byte != 0));
                    for (test, count) in [
                        (Test::Reaches(99.5), counted(|&&byte| byte > 99)),
                        (Test::Reaches(7.0), counted(|&&byte| byte >= 7)),
                        (Test::Exceeds(7.0), counted(|&&byte| byte > 7)),
                        (Test::Below(7.0), counted(|&&byte| byte < 7)),
                        (Test::Not(7.0), counted(|&&byte| byte != 7)),
                    ] {
                        assert!(!summary.has_more_than(count, test));
                        assert!(count == 0 || summary.has_more_than(count - 1, test));
                    }
                }
                assert_eq!(both[0].is_blank(), both[1].is_blank());
            }
        }
    }
}
