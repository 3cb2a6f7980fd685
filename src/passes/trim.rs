//! Spares a convolution the last rows and columns, if pooling is going to drop them.

use crate::graph::{Graph, Op};

pub fn run(graph: &mut Graph) {
    let readers = graph.readers();
    for id in 0..graph.nodes.len() {
        let (earlier, rest) = graph.nodes.split_at_mut(id);
        let (Op::Pool(pool), &[input]) = (&mut rest[0].op, &rest[0].inputs[..]) else { continue };
        let producer = &mut earlier[input];
        if let (Op::Conv(conv), 1) = (&mut producer.op, readers[input]) {
            pool.window = pool.window.without_remainder();
            let (height, width) = (pool.window.y.input, pool.window.x.input);
            (conv.window.y.output, conv.window.x.output) = (height, width);
            (producer.shape.height, producer.shape.width) = (height, width);
        }
    }
}
