//! Concatenates, slices, shuffles or repeats channels. The backward pass makes the same moves the
//! other way, and sums what was repeated.

use std::ops::Range;

use crate::Result;
use crate::graph::{ChannelMap, Node, Shape};
use crate::kernels::permute::Permutation;
use crate::memory::{check_available, slots_for};
use crate::program::{BufferId, Builder, Cost, Layout, Value};

operands! {
    /// The inputs of a concatenation each fill their own channels of `to`.
    struct Move { from: Read, to: Update }
}

/// A buffer that a step reads or writes, and the slots in each of its pixels.
#[derive(Clone, Copy)]
pub(super) struct Strided(pub BufferId, pub usize);

/// Moves the floats of each of the pixels of maps of this `shape` as the `pairs` say. It fills the `fresh`
/// slots of each pixel, and adds to any other.
pub(super) fn permute(
    b: &mut Builder,
    label: String,
    [Strided(from, from_width), Strided(to, to_width)]: [Strided; 2],
    shape: Shape,
    pairs: impl ExactSizeIterator<Item = [usize; 2]>,
    fresh: Range<usize>,
) -> Result<()> {
    check_available(pairs.len().saturating_mul(Permutation::BYTES), "a layer's plan")?;
    let permutation = Permutation::new([from_width, to_width], pairs.collect(), fresh);
    let count = shape.pixels();
    let cost = Cost::per_image(count * permutation.cycles());
    let mode = b.mode_by_pixels(Layout::padded(shape));
    let step = b.program.step(label, cost, Move { from, to }, move |work, Move { from, to }| {
        let Range { start, end } = work.part.range(work.images * count);
        permutation.run(
            work.level,
            &from[start * from_width..end * from_width],
            &to[start * to_width..end * to_width],
        );
    });
    step.mode(mode).by_pixels(shape);
    Ok(())
}

/// The channel of an input that each of some channels of the output comes from.
fn pairs(map: ChannelMap, outputs: Range<usize>) -> impl ExactSizeIterator<Item = [usize; 2]> {
    let (first, count) = (outputs.start, outputs.len());
    let groups = if let ChannelMap::Shuffle(groups) = map { groups } else { 1 };
    outputs.map(move |to| match map {
        ChannelMap::Concat => [to - first, to],
        ChannelMap::Slice(start) => [start + to, to],
        ChannelMap::Shuffle(_) => [to % groups * (count / groups) + to / groups, to],
        ChannelMap::Repeat => [0, to],
    })
}

pub fn emit<'a>(
    b: &mut Builder<'a>,
    node: &'a Node,
    map: ChannelMap,
    inputs: Vec<Value>,
) -> Result<Value> {
    let (name, layout) = (&node.name, Layout::padded(node.shape));
    let (y, mut end, mut pieces) = (b.maps(layout), 0, Vec::new());
    let what = match map {
        ChannelMap::Concat => "concat",
        ChannelMap::Slice(_) => "slice",
        ChannelMap::Shuffle(_) => "shuffle",
        ChannelMap::Repeat => "broadcast",
    };
    for x in inputs {
        let count =
            if matches!(map, ChannelMap::Concat) { x.layout.shape } else { node.shape }.channels;
        let (outputs, rows) =
            (end..end + count, [Strided(x.buffer, x.layout.width()), Strided(y, layout.width())]);
        let fresh = slots_for(outputs.start)..slots_for(outputs.end);
        permute(b, format!("{name} {what}"), rows, node.shape, pairs(map, outputs.clone()), fresh)?;
        pieces.extend(x.needs_gradient().then_some((x, outputs)));
        end += count;
    }
    Ok(b.record(y, layout, !pieces.is_empty(), move |b, dy| {
        for (x, outputs) in pieces {
            let (dx, width) = (b.maps(x.layout), x.layout.width());
            let (rows, back) = (
                [Strided(dy, layout.width()), Strided(dx, width)],
                pairs(map, outputs).map(|[from, to]| [to, from]),
            );
            permute(b, format!("{name} {what} backward"), rows, node.shape, back, 0..width)?;
            b.pass_back(name, x, dx);
        }
        Ok(())
    }))
}
