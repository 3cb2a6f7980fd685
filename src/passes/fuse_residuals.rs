//! Gives a residual sum to the convolution before it, as a second input.

use super::merge_pairs;
use crate::graph::{Conv, Graph, Op};

pub fn run(graph: &mut Graph) {
    merge_pairs(graph, |producer, reader| {
        let is_plain = matches!(producer.op, Op::Conv(Conv { pool: None, .. }))
            && producer.activation.is_none()
            && producer.inputs.len() == 1;
        let fuses = is_plain && matches!(reader.op, Op::Add);
        if fuses {
            producer.activation = reader.activation;
            producer.inputs.extend(reader.inputs.iter().min());
        }
        fuses
    });
}
