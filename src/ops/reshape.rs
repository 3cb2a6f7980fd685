//! The same values in another shape, in PyTorch's order: channel, row, column.

use super::channels::{Strided, permute};
use crate::Result;
use crate::graph::{Node, Shape};
use crate::program::{BufferId, Builder, Layout, Value};

pub fn emit<'a>(b: &mut Builder<'a>, node: &'a Node, x: Value) -> Result<Value> {
    let (name, layout) = (&node.name, Layout::padded(node.shape));
    let y = reorder(b, format!("{name} reshape"), x.buffer, x.layout, layout)?;
    Ok(b.record(y, layout, x.needs_gradient(), move |b, dy| {
        let dx = reorder(b, format!("{name} reshape backward"), dy, layout, x.layout)?;
        b.pass_back(name, x, dx);
        Ok(())
    }))
}

fn reorder(
    b: &mut Builder,
    label: String,
    x: BufferId,
    from: Layout,
    to: Layout,
) -> Result<BufferId> {
    if from.shape.channels == to.shape.channels {
        return Ok(x);
    }
    let place = |layout: Layout, index: usize| {
        index % layout.shape.pixels() * layout.pitch + index / layout.shape.pixels()
    };
    let (y, pairs) =
        (b.maps(to), (0..to.shape.values()).map(|at| [place(from, at), place(to, at)]));
    permute(
        b,
        label,
        [Strided(x, from.slots()), Strided(y, to.slots())],
        Shape::vector(1),
        pairs,
        0..to.slots(),
    )?;
    Ok(y)
}
