//! Layer norm over the channels of each pixel.

use super::normalizer::{Apply, Normalizer};
use super::scale;
use crate::graph::{Affine, Node, Nonlinearity};
use crate::kernels::elementwise::accumulate;
use crate::kernels::layer_norm::LayerNorm;
use crate::memory::{Slot, clear};
use crate::program::{Builder, Cost, Value};

operands! {
    struct Backward {
        x: Read, dy: Read, coefficients: Read, dx: Write, weight_gradient: Update, bias_gradient: Update
    }
}

fn kernel(rows: Normalizer, eps: f64, coefficients: &[Slot]) -> LayerNorm<'_> {
    let (affine, channels) = (rows.affine(coefficients), rows.layout.shape.channels);
    LayerNorm { channels, eps: eps as f32, weight: affine.scale, bias: affine.shift }
}

pub fn emit<'a>(b: &mut Builder<'a>, node: &'a Node, affine: Affine, eps: f64, x: Value) -> Value {
    let (name, layout) = (&node.name, x.layout);
    let rows = Normalizer::by_channel(layout, Nonlinearity::NONE, affine);
    let coefficients = scale::coefficients(b, name, rows, affine);
    let cost = Cost::per_image(20 * layout.shape.pixels() + 4 * layout.slots());
    let (y, mode) = (b.maps(layout), b.mode_by_pixels(layout));
    let operands = Apply { x: x.buffer, coefficients, y };
    let step =
        b.program.step(format!("{name} layer norm"), cost, operands, move |work, operands| {
            let [x, y] = [operands.x, operands.y].map(|maps| layout.pixels(maps, work.part));
            kernel(rows, eps, operands.coefficients).forward(work.level, x, y);
        });
    step.in_place(x.buffer, y).mode(mode).by_pixels(layout.shape);

    let needed = x.needs_gradient() || b.learned(affine.weight).is_some();
    b.record(y, layout, needed, move |b, dy| {
        let [weight_gradient, bias_gradient] =
            [affine.weight, affine.bias].map(|tensor| b.parameter_gradient(tensor, false));
        let dx = b.maps(layout);
        let operands =
            Backward { x: x.buffer, dy, coefficients, dx, weight_gradient, bias_gradient };
        let step = b.program.step(
            format!("{name} layer norm backward"),
            cost,
            operands,
            move |work, operands| {
                let (weight, bias) = work.scratch[..2 * layout.width()].split_at(layout.width());
                for run in layout.summable(work.part, operands.x.len()) {
                    let [x, dy, dx] =
                        [operands.x, operands.dy, operands.dx].map(|maps| &maps[run.clone()]);
                    [weight, bias].into_iter().for_each(clear);
                    kernel(rows, eps, operands.coefficients).backward(
                        work.level,
                        x,
                        dy,
                        dx,
                        [weight, bias],
                    );
                    for (sums, totals) in
                        [(operands.weight_gradient, weight), (operands.bias_gradient, bias)]
                    {
                        accumulate(work.level, sums, totals);
                    }
                }
            },
        );
        step.in_place(dy, dx).scratch(2 * layout.width()).by_pixels(layout.shape);
        b.pass_back(name, x, dx);
        Ok(())
    })
}
