//! What an operator is given to add its steps to a program.
//!
//! An operator adds its forward steps at once, and records on a tape how to add those of its
//! backward pass. The tape is then played in reverse.

use std::rc::Rc;

use super::{
    Binary, BufferId, Cost, Engine, Layout, Mode, NONE, Path, PlanOptions, Program, Storage, Work,
};
use crate::Result;
use crate::graph::{Nonlinearity, Statistics, Tensor, TensorId};
use crate::kernels::elementwise::add;
use crate::memory::Slot;

/// With fewer images than threads, a step is divided only if it has this many cycles.
const SPLIT_CYCLES: usize = 12_000;

/// Maps, and where their gradient is tracked if anything needs it.
#[derive(Clone, Copy)]
pub struct Value {
    pub buffer: BufferId,
    pub layout: Layout,
    tape_entry: Option<usize>,
    rematerializer: Option<usize>,
}

impl Value {
    pub fn needs_gradient(&self) -> bool {
        self.tape_entry.is_some()
    }

    /// The same slots, seen in another layout.
    pub fn viewed_as(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }
}

/// Where a plan leaves a tensor's gradient.
#[derive(Clone, Copy)]
pub struct Gradient {
    pub tensor: TensorId,
    /// Each shard's own sums; `None` if it is written straight to the shared gradient.
    pub sums: Option<BufferId>,
}

type Stream = Box<dyn Fn(&Work, [&[Slot]; 2], &mut dyn FnMut(usize, &[Slot])) + Send + Sync>;

/// A dense layer's weight gradient that is computed only during the update, which uses each piece
/// while it is in cache. It never passes through memory, where a large one spends most of its time.
pub struct Streamed {
    pub tensor: TensorId,
    /// The layer's input and the gradient at its output.
    pub maps: [BufferId; 2],
    /// Hands over its part of the gradient piece by piece, with each piece's first slot.
    pub stream: Stream,
}

/// A batch norm whose running statistics follow the batches'.
pub struct Tracked {
    pub statistics: Statistics,
    /// Starts with a row of the batch's means, and one of its unbiased variances.
    pub batch: BufferId,
}

/// What a program leaves for the update.
#[derive(Default)]
pub struct Results {
    pub gradients: Vec<Gradient>,
    pub streamed: Vec<Streamed>,
    pub tracked: Vec<Tracked>,
}

/// Adds a backward pass, given the gradient at the output.
type Backward<'a> = Box<dyn FnOnce(&mut Builder<'a>, BufferId) -> Result<()> + 'a>;
type Rematerializer<'a> = Rc<dyn Fn(&mut Builder<'a>) -> BufferId + 'a>;

pub struct Builder<'a> {
    pub tensors: &'a [Tensor],
    pub options: &'a PlanOptions,
    pub engine: &'a Engine,
    pub shards: usize,
    /// Whether the network is large enough to repay dividing one image between threads.
    pub divides_images: bool,
    /// Whether one image's maps have left the cache by the backward pass.
    pub outgrows_cache: bool,
    pub program: Program,
    pub results: Results,
    /// For each tracked value: the gradient gathered at it so far, and how to pass that on.
    tape: Vec<(Option<BufferId>, Option<Backward<'a>>)>,
    /// Each with the number of steps that it adds.
    rematerializers: Vec<(usize, Rematerializer<'a>)>,
}

impl<'a> Builder<'a> {
    pub fn new(
        tensors: &'a [Tensor],
        options: &'a PlanOptions,
        engine: &'a Engine,
        shards: usize,
    ) -> Self {
        let (program, divides_images, outgrows_cache) = (Program::new(), false, false);
        let (results, tape, rematerializers) = Default::default();
        Self {
            tensors,
            options,
            engine,
            shards,
            divides_images,
            outgrows_cache,
            program,
            results,
            tape,
            rematerializers,
        }
    }

    pub fn maps(&mut self, layout: Layout) -> BufferId {
        self.program.buffer(Storage::Maps, layout.slots())
    }

    /// A tensor's buffer, or none.
    pub fn parameter(&mut self, tensor: impl Into<Option<TensorId>>) -> BufferId {
        let slots = tensor.into().map(|tensor| self.tensors[tensor].slots());
        slots.map_or(NONE, |slots| self.program.view(Storage::Parameters, slots))
    }

    /// The tensor, if there is one and its gradient is wanted.
    pub fn learned(&self, tensor: impl Into<Option<TensorId>>) -> Option<TensorId> {
        tensor.into().filter(|&id| {
            self.tensors[id].learned
                && self.options.learning.get(self.tensors[id].layer) == Some(&true)
        })
    }

    /// The buffer for a tensor's gradient, if that is wanted: each shard's own, or the one that
    /// they share.
    pub fn parameter_gradient(
        &mut self,
        tensor: impl Into<Option<TensorId>>,
        shared: bool,
    ) -> BufferId {
        let Some(tensor) = self.learned(tensor) else { return NONE };
        if let Some(earlier) =
            self.results.gradients.iter().find(|gradient| gradient.tensor == tensor)
        {
            return earlier.sums.expect("only one step writes a shared gradient");
        }
        let slots = self.tensors[tensor].slots();
        let buffer = match shared {
            true => self.program.view(Storage::Gradients, slots),
            false => self.program.buffer(Storage::Sums, slots.len()),
        };
        self.results.gradients.push(Gradient { tensor, sums: (!shared).then_some(buffer) });
        self.program.keep(buffer)
    }

    /// A buffer for the gradient at a value, if that is needed.
    pub fn input_gradient(&mut self, x: Value) -> BufferId {
        if x.needs_gradient() { self.maps(x.layout) } else { NONE }
    }

    /// Whether there are too few images to keep the threads busy.
    pub fn has_few_images(&self) -> bool {
        // A training step in parts loses more of its cache, so it must gain more threads.
        match self.options.learning.is_empty() {
            true => self.options.batch < self.shards,
            false => 3 * self.options.batch <= 2 * self.shards,
        }
    }

    /// The mode of a step that can work in parts. With fewer images than threads, one that is
    /// large enough is divided between them.
    pub fn mode_for(&self, cost: Cost) -> Mode {
        let large = self.divides_images && cost.of(self.options.batch) > SPLIT_CYCLES;
        if self.has_few_images() && (large || self.engine.forces(Path::Split)) {
            Mode::InParts
        } else {
            Mode::ByImage
        }
    }

    /// The same for a step that goes pixel by pixel. However small, it is divided as its neighbours
    /// are, since it can join their phase.
    pub fn mode_by_pixels(&self, layout: Layout) -> Mode {
        let has_pixels = layout.shape.pixels() >= 2 * self.shards;
        self.mode_for(Cost::per_image(if has_pixels { SPLIT_CYCLES + 1 } else { layout.slots() }))
    }

    /// A value whose gradient, if `needed`, `backward` passes on.
    pub fn record(
        &mut self,
        buffer: BufferId,
        layout: Layout,
        needed: bool,
        backward: impl FnOnce(&mut Self, BufferId) -> Result<()> + 'a,
    ) -> Value {
        if needed {
            self.tape.push((None, Some(Box::new(backward))));
        }
        Value {
            buffer,
            layout,
            tape_entry: needed.then(|| self.tape.len() - 1),
            rematerializer: None,
        }
    }

    /// Adds steps after the backward passes of all that is recorded from now on.
    pub fn after_backward(&mut self, add: impl FnOnce(&mut Self) + 'a) {
        let backward = |b: &mut Self, _| {
            add(b);
            Ok(())
        };
        self.tape.push((Some(NONE), Some(Box::new(backward))));
    }

    /// Says how to compute a value again in so many `steps`, where that is quicker than keeping it in memory for
    /// the whole batch.
    pub fn rematerializable(
        &mut self,
        x: Value,
        steps: usize,
        again: impl Fn(&mut Self) -> BufferId + 'a,
    ) -> Value {
        self.rematerializers.push((steps, Rc::new(again)));
        Value { rematerializer: Some(self.rematerializers.len() - 1), ..x }
    }

    pub fn steps_to_recompute(&self, x: Value) -> usize {
        x.rematerializer.map_or(0, |index| self.rematerializers[index].0)
    }

    /// A value's buffer, for a backward pass that goes by image.
    pub fn saved(&mut self, x: Value) -> BufferId {
        x.rematerializer.map_or(x.buffer, |index| self.rematerializers[index].1.clone()(self))
    }

    pub fn gradient_at(&self, value: Value) -> Option<BufferId> {
        self.tape[value.tape_entry?].0
    }

    /// Takes over the gradient gathered at a value so far, for a step that adds its own to it.
    pub fn take_gradient(&mut self, value: Value) -> BufferId {
        value.tape_entry.and_then(|index| self.tape[index].0.take()).unwrap_or(NONE)
    }

    /// Adds to the gradient at a value, if that is needed.
    pub fn pass_back(&mut self, name: &str, to: Value, mut gradient: BufferId) {
        let Some(index) = to.tape_entry else { return };
        if let Some(earlier) = self.tape[index].0 {
            let operands = Binary { a: gradient, b: earlier, y: self.maps(to.layout) };
            let (label, cost) =
                (format!("{name} add gradients"), Cost::per_image(2 * to.layout.slots()));
            let mode = self.mode_by_pixels(to.layout);
            let step = self.program.step(label, cost, operands, |work, Binary { a, b, y }| {
                add(work.level, Nonlinearity::NONE, work.share(a), work.share(b), work.share(y));
            });
            step.in_place(operands.a, operands.y).mode(mode).by_pixels(to.layout.shape);
            gradient = operands.y;
        }
        self.tape[index].0 = Some(gradient);
    }

    /// Adds the backward pass.
    pub fn play_tape(&mut self) -> Result<()> {
        for index in (0..self.tape.len()).rev() {
            if let (Some(gradient), Some(backward)) =
                (self.tape[index].0, self.tape[index].1.take())
            {
                backward(self, gradient)?;
            }
        }
        Ok(())
    }
}
