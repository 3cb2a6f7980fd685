//! Gives an activation to the operator before it, which spares a pass over the maps.

use super::merge_pairs;
use crate::graph::{Graph, Op};

pub fn run(graph: &mut Graph) {
    merge_pairs(graph, |producer, reader| {
        let fuses = matches!(reader.op, Op::Identity)
            && producer.op.takes_activation()
            && producer.activation.is_none();
        if fuses {
            producer.activation = reader.activation;
        }
        fuses
    });
}
