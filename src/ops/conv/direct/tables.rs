//! The indirection buffers of one pass of a direct convolution, and how threads share its work.

use std::borrow::Cow;
use std::ops::Range;

use crate::Result;
use crate::kernels::Offsets;
use crate::memory::{LANES, PANEL, PANEL_SLOTS};
use crate::ops::conv::Convolution;
use crate::ops::conv::groups::GroupBlock;
use crate::ops::indirection::{Region, Strides, check_tables, pair};
use crate::program::{Layout, Part, Work};

/// Pixels that the tables cover; more images than that are taken in turns.
const TABLE_PIXELS: usize = 4096;

/// A thread with fewer pixels than this spends its time fetching weights.
const FEWEST_PIXELS: usize = 18;

/// A large kernel has as many regions as taps. Beyond this many entries in all, the tables of the
/// border are made as they are needed.
const KEPT_ENTRIES: usize = 1 << 20;

pub(super) struct Tables {
    pub regions: Vec<Region>,
    /// For each block of groups: what each tap expands to, and the weights' rows for a tap.
    terms: Vec<(Range<usize>, usize)>,
    /// For each block of groups and region, if it is kept: offsets into the maps read and into the weights.
    depths: Vec<Vec<Option<Vec<[u32; 2]>>>>,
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
    match prefer_columns && !part.is_band && columns >= part.count * PANEL_SLOTS {
        true => (Part::WHOLE, part.lines(columns)),
        false => (part, 0..columns),
    }
}

/// Whether so many `parts` should divide the weights between them, rather than the pixels. That
/// costs more than it seems, since the maps must then pass between cores.
pub(super) fn weights_dominate(shapes: &Convolution, images: usize, parts: usize) -> bool {
    let maps = images * (shapes.input.slots() + shapes.output.slots());
    shapes.weight_slots() > 4 * maps || images * shapes.window.outputs() < FEWEST_PIXELS * parts
}

impl Tables {
    /// `terms(block)` lists what each tap expands to, and `tap_rows(block)` is the weights' rows for a tap.
    pub fn new(
        regions: Vec<Region>,
        group_blocks: &[GroupBlock],
        terms: impl Fn(&GroupBlock) -> Range<usize>,
        tap_rows: impl Fn(&GroupBlock) -> usize,
    ) -> Result<Self> {
        let terms: Vec<_> =
            group_blocks.iter().map(|group| (terms(group), tap_rows(group))).collect();
        let per_tap: usize = terms.iter().map(|(terms, _)| terms.len()).sum();
        let taps = || regions.iter().map(Region::tap_count);
        check_tables(taps().max().unwrap_or(0) * per_tap)?;
        let keeps_all = taps().sum::<usize>() * per_tap <= KEPT_ENTRIES;
        let largest = (0..regions.len()).max_by_key(|&index| regions[index].pixels(1).len());
        let mut tables = Self { regions, terms, depths: Vec::new() };
        let kept = |group, region| {
            (keeps_all || Some(region) == largest).then(|| tables.make_depth(group, region))
        };
        let of_block =
            |group| (0..tables.regions.len()).map(|region| kept(group, region)).collect();
        tables.depths = (0..group_blocks.len()).map(of_block).collect();
        Ok(tables)
    }

    fn make_depth(&self, group: usize, region: usize) -> Vec<[u32; 2]> {
        let ((terms, tap_rows), region) = (&self.terms[group], &self.regions[region]);
        let mut depth = Vec::with_capacity(region.tap_count() * terms.len());
        for [offset, tap] in region.taps() {
            let entry = |(row, term)| pair(offset + term, (tap * tap_rows + row) * PANEL);
            depth.extend(terms.clone().enumerate().map(entry));
        }
        depth
    }

    pub fn depth(&self, group: usize, region: usize) -> Cow<'_, Offsets> {
        let kept = self.depths[group][region].as_deref();
        kept.map_or_else(|| self.make_depth(group, region).into(), Cow::Borrowed)
    }

    /// A block of groups's products: a `part` of the pixels of each region, in runs short enough to stop between, and
    /// their depth.
    pub fn products(
        &self,
        work: &Work,
        group: usize,
        images: usize,
        part: Part,
    ) -> impl Iterator<Item = (&Offsets, Cow<'_, Offsets>)> {
        self.regions.iter().enumerate().flat_map(move |(index, region)| {
            work.until_stopped(region.share(images, part).chunks(TABLE_PIXELS))
                .map(move |pixels| (pixels, self.depth(group, index)))
        })
    }
}
