//! A checked list of layers, with its graph and its tensors.

use std::sync::Arc;

use super::{Activation, Layer, LayerKind, Normalize, Shape, Tensor};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::graph::{Graph, Op};

/// What has been worked out about a top-level layer.
#[derive(Clone, Debug)]
pub struct LayerInfo {
    /// The indices of the layers that it reads.
    pub inputs: Vec<usize>,
    /// The shape of its output.
    pub shape: Shape,
    /// Floating-point operations of its weighted sums for one image, done directly.
    pub operations: u64,
}

/// A checked list of layers.
#[derive(Debug)]
pub struct Network {
    pub(super) layers: Vec<Layer>,
    pub(super) info: Vec<LayerInfo>,
    /// Its outputs are those of the top-level layers.
    pub(super) graph: Graph,
    pub(super) tensors: Vec<Tensor>,
    pub(super) takes_any_size: bool,
}

impl Network {
    /// Checks the layers. An error names the one at fault.
    pub fn new(layers: Vec<Layer>) -> Result<Self> {
        super::build::build(layers)
    }

    /// The descriptions.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The inputs, shape and work of each top-level layer.
    pub fn info(&self) -> &[LayerInfo] {
        &self.info
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    /// All parameters and running statistics, in the order of the layers.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The shape of an image.
    pub fn input(&self) -> Shape {
        self.info[0].shape
    }

    /// The shape of the last layer's output.
    pub fn output(&self) -> Shape {
        self.info[self.last()].shape
    }

    /// The index of the last layer.
    pub fn last(&self) -> usize {
        self.layers.len() - 1
    }

    /// Whether images need not have the input layer's size: it has no output layer, and any
    /// dense or reshape layer reads only what global pooling has left.
    pub fn takes_any_size(&self) -> bool {
        self.takes_any_size
    }

    /// The same network for images of these height, width and channels, with the same tensors.
    pub fn for_images(self: &Arc<Self>, sides: [usize; 3]) -> Result<Arc<Self>> {
        let [height, width, channels] = sides;
        if sides == self.input().sides() || !self.takes_any_size {
            return self.input().check("images", sides).map(|()| self.clone());
        }
        let wanted = self.input().channels;
        ensure!(
            channels == wanted,
            "the images have {channels} channels, but the network needs {wanted}"
        );
        let mut layers = self.layers.clone();
        if let LayerKind::Input { size, .. } = &mut layers[0].kind {
            *size = [height, width];
        }
        let unfit = |cause| invalid!("images of {height}×{width} do not fit the network: {cause}");
        Ok(Arc::new(Self::new(layers).map_err(unfit)?))
    }

    /// The same for samples that enter as the output of layer `entry`.
    pub(crate) fn for_samples(
        self: &Arc<Self>,
        entry: usize,
        sides: [usize; 3],
    ) -> Result<Arc<Self>> {
        match entry {
            0 => self.for_images(sides),
            _ => self.info[entry].shape.check("features", sides).map(|()| self.clone()),
        }
    }

    /// The activation that the last layer ends in.
    pub(crate) fn last_activation(&self) -> Activation {
        match &self.graph.nodes[self.graph.outputs[self.last()]] {
            node if matches!(node.op, Op::Softmax) => Activation::Softmax,
            node => node.activation.kind,
        }
    }

    /// The activation that bounds the outputs, though they may have been pooled or moved since.
    pub(super) fn bounding_activation(&self) -> Activation {
        let mut node = &self.graph.nodes[self.graph.outputs[self.last()]];
        while let (
            Op::Pool(_) | Op::Dropout { .. } | Op::Channels(_) | Op::Resample(_) | Op::Reshape,
            &[input],
        ) = (&node.op, &node.inputs[..])
        {
            node = &self.graph.nodes[input];
        }
        node.activation.kind
    }

    /// How the input layer asks for its values to be normalised.
    pub fn normalize(&self) -> Option<&Normalize> {
        match &self.layers[0].kind {
            LayerKind::Input { normalize, .. } => normalize.as_ref(),
            _ => None,
        }
    }

    /// Floating-point operations to predict one image, done directly.
    pub fn operations(&self) -> u64 {
        self.info.iter().fold(0, |total, layer| total.saturating_add(layer.operations))
    }

    /// Slots in a buffer of all the tensors.
    pub(crate) fn slots(&self) -> usize {
        self.tensors.last().map_or(0, |tensor| tensor.slots().end)
    }
}
