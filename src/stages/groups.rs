//! Grouped convolutions, as a few ordinary ones.
//!
//! Neighbouring groups are merged into a band until its channels and its maps both fill whole
//! slots. A band is an ordinary convolution whose kernel is zero outside its groups' own blocks.

use std::ops::Range;

use super::Convolution;
use super::rearrangement::{Rearrangement, packed_place};
use super::regions::pair;
use crate::Result;
use crate::memory::{LANES, PANEL, PANEL_SLOTS};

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

/// Where each weight of a grouped kernel goes in its bands' kernels.
pub fn regrouping(convolution: &Convolution, bands: &[Band]) -> Result<Rearrangement> {
    let Convolution { window, input, output, groups } = *convolution;
    let (channels, maps) = (input.shape.channels / groups, output.shape.channels / groups);
    let rows = window.taps() * channels;
    let pairs = bands.iter().flat_map(|band| {
        let weights = (0..rows).flat_map(|row| band.maps.clone().map(move |map| (row, map)));
        weights.map(move |(row, map)| {
            let channel = map / maps * channels + row % channels - band.channels.start;
            let band_row = row / channels * band.channels.len() + channel;
            let banded = packed_place(band.rows, band_row, map - band.maps.start);
            pair(packed_place(rows, row, map), band.slots.start * LANES + banded)
        })
    });
    Rearrangement::new(bands[bands.len() - 1].slots.end, rows * output.shape.channels, pairs)
}
