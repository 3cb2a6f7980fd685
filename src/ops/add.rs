//! The sum of two maps.

use super::activation;
use crate::graph::{Node, Nonlinearity};
use crate::kernels::elementwise::add;
use crate::program::{Binary, Builder, NONE, Value};

pub fn emit<'a>(b: &mut Builder<'a>, node: &'a Node, first: Value, second: Value) -> Value {
    let (layout, needed) = (first.layout, first.needs_gradient() || second.needs_gradient());
    // Otherwise the backward pass needs the sum itself.
    let applied = !needed || node.activation.properties().differentiable_from_output;
    let inner = if applied { node.activation } else { Nonlinearity::NONE };
    let operands = Binary { a: first.buffer, b: second.buffer, y: b.maps(layout) };
    let cost = activation::cost(inner, layout);
    let mode = b.mode_for(cost);
    let step = b.program.step(format!("{} add", node.name), cost, operands, move |work, maps| {
        add(work.level, inner, work.share(maps.a), work.share(maps.b), work.share(maps.y));
    });
    step.in_place(operands.a, operands.y).mode(mode);
    let sum = b.record(operands.y, layout, needed, move |b, gradient| {
        b.pass_back(&node.name, first, gradient);
        b.pass_back(&node.name, second, gradient);
        Ok(())
    });
    activation::finish(b, node, applied, NONE, sum)
}
