//! The operators, one a file. Each adds its steps to a program, with its backward pass beside its
//! forward one, and declares the buffers that they read and write.

mod activation;
mod add;
mod batch_norm;
mod channels;
mod conv;
mod dropout;
mod group_norm;
mod indirection;
mod input;
mod layer_norm;
pub mod loss;
mod multiply;
mod normalizer;
mod pool;
mod resample;
mod reshape;
mod scale;
mod softmax;
mod transposed_conv;

use crate::Result;
use crate::graph::{Graph, Node, Op};
use crate::program::{Builder, Layout, NONE, Value};

/// Adds a node's steps, given the values of the nodes before it, and returns its own.
pub fn emit<'a>(
    b: &mut Builder<'a>,
    graph: &Graph,
    node: &'a Node,
    values: &[Value],
) -> Result<Value> {
    let inputs: Vec<_> = node.inputs.iter().map(|&input| values[input]).collect();
    let y = match node.op {
        Op::Input => return Ok(input::emit(b, graph, node)),
        Op::Identity => activation::emit(b, node, inputs[0]),
        Op::Conv(conv) => conv::emit(b, node, conv, inputs[0], inputs.get(1).copied())?,
        Op::TransposedConv(conv) => transposed_conv::emit(b, node, conv, inputs[0])?,
        Op::Pool(pool) => pool::emit(b, &node.name, pool, inputs[0], NONE)?,
        Op::BatchNorm { affine, statistics, pool } => {
            batch_norm::emit(b, node, affine, statistics, pool, inputs[0])?
        }
        Op::GroupNorm { affine, groups, eps } => {
            group_norm::emit(b, node, affine, groups, eps, inputs[0])
        }
        Op::LayerNorm { affine, eps } => layer_norm::emit(b, node, affine, eps, inputs[0]),
        Op::Scale(affine) => scale::emit(b, node, affine, inputs[0]),
        Op::Add => add::emit(b, node, inputs[0], inputs[1]),
        Op::Multiply => multiply::emit(b, node, inputs[0], inputs[1]),
        Op::Dropout { rate, unit } => dropout::emit(b, node, rate, unit, inputs[0]),
        Op::Channels(map) => channels::emit(b, node, map, inputs)?,
        Op::Resample(axes) => resample::emit(b, node, axes, inputs[0]),
        Op::Reshape => reshape::emit(b, node, inputs[0])?,
        Op::Softmax => softmax::emit(b, node, inputs[0]),
    };
    Ok(y.viewed_as(Layout::padded(node.shape)))
}
