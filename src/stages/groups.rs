//! Grouped convolutions, as a few ordinary ones.
//!
//! Neighbouring groups are merged into a band until its channels and its maps both fill whole
//! slots. A band is an ordinary convolution whose kernel is zero outside its groups' own blocks.

use std::ops::Range;

use super::Convolution;
use super::regions::{check_tables, pair};
use crate::Result;
use crate::memory::{LANES, PANEL, PANEL_SLOTS, Slot, floats};

/// Channels and maps that form one ordinary convolution.
pub struct Band {
    pub channels: Range<usize>,
    pub maps: Range<usize>,
    /// The rows of its packed kernel.
    pub rows: usize,
    /// Where its packed kernel lies.
    pub slots: Range<usize>,
}

/// The bands of a convolution: one, if it has no groups.
pub fn bands(convolution: &Convolution) -> Vec<Band> {
    let Convolution { window, input, output, groups } = *convolution;
    let (channels, maps) = (input.shape.channels / groups, output.shape.channels / groups);
    let fills_slots = |merged: &usize| {
        (merged * channels).is_multiple_of(LANES) && (merged * maps).is_multiple_of(LANES)
    };
    let merged = (1..LANES).find(fills_slots).unwrap_or(LANES);
    let mut end = 0;
    let band = |first: usize| {
        let last = groups.min(first + merged);
        let rows = window.taps() * (last - first) * channels;
        let start = end;
        end += ((last - first) * maps).div_ceil(PANEL) * rows * PANEL_SLOTS;
        Band {
            channels: first * channels..last * channels,
            maps: first * maps..last * maps,
            rows,
            slots: start..end,
        }
    };
    (0..groups).step_by(merged).map(band).collect()
}

/// Moves weights between a grouped kernel and its bands' kernels.
pub struct Regrouping {
    /// Each weight's place in the former and in the latter.
    places: Vec<[u32; 2]>,
    /// Slots in all the bands' kernels.
    pub slots: usize,
}

impl Regrouping {
    pub(super) fn new(convolution: &Convolution) -> Result<Self> {
        let Convolution { window, input, output, groups } = *convolution;
        let (channels, maps) = (input.shape.channels / groups, output.shape.channels / groups);
        let place =
            |rows: usize, row: usize, map: usize| (map / PANEL * rows + row) * PANEL + map % PANEL;
        let rows = window.taps() * channels;
        let bands = bands(convolution);
        let slots = bands[bands.len() - 1].slots.end;
        crate::error::ensure!(slots * LANES <= u32::MAX as usize, "a grouped layer is too large");
        check_tables(rows * output.shape.channels)?;
        let mut places = Vec::with_capacity(rows * output.shape.channels);
        for band in &bands {
            for row in 0..rows {
                places.extend(band.maps.clone().map(|map| {
                    let channel = map / maps * channels + row % channels - band.channels.start;
                    let band_row = row / channels * band.channels.len() + channel;
                    let banded = place(band.rows, band_row, map - band.maps.start);
                    pair(place(rows, row, map), band.slots.start * LANES + banded)
                }));
            }
        }
        Ok(Self { places, slots })
    }

    /// Copies a part of the weights into the bands' kernels, whose other places must be zero.
    pub fn expand(&self, part: super::Part, grouped: &[Slot], banded: &[Slot]) {
        let (grouped, banded) = (floats(grouped), floats(banded));
        for &[from, to] in part.of(&self.places) {
            banded[to as usize].set(grouped[from as usize].get());
        }
    }

    /// Picks the weights' gradient out of the bands'.
    pub fn contract(&self, banded: &[Slot], grouped: &[Slot]) {
        let (grouped, banded) = (floats(grouped), floats(banded));
        for &[to, from] in &self.places {
            grouped[to as usize].set(banded[from as usize].get());
        }
    }
}
