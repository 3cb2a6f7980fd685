//! Moves weights between a packed kernel and another layout that an algorithm prefers.

use super::regions::check_tables;
use super::{Cost, Part};
use crate::Result;
use crate::error::ensure;
use crate::memory::{LANES, PANEL, Slot, floats};

/// The float at which a packed kernel of `rows` rows holds a weight.
pub(super) fn packed_place(rows: usize, row: usize, map: usize) -> usize {
    (map / PANEL * rows + row) * PANEL + map % PANEL
}

/// One or more places in the other layout for each weight.
pub struct Rearrangement {
    places: Vec<[u32; 2]>,
    /// Slots in the other layout.
    pub slots: usize,
}

impl Rearrangement {
    /// Cycles to move one weight.
    pub const CYCLES: usize = 3;

    /// The cost of moving them all.
    pub fn cost(&self) -> Cost {
        Cost::per_call(Self::CYCLES * self.places.len())
    }

    /// From `count` pairs of places: in the packed kernel, and in the other layout.
    pub(super) fn new(
        slots: usize,
        count: usize,
        pairs: impl Iterator<Item = [u32; 2]>,
    ) -> Result<Self> {
        ensure!(slots * LANES <= u32::MAX as usize, "a layer's kernel is too large to rearrange");
        check_tables(count)?;
        let mut places = Vec::with_capacity(count);
        places.extend(pairs);
        Ok(Self { places, slots })
    }

    /// Copies a part of the weights to the other layout, whose remaining places must be zero.
    pub fn expand(&self, part: Part, packed: &[Slot], other: &[Slot]) {
        let (packed, other) = (floats(packed), floats(other));
        for &[from, to] in part.of(&self.places) {
            other[to as usize].set(packed[from as usize].get());
        }
    }

    /// Adds to the packed kernel's gradient from the other layout's.
    pub fn contract(&self, other: &[Slot], packed: &[Slot]) {
        let (packed, other) = (floats(packed), floats(other));
        for &[to, from] in &self.places {
            packed[to as usize].update(|sum| sum + other[from as usize].get());
        }
    }
}
