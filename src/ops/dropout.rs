//! Dropout. The same key drops the same places, so the backward pass is the forward one again.

use crate::graph::{DropoutUnit, Node};
use crate::kernels::elementwise::{dropout, gate};
use crate::memory::LANES;
use crate::program::{BufferId, Builder, Cost, Unary, Value, mix};

pub fn emit<'a>(
    b: &mut Builder<'a>,
    node: &'a Node,
    rate: f32,
    unit: DropoutUnit,
    x: Value,
) -> Value {
    let (layout, name) = (x.layout, &node.name);
    let layer_key = name.bytes().fold(0, |key, byte| mix(key, byte.into()));
    let mask = move |b: &mut Builder, label: String, from: BufferId| {
        let (to, cost) = (b.maps(layout), Cost::per_image(20 + 4 * layout.slots()));
        let step = b.program.step(label, cost, Unary { from, to }, move |work, maps| {
            for (image, position) in work.positions().enumerate() {
                let (from, to) = (layout.image(maps.from, image), layout.image(maps.to, image));
                let key = mix(work.batch().feed.key(position), layer_key);
                if unit == DropoutUnit::Value {
                    dropout(work.level, rate, key, from, to);
                    continue;
                }
                let factors = &work.scratch[..layout.width()];
                factors.iter().for_each(|slot| slot.set([1.0; LANES]));
                dropout(work.level, rate, key, factors, factors);
                if unit == DropoutUnit::Sample {
                    let first = factors[0].get()[0];
                    factors.iter().for_each(|slot| slot.set([first; LANES]));
                }
                gate(work.level, factors, from, to);
            }
        });
        step.in_place(from, to).scratch(layout.width());
        to
    };
    let y = mask(b, format!("{name} dropout"), x.buffer);
    b.record(y, layout, x.needs_gradient(), move |b, dy| {
        let dx = mask(b, format!("{name} dropout backward"), dy);
        b.pass_back(name, x, dx);
        Ok(())
    })
}
