//! The sum of two maps.

use super::activation;
use crate::graph::{Node, Nonlinearity};
use crate::kernels::elementwise::add;
use crate::program::{Binary, BufferId, Builder, NONE, Value};

pub fn emit<'a>(b: &mut Builder<'a>, node: &'a Node, first: Value, second: Value) -> Value {
    emit_after_bias(b, node, NONE, [first, second])
}

/// The same, where the backward pass also sums the gradient of a bias that came just before.
pub fn emit_after_bias<'a>(
    b: &mut Builder<'a>,
    node: &'a Node,
    bias_gradient: BufferId,
    [first, second]: [Value; 2],
) -> Value {
    let (layout, needed) = (first.layout, first.needs_gradient() || second.needs_gradient());
    // Otherwise the backward pass needs the sum itself.
    let applied = !needed || node.activation.properties().differentiable_from_output;
    let inner = if applied { node.activation } else { Nonlinearity::NONE };
    let operands = Binary { a: first.buffer, b: second.buffer, y: b.maps(layout) };
    let cost = activation::cost(inner, layout);
    let mode = b.mode_by_pixels(layout);
    let step = b.program.step(format!("{} add", node.name), cost, operands, move |work, maps| {
        add(work.level, inner, work.share(maps.a), work.share(maps.b), work.share(maps.y));
    });
    step.in_place(operands.a, operands.y).mode(mode).by_pixels(layout.shape);
    let sum = record(b, &node.name, operands.y, [first, second]);
    activation::finish(b, node, applied, bias_gradient, sum)
}

/// The value of a `sum`, whose gradient goes to both of its terms.
pub fn record<'a>(b: &mut Builder<'a>, name: &'a str, sum: BufferId, terms: [Value; 2]) -> Value {
    b.record(sum, terms[0].layout, terms.iter().any(Value::needs_gradient), move |b, gradient| {
        terms.into_iter().for_each(|term| b.pass_back(name, term, gradient));
        Ok(())
    })
}
