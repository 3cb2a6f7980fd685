//! Batch norm on its running statistics is a scale and a shift, which a convolution's weights
//! can take in.

use super::{Mode, merge_pairs};
use crate::graph::{Affine, Graph, Op};

pub fn run(graph: &mut Graph, mode: &Mode) {
    for node in graph.nodes.iter_mut().filter(|node| mode.fixed_statistics || !mode.learns(node)) {
        if let Op::BatchNorm { affine, statistics, .. } = node.op {
            node.op = Op::Scale(Affine { statistics: Some(statistics), ..affine });
        }
    }
    merge_pairs(graph, |producer, reader| {
        // Otherwise the fold would need a gradient that nothing else wants.
        let alike = mode.learns(producer) || !mode.learns(reader);
        match (&mut producer.op, &reader.op) {
            (Op::Conv(conv), Op::Scale(affine)) if alike && conv.folded.is_none() => {
                conv.folded = Some(*affine);
                true
            }
            _ => false,
        }
    });
}
