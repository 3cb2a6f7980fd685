//! Reads the samples.

use crate::graph::{Conv, Graph, Node, Op};
use crate::program::{Builder, Cost, Feed, Layout, Mode, Value};

operands! {
    struct Load { x: Write }
}

pub fn emit(b: &mut Builder, graph: &Graph, node: &Node) -> Value {
    // An ungrouped convolution is best given an image's few channels without padding.
    let mut readers = graph.nodes.iter().filter(|reader| reader.inputs.contains(&0));
    let compact = !graph.outputs.contains(&0)
        && readers.all(|reader| {
            matches!(reader.op, Op::Conv(Conv { groups: 1, .. }))
                && reader.inputs.get(1) != Some(&0)
        });
    let layout = if compact { Layout::compact } else { Layout::padded }(node.shape);
    let (x, cost) = (b.maps(layout), Cost::per_image(100 + 3 * layout.slots()));
    let mode = if compact && !b.options.training { b.mode_for(cost) } else { Mode::ByImage };
    let step =
        b.program.step(format!("{} load", node.name), cost, Load { x }, move |work, load| {
            for (position, image) in work.positions().zip(load.x.chunks(layout.slots())) {
                work.batch().feed.image(work, position, layout, image);
            }
        });
    step.scratch(Feed::scratch(layout)).mode(mode);
    b.record(x, layout, b.options.trace, |_, _| Ok(()))
}
