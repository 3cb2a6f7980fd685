//! Layers of several inputs, and the broadcasting between those.

use super::Builder;
use crate::Result;
use crate::error::{ensure, invalid};
use crate::graph::{ChannelMap, NodeId, Op, Sampling, Shape};

impl Builder {
    pub(super) fn concat(&mut self, inputs: &[NodeId]) -> Result<NodeId> {
        let mut shape = Shape { channels: 0, ..self.shape(inputs[0]) };
        for other in inputs.iter().map(|&input| self.shape(input)) {
            ensure!(
                other.size() == shape.size(),
                "its inputs of {} and {other} differ in height or width",
                self.shape(inputs[0])
            );
            shape.channels += other.channels;
            shape.flat &= other.flat;
        }
        self.add_node(Op::Channels(ChannelMap::Concat), inputs, shape)
    }

    pub(super) fn sum(&mut self, inputs: &[NodeId]) -> Result<NodeId> {
        let shape = self.common_shape(inputs)?;
        let first = self.broadcast(inputs[0], shape)?;
        inputs[1..].iter().try_fold(first, |sum, &input| {
            let term = self.broadcast(input, shape)?;
            self.add_node(Op::Add, &[sum, term], shape)
        })
    }

    pub(super) fn multiply(&mut self, inputs: &[NodeId]) -> Result<NodeId> {
        let shape = self.common_shape(inputs)?;
        let &[a, b] = inputs else {
            return Err(invalid!("it takes two inputs, not {}", inputs.len()));
        };
        let [larger, smaller] =
            if self.shape(a).pixels() < self.shape(b).pixels() { [b, a] } else { [a, b] };
        // The operator itself spreads one value a channel over the pixels.
        let is_gate = self.shape(smaller).pixels() == 1;
        let factor = if is_gate { Shape::vector(shape.channels) } else { shape };
        let factors = [self.broadcast(larger, shape)?, self.broadcast(smaller, factor)?];
        self.add_node(Op::Multiply, &factors, shape)
    }

    fn common_shape(&self, inputs: &[NodeId]) -> Result<Shape> {
        inputs.iter().try_fold(Shape::vector(1), |shape, &input| {
            let other = self.shape(input);
            let pairs = [0, 1, 2].map(|axis| (shape.sides()[axis], other.sides()[axis]));
            ensure!(
                pairs.iter().all(|&(a, b)| a == b || a.min(b) == 1),
                "its inputs of {shape} and {other} differ in a side that is not 1"
            );
            let [height, width, channels] = pairs.map(|(a, b)| a.max(b));
            Ok(Shape { height, width, channels, flat: shape.flat && other.flat })
        })
    }

    fn broadcast(&mut self, mut x: NodeId, to: Shape) -> Result<NodeId> {
        let from = self.shape(x);
        if from.channels < to.channels {
            let shape = Shape { channels: to.channels, ..from };
            x = self.add_node(Op::Channels(ChannelMap::Repeat), &[x], shape)?;
        }
        if from.size() != to.size() {
            x = self.add_node(Op::Resample([Sampling::Nearest; 2]), &[x], to)?;
        }
        Ok(x)
    }
}
