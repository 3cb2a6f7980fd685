//! Indirection buffers: a map's pixels, sorted into regions whose windows all have the same taps.
//!
//! Away from the border a window has all its taps; near it, some fall on padding. Giving each
//! kind its own table means that no buffer needs a border of zeros and no zero is multiplied.
//! Going backward, a stride leaves each input pixel only some taps, and the same sorting applies.

use std::collections::BTreeMap;

use crate::Result;
use crate::graph::{Slide, Window};
use crate::kernels::Offsets;
use crate::memory::check_available;
use crate::program::Part;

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
    /// The rows that its pixels are in, out of so many. It has none if it holds every pixel.
    rows: Option<(Vec<usize>, usize)>,
    /// The number of its first tap in the window.
    first: usize,
    /// Down and across: its taps, and the steps between them in the map and in the window.
    axes: [(usize, usize, isize); 2],
}

impl Region {
    /// The pixels of the first `images` images.
    pub fn pixels(&self, images: usize) -> &Offsets {
        &self.pixels[..images * self.per_image]
    }

    /// A part's share of those pixels.
    pub fn share(&self, images: usize, part: Part) -> &Offsets {
        let Some((rows, height)) = self.rows.as_ref().filter(|_| part.is_band) else {
            return part.of(self.pixels(images));
        };
        let (band, across) = (part.range(*height), self.per_image / rows.len());
        let [start, end] =
            [band.start, band.end].map(|edge| rows.partition_point(|&row| row < edge));
        &self.pixels[start * across..end * across]
    }

    pub fn tap_count(&self) -> usize {
        self.axes[0].0 * self.axes[1].0
    }

    /// For each tap: its distance from the first place read, and its number in the window.
    pub fn taps(&self) -> impl Iterator<Item = [usize; 2]> {
        let [(height, down, row_step), (width, across, column_step)] = self.axes;
        let cells = (0..height).flat_map(move |y| (0..width).map(move |x| (y, x)));
        cells.map(move |(y, x)| {
            let later = y as isize * row_step + x as isize * column_step;
            [y * down + x * across, self.first.wrapping_add_signed(later)]
        })
    }
}

/// The taps that a position has along one axis: the first, and how many.
type Taps = (usize, usize);

/// From one of a position's taps to its next: the step in the map that is read, and in the window.
fn steps(slide: Slide, direction: Direction) -> (usize, isize) {
    let (mut common, mut rest) = (slide.stride, slide.dilation);
    while rest > 0 {
        (common, rest) = (rest, common % rest);
    }
    match direction {
        Direction::Forward => (slide.dilation, 1),
        Direction::Backward => (slide.dilation / common, -((slide.stride / common) as isize)),
    }
}

/// Positions by their taps, each with the first position that it reads.
fn sort_axis(slide: Slide, direction: Direction) -> BTreeMap<Taps, Vec<[usize; 2]>> {
    let Slide { input, output, kernel, stride, dilation, before } = slide;
    let reads = |own: usize| {
        let first = before.saturating_sub(own * stride).div_ceil(dilation);
        let end = (before + input).saturating_sub(own * stride).div_ceil(dilation).min(kernel);
        (first < end).then(|| ((first, end - first), own * stride + first * dilation - before))
    };
    // An input is read only by taps that leave the same remainder of the stride as it does.
    let (apart, tap_step) = steps(slide, Direction::Backward);
    let period = tap_step.unsigned_abs();
    let mut lowest_taps = BTreeMap::new();
    if direction == Direction::Backward {
        lowest_taps.extend((0..period.min(kernel)).map(|tap| (tap * dilation % stride, tap)));
    }
    let is_read_by = |own: usize| {
        let (place, lowest) = (own + before, *lowest_taps.get(&((own + before) % stride))?);
        let tap =
            lowest + (place / dilation).min(kernel - 1).checked_sub(lowest)? / period * period;
        let first = (place - tap * dilation) / stride;
        (first < output)
            .then(|| ((tap, (tap / period + 1).min((output - first).div_ceil(apart))), first))
    };
    let mut kinds: BTreeMap<Taps, Vec<_>> = BTreeMap::new();
    for own in 0..if direction == Direction::Forward { output } else { input } {
        let found = if direction == Direction::Forward { reads(own) } else { is_read_by(own) };
        let (taps, first) = found.unwrap_or_default();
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
    let [down, across] = [&rows, &columns].map(|kinds| kinds.values().map(Vec::len).sum::<usize>());
    let region = size_of::<Region>() / size_of::<[u32; 2]>();
    check_tables(rows.len() * columns.len() * region + images * down * across)?;

    let read_width = if direction == Direction::Forward { window.x.input } else { window.x.output };
    let [(apart_y, tap_step_y), (apart_x, tap_step_x)] =
        [window.y, window.x].map(|slide| steps(slide, direction));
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
            let axes = [
                (height, apart_y * read_width * read.pixel, tap_step_y * window.x.kernel as isize),
                (width, apart_x * read.pixel, tap_step_x),
            ];
            let first = first_y * window.x.kernel + first_x;
            let per_image = ys.len() * xs.len();
            let rows =
                (per_image < down * across).then(|| (ys.iter().map(|[_, y]| *y).collect(), down));
            regions.push(Region { pixels, per_image, rows, first, axes });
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
