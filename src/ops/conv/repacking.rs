//! Moves weights between a packed kernel and another layout that an algorithm prefers.

use std::sync::Arc;

use super::Job;
use crate::Result;
use crate::error::ensure;
use crate::graph::TensorId;
use crate::memory::{LANES, PANEL, Slot, floats};
use crate::ops::indirection::check_tables;
use crate::program::{BufferId, Builder, Cost, Mode, Part, Storage, Unary};

operands! {
    struct Contract { sums: Read, dw: Update }
}

/// The float at which a packed kernel of `rows` rows holds a weight.
pub(super) fn packed_place(rows: usize, row: usize, map: usize) -> usize {
    (map / PANEL * rows + row) * PANEL + map % PANEL
}

/// One or more places in the other layout for each weight.
pub struct Repacking {
    places: Vec<[u32; 2]>,
    /// Slots in the other layout.
    pub slots: usize,
}

impl Repacking {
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
        ensure!(slots * LANES <= u32::MAX as usize, "a layer's kernel is too large to repack");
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

impl Repacking {
    /// Lets `fill` add the steps that sum a kernel's gradient in the other layout, and takes that
    /// back to the kernel's own.
    pub(super) fn gradient(
        self: Arc<Self>,
        b: &mut Builder,
        name: &str,
        kernel: TensorId,
        fill: impl FnOnce(&mut Builder, BufferId),
    ) {
        let (dw, sums) =
            (b.parameter_gradient(kernel, false), b.program.buffer(Storage::Sums, self.slots));
        fill(b, sums);
        let step = b.program.step(
            format!("{name} kernel gradient"),
            self.cost(),
            Contract { sums, dw },
            move |_, gradients| {
                self.contract(gradients.sums, gradients.dw);
            },
        );
        step.mode(Mode::AfterImages);
    }
}

impl Job<'_> {
    /// A copy of some weights in another layout.
    pub(super) fn repack(
        &mut self,
        b: &mut Builder,
        what: &str,
        from: BufferId,
        how: Arc<Repacking>,
    ) -> BufferId {
        let (mode, storage) = self.next_derivation();
        let to = b.program.buffer(storage, how.slots);
        let step = b.program.step(
            format!("{} {what}", self.name),
            how.cost(),
            Unary { from, to },
            move |work, weights| {
                how.expand(work.part, weights.from, weights.to);
            },
        );
        step.mode(mode);
        to
    }

    pub(super) fn repack_kernel(&mut self, b: &mut Builder, what: &str, how: Repacking) {
        let how = Arc::new(how);
        self.weights = self.repack(b, what, self.weights, how.clone());
        self.repacked = Some(how);
    }

    /// If the kernel learns, lets `fill` add the steps that write its gradient, laid out like
    /// `weights`. Only a kernel that is not repacked can have one that is `shared`.
    pub fn kernel_gradient(
        &self,
        b: &mut Builder,
        shared: bool,
        fill: impl FnOnce(&mut Builder, BufferId),
    ) {
        match (self.learned, &self.repacked) {
            (Some(kernel), Some(how)) => how.clone().gradient(b, self.name, kernel, fill),
            (Some(kernel), None) => {
                let dw = b.parameter_gradient(kernel, shared);
                fill(b, dw);
            }
            (None, _) => {}
        }
    }
}
