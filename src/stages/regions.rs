//! Sorts a map's pixels into regions whose windows all have the same taps.
//!
//! Away from the border a window has all its taps; near it, some fall on padding. Giving each
//! kind its own table means that no buffer needs a border of zeros and no zero is multiplied.
//! Going backward, a stride leaves each input pixel only some taps, and the same sorting applies.

use std::collections::BTreeMap;

use crate::Result;
use crate::kernels::Offsets;
use crate::memory::check_available;
use crate::network::{Slide, Window};

/// Which side of a window is written.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// Each output pixel gathers from inputs.
    Forward,
    /// Each input pixel gathers from the outputs that read it.
    Backward,
}

/// Distances in a buffer, in whatever unit the tables should use.
#[derive(Clone, Copy)]
pub struct Strides {
    pub pixel: usize,
    pub image: usize,
}

/// Pixels that all have the same taps.
pub struct Region {
    /// For each pixel of each image: the first place read, and the place written.
    pixels: Vec<[u32; 2]>,
    per_image: usize,
    /// For each tap: its distance from the first place read, and its number in the window.
    pub taps: Vec<[u32; 2]>,
}

impl Region {
    /// The pixels of the first `images` images.
    pub fn pixels(&self, images: usize) -> &Offsets {
        &self.pixels[..images * self.per_image]
    }
}

/// The taps that a position has along one axis: the first, and how many.
type Taps = (usize, usize);

/// Positions by their taps, each with the first position that it reads.
fn sort_axis(slide: Slide, direction: Direction) -> BTreeMap<Taps, Vec<[usize; 2]>> {
    let Slide { input, output, kernel, stride, before } = slide;
    let mut kinds: BTreeMap<Taps, Vec<_>> = BTreeMap::new();
    for own in 0..if direction == Direction::Forward { output } else { input } {
        let (first, end) = match direction {
            Direction::Forward => (
                (own * stride).saturating_sub(before),
                (own * stride + kernel).saturating_sub(before).min(input),
            ),
            Direction::Backward => (
                (own + before + 1).saturating_sub(kernel).div_ceil(stride),
                ((own + before) / stride + 1).min(output),
            ),
        };
        let (taps, first) = match direction {
            _ if first >= end => ((0, 0), 0),
            Direction::Forward => ((first + before - own * stride, end - first), first),
            Direction::Backward => ((own + before - first * stride, end - first), first),
        };
        kinds.entry(taps).or_default().push([first, own]);
    }
    kinds
}

/// The regions of `images` images. Together they hold each written pixel once.
pub fn regions(
    window: &Window,
    direction: Direction,
    [read, written]: [Strides; 2],
    images: usize,
) -> Result<Vec<Region>> {
    let [rows, columns] = [window.y, window.x].map(|slide| sort_axis(slide, direction));
    let [taps_down, taps_across] =
        [&rows, &columns].map(|kinds| kinds.keys().map(|taps| taps.1).sum::<usize>());
    let [down, across] = [&rows, &columns].map(|kinds| kinds.values().map(Vec::len).sum::<usize>());
    check_tables(taps_down.saturating_mul(taps_across).saturating_add(images * down * across))?;

    let read_width = if direction == Direction::Forward { window.x.input } else { window.x.output };
    let tap = |slide: Slide, first: usize, step: usize| match direction {
        Direction::Forward => first + step,
        Direction::Backward => first - step * slide.stride,
    };
    let mut regions = Vec::new();
    for (&(first_y, height), ys) in &rows {
        for (&(first_x, width), xs) in &columns {
            let mut pixels = Vec::with_capacity(images * ys.len() * xs.len());
            for image in 0..images {
                for [from_y, y] in ys {
                    pixels.extend(xs.iter().map(|[from_x, x]| {
                        pair(
                            image * read.image + (from_y * read_width + from_x) * read.pixel,
                            image * written.image + (y * across + x) * written.pixel,
                        )
                    }));
                }
            }
            let cells = (0..height).flat_map(|y| (0..width).map(move |x| (y, x)));
            let taps = cells.map(|(y, x)| {
                let number =
                    tap(window.y, first_y, y) * window.x.kernel + tap(window.x, first_x, x);
                pair((y * read_width + x) * read.pixel, number)
            });
            regions.push(Region { pixels, per_image: ys.len() * xs.len(), taps: taps.collect() });
        }
    }
    Ok(regions)
}

/// One entry of a table. The network's limits keep offsets within 32 bits.
pub fn pair(first: usize, second: usize) -> [u32; 2] {
    [first, second].map(|offset| u32::try_from(offset).expect("offsets fit 32 bits"))
}

/// Fails if tables of this many entries would not fit in memory.
pub fn check_tables(entries: usize) -> Result<()> {
    check_available(entries.saturating_mul(size_of::<[u32; 2]>()), "a layer's plan")
}
