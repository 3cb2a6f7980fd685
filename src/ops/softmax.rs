//! Softmax over the channels of each pixel. Cross-entropy reads the logits, and skips this.

use crate::graph::Node;
use crate::kernels::loss::{softmax, softmax_back};
use crate::program::{Builder, Cost, Unary, Value};

operands! {
    struct Backward { y: Read, dy: Read, dx: Write }
}

pub fn emit<'a>(b: &mut Builder<'a>, node: &'a Node, x: Value) -> Value {
    let (layout, channels) = (x.layout, node.shape.channels);
    let (y, cost) =
        (b.maps(layout), Cost::per_image(20 * layout.shape.pixels() + 12 * layout.slots()));
    let (mode, operands) = (b.mode_by_pixels(layout), Unary { from: x.buffer, to: y });
    let step = b.program.step("softmax".into(), cost, operands, move |work, Unary { from, to }| {
        softmax(work.level, channels, layout.pixels(from, work.part), layout.pixels(to, work.part));
    });
    step.in_place(x.buffer, y).mode(mode).by_pixels(layout.shape);
    b.record(y, layout, x.needs_gradient(), move |b, dy| {
        let dx = b.maps(layout);
        b.program.step(
            "softmax backward".into(),
            cost,
            Backward { y, dy, dx },
            move |work, maps| {
                softmax_back(work.level, channels, maps.y, maps.dy, maps.dx);
            },
        );
        b.pass_back(&node.name, x, dx);
        Ok(())
    })
}
