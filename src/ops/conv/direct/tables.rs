//! The indirection buffers of one pass of a direct convolution, and how threads share its work.

use std::ops::Range;

use crate::Result;
use crate::kernels::Offsets;
use crate::memory::{LANES, PANEL, PANEL_SLOTS};
use crate::ops::conv::Convolution;
use crate::ops::conv::groups::Band;
use crate::ops::indirection::{Region, Strides, check_tables, pair};
use crate::program::{Layout, Part, Work};

/// Pixels that the tables cover; more images than that are taken in turns.
const TABLE_PIXELS: usize = 4096;

pub(super) struct Tables {
    pub regions: Vec<Region>,
    /// For each band and region: offsets into the maps read and into the weights.
    pub depths: Vec<Vec<Vec<[u32; 2]>>>,
}

pub(super) fn strides(layout: Layout) -> Strides {
    Strides { pixel: layout.pitch, image: layout.slots() * LANES }
}

/// How many of `images` the tables should cover.
pub(super) fn turn(shapes: &Convolution, images: usize) -> usize {
    let reach = u32::MAX as usize / LANES / shapes.input.slots().max(shapes.output.slots());
    (TABLE_PIXELS / shapes.window.outputs()).min(images).min(reach).max(1)
}

/// A part's share of the rows and its `columns`. The columns are divided if `prefer_columns` and
/// each part gets some, and otherwise the rows.
pub(super) fn share(part: Part, columns: usize, prefer_columns: bool) -> (Part, Range<usize>) {
    match prefer_columns && columns >= part.count * PANEL_SLOTS {
        true => (Part::WHOLE, part.lines(columns)),
        false => (part, 0..columns),
    }
}

/// Whether threads should divide the weights between them, rather than the pixels.
pub(super) fn weights_dominate(shapes: &Convolution, images: usize) -> bool {
    shapes.weight_slots() > images * shapes.input.slots()
}

impl Tables {
    /// `terms(band)` lists what each tap expands to, and `tap_rows(band)` is the weights' rows for a tap.
    pub fn new(
        regions: Vec<Region>,
        bands: &[Band],
        terms: impl Fn(&Band) -> Range<usize>,
        tap_rows: impl Fn(&Band) -> usize,
    ) -> Result<Self> {
        let taps: usize = regions.iter().map(|region| region.taps.len()).sum();
        check_tables(taps * bands.iter().map(|band| terms(band).len()).sum::<usize>())?;
        let depth = |band: &Band, region: &Region| {
            let mut depth = Vec::with_capacity(region.taps.len() * terms(band).len());
            for &[offset, tap] in &region.taps {
                depth.extend(terms(band).enumerate().map(|(row, term)| {
                    pair(offset as usize + term, (tap as usize * tap_rows(band) + row) * PANEL)
                }));
            }
            depth
        };
        let depths =
            bands.iter().map(|band| regions.iter().map(|region| depth(band, region)).collect());
        Ok(Self { depths: depths.collect(), regions })
    }

    /// A band's products: the pixels of each region, in runs short enough to stop between, and
    /// their depth.
    pub fn products(
        &self,
        work: &Work,
        band: usize,
        images: usize,
    ) -> impl Iterator<Item = [&Offsets; 2]> {
        self.regions.iter().zip(&self.depths[band]).flat_map(move |(region, depth)| {
            work.until_stopped(region.pixels(images).chunks(TABLE_PIXELS))
                .map(|pixels| [pixels, depth.as_slice()])
        })
    }
}
