//! Lowers the steps that work value by value: activations, residual sums and dropout.

use super::lower::{Lowering, Value};
use super::mix;
use super::program::{BufferId, NONE};
use crate::kernels::elementwise::{activate, activate_back, add, dropout};
use crate::memory::{Slot, clear};
use crate::network::{Activation, Node, TensorId};
use crate::stages::{Cost, Layout, Work};

fn activation_cost(activation: Activation, layout: Layout) -> Cost {
    let smooth = matches!(activation, Activation::Sigmoid | Activation::Tanh | Activation::Silu);
    Cost::per_image(layout.slots() * if smooth { 6 } else { 2 })
}

/// A part's share of buffers that are walked side by side.
fn shares<'a, const N: usize>(work: &Work, buffers: [&'a [Slot]; N]) -> [&'a [Slot]; N] {
    buffers.map(|buffer| &buffer[work.part.lines(buffer.len())])
}

impl<'a> Lowering<'a> {
    pub(super) fn dropout(&mut self, node: &'a Node, rate: f32, x: Value) -> Value {
        if !self.goal.training || rate == 0.0 {
            return x;
        }
        let (layout, name) = (x.layout, &node.name);
        let layer_key = name.bytes().fold(0, |key, byte| mix(key, byte.into()));
        let mask = move |this: &mut Self, label: String, from: BufferId| {
            let (to, cost) = (this.maps(layout), Cost::per_image(20 + 4 * layout.slots()));
            let op = this.program.op(label, cost, [from, to], move |task, [from, to]| {
                let images = from.chunks(layout.slots()).zip(to.chunks(layout.slots()));
                for (position, (from, to)) in task.positions().zip(images) {
                    let key = mix(task.call().feed.key(position), layer_key);
                    dropout(task.work.level, rate, key, from, to);
                }
            });
            op.in_place(from, to);
            to
        };
        let y = mask(self, format!("{name} dropout"), x.buffer);
        self.record((y, layout), x.tracked.is_some(), move |this, dy| {
            let dx = mask(this, format!("{name} dropout backward"), dy);
            this.pass_back(name, x, dx);
            Ok(())
        })
    }

    /// `activation(a + b)`.
    pub(super) fn sum(
        &mut self,
        label: String,
        activation: Activation,
        [a, b]: [BufferId; 2],
        layout: Layout,
    ) -> BufferId {
        let (y, cost) = (self.maps(layout), activation_cost(activation, layout));
        let spread = self.forward_spread(cost);
        let op = self.program.op(label, cost, [a, b, y], move |task, buffers| {
            let [a, b, y] = shares(&task.work, buffers);
            add(task.work.level, activation, a, b, y);
        });
        op.in_place(a, y).spread(spread);
        y
    }

    /// The end of a residual block.
    pub(super) fn join(
        &mut self,
        node: &'a Node,
        activation: Activation,
        paths: [Value; 2],
    ) -> Value {
        let (layout, name) = (Layout::padded(node.output), &node.name);
        // SiLU's backward pass needs the sum itself.
        let applied = activation.is_monotonic();
        let inner = if applied { activation } else { Activation::Linear };
        let sum = self.sum(format!("{name} add"), inner, paths.map(|path| path.buffer), layout);
        let needed = paths.iter().any(|path| path.tracked.is_some());
        let sum = self.record((sum, layout), needed, move |this, gradient| {
            paths.iter().for_each(|path| this.pass_back(name, *path, gradient));
            Ok(())
        });
        self.activate(name, activation, applied, None, sum)
    }

    /// An activation, unless an earlier stage has `applied` it. Its backward pass also sums the
    /// gradient of a `bias`.
    pub(super) fn activate(
        &mut self,
        name: &'a str,
        activation: Activation,
        applied: bool,
        bias: Option<TensorId>,
        x: Value,
    ) -> Value {
        let (layout, cost) = (x.layout, activation_cost(activation, x.layout));
        let identity = matches!(activation, Activation::Linear | Activation::Softmax);
        if identity && bias.is_none() {
            return x;
        }
        let y = if applied || identity { x.buffer } else { self.maps(layout) };
        if y != x.buffer {
            let (label, spread) = (format!("{name} activation"), self.forward_spread(cost));
            let op = self.program.op(label, cost, [x.buffer, y], move |task, buffers| {
                let [x, y] = shares(&task.work, buffers);
                activate(task.work.level, activation, x, y);
            });
            op.in_place(x.buffer, y).spread(spread);
        }
        let witness = if activation.is_monotonic() { y } else { x.buffer };
        self.record((y, layout), x.tracked.is_some(), move |this, dy| {
            let (label, dx) = (format!("{name} activation backward"), this.maps(layout));
            let db = bias.map_or(NONE, |bias| this.parameter_gradient(bias, false));
            let buffers = [db, if identity { dy } else { witness }, dy, dx];
            let cost = Cost::per_image(2 * layout.slots());
            let op = this.program.op(label, cost, buffers, move |task, [db, maps @ ..]| {
                let (level, totals) = (task.work.level, &task.work.scratch[..layout.width()]);
                for run in layout.summable(maps[0].len()) {
                    clear(totals);
                    activate_back(level, activation, maps.map(|maps| &maps[run.clone()]), totals);
                    add(level, Activation::Linear, db, totals, db);
                }
            });
            op.in_place(dy, dx).scratch(layout.width());
            this.pass_back(name, x, dx);
            Ok(())
        })
    }
}
