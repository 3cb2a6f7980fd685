//! Layers that have weights: their tensors, and the values at which those start.

use super::{Builder, counts, geometry, product};
use crate::Result;
use crate::error::ensure;
use crate::graph::{
    Activation, Affine, Conv, Form, NodeId, Nonlinearity, Op, Shape, Start, Statistics, Tensor,
    TensorId, Window,
};
use crate::memory::PANEL;
use crate::network::{ConvOptions, NormKind};

const MAX_LAYER_WEIGHTS: usize = 1 << 30;
/// PyTorch's eps and momentum, for the batch norm inside a convolution or a dense layer.
const BATCH_NORM: [f64; 2] = [1e-5, 0.1];

/// What comes between a weighted sum and its activation.
#[derive(Clone, Copy)]
pub(super) enum Offset {
    None,
    /// A bias that starts at this.
    Bias(f32),
    BatchNorm,
}

impl Offset {
    pub fn new(batch_norm: bool, bias: bool) -> Self {
        match (batch_norm, bias) {
            (true, _) => Self::BatchNorm,
            (false, true) => Self::Bias(0.0),
            (false, false) => Self::None,
        }
    }
}

/// A weighted sum to add.
struct Linear {
    op: fn(Conv) -> Op,
    window: Window,
    groups: usize,
    /// Its weights' shape in PyTorch.
    kernel: Vec<usize>,
    output: Shape,
}

impl Builder {
    pub(super) fn conv(&mut self, x: NodeId, options: ConvOptions) -> Result<NodeId> {
        let ConvOptions { maps, kernel: [height, width], groups, .. } = options;
        let channels = self.grouped_channels(x, options)?;
        let window = geometry::convolution(self.shape(x), options)?;
        let (kernel, output) =
            (vec![maps, channels / groups, height, width], Shape::maps(window.output_size(), maps));
        let linear = Linear { op: Op::Conv, window, groups, kernel, output };
        self.linear(x, linear, options.activation, Offset::new(options.batch_norm, options.bias))
    }

    pub(super) fn transposed_conv(&mut self, x: NodeId, options: ConvOptions) -> Result<NodeId> {
        let ConvOptions { maps, kernel: [height, width], groups, .. } = options;
        let channels = self.grouped_channels(x, options)?;
        let window = geometry::transposed(self.shape(x), options)?;
        let kernel = vec![channels, maps / groups, height, width];
        let output = Shape::maps([window.y.input, window.x.input], maps);
        let linear = Linear { op: Op::TransposedConv, window, groups, kernel, output };
        self.linear(x, linear, options.activation, Offset::new(options.batch_norm, options.bias))
    }

    fn grouped_channels(
        &self,
        x: NodeId,
        ConvOptions { maps, groups, .. }: ConvOptions,
    ) -> Result<usize> {
        let channels = self.shape(x).channels;
        counts("maps", &[maps])?;
        counts("groups", &[groups])?;
        ensure!(
            channels.is_multiple_of(groups) && maps.is_multiple_of(groups),
            "{groups} groups must divide both its {channels} input channels and its {maps} maps"
        );
        Ok(channels)
    }

    pub(super) fn dense(
        &mut self,
        x: NodeId,
        units: usize,
        activation: Activation,
        offset: Offset,
    ) -> Result<NodeId> {
        let input = self.shape(x);
        self.takes_any_size &= !self.follows_input[x];
        let (window, kernel) =
            (Window::whole(input.height, input.width), vec![units, input.values()]);
        let linear =
            Linear { op: Op::Conv, window, groups: 1, kernel, output: Shape::vector(units) };
        self.linear(x, linear, activation, offset)
    }

    /// The `activation` that will follow decides the starting weights.
    fn linear(
        &mut self,
        x: NodeId,
        linear: Linear,
        activation: Activation,
        offset: Offset,
    ) -> Result<NodeId> {
        let Linear { op, window, groups, kernel, output } = linear;
        let (maps, fan_in) = (kernel[0], product(&kernel[1..]));
        ensure!(
            product(&[maps.next_multiple_of(PANEL), fan_in]) <= MAX_LAYER_WEIGHTS,
            "its {maps}×{fan_in} weights are over the limit of {MAX_LAYER_WEIGHTS} a layer"
        );
        let fan_out = maps / groups * product(&kernel[2..]);
        // He's rule for the activations that discard half their input, Glorot's for the rest.
        // With the larger fan, neither the outputs nor the gradients grow from layer to layer.
        let rectifies = Nonlinearity::from(activation).properties().rectifies;
        let fans = if rectifies { fan_in.max(fan_out) } else { fan_in + fan_out };
        let form = Form::Kernel { channels: fan_in / window.taps(), taps: window.taps() };
        let weight =
            self.tensor("weight", kernel, form, Start::Uniform((6.0 / fans as f32).sqrt()), true);
        let bias = match offset {
            Offset::Bias(start) => Some(self.vector("bias", output, start, true)),
            _ => None,
        };
        let conv = Conv { window, groups, weight, bias, folded: None, pool: None };
        let sums = self.add_node(op(conv), &[x], output)?;
        match offset {
            Offset::BatchNorm => self.batch_norm(sums, "norm.", BATCH_NORM, true),
            _ => Ok(sums),
        }
    }

    pub(super) fn norm(
        &mut self,
        x: NodeId,
        kind: NormKind,
        groups: usize,
        [eps, momentum]: [f64; 2],
        affine: bool,
    ) -> Result<NodeId> {
        ensure!(
            eps > 0.0 && (eps as f32).is_normal(),
            "eps must be a small positive number, not {eps}"
        );
        ensure!((0.0..=1.0).contains(&momentum), "momentum must be from 0 to 1, not {momentum}");
        ensure!(kind == NormKind::Group || groups == 1, "only a group norm has groups");
        let shape = self.shape(x);
        geometry::divides(groups, shape.channels)?;
        let op = match kind {
            NormKind::Batch => return self.batch_norm(x, "", [eps, momentum], affine),
            NormKind::Layer => Op::LayerNorm { affine: self.affine("", shape, affine), eps },
            NormKind::Group => {
                Op::GroupNorm { affine: self.affine("", shape, affine), groups, eps }
            }
        };
        self.add_node(op, &[x], shape)
    }

    fn batch_norm(
        &mut self,
        x: NodeId,
        prefix: &str,
        [eps, momentum]: [f64; 2],
        affine: bool,
    ) -> Result<NodeId> {
        let shape = self.shape(x);
        let affine = self.affine(prefix, shape, affine);
        let mean = self.vector(&format!("{prefix}running_mean"), shape, 0.0, false);
        let variance = self.vector(&format!("{prefix}running_var"), shape, 1.0, false);
        let statistics = Statistics { mean, variance, eps, momentum: momentum as f32 };
        self.add_node(Op::BatchNorm { affine, statistics, pool: None }, &[x], shape)
    }

    fn affine(&mut self, prefix: &str, shape: Shape, wanted: bool) -> Affine {
        let [weight, bias] = [("weight", 1.0), ("bias", 0.0)].map(|(key, start)| {
            wanted.then(|| self.vector(&format!("{prefix}{key}"), shape, start, true))
        });
        Affine { weight, bias, statistics: None }
    }

    pub(super) fn scale(
        &mut self,
        x: NodeId,
        initial: f64,
        bias: bool,
        learned: bool,
    ) -> Result<NodeId> {
        ensure!((initial as f32).is_finite(), "its initial value must be finite");
        let shape = self.shape(x);
        let weight = Some(self.vector("weight", shape, initial as f32, learned));
        let bias = bias.then(|| self.vector("bias", shape, 0.0, learned));
        self.add_node(Op::Scale(Affine { weight, bias, statistics: None }), &[x], shape)
    }

    /// One value for each channel of `shape`.
    fn vector(&mut self, key: &str, shape: Shape, start: f32, learned: bool) -> TensorId {
        self.tensor(key, vec![shape.channels], Form::Vector, Start::Constant(start), learned)
    }

    fn tensor(
        &mut self,
        key: &str,
        shape: Vec<usize>,
        form: Form,
        start: Start,
        learned: bool,
    ) -> TensorId {
        let first_slot = self.tensors.last().map_or(0, |tensor| tensor.slots().end);
        let (name, layer) = (format!("{}.{key}", self.name), self.layer);
        self.tensors.push(Tensor { name, shape, form, layer, learned, start, first_slot });
        self.tensors.len() - 1
    }
}
