//! An activation, on its own or at the end of another operator.

use crate::graph::{Node, Nonlinearity};
use crate::kernels::elementwise::{accumulate, activate, activate_back, sum_columns};
use crate::memory::clear;
use crate::program::{BufferId, Builder, Cost, Layout, NONE, Unary, Value};

operands! {
    /// Without `dx`, it only sums the gradient of a bias.
    struct Backward { saved: Read, dy: Read, dx: Write, bias_gradient: Update }
}

pub fn cost(activation: Nonlinearity, layout: Layout) -> Cost {
    Cost::per_image(layout.slots() * activation.properties().cycles)
}

pub fn emit<'a>(b: &mut Builder<'a>, node: &'a Node, x: Value) -> Value {
    if !node.activation.is_none() {
        return finish(b, node, false, NONE, x);
    }
    // Its input may have other readers, and so another gradient.
    b.record(x.buffer, x.layout, x.needs_gradient(), move |b, dy| {
        b.pass_back(&node.name, x, dy);
        Ok(())
    })
}

/// A node's activation, unless its operator has `applied` that already. The backward pass also
/// sums the gradient of any bias that came just before.
pub fn finish<'a>(
    b: &mut Builder<'a>,
    node: &'a Node,
    applied: bool,
    bias_gradient: BufferId,
    x: Value,
) -> Value {
    let (Node { name, activation, .. }, layout) = (node, x.layout);
    let activation = *activation;
    if activation.is_none() && bias_gradient == NONE {
        return x;
    }
    let apply = move |b: &mut Builder, what: &str| {
        let (operands, mode) =
            (Unary { from: x.buffer, to: b.maps(layout) }, b.mode_by_pixels(layout));
        let step = b.program.step(
            format!("{name} {what}"),
            cost(activation, layout),
            operands,
            move |work, maps| {
                activate(work.level, activation, work.share(maps.from), work.share(maps.to));
            },
        );
        step.in_place(x.buffer, operands.to).mode(mode).by_pixels(layout.shape);
        operands.to
    };
    let y = if applied || activation.is_none() { x.buffer } else { apply(b, "activation") };
    let output = b.record(y, layout, x.needs_gradient(), move |b, dy| {
        let (what, saved, dx) = match activation.properties().differentiable_from_output {
            _ if activation.is_none() => ("bias gradient", NONE, NONE),
            from_output => {
                ("activation backward", if from_output { y } else { x.buffer }, b.maps(layout))
            }
        };
        let operands = Backward { saved, dy, dx, bias_gradient };
        let (label, cost) = (format!("{name} {what}"), Cost::per_image(2 * layout.slots()));
        let mode = b.mode_by_pixels(layout);
        let step = b.program.step(label, cost, operands, move |work, operands| {
            let Backward { saved, dy, dx, bias_gradient } = operands;
            let totals = &work.scratch[..layout.width()];
            for run in layout.summable(work.part, dy.len()) {
                clear(totals);
                match dx {
                    [] => sum_columns(work.level, &dy[run], totals),
                    _ => activate_back(
                        work.level,
                        activation,
                        [saved, dy, dx].map(|maps| &maps[run.clone()]),
                        totals,
                    ),
                }
                accumulate(work.level, bias_gradient, totals);
            }
        });
        step.scratch(layout.width()).mode(mode).by_pixels(layout.shape);
        if dx != NONE {
            step.in_place(dy, dx);
        }
        b.pass_back(name, x, if dx == NONE { dy } else { dx });
        Ok(())
    });
    // If the backward pass keeps the input, it need not keep the output too.
    let keeps_input =
        y != x.buffer && x.needs_gradient() && !activation.properties().differentiable_from_output;
    match keeps_input && b.outgrows_cache {
        true => b.rematerializable(output, 1, move |b| apply(b, "activation rematerialised")),
        false => output,
    }
}
