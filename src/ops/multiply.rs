//! The product of two maps, or of maps and one value a channel.

use crate::graph::Node;
use crate::kernels::elementwise::{accumulate, dot_columns, gate, multiply};
use crate::memory::clear;
use crate::program::{Binary, BufferId, Builder, Cost, Layout, NONE, Value};

pub fn emit<'a>(b: &mut Builder<'a>, node: &'a Node, x: Value, factor: Value) -> Value {
    let (name, layout) = (&node.name, x.layout);
    let is_gate = factor.layout.slots() < layout.slots();
    let y = product(b, format!("{name} multiply"), layout, is_gate, [x.buffer, factor.buffer]);
    let output =
        b.record(y, layout, x.needs_gradient() || factor.needs_gradient(), move |b, dy| {
            let label = format!("{name} multiply backward");
            if factor.needs_gradient() {
                let operands = [b.saved(x), dy];
                let gradient = match is_gate {
                    true => gate_gradient(b, format!("{name} gate gradient"), layout, operands),
                    false => product(b, label.clone(), layout, false, operands),
                };
                b.pass_back(name, factor, gradient);
            }
            if x.needs_gradient() {
                let dx = product(b, label, layout, is_gate, [dy, factor.buffer]);
                b.pass_back(name, x, dx);
            }
            Ok(())
        });
    // In a run of gates, each would compute all those before it again.
    if !(is_gate && factor.needs_gradient() && b.outgrows_cache) || b.steps_to_recompute(x) > 1 {
        return output;
    }
    // The gate's gradient keeps the input, so the output need not be kept too.
    let steps = 1 + b.steps_to_recompute(x);
    b.rematerializable(output, steps, move |b| {
        let operands = [b.saved(x), factor.buffer];
        product(b, format!("{name} multiply rematerialised"), layout, true, operands)
    })
}

fn product(
    b: &mut Builder,
    label: String,
    layout: Layout,
    is_gate: bool,
    [x, factor]: [BufferId; 2],
) -> BufferId {
    let (y, cost) = (b.maps(layout), Cost::per_image(2 * layout.slots()));
    let mode = b.mode_by_pixels(layout);
    let step = b.program.step(label, cost, Binary { a: x, b: factor, y }, move |work, maps| {
        if !is_gate {
            return multiply(
                work.level,
                work.share(maps.a),
                work.share(maps.b),
                work.share(maps.y),
            );
        }
        for (image, factors) in maps.b.chunks(layout.width()).enumerate() {
            let [x, y] =
                [maps.a, maps.y].map(|maps| layout.pixels(layout.image(maps, image), work.part));
            gate(work.level, factors, x, y);
        }
    });
    step.in_place(x, y)
        .mode(mode)
        .by_pixels_with(layout.shape, if is_gate { factor } else { NONE });
    y
}

/// Each channel's sum of `x × dy`, for each image.
fn gate_gradient(
    b: &mut Builder,
    label: String,
    layout: Layout,
    [x, dy]: [BufferId; 2],
) -> BufferId {
    let y = b.maps(Layout::padded(crate::graph::Shape::vector(layout.shape.channels)));
    let cost = Cost::per_image(2 * layout.slots());
    let step = b.program.step(label, cost, Binary { a: x, b: dy, y }, move |work, maps| {
        let totals = &work.scratch[..layout.width()];
        if work.part.is_first() {
            clear(maps.y);
        }
        for (image, sums) in maps.y.chunks(layout.width()).enumerate() {
            let [x, dy] = [maps.a, maps.b].map(|maps| layout.image(maps, image));
            for run in layout.summable(work.part, x.len()) {
                clear(totals);
                dot_columns(work.level, &x[run.clone()], &dy[run], totals);
                accumulate(work.level, sums, totals);
            }
        }
    });
    step.scratch(layout.width()).by_pixels_with(layout.shape, y);
    y
}
