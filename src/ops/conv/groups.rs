//! Grouped convolutions, as a few ordinary ones.
//!
//! Neighbouring groups are merged into a block until its channels and its maps both fill whole
//! slots. A block is an ordinary convolution whose kernel is zero between different groups.

use std::ops::Range;

use super::repacking::{Repacking, packed_place};
use super::{Convolution, Job};
use crate::Result;
use crate::memory::{LANES, PANEL, PANEL_SLOTS};
use crate::ops::indirection::pair;
use crate::program::Builder;

/// Channels and maps that form one ordinary convolution.
pub struct GroupBlock {
    pub channels: Range<usize>,
    pub maps: Range<usize>,
    /// The rows of its packed kernel.
    pub rows: usize,
    /// Where its packed kernel lies.
    pub slots: Range<usize>,
}

/// A convolution's blocks: one, if it has no groups or is depthwise.
pub fn group_blocks(convolution: &Convolution) -> Vec<GroupBlock> {
    let Convolution { window, input, output, groups } = *convolution;
    if convolution.is_depthwise() {
        let slots = 0..convolution.weight_slots();
        return vec![GroupBlock { channels: 0..1, maps: 0..groups, rows: window.taps(), slots }];
    }
    let (channels, maps) = (input.shape.channels / groups, output.shape.channels / groups);
    let fills_slots = |merged: &usize| {
        (merged * channels).is_multiple_of(LANES) && (merged * maps).is_multiple_of(LANES)
    };
    let merged = (1..LANES).find(fills_slots).unwrap_or(LANES);
    let mut end = 0;
    let group = |first: usize| {
        let last = groups.min(first + merged);
        let rows = window.taps() * (last - first) * channels;
        let start = end;
        end += ((last - first) * maps).div_ceil(PANEL) * rows * PANEL_SLOTS;
        GroupBlock {
            channels: first * channels..last * channels,
            maps: first * maps..last * maps,
            rows,
            slots: start..end,
        }
    };
    (0..groups).step_by(merged).map(group).collect()
}

/// The same convolution as equal blocks that are at least a panel wide, or else as one block.
/// Winograd's products are too shallow in narrower ones.
pub fn widened(convolution: Convolution) -> Convolution {
    let Convolution { input, output, groups, .. } = convolution;
    let is_wide = |blocks: &usize| {
        let widths = [input, output].map(|maps| maps.shape.channels / blocks);
        groups.is_multiple_of(*blocks)
            && widths.iter().all(|width| *width >= PANEL && width.is_multiple_of(LANES))
    };
    Convolution { groups: (2..=groups).rfind(is_wide).unwrap_or(1), ..convolution }
}

impl Job<'_> {
    /// Lays the weights out for the blocks of `merged`: its own shapes, or those [`widened`].
    pub fn regroup(&mut self, b: &mut Builder, merged: &Convolution) -> Result<()> {
        if let Some(regrouping) = regrouping(&self.shapes, merged)? {
            self.repack_kernel(b, "grouped kernel", regrouping);
        }
        Ok(())
    }
}

/// Where each weight goes in the kernels of `merged`'s blocks, unless it is there already.
pub(super) fn regrouping(
    convolution: &Convolution,
    merged: &Convolution,
) -> Result<Option<Repacking>> {
    let Convolution { window, input, output, groups } = *convolution;
    let (channels, maps) = (input.shape.channels / groups, output.shape.channels / groups);
    let group_blocks = group_blocks(merged);
    let fills_panels = group_blocks.len() == groups && maps.is_multiple_of(PANEL);
    if groups == 1 || merged.is_depthwise() || fills_panels {
        return Ok(None);
    }
    let rows = window.taps() * channels;
    let pairs = group_blocks.iter().flat_map(|group| {
        let weights = (0..rows).flat_map(|row| group.maps.clone().map(move |map| (row, map)));
        weights.map(move |(row, map)| {
            let channel = map / maps * channels + row % channels - group.channels.start;
            let block_row = row / channels * group.channels.len() + channel;
            let place = packed_place(group.rows, block_row, map - group.maps.start);
            pair(packed_place(rows, row, map), group.slots.start * LANES + place)
        })
    });
    Repacking::new(
        group_blocks[group_blocks.len() - 1].slots.end,
        rows * output.shape.channels,
        pairs,
    )
    .map(Some)
}
