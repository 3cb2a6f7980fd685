//! A network's work as a list of steps on numbered buffers, and what a step is given when it runs.

#[macro_use]
mod operands;

mod batch;
mod builder;
mod cost;
mod feed;
mod layout;
mod options;
mod rows;
mod work;

use std::ops::Range;

pub use batch::{Batch, BatchTargets, LossFunction, Metrics, Ranks};
pub use builder::{Builder, Gradient, Results, Streamed, Tracked, Value};
pub use cost::{CACHE_SLOTS, Cost, fetch_cycles};
pub use feed::{Content, Distort, Feed, mix};
pub use layout::Layout;
pub use operands::{Access, Binary, Operand, Operands, Unary};
pub use options::{Engine, Path, PlanOptions, Profile, cores};
pub use rows::{Reach, Rows};
pub use work::{Part, Work, pieces};

use crate::memory::Slot;

/// A buffer's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BufferId(pub usize);

/// Stands for a buffer that a step can do without. It is always empty.
pub const NONE: BufferId = BufferId(0);

/// What kind of memory a buffer is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    /// Part of the model's parameters, from this slot. Never written.
    Parameters(usize),
    /// Part of the one gradient that all shards share, from this slot.
    Gradients(usize),
    /// Made from the parameters once, by [`Mode::Setup`], and then only read.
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

/// When a step runs, and how its work is divided between threads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// In parts, once for a set of fixed weights.
    Setup,
    /// In parts, at the start of every run, beside the others of its number and after lower ones.
    Prepare(usize),
    /// Once for each shard, before its blocks.
    BeforeImages,
    /// Each shard takes its images block by block through this and its neighbours.
    ByImage,
    /// Once for each shard, after all its blocks.
    AfterImages,
    /// In parts, on the whole batch, as a phase of its own or of its chain.
    InParts,
    /// On the calling thread, between phases.
    Serial,
}

/// Finds a buffer's slots for the step that is running.
pub type Locate<'a, 'm> = &'a dyn Fn(BufferId) -> &'m [Slot];

type Run = Box<dyn Fn(&Work, Locate) + Send + Sync>;

/// One step of a program.
pub struct Step {
    pub label: String,
    pub mode: Mode,
    pub cost: Cost,
    pub scratch: usize,
    /// Every buffer that it touches, besides its scratch.
    pub operands: Vec<Operand>,
    /// An input whose place the output may take, if nothing later reads it.
    pub in_place: Option<[BufferId; 2]>,
    /// How it can work on a band of rows, if it can.
    pub rows: Option<Rows>,
    pub run: Run,
}

impl Step {
    pub fn mode(&mut self, mode: Mode) -> &mut Self {
        self.mode = mode;
        self
    }

    pub fn scratch(&mut self, slots: usize) -> &mut Self {
        self.scratch = slots;
        self
    }

    pub fn in_place(&mut self, input: BufferId, output: BufferId) -> &mut Self {
        // An input that serves twice may be read after its place has been written.
        let serves_once = self.buffers().filter(|&buffer| buffer == input).count() == 1;
        self.in_place = serves_once.then_some([input, output]);
        self
    }

    /// Whether it works on images' maps, and not on weights or totals.
    pub fn works_on_maps(&self) -> bool {
        matches!(self.mode, Mode::ByImage | Mode::InParts)
    }

    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.operands.iter().map(|operand| operand.buffer)
    }
}

/// Buffers and steps, in order.
pub struct Program {
    pub buffers: Vec<BufferSpec>,
    pub steps: Vec<Step>,
    /// Scratch slots for work that follows the steps.
    pub scratch: usize,
}

impl Program {
    pub fn new() -> Self {
        let none = BufferSpec { storage: Storage::Parameters(0), slots: 0, kept: false };
        Self { buffers: vec![none], steps: Vec::new(), scratch: 0 }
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

    /// Adds a step, which goes by image unless the caller goes on to say otherwise.
    ///
    /// `run` gets the `operands` as slots. What it writes must be its own: its block's maps, its
    /// shard's sums, or its part of anything else.
    pub fn step<O: Operands>(
        &mut self,
        label: String,
        cost: Cost,
        operands: O,
        run: impl Fn(&Work, O::Bound<'_>) + Send + Sync + 'static,
    ) -> &mut Step {
        let mut declared = operands.declare();
        declared.retain(|operand| operand.buffer != NONE);
        self.steps.push(Step {
            label,
            mode: Mode::ByImage,
            cost,
            scratch: 0,
            operands: declared,
            in_place: None,
            rows: None,
            run: Box::new(move |work, locate| run(work, operands.bind(locate))),
        });
        self.steps.last_mut().expect("just pushed")
    }
}
