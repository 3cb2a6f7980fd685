//! Convolutions and dense layers, by whichever method is cheapest for their shapes.

mod direct;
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
use super::normalizer::Normalizer;
use super::{activation, pool, scale};
use crate::Result;
use crate::graph::{
    Activation, Affine, Conv, Node, Nonlinearity, Pool, PoolMode, Shape, Slide, TensorId, Window,
};
use crate::kernels::elementwise::gate;
use crate::memory::{PANEL, PANEL_SLOTS, Slot, clear, floats};
use crate::program::{BufferId, Builder, Cost, Layout, Mode, NONE, Storage, Value};

operands! {
    /// The `bias` may be absent.
    pub(super) struct Forward { x: Read, weights: Read, bias: Read, y: Write }
    struct Fold { weights: Read, bias: Read, coefficients: Read, folded: Write, folded_bias: Write }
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

    /// Slots in its packed kernel.
    pub fn weight_slots(&self) -> usize {
        let rows = self.window.taps() * self.input.shape.channels / self.groups;
        rows * self.output.shape.channels.div_ceil(PANEL) * PANEL_SLOTS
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
    /// Results below this are raised to it while they are in registers: 0 is a ReLU.
    pub clamp_min: f32,
    /// Whether the weights change from run to run.
    changes: bool,
    /// The kernel, if its gradient is wanted.
    pub learned: Option<TensorId>,
    /// How `weights` were made from the kernel, if they are not the kernel itself.
    repacked: Option<Arc<Repacking>>,
}

impl<'a> Job<'a> {
    pub fn new(b: &mut Builder, node: &'a Node, conv: Conv, shapes: Convolution, x: Value) -> Self {
        let (weights, bias, learned) =
            (b.parameter(conv.weight), b.parameter(conv.bias), b.learned(conv.weight));
        let clamp_min =
            if node.activation.kind == Activation::Relu { 0.0 } else { f32::NEG_INFINITY };
        Self {
            name: &node.name,
            shapes,
            x,
            weights,
            bias,
            clamp_min,
            changes: learned.is_some(),
            learned,
            repacked: None,
        }
    }

    /// When to make something from the weights, and where to keep it.
    fn derivation(&self, each_run: Mode) -> (Mode, Storage) {
        if self.changes { (each_run, Storage::Shared) } else { (Mode::Setup, Storage::Derived) }
    }

    pub fn needs_backward(&self) -> bool {
        self.learned.is_some() || self.x.needs_gradient()
    }

    /// Takes a fixed scale and shift of the output into the weights and the bias.
    fn fold(&mut self, b: &mut Builder, affine: Affine) {
        let norm = Normalizer::by_channel(self.shapes.output, Nonlinearity::NONE, affine);
        let coefficients = scale::coefficients(b, self.name, norm, affine);
        let panels = self.shapes.output.pitch.div_ceil(PANEL);
        let [folded, folded_bias] = [self.shapes.weight_slots(), panels * PANEL_SLOTS]
            .map(|slots| b.program.buffer(Storage::Derived, slots));
        let operands =
            Fold { weights: self.weights, bias: self.bias, coefficients, folded, folded_bias };
        let label = format!("{} folded batch norm", self.name);
        let step = b.program.step(label, Cost::default(), operands, move |work, operands| {
            let Fold { weights, bias, coefficients, folded, folded_bias } = operands;
            let (affine, panel_slots) = (norm.affine(coefficients), weights.len() / panels);
            let factors: [Slot; PANEL_SLOTS] = Default::default();
            for panel in work.part.range(panels) {
                clear(&factors);
                for (map, factor) in (panel * PANEL..norm.layout.pitch).zip(floats(&factors)) {
                    let [centre, scale, shift, bias] =
                        [affine.centre, affine.scale, affine.shift, bias].map(|row| {
                            floats(row).get(map).map_or(0.0, |value| f64::from(value.get()))
                        });
                    factor.set(scale as f32);
                    floats(folded_bias)[map].set(((bias - centre) * scale + shift) as f32);
                }
                let [from, to] =
                    [weights, folded].map(|all| &all[panel * panel_slots..][..panel_slots]);
                gate(work.level, &factors, from, to);
            }
        });
        step.mode(Mode::Setup);
        (self.weights, self.bias) = (folded, folded_bias);
    }
}

pub fn emit<'a>(b: &mut Builder<'a>, node: &'a Node, conv: Conv, x: Value) -> Result<Value> {
    let output = Layout::padded(Shape::maps(conv.window.output_size(), node.shape.channels));
    let shapes = Convolution { window: conv.window, input: x.layout, output, groups: conv.groups };
    let mut job = Job::new(b, node, conv, shapes, x);
    if let Some(affine) = conv.folded {
        job.fold(b, affine);
    }
    let (method, winners) = Method::choose(b, &job, conv.pool);
    let (clamped, kernel) = (job.clamp_min == 0.0, job.learned.take_if(|_| winners.is_some()));
    let mut sums = match method {
        Method::Direct => direct::emit(b, job)?,
        Method::Paired(paired) => paired.emit_direct(b, job)?,
        Method::Winograd(scheme) => winograd::emit(b, job, scheme),
        Method::SpaceToDepth(rewritten, scheme) => rewritten.emit_winograd(b, job, scheme)?,
    };
    if let Some(window) = conv.pool {
        let pool = Pool { window, mode: PoolMode::Max, count_padding: true };
        sums = match kernel.zip(winners) {
            Some((kernel, sizes)) => winners::emit(b, &node.name, kernel, sizes, pool, [x, sums])?,
            None => pool::emit(b, &node.name, pool, sums, NONE)?,
        };
    }
    Ok(activation::finish(b, node, clamped, conv.bias, sums))
}
