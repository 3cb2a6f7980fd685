//! A factor and a shift for each channel: a scale layer, or batch norm with fixed statistics.

use super::normalizer::{Apply, MeasureBack, Normalizer, ParameterGradients, Settle};
use crate::graph::{Affine, Node};
use crate::program::{BufferId, Builder, Cost, Mode, NONE, Storage, Value};

/// Coefficients that are made from the tensors once, or in each run if those learn.
pub(super) fn coefficients(
    b: &mut Builder,
    name: &str,
    norm: Normalizer,
    affine: Affine,
) -> BufferId {
    let (mode, storage) = match b.learned(affine.weight) {
        Some(_) => (Mode::Prepare(0), Storage::Shared),
        None => (Mode::Setup, Storage::Derived),
    };
    let coefficients = b.program.buffer(storage, norm.coefficient_slots());
    let operands = Settle::of(b, affine, NONE, coefficients);
    let step = b.program.step(
        format!("{name} coefficients"),
        Cost::default(),
        operands,
        move |work, operands| {
            if work.part.is_first() {
                norm.settle(0, operands);
            }
        },
    );
    step.mode(mode);
    coefficients
}

pub fn emit<'a>(b: &mut Builder<'a>, node: &'a Node, affine: Affine, x: Value) -> Value {
    let (name, layout, learns) = (&node.name, x.layout, b.learned(affine.weight).is_some());
    let (norm, cost) =
        (Normalizer::by_channel(layout, node.activation, affine), Normalizer::cost(layout));
    let coefficients = coefficients(b, name, norm, affine);
    let (y, mode) = (b.maps(layout), b.mode_by_pixels(layout));
    let operands = Apply { x: x.buffer, coefficients, y };
    let step = b.program.step(format!("{name} scale"), cost, operands, move |work, operands| {
        norm.apply(work, operands);
    });
    step.in_place(x.buffer, y).mode(mode).by_pixels(layout.shape);
    b.record(y, layout, x.needs_gradient() || learns, move |b, dy| {
        let sums = if learns { b.program.buffer(Storage::Sums, norm.sum_slots()) } else { NONE };
        let dx = b.maps(layout);
        let operands = MeasureBack { x: x.buffer, dy, coefficients, result: dx, sums };
        let step = b.program.step(
            format!("{name} scale backward"),
            cost,
            operands,
            move |work, operands| {
                norm.measure_back(work, true, operands);
            },
        );
        step.in_place(dy, dx).scratch(norm.scratch()).mode(mode).by_pixels(layout.shape);
        if learns {
            let [weight, bias] =
                [affine.weight, affine.bias].map(|tensor| b.parameter_gradient(tensor, false));
            let operands = ParameterGradients { sums, coefficients, weight, bias };
            let step = b.program.step(
                format!("{name} scale gradient"),
                Cost::default(),
                operands,
                move |_, operands| {
                    norm.parameter_gradients(operands);
                },
            );
            step.mode(Mode::AfterImages);
        }
        b.pass_back(name, x, dx);
        Ok(())
    })
}
