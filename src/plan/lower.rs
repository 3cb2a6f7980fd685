//! Turns a network into a program.
//!
//! Each step of the forward pass emits its operations, and records on a tape how to emit those of
//! its backward pass. The tape is then played in reverse. The steps themselves are in `ends`,
//! `convolve`, `normalize`, `pooling` and `pointwise`.

use super::gradients::{Gradient, Streamed};
use super::normalize::Recipe;
use super::pooling::Pooling;
use super::program::{BufferId, Program, Storage};
use super::{Engine, Goal};
use crate::Result;
use crate::network::{Activation, Network, Node, Norm, Operation, TensorId};
use crate::stages::{BatchNorm, Layout};

/// Maps, and where their gradient is tracked if anything needs it.
#[derive(Clone, Copy)]
pub struct Value {
    pub buffer: BufferId,
    pub layout: Layout,
    pub(super) tracked: Option<usize>,
    /// How to compute it again, if that is cheap.
    pub(super) recipe: Option<Recipe>,
}

/// Emits a step's backward pass, given the gradient at its output.
type Undo<'a> = Box<dyn FnOnce(&mut Lowering<'a>, BufferId) -> Result<()> + 'a>;

pub(super) struct Lowering<'a> {
    pub network: &'a Network,
    pub goal: &'a Goal,
    pub engine: &'a Engine,
    pub shards: usize,
    pub program: Program,
    pub gradients: Vec<Gradient>,
    pub streamed: Vec<Streamed>,
    pub norms: Vec<(BatchNorm, Norm, BufferId)>,
    /// For each tracked value: the gradient gathered at it so far, and how to pass that on.
    tape: Vec<(Option<BufferId>, Option<Undo<'a>>)>,
}

impl<'a> Lowering<'a> {
    pub fn new(network: &'a Network, goal: &'a Goal, engine: &'a Engine, shards: usize) -> Self {
        let (gradients, streamed, norms, tape) = Default::default();
        Self {
            network,
            goal,
            engine,
            shards,
            program: Program::new(),
            gradients,
            streamed,
            norms,
            tape,
        }
    }

    pub fn maps(&mut self, layout: Layout) -> BufferId {
        self.program.buffer(Storage::Maps, layout.slots())
    }

    pub fn parameter(&mut self, tensor: TensorId) -> BufferId {
        self.program.view(Storage::Parameters, self.network.tensors()[tensor].slots())
    }

    pub fn learns(&self, tensor: TensorId) -> bool {
        self.goal.learning.get(self.network.tensors()[tensor].layer) == Some(&true)
    }

    /// The buffer for a tensor's gradient: each shard's own, or the one that they share.
    pub fn parameter_gradient(&mut self, tensor: TensorId, shared: bool) -> BufferId {
        let slots = self.network.tensors()[tensor].slots();
        let buffer = match shared {
            true => self.program.view(Storage::Gradients, slots),
            false => self.program.buffer(Storage::Sums, slots.len()),
        };
        self.gradients.push(Gradient { tensor, sums: (!shared).then_some(buffer) });
        self.program.keep(buffer)
    }

    /// A value whose gradient, if `needed`, `undo` passes on.
    pub fn record(
        &mut self,
        (buffer, layout): (BufferId, Layout),
        needed: bool,
        undo: impl FnOnce(&mut Self, BufferId) -> Result<()> + 'a,
    ) -> Value {
        if needed {
            self.tape.push((None, Some(Box::new(undo))));
        }
        Value { buffer, layout, tracked: needed.then(|| self.tape.len() - 1), recipe: None }
    }

    pub fn gradient_at(&self, value: Value) -> Option<BufferId> {
        self.tape[value.tracked?].0
    }

    /// Adds to the gradient at a value, if that is tracked.
    pub fn pass_back(&mut self, name: &str, to: Value, mut gradient: BufferId) {
        let Some(index) = to.tracked else { return };
        if let Some(earlier) = self.tape[index].0 {
            gradient = self.sum(
                format!("{name} add gradients"),
                Activation::Linear,
                [gradient, earlier],
                to.layout,
            );
        }
        self.tape[index].0 = Some(gradient);
    }

    /// Emits the backward pass.
    pub fn play_tape(&mut self) -> Result<()> {
        for index in (0..self.tape.len()).rev() {
            if let (Some(gradient), Some(undo)) = (self.tape[index].0, self.tape[index].1.take()) {
                undo(self, gradient)?;
            }
        }
        Ok(())
    }

    /// Emits layers that follow one another.
    pub fn path(&mut self, nodes: &'a [Node], mut x: Value) -> Result<Value> {
        let mut nodes = nodes.iter().peekable();
        while let Some(node) = nodes.next() {
            x = match &node.operation {
                Operation::Input => x,
                Operation::Linear(linear) => {
                    let pooling = nodes.peek().and_then(|next| Pooling::of(next));
                    nodes.next_if(|_| pooling.is_some());
                    self.linear(node, linear, pooling, x)?
                }
                Operation::Pool(..) => self.pool(Pooling::of(node).expect("it pools"), x)?,
                Operation::Dropout(rate) => self.dropout(node, *rate, x),
                Operation::Residual([body, shortcut], activation) => {
                    let paths = [self.path(body, x)?, self.path(shortcut, x)?];
                    self.join(node, *activation, paths)
                }
            };
        }
        Ok(x)
    }
}
