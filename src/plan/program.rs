//! A network's work as a list of operations on numbered buffers.

use std::ops::Range;

use super::execute::Task;
use crate::memory::Slot;
use crate::stages::Cost;

/// A buffer's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferId(pub usize);

/// Stands for a buffer that an operation can do without. It is always empty.
pub const NONE: BufferId = BufferId(0);

/// What kind of memory a buffer is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    /// Part of the model's parameters, from this slot. Never written.
    Parameters(usize),
    /// Part of the one gradient that all shards share, from this slot.
    Gradients(usize),
    /// Made from the parameters once, by [`Spread::Setup`], and then only read.
    Derived,
    /// One for the whole batch. It starts as zeros and keeps its content between runs.
    Shared,
    /// So many slots for each image.
    Maps,
    /// One for each shard, holding anything at first.
    Own,
    /// One for each shard, cleared before the first phase that uses it.
    Sums,
}

/// A buffer before it has a place.
#[derive(Clone, Debug)]
pub struct BufferSpec {
    pub storage: Storage,
    pub slots: usize,
    /// Read after the last phase.
    pub kept: bool,
}

/// When an operation runs, and how its work is divided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spread {
    /// In parts, once for a set of fixed weights.
    Setup,
    /// In parts, at the start of every run, beside the others of its kind.
    Rearrange,
    /// The same, but after those.
    Prepare,
    /// Once for each shard, before its blocks.
    BeforeImages,
    /// Each shard takes its images block by block through this and its neighbours.
    Images,
    /// Once for each shard, after all its blocks.
    AfterImages,
    /// In parts, on the whole batch, as a phase of its own.
    Parts,
    /// On the calling thread, between phases.
    Once,
}

/// One step of a program.
pub struct Op {
    pub label: String,
    pub spread: Spread,
    pub cost: Cost,
    pub scratch: usize,
    pub buffers: Vec<BufferId>,
    /// An input whose place the output may take, if nothing later reads it.
    pub in_place: Option<[BufferId; 2]>,
    pub run: Box<dyn Fn(&Task) + Send + Sync>,
}

impl Op {
    pub fn spread(&mut self, spread: Spread) -> &mut Self {
        self.spread = spread;
        self
    }

    pub fn scratch(&mut self, slots: usize) -> &mut Self {
        self.scratch = slots;
        self
    }

    pub fn in_place(&mut self, input: BufferId, output: BufferId) -> &mut Self {
        self.in_place = Some([input, output]);
        self
    }
}

/// Buffers and operations, in order.
pub struct Program {
    pub buffers: Vec<BufferSpec>,
    pub ops: Vec<Op>,
    /// Scratch slots for work that follows the operations.
    pub scratch: usize,
}

impl Program {
    pub fn new() -> Self {
        let none = BufferSpec { storage: Storage::Parameters(0), slots: 0, kept: false };
        Self { buffers: vec![none], ops: Vec::new(), scratch: 0 }
    }

    pub fn buffer(&mut self, storage: Storage, slots: usize) -> BufferId {
        self.buffers.push(BufferSpec { storage, slots, kept: false });
        BufferId(self.buffers.len() - 1)
    }

    /// A buffer over `slots` of the parameters or of the shared gradient.
    pub fn view(&mut self, storage: fn(usize) -> Storage, slots: Range<usize>) -> BufferId {
        self.buffer(storage(slots.start), slots.len())
    }

    /// Makes a buffer readable after the last phase.
    pub fn keep(&mut self, id: BufferId) -> BufferId {
        self.buffers[id.0].kept = true;
        id
    }

    /// Adds an operation, spread by images unless the caller goes on to say otherwise.
    ///
    /// `run` gets the `buffers` as slots. What it writes must be its own: its block's maps, its
    /// shard's sums, or its part of anything else.
    pub fn op<const N: usize>(
        &mut self,
        label: String,
        cost: Cost,
        buffers: [BufferId; N],
        run: impl Fn(&Task, [&[Slot]; N]) + Send + Sync + 'static,
    ) -> &mut Op {
        self.ops.push(Op {
            label,
            spread: Spread::Images,
            cost,
            scratch: 0,
            buffers: buffers.to_vec(),
            in_place: None,
            run: Box::new(move |task| run(task, buffers.map(|id| task.slots(id)))),
        });
        self.ops.last_mut().expect("just pushed")
    }
}
