//! Removes the nodes that no output needs, and those that do nothing.

use super::Mode;
use crate::graph::{Graph, Op};

pub fn run(graph: &mut Graph, mode: &Mode) {
    let mut is_output = vec![false; graph.nodes.len()];
    graph.outputs.iter().for_each(|&output| is_output[output] = true);
    let mut needed = is_output.clone();
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        if needed[id] {
            node.inputs.iter().for_each(|&input| needed[input] = true);
        }
    }
    let mut new_ids = vec![0; needed.len()];
    let old = std::mem::take(&mut graph.nodes).into_iter().enumerate();
    for (id, mut node) in old.filter(|(id, _)| needed[*id]) {
        node.inputs.iter_mut().for_each(|input| *input = new_ids[*input]);
        if matches!(node.op, Op::Dropout { rate, .. } if rate == 0.0 || !mode.training) {
            node.op = Op::Identity;
        }
        if matches!(node.op, Op::Identity) && node.activation.is_none() && !is_output[id] {
            new_ids[id] = node.inputs[0];
        } else {
            new_ids[id] = graph.nodes.len();
            graph.nodes.push(node);
        }
    }
    graph.outputs.iter_mut().for_each(|output| *output = new_ids[*output]);
}
