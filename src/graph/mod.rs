//! What a network computes: nodes with explicit inputs, in an order in which they can run.

mod activation;
mod loss;
mod op;
mod shape;
mod tensor;
mod window;

pub use activation::{Activation, Nonlinearity};
pub use loss::Loss;
pub use op::{
    Affine, ChannelMap, Conv, DropoutUnit, Op, PadMode, Pool, PoolMode, Sampling, Statistics,
};
pub use shape::Shape;
pub use tensor::{Form, Start, Tensor, TensorId};
pub use window::{Slide, Window};

/// A node's position in its graph. It also stands for the node's output.
pub type NodeId = usize;

/// One operator, applied to the outputs of earlier nodes.
#[derive(Clone, Debug)]
pub struct Node {
    /// The place of the layer that it comes from, such as `3` or `3.body.0`.
    pub name: String,
    /// The top-level layer that it comes from.
    pub layer: usize,
    pub op: Op,
    /// Applied to the operator's result.
    pub activation: Nonlinearity,
    pub inputs: Vec<NodeId>,
    pub shape: Shape,
}

/// Nodes, of which the first is the input.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// The nodes whose outputs are wanted. A pass may not fuse these away.
    pub outputs: Vec<NodeId>,
}

impl Graph {
    /// How often each node is read. Being an output counts as once.
    pub fn readers(&self) -> Vec<usize> {
        let mut readers = vec![0; self.nodes.len()];
        let reads = self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs);
        reads.for_each(|&id| readers[id] += 1);
        readers
    }

    /// Floating-point operations of a node's weighted sums for one image, done directly.
    pub fn operations(&self, node: &Node) -> u64 {
        let (Op::Conv(conv) | Op::TransposedConv(conv)) = &node.op else { return 0 };
        let channels = self.nodes[node.inputs[0]].shape.channels / conv.groups;
        [conv.window.outputs(), conv.window.taps(), channels, node.shape.channels]
            .iter()
            .fold(2, |product, &factor| product.saturating_mul(factor as u64))
    }
}
