//! Convolutions and dense layers, by whichever method is cheapest for their shapes.

mod depthwise;
mod direct;
mod fold;
mod groups;
mod method;
mod repacking;
mod space_to_depth;
#[cfg(test)]
mod tests;
mod winners;
mod winograd;

use std::sync::Arc;

pub(super) use self::direct::{Direct, InputGradient, InputGradientOperands, WeightGradient};
use self::method::Method;
use self::repacking::Repacking;
use super::{activation, add, pool};
use crate::Result;
use crate::graph::{
    Activation, Conv, Node, Nonlinearity, Pool, PoolMode, Shape, Slide, TensorId, Window,
};
use crate::kernels::elementwise::activate;
use crate::memory::{PANEL, PANEL_SLOTS, Slot};
use crate::program::{BufferId, Builder, Layout, Mode, NONE, Storage, Value};
use crate::simd::Level;

operands! {
    /// The `bias` may be absent, and so may the `addend`, which only the direct method takes.
    pub(super) struct Forward { x: Read, weights: Read, bias: Read, addend: Read, y: Write }
}

/// The shapes of a convolution or a dense layer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Convolution {
    pub window: Window,
    pub input: Layout,
    pub output: Layout,
    /// Independent sets of channels and maps.
    pub groups: usize,
}

impl Convolution {
    /// Whether each map reads one channel of its own.
    pub fn is_depthwise(&self) -> bool {
        self.groups > 1
            && [self.input, self.output].iter().all(|maps| maps.shape.channels == self.groups)
    }

    fn is_dense(&self) -> bool {
        let whole = |slide: Slide| slide.kernel == slide.input && slide.before == 0;
        let Self { window, groups, .. } = *self;
        groups == 1
            && window.outputs() == 1
            && !window.is_dilated()
            && whole(window.y)
            && whole(window.x)
    }

    /// Whether every window is whole, so that the pixels are written in order.
    fn is_unpadded(&self) -> bool {
        [self.window.y, self.window.x]
            .iter()
            .all(|slide| slide.before == 0 && slide.reach() <= slide.input)
    }

    /// Slots in its packed kernel.
    pub fn weight_slots(&self) -> usize {
        let rows = self.window.taps() * self.input.shape.channels / self.groups;
        rows * self.output.shape.channels.div_ceil(PANEL) * PANEL_SLOTS
    }
}

/// The activation that a convolution applies before its results leave the cache.
#[derive(Clone, Copy)]
pub(super) struct Epilogue(pub Nonlinearity);

impl Epilogue {
    pub const NONE: Self = Self(Nonlinearity::NONE);

    /// Results below this are raised to it while they are in registers, which is all of a ReLU.
    pub fn clamp_min(self) -> f32 {
        if self.0.kind == Activation::Relu { 0.0 } else { f32::NEG_INFINITY }
    }

    fn needs_pass(self) -> bool {
        !matches!(self.0.kind, Activation::Linear | Activation::Relu)
    }

    /// Does the rest, on results that have just been written.
    fn finish(self, level: Level, results: &[Slot]) {
        if self.needs_pass() {
            activate(level, self.0, results, results);
        }
    }

    /// The part of it that can be done in registers.
    pub fn in_registers(self) -> Self {
        if self.needs_pass() { Self::NONE } else { self }
    }
}

/// One convolution to add to a program.
#[derive(Clone)]
pub(super) struct Job<'a> {
    pub name: &'a str,
    pub shapes: Convolution,
    pub x: Value,
    pub weights: BufferId,
    pub bias: BufferId,
    /// Maps that are added to its sums.
    addend: BufferId,
    pub epilogue: Epilogue,
    /// Whether the weights change from run to run.
    changes: bool,
    /// The kernel, if its gradient is wanted.
    pub learned: Option<TensorId>,
    /// How `weights` were made from the kernel, if they are not the kernel itself.
    repacked: Option<Arc<Repacking>>,
    is_folded: bool,
    /// Where the gradient of `bias` is summed, if that is wanted.
    pub bias_gradient: BufferId,
    /// How many steps, one after another, have gone into making `weights`.
    preparations: usize,
}

impl<'a> Job<'a> {
    pub fn new(b: &mut Builder, node: &'a Node, conv: Conv, shapes: Convolution, x: Value) -> Self {
        let (weights, bias, learned) =
            (b.parameter(conv.weight), b.parameter(conv.bias), b.learned(conv.weight));
        // Any other activation's backward pass needs its input, and pooling leaves less to activate.
        let keeps_input = (learned.is_some() || x.needs_gradient())
            && !node.activation.properties().differentiable_from_output;
        let is_fused =
            node.activation.kind == Activation::Relu || !keeps_input && conv.pool.is_none();
        let epilogue = Epilogue(if is_fused { node.activation } else { Nonlinearity::NONE });
        Self {
            name: &node.name,
            shapes,
            x,
            weights,
            bias,
            addend: NONE,
            epilogue,
            changes: learned.is_some(),
            learned,
            repacked: None,
            is_folded: false,
            bias_gradient: b.parameter_gradient(conv.bias, false),
            preparations: 0,
        }
    }

    /// When to make something from the weights, and where to keep it.
    fn next_derivation(&mut self) -> (Mode, Storage) {
        self.preparations += 1;
        if self.changes {
            (Mode::Prepare(self.preparations - 1), Storage::Shared)
        } else {
            (Mode::Setup, Storage::Derived)
        }
    }

    pub fn needs_backward(&self) -> bool {
        self.learned.is_some() || self.x.needs_gradient()
    }
}

pub fn emit<'a>(
    b: &mut Builder<'a>,
    node: &'a Node,
    conv: Conv,
    x: Value,
    residual: Option<Value>,
) -> Result<Value> {
    let output = Layout::padded(Shape::maps(conv.window.output_size(), node.shape.channels));
    let shapes = Convolution { window: conv.window, input: x.layout, output, groups: conv.groups };
    let mut job = Job::new(b, node, conv, shapes, x);
    if let Some(affine) = conv.folded {
        job.fold(b, conv, affine);
    }
    let (method, winners) = Method::choose(b, &job, conv.pool);
    match residual {
        Some(residual) if matches!(method, Method::Direct) => job.addend = residual.buffer,
        Some(_) => job.epilogue = Epilogue::NONE,
        None => {}
    }
    // Any other activation's backward pass may need the sum.
    if !method.can_finish(&shapes) || residual.is_some_and(|residual| residual.needs_gradient()) {
        job.epilogue = job.epilogue.in_registers();
    }
    let (applied, kernel) =
        (job.epilogue.0 == node.activation, job.learned.take_if(|_| winners.is_some()));
    let (bias_gradient, addend) = (job.bias_gradient, job.addend);
    let mut sums = match method {
        Method::Depthwise => depthwise::emit(b, job),
        Method::Direct => direct::emit(b, job)?,
        Method::Paired(paired) => paired.emit_direct(b, job)?,
        Method::Winograd(scheme) => {
            job.regroup(b, &scheme.whole)?;
            winograd::emit(b, job, scheme)
        }
        Method::SpaceToDepth(rewritten, scheme) => rewritten.emit_winograd(b, job, scheme)?,
    };
    match residual {
        Some(other) if addend == NONE => {
            return Ok(add::emit_after_bias(b, node, bias_gradient, [sums, other]));
        }
        Some(other) => sums = add::record(b, &node.name, sums.buffer, [sums, other]),
        None => {}
    }
    if let Some(window) = conv.pool {
        let pool = Pool { window, mode: PoolMode::Max, count_padding: true };
        sums = match kernel.zip(winners) {
            Some((kernel, sizes)) => winners::emit(b, &node.name, kernel, sizes, pool, [x, sums])?,
            None => pool::emit(b, &node.name, pool, sums, NONE)?,
        };
    }
    Ok(activation::finish(b, node, applied, bias_gradient, sums))
}
