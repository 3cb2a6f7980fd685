//! The shape rules: checks each layer against its input, and declares its tensors.

use super::tensor::Start;
use super::{
    Activation, Form, Layer, Linear, Node, Norm, Offset, Operation, Padding, Shape, Tensor,
    TensorId, Window,
};
use crate::error::{ensure, invalid};
use crate::memory::{LANES, PANEL};
use crate::{Error, Result};

// Limits, far above real use. They keep every offset within 32 bits.
const MAX_LAYERS: usize = 2_000;
const MAX_NESTING: usize = 16;
const MAX_COUNT: usize = 1 << 24;
const MAX_INPUT_CHANNELS: usize = 1 << 16;
const MAX_MAP_VALUES: usize = 1 << 30;
const MAX_LAYER_WEIGHTS: usize = 1 << 30;

/// One node for each of the layers, and all their tensors.
pub(super) fn resolve(layers: &[Layer]) -> Result<(Vec<Node>, Vec<Tensor>)> {
    ensure!(matches!(layers.first(), Some(Layer::Input { .. })), "layer 0 must be an input layer");
    ensure!(layers.len() > 1, "a network needs a layer after its input");
    let mut resolver = Resolver::default();
    let mut nodes: Vec<Node> = Vec::new();
    for (index, layer) in layers.iter().enumerate() {
        resolver.layer = index;
        let input = nodes.last().map_or(Shape::vector(1), |node| node.output);
        let last = index + 1 == layers.len();
        nodes.push(resolver.node(layer, index.to_string(), input, last)?);
    }
    Ok((nodes, resolver.tensors))
}

#[derive(Default)]
struct Resolver {
    tensors: Vec<Tensor>,
    layer: usize,
    nodes: usize,
    nesting: usize,
}

impl Resolver {
    fn node(&mut self, layer: &Layer, name: String, input: Shape, last: bool) -> Result<Node> {
        self.nodes += 1;
        ensure!(self.nodes <= MAX_LAYERS, "a network may have at most {MAX_LAYERS} layers");
        let kind = layer.kind();
        let resolved = self.resolve(layer, &name, input, last).and_then(|(operation, output)| {
            let values = [output.height, output.width, output.channels.next_multiple_of(LANES)];
            ensure!(
                product(&values) <= MAX_MAP_VALUES,
                "its {output} output is over the limit of {MAX_MAP_VALUES} values an image"
            );
            Ok((operation, output))
        });
        match resolved {
            Ok((operation, output)) => Ok(Node { name, kind, input, output, operation }),
            Err(Error::Invalid(nested)) if nested.starts_with("layer ") => {
                Err(Error::Invalid(nested))
            }
            Err(error) => Err(invalid!("layer {name} ({kind}): {error}")),
        }
    }

    fn resolve(
        &mut self,
        layer: &Layer,
        name: &str,
        input: Shape,
        last: bool,
    ) -> Result<(Operation, Shape)> {
        let whole = Window::whole(input.height, input.width);
        if let Layer::Conv { activation, .. }
        | Layer::Dense { activation, .. }
        | Layer::Residual { activation, .. } = layer
        {
            ensure!(*activation != Activation::Softmax, "only an output layer can use softmax");
        }
        match *layer {
            Layer::Input { size: [height, width], channels, ref normalize } => {
                ensure!(self.layer == 0, "only layer 0 can be an input layer");
                counts("size", &[height, width])?;
                // Each has a scaling of its own, for which a tiny file need hold no weights.
                ensure!(
                    (1..=MAX_INPUT_CHANNELS).contains(&channels),
                    "channels must be from 1 to {MAX_INPUT_CHANNELS}, not {channels}"
                );
                if let Some(normalize) = normalize {
                    normalize.scaling(channels)?;
                }
                Ok((Operation::Input, Shape { height, width, channels, flat: false }))
            }
            Layer::Conv { maps, kernel, activation, stride, padding, groups, batch_norm } => {
                counts("maps", &[maps])?;
                counts("groups", &[groups])?;
                let window = window(input, "kernel", kernel, stride, padding)?;
                ensure!(
                    input.channels.is_multiple_of(groups) && maps.is_multiple_of(groups),
                    "{groups} groups must divide both its {} input channels and its {maps} maps",
                    input.channels
                );
                let shape = vec![maps, input.channels / groups, kernel[0], kernel[1]];
                let bias = (!batch_norm).then_some(0.0);
                let linear = self.linear(name, shape, window, groups, activation, bias)?;
                Ok((linear, Shape::of(&window, maps)))
            }
            Layer::Dense { units, activation, batch_norm } => {
                counts("units", &[units])?;
                let (shape, bias) = (vec![units, input.values()], (!batch_norm).then_some(0.0));
                Ok((self.linear(name, shape, whole, 1, activation, bias)?, Shape::vector(units)))
            }
            Layer::Output { outputs, activation, initial_bias } => {
                ensure!(last, "an output layer must be the network's last");
                counts("outputs", &[outputs])?;
                let prior = match activation {
                    Activation::Sigmoid if outputs > 2 => -(outputs as f64 - 1.0).ln(),
                    Activation::Softmax if outputs == 1 => {
                        return Err(invalid!(
                            "softmax needs 2 outputs or more; use a sigmoid for 1"
                        ));
                    }
                    Activation::Sigmoid | Activation::Softmax | Activation::Linear => 0.0,
                    _ => return Err(invalid!("its activation must be sigmoid, softmax or linear")),
                };
                let bias = initial_bias.unwrap_or(prior) as f32;
                ensure!(bias.is_finite(), "initial_bias must be finite");
                let shape = vec![outputs, input.values()];
                let linear = self.linear(name, shape, whole, 1, activation, Some(bias))?;
                Ok((linear, Shape::vector(outputs)))
            }
            Layer::Samp { size, mode, stride, padding } => {
                let window = window(input, "size", size, stride, padding)?;
                ensure!(
                    window.y.before <= size[0] / 2 && window.x.before <= size[1] / 2,
                    "its padding can be at most half its window"
                );
                Ok((Operation::Pool(window, mode), Shape::of(&window, input.channels)))
            }
            Layer::GlobalSamp { mode } => {
                Ok((Operation::Pool(whole, mode), Shape::vector(input.channels)))
            }
            Layer::Dropout { rate } => {
                let valid = (0.0..1.0).contains(&(rate as f32));
                ensure!(valid, "its rate must be at least 0 and below 1, not {rate}");
                Ok((Operation::Dropout(rate as f32), input))
            }
            Layer::Residual { ref body, ref shortcut, activation } => {
                ensure!(!body.is_empty(), "its body is empty");
                ensure!(self.nesting < MAX_NESTING, "blocks may nest at most {MAX_NESTING} deep");
                self.nesting += 1;
                let (body, output) = self.path(body, &format!("{name}.body"), input)?;
                let (shortcut, other) = self.path(shortcut, &format!("{name}.shortcut"), input)?;
                self.nesting -= 1;
                ensure!(
                    output.sides() == other.sides(),
                    "its body gives {output} but its shortcut gives {other}. Pad the body with \
                     \"same\", or give a shortcut that projects to the body's shape"
                );
                Ok((Operation::Residual([body, shortcut], activation), output))
            }
        }
    }

    fn path(&mut self, layers: &[Layer], prefix: &str, input: Shape) -> Result<(Vec<Node>, Shape)> {
        let (mut nodes, mut shape) = (Vec::new(), input);
        for (index, layer) in layers.iter().enumerate() {
            let node = self.node(layer, format!("{prefix}.{index}"), shape, false)?;
            shape = node.output;
            nodes.push(node);
        }
        Ok((nodes, shape))
    }

    /// Declares a kernel of `shape`, and a bias that starts at `bias` or else a batch norm.
    fn linear(
        &mut self,
        name: &str,
        shape: Vec<usize>,
        window: Window,
        groups: usize,
        activation: Activation,
        bias: Option<f32>,
    ) -> Result<Operation> {
        let (maps, fan_in) = (shape[0], product(&shape[1..]));
        ensure!(
            product(&[maps.next_multiple_of(PANEL), fan_in]) <= MAX_LAYER_WEIGHTS,
            "its {maps}×{fan_in} weights are over the limit of {MAX_LAYER_WEIGHTS} a layer"
        );
        let fan_out = maps / groups * product(&shape[2..]);
        // He's rule for the activations that discard half their input, Glorot's for the rest.
        // With the larger fan, neither the outputs nor the gradients grow from layer to layer.
        let fans = match activation {
            Activation::Relu | Activation::LeakyRelu | Activation::Silu => fan_in.max(fan_out),
            _ => fan_in + fan_out,
        };
        let start = Start::Uniform((6.0 / fans as f32).sqrt());
        let form = Form::Kernel { channels: fan_in / window.taps(), taps: window.taps() };
        let weight = self.tensor(format!("{name}.weight"), shape, form, start);
        let mut vector = |key: &str, value| {
            self.tensor(format!("{name}.{key}"), vec![maps], Form::Vector, Start::Constant(value))
        };
        let offset = match bias {
            Some(bias) => Offset::Bias(vector("bias", bias)),
            None => Offset::Norm(Norm {
                weight: vector("norm.weight", 1.0),
                bias: vector("norm.bias", 0.0),
                mean: vector("norm.running_mean", 0.0),
                variance: vector("norm.running_var", 1.0),
            }),
        };
        Ok(Operation::Linear(Linear { window, groups, weight, offset, activation }))
    }

    fn tensor(&mut self, name: String, shape: Vec<usize>, form: Form, start: Start) -> TensorId {
        let first_slot = self.tensors.last().map_or(0, |tensor| tensor.slots().end);
        let (layer, learned) = (self.layer, !name.contains(".running_"));
        self.tensors.push(Tensor { name, shape, form, layer, learned, start, first_slot });
        self.tensors.len() - 1
    }
}

fn product(factors: &[usize]) -> usize {
    factors.iter().fold(1, |product, &factor| product.saturating_mul(factor))
}

fn counts(what: &str, counts: &[usize]) -> Result<()> {
    for count in counts {
        ensure!(
            (1..=MAX_COUNT).contains(count),
            "{what} must be from 1 to {MAX_COUNT}, not {count}"
        );
    }
    Ok(())
}

fn window(
    input: Shape,
    what: &str,
    size: [usize; 2],
    stride: [usize; 2],
    padding: Padding,
) -> Result<Window> {
    counts(what, &size)?;
    counts("stride", &stride)?;
    if let Padding::Cells(cells) = padding {
        ensure!(cells[0].max(cells[1]) <= MAX_COUNT, "padding must be at most {MAX_COUNT}");
    }
    Window::new(input, size, stride, padding)
}
