//! A checked network: its layers as nodes with shapes, geometry and tensors.

use std::fmt;

use super::{Activation, Layer, Normalize, PoolMode, Tensor, TensorId, Window};
use crate::Result;
use crate::data::Samples;
use crate::error::ensure;

/// The shape of one sample's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Rows.
    pub height: usize,
    /// Columns.
    pub width: usize,
    /// Channels, or units if it is flat.
    pub channels: usize,
    /// A plain vector, which later layers read as a 1 × 1 map.
    pub flat: bool,
}

impl Shape {
    pub(super) fn vector(channels: usize) -> Self {
        Self { height: 1, width: 1, channels, flat: true }
    }

    pub(super) fn of(window: &Window, channels: usize) -> Self {
        Self { height: window.y.output, width: window.x.output, channels, flat: false }
    }

    /// Pixels in a map.
    pub fn pixels(&self) -> usize {
        self.height * self.width
    }

    /// Values in all.
    pub fn values(&self) -> usize {
        self.pixels() * self.channels
    }

    /// Height, width and channels.
    pub fn sides(&self) -> [usize; 3] {
        [self.height, self.width, self.channels]
    }

    /// Refuses samples of another shape. `what` they are goes into the message.
    pub(crate) fn check(&self, what: &str, samples: &Samples) -> Result<()> {
        let [height, width, channels] = samples.sides();
        ensure!(
            samples.sides() == self.sides(),
            "the {what} are {height}×{width}×{channels}, but the network needs {self}"
        );
        Ok(())
    }

    /// The shape of an array that holds one sample.
    pub fn dimensions(&self) -> Vec<usize> {
        if self.flat { vec![self.channels] } else { self.sides().to_vec() }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sides: Vec<_> = self.dimensions().iter().map(usize::to_string).collect();
        f.write_str(&sides.join("×"))
    }
}

/// The tensors of a batch norm.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// The learned factor.
    pub weight: TensorId,
    /// The learned shift.
    pub bias: TensorId,
    /// The running mean.
    pub mean: TensorId,
    /// The running variance.
    pub variance: TensorId,
}

/// What comes between a weighted sum and its activation.
#[derive(Clone, Copy, Debug)]
pub enum Offset {
    /// A bias.
    Bias(TensorId),
    /// Batch norm.
    Norm(Norm),
}

/// A convolution. A dense layer is one whose window is its whole input.
#[derive(Clone, Copy, Debug)]
pub struct Linear {
    /// Its geometry.
    pub window: Window,
    /// Independent sets of channels and maps.
    pub groups: usize,
    /// The kernel.
    pub weight: TensorId,
    /// The bias or batch norm.
    pub offset: Offset,
    /// The activation.
    pub activation: Activation,
}

/// What a node computes.
#[derive(Clone, Debug)]
pub enum Operation {
    /// Reads and normalises the images.
    Input,
    /// A convolution or a dense layer.
    Linear(Linear),
    /// Pooling.
    Pool(Window, PoolMode),
    /// Dropout at a rate.
    Dropout(f32),
    /// The activation of the sum of two paths: the body and the shortcut.
    Residual([Vec<Node>; 2], Activation),
}

/// A layer with its shapes and tensors worked out.
#[derive(Clone, Debug)]
pub struct Node {
    /// Its place, such as `3` or `3.body.0`.
    pub name: String,
    /// Its layer's kind.
    pub kind: &'static str,
    /// What it reads.
    pub input: Shape,
    /// What it writes.
    pub output: Shape,
    /// What it computes.
    pub operation: Operation,
}

impl Node {
    /// Floating-point operations of the weighted sums for one image, done directly.
    pub fn operations(&self) -> u64 {
        match &self.operation {
            Operation::Linear(Linear { window, groups, .. }) => {
                let depth = window.taps() * self.input.channels / groups;
                2 * depth as u64 * self.output.values() as u64
            }
            Operation::Residual(paths, _) => paths.iter().flatten().map(Self::operations).sum(),
            _ => 0,
        }
    }
}

/// A checked list of layers.
#[derive(Debug)]
pub struct Network {
    layers: Vec<Layer>,
    nodes: Vec<Node>,
    tensors: Vec<Tensor>,
}

impl Network {
    /// Checks the layers. An error names the one at fault.
    pub fn new(layers: Vec<Layer>) -> Result<Self> {
        let (nodes, tensors) = super::rules::resolve(&layers)?;
        Ok(Self { layers, nodes, tensors })
    }

    /// The descriptions.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// One node for each top-level layer.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// All parameters and running statistics, in the order of the layers.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The shape of an image.
    pub fn input(&self) -> Shape {
        // What the input layer gives out is what the network takes in.
        let Node { output, .. } = self.nodes[0];
        output
    }

    /// The shape of the last layer's output.
    pub fn output(&self) -> Shape {
        self.nodes[self.nodes.len() - 1].output
    }

    /// The activation that the network's outputs have passed through last.
    pub fn final_activation(&self) -> Activation {
        let activation = |node: &Node| match node.operation {
            Operation::Linear(Linear { activation, .. }) | Operation::Residual(_, activation) => {
                Some(activation)
            }
            _ => None,
        };
        self.nodes.iter().rev().find_map(activation).unwrap_or(Activation::Linear)
    }

    /// The number of classes, or `None` if the network regresses.
    pub fn classes(&self) -> Option<usize> {
        match self.layers.last()? {
            Layer::Output { activation: Activation::Linear, .. } => None,
            Layer::Output { outputs, .. } => Some(*outputs.max(&2)),
            _ => None,
        }
    }

    /// How the input layer asks for its values to be normalised.
    pub fn normalize(&self) -> Option<&Normalize> {
        match &self.layers[0] {
            Layer::Input { normalize, .. } => normalize.as_ref(),
            _ => None,
        }
    }

    /// Floating-point operations to predict one image, done directly.
    pub fn operations(&self) -> u64 {
        self.nodes.iter().map(Node::operations).sum()
    }

    /// Slots in a buffer of all the tensors.
    pub fn slots(&self) -> usize {
        self.tensors.last().map_or(0, |tensor| tensor.slots().end)
    }
}
