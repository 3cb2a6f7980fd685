//! Group norm. Its statistics are each image's own, so it needs no barrier.

use super::normalizer::{Apply, ApplyBack, MeasureBack, Normalizer, ParameterGradients, Settle};
use crate::graph::{Affine, Node};
use crate::memory::{Slot, clear};
use crate::program::{Builder, Cost, Storage, Value, Work};

operands! {
    struct Forward { x: Read, weight: Read, bias: Read, coefficients: Write, y: Write }
    struct Backward {
        x: Read, dy: Read, coefficients: Update, dx: Write, weight_gradient: Update, bias_gradient: Update
    }
}

fn fresh_sums<'a>(norm: Normalizer, work: &Work<'a>) -> &'a [Slot] {
    let sums = &work.scratch[norm.scratch()..][..norm.sum_slots()];
    clear(sums);
    sums
}

pub fn emit<'a>(
    b: &mut Builder<'a>,
    node: &'a Node,
    affine: Affine,
    groups: usize,
    eps: f64,
    x: Value,
) -> Value {
    let (name, layout) = (&node.name, x.layout);
    let norm = Normalizer {
        layout,
        activation: node.activation,
        group: node.shape.channels / groups,
        eps,
    };
    let (rows, scratch) = (norm.coefficient_slots(), norm.scratch() + norm.sum_slots());
    let cost = Cost::per_image(2 * Normalizer::cost(layout).of(1));
    let (coefficients, y) = (b.program.buffer(Storage::Maps, rows), b.maps(layout));
    let (weight, bias) = (b.parameter(affine.weight), b.parameter(affine.bias));
    let operands = Forward { x: x.buffer, weight, bias, coefficients, y };
    let step =
        b.program.step(format!("{name} group norm"), cost, operands, move |work, operands| {
            let Forward { weight, bias, .. } = operands;
            for (image, coefficients) in operands.coefficients.chunks(rows).enumerate() {
                let ([x, y], sums) = (
                    [operands.x, operands.y].map(|maps| layout.image(maps, image)),
                    fresh_sums(norm, work),
                );
                norm.measure(work, x, sums);
                norm.settle(
                    1,
                    Settle { sums, weight, bias, mean: &[], variance: &[], coefficients },
                );
                norm.apply(work, Apply { x, coefficients, y });
            }
        });
    step.scratch(scratch).in_place(x.buffer, y);

    let needed = x.needs_gradient() || b.learned(affine.weight).is_some();
    b.record(y, layout, needed, move |b, dy| {
        let [weight_gradient, bias_gradient] =
            [affine.weight, affine.bias].map(|tensor| b.parameter_gradient(tensor, false));
        let dx = b.maps(layout);
        let operands =
            Backward { x: x.buffer, dy, coefficients, dx, weight_gradient, bias_gradient };
        let step = b.program.step(
            format!("{name} group norm backward"),
            cost,
            operands,
            move |work, operands| {
                let Backward { weight_gradient: weight, bias_gradient: bias, .. } = operands;
                for (image, coefficients) in operands.coefficients.chunks(rows).enumerate() {
                    let [x, dy, dx] = [operands.x, operands.dy, operands.dx]
                        .map(|maps| layout.image(maps, image));
                    let sums = fresh_sums(norm, work);
                    norm.measure_back(
                        work,
                        false,
                        MeasureBack { x, dy, coefficients, result: dx, sums },
                    );
                    norm.parameter_gradients(ParameterGradients {
                        sums,
                        coefficients,
                        weight,
                        bias,
                    });
                    norm.settle_back(1, sums, coefficients);
                    norm.apply_back(work, ApplyBack { x, inner: dx, coefficients, dx });
                }
            },
        );
        step.scratch(scratch).in_place(dy, dx);
        b.pass_back(name, x, dx);
        Ok(())
    })
}
