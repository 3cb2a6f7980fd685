//! The nodes that each kind of layer stands for.

use super::weights::Offset;
use super::{Builder, counts, geometry, product};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::graph::{
    Activation, ChannelMap, NodeId, Nonlinearity, Op, Pool, Sampling, Shape, Window,
};
use crate::network::{ConvOptions, Interpolation, LayerKind, Normalize};

/// Each has a scaling of its own, for which a tiny file need hold no weights.
const MAX_INPUT_CHANNELS: usize = 1 << 16;

impl Builder {
    /// Checks a layer against its inputs, adds its nodes, and returns the last.
    pub(super) fn apply_rule(&mut self, kind: &LayerKind, inputs: &[NodeId]) -> Result<NodeId> {
        let x = match (kind, inputs) {
            (LayerKind::Input { size, channels, normalize }, []) => {
                return self.input(*size, *channels, normalize.as_ref());
            }
            (LayerKind::Concat {} | LayerKind::Add { .. } | LayerKind::Multiply {}, _) => {
                ensure!(inputs.len() > 1, "it needs two inputs or more; name them with inputs=[…]");
                inputs[0]
            }
            (_, &[only]) => only,
            _ => return Err(invalid!("it takes one input, not {}", inputs.len())),
        };
        let input = self.shape(x);
        let whole = Window::whole(input.height, input.width);
        match *kind {
            LayerKind::Input { .. } => Err(invalid!("only layer 0 can be an input layer")),
            LayerKind::Conv(options) => {
                let y = self.conv(x, options)?;
                self.activate(y, options.activation)
            }
            LayerKind::TransposedConv(options) => {
                let y = self.transposed_conv(x, options)?;
                self.activate(y, options.activation)
            }
            LayerKind::Dense { units, activation, batch_norm, bias } => {
                counts("units", &[units])?;
                let y = self.dense(x, units, activation, Offset::new(batch_norm, bias))?;
                self.activate(y, activation)
            }
            LayerKind::Output { outputs, activation, initial_bias } => {
                self.output(x, outputs, activation, initial_bias)
            }
            LayerKind::PixelOutput { classes } => {
                ensure!(self.ends_network(), "an output layer must be the network's last");
                counts("classes", &[classes])?;
                let logits = self.conv(x, ConvOptions::new(classes, [1, 1], Activation::Linear))?;
                self.softmax(logits)
            }
            LayerKind::Samp { size, mode, stride, padding, count_padding } => {
                let window = geometry::pooling(input, size, stride, padding)?;
                let shape = Shape::maps(window.output_size(), input.channels);
                self.add_node(Op::Pool(Pool { window, mode, count_padding }), &[x], shape)
            }
            LayerKind::GlobalSamp { mode } => {
                let pool = Pool { window: whole, mode, count_padding: true };
                self.add_node(Op::Pool(pool), &[x], Shape::vector(input.channels))
            }
            LayerKind::Upsample { scale, mode, align_corners } => {
                let sampling = match mode {
                    Interpolation::Bilinear => Sampling::Linear { align_corners },
                    _ if align_corners => return Err(invalid!("align_corners is for bilinear")),
                    Interpolation::Nearest => Sampling::Nearest,
                };
                let shape = Shape::maps(geometry::scaled(input, scale)?, input.channels);
                self.add_node(Op::Resample([sampling; 2]), &[x], shape)
            }
            LayerKind::Pad { padding, mode } => {
                let shape = Shape::maps(geometry::padded(input, padding, mode)?, input.channels);
                let axes =
                    padding.map(|[before, _]| Sampling::Padded { before: before as isize, mode });
                self.add_node(Op::Resample(axes), &[x], shape)
            }
            LayerKind::Activation { activation, slope } => {
                self.lone_activation(x, activation, slope)
            }
            LayerKind::Norm { norm, groups, eps, momentum, affine, activation } => {
                let y = self.norm(x, norm, groups, [eps, momentum], affine)?;
                self.activate(y, activation)
            }
            LayerKind::Scale { initial, bias, learned } => self.scale(x, initial, bias, learned),
            LayerKind::Dropout { rate, per } => {
                let valid = (0.0..1.0).contains(&(rate as f32));
                ensure!(valid, "its rate must be at least 0 and below 1, not {rate}");
                self.add_node(Op::Dropout { rate: rate as f32, unit: per }, &[x], input)
            }
            LayerKind::Concat {} => self.concat(inputs),
            LayerKind::Add { activation } => {
                let sum = self.sum(inputs)?;
                self.activate(sum, activation)
            }
            LayerKind::Multiply {} => self.multiply(inputs),
            LayerKind::Slice { start, stop } => {
                ensure!(
                    start < stop && stop <= input.channels,
                    "channels {start} up to {stop} are not some of its input's {}",
                    input.channels
                );
                let shape = Shape { channels: stop - start, ..input };
                self.add_node(Op::Channels(ChannelMap::Slice(start)), &[x], shape)
            }
            LayerKind::Shuffle { groups } => {
                geometry::divides(groups, input.channels)?;
                self.add_node(Op::Channels(ChannelMap::Shuffle(groups)), &[x], input)
            }
            LayerKind::Reshape { size, channels } => {
                let shape = Shape { flat: size == [1, 1], ..Shape::maps(size, channels) };
                ensure!(
                    product(&shape.sides()) == input.values(),
                    "the {} values of its {input} input do not make {shape}",
                    input.values()
                );
                self.takes_any_size &= !self.follows_input[x];
                self.add_node(Op::Reshape, &[x], shape)
            }
            LayerKind::Residual { ref body, ref shortcut, activation } => {
                ensure!(!body.is_empty(), "its body is empty");
                let paths =
                    [self.add_path(body, "body", x)?, self.add_path(shortcut, "shortcut", x)?];
                let [output, other] = paths.map(|path| self.shape(path));
                ensure!(
                    output.sides() == other.sides(),
                    "its body gives {output} but its shortcut gives {other}. Pad the body with \
                     \"same\", or give a shortcut that projects to the body's shape"
                );
                let sum = self.add_node(Op::Add, &paths, output)?;
                self.activate(sum, activation)
            }
        }
    }

    fn input(
        &mut self,
        size: [usize; 2],
        channels: usize,
        normalize: Option<&Normalize>,
    ) -> Result<NodeId> {
        counts("size", &size)?;
        ensure!(
            (1..=MAX_INPUT_CHANNELS).contains(&channels),
            "channels must be from 1 to {MAX_INPUT_CHANNELS}, not {channels}"
        );
        normalize.map(|rule| rule.scaling(channels)).transpose()?;
        self.add_node(Op::Input, &[], Shape::maps(size, channels))
    }

    fn output(
        &mut self,
        x: NodeId,
        outputs: usize,
        activation: Activation,
        initial_bias: Option<f64>,
    ) -> Result<NodeId> {
        ensure!(self.ends_network(), "an output layer must be the network's last");
        counts("outputs", &[outputs])?;
        let prior = match activation {
            Activation::Sigmoid if outputs > 2 => -(outputs as f64 - 1.0).ln(),
            Activation::Sigmoid | Activation::Softmax | Activation::Linear => 0.0,
            _ => return Err(invalid!("its activation must be sigmoid, softmax or linear")),
        };
        let bias = initial_bias.unwrap_or(prior) as f32;
        ensure!(bias.is_finite(), "initial_bias must be finite");
        self.takes_any_size = false;
        let sums = self.dense(x, outputs, activation, Offset::Bias(bias))?;
        match activation {
            Activation::Softmax => self.softmax(sums),
            _ => self.activate(sums, activation),
        }
    }

    fn lone_activation(
        &mut self,
        x: NodeId,
        kind: Activation,
        slope: Option<f64>,
    ) -> Result<NodeId> {
        let mut activation = Nonlinearity::from(kind);
        if let Some(slope) = slope {
            ensure!(kind == Activation::LeakyRelu, "only leaky_relu has a slope");
            ensure!((slope as f32).is_finite(), "its slope must be finite");
            activation.slope = slope as f32;
        }
        match kind {
            Activation::Softmax if self.ends_network() => self.softmax(x),
            // A node of its own, since a layer has a delta of its own.
            Activation::Linear => self.add_node(Op::Identity, &[x], self.shape(x)),
            _ => self.activate(x, activation),
        }
    }

    fn activate(&mut self, x: NodeId, activation: impl Into<Nonlinearity>) -> Result<NodeId> {
        let activation = activation.into();
        ensure!(activation.kind != Activation::Softmax, "only an output layer can use softmax");
        if activation.is_none() {
            return Ok(x);
        }
        let y = self.add_node(Op::Identity, &[x], self.shape(x))?;
        self.graph.nodes[y].activation = activation;
        Ok(y)
    }

    fn softmax(&mut self, logits: NodeId) -> Result<NodeId> {
        let shape = self.shape(logits);
        ensure!(shape.channels > 1, "softmax needs 2 outputs or more; use a sigmoid for 1");
        self.add_node(Op::Softmax, &[logits], shape)
    }
}
