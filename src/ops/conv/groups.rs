//! Grouped convolutions, as a few ordinary ones.
//!
//! Neighbouring groups are merged into a band until its channels and its maps both fill whole
//! slots. A band is an ordinary convolution whose kernel is zero outside its groups' own blocks.

use std::ops::Range;

use super::repacking::{Repacking, packed_place};
use super::{Convolution, Job};
use crate::Result;
use crate::memory::{LANES, PANEL, PANEL_SLOTS};
use crate::ops::indirection::pair;
use crate::program::Builder;

/// Channels and maps that form one ordinary convolution.
pub struct Band {
    pub channels: Range<usize>,
    pub maps: Range<usize>,
    /// The rows of its packed kernel.
    pub rows: usize,
    /// Where its packed kernel lies.
    pub slots: Range<usize>,
}

/// The bands of a convolution: one, if it has no groups or is depthwise.
pub fn bands(convolution: &Convolution) -> Vec<Band> {
    let Convolution { window, input, output, groups } = *convolution;
    if convolution.is_depthwise() {
        let slots = 0..convolution.weight_slots();
        return vec![Band { channels: 0..1, maps: 0..groups, rows: window.taps(), slots }];
    }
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

impl Job<'_> {
    /// Makes the weights those of the bands, if they differ.
    pub fn regroup(&mut self, b: &mut Builder) -> Result<()> {
        if let Some(regrouping) = regrouping(&self.shapes)? {
            self.repack_kernel(b, "grouped kernel", regrouping);
        }
        Ok(())
    }
}

/// Where each weight goes in the bands' kernels, if it has groups and is not depthwise.
pub(super) fn regrouping(convolution: &Convolution) -> Result<Option<Repacking>> {
    let Convolution { window, input, output, groups } = *convolution;
    if groups == 1 || convolution.is_depthwise() {
        return Ok(None);
    }
    let bands = bands(convolution);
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
    Repacking::new(bands[bands.len() - 1].slots.end, rows * output.shape.channels, pairs).map(Some)
}
