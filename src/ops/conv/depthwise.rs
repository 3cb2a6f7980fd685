//! A depthwise convolution whose window has a [sliding kernel](crate::kernels::depthwise).

use super::direct::{InputGradientOperands, WeightGradient};
use super::{Convolution, Forward, Job};
use crate::kernels::depthwise::{Depthwise, Pass};
use crate::memory::Slot;
use crate::program::{Builder, Cost, NONE, Value, Work, pieces};

/// Slots of output that are activated at a time, while they are in cache.
const BAND_SLOTS: usize = 1024;

fn cost(shapes: &Convolution) -> Cost {
    let image = shapes.output.slots() * (shapes.window.taps() * 5 / 8 + 2) + shapes.input.slots();
    Cost { image, call: 100 + shapes.weight_slots() }
}

impl Convolution {
    /// The kernel's view of one image, for all of its channels and none of its rows.
    fn sliding<'a>(
        &self,
        work: &Work<'a>,
        image: usize,
        x: &'a [Slot],
        weights: &'a [Slot],
        y: &'a [Slot],
    ) -> Depthwise<'a> {
        let (x, y, width) =
            (self.input.image(x, image), self.output.image(y, image), self.input.width());
        Depthwise {
            window: self.window,
            width,
            x,
            weights,
            bias: &[],
            y,
            clamp_min: f32::NEG_INFINITY,
            rows: 0..0,
            channels: 0..width,
            background: work.background,
        }
    }

    /// Does its part of a pass of the backward step.
    pub(super) fn slide_back(
        &self,
        work: &Work,
        pass: Pass,
        x: &[Slot],
        weights: &[Slot],
        y: &[Slot],
    ) {
        let rows =
            if pass == Pass::InputGradient { self.window.y.input } else { self.window.y.output };
        for image in work.until_stopped(0..work.images) {
            Depthwise { rows: work.part.range(rows), ..self.sliding(work, image, x, weights, y) }
                .run(work.level, pass);
        }
    }

    pub(super) fn slide(
        &self,
        work: &Work,
        Forward { x, weights, bias, y, .. }: Forward<&[Slot]>,
        epilogue: super::Epilogue,
    ) {
        let (height, row) =
            (self.output.shape.height, self.output.shape.width * self.output.width());
        for image in work.until_stopped(0..work.images) {
            let whole = Depthwise {
                bias,
                clamp_min: epilogue.clamp_min(),
                ..self.sliding(work, image, x, weights, y)
            };
            for rows in pieces(work.part.range(height), (BAND_SLOTS / row).max(1)) {
                let written = &whole.y[rows.start * row..rows.end * row];
                Depthwise { rows, ..whole.clone() }.run(work.level, Pass::Forward);
                epilogue.finish(work.level, written);
            }
        }
    }
}

pub(super) fn emit<'a>(b: &mut Builder<'a>, job: Job<'a>) -> Value {
    let Job { name, shapes, x, weights, bias, epilogue, .. } = job;
    let (y, cost) = (b.maps(shapes.output), cost(&shapes));
    let (operands, mode) =
        (Forward { x: x.buffer, weights, bias, addend: NONE, y }, b.mode_for(cost));
    let step = b.program.step(
        format!("{name} depthwise sliding"),
        cost,
        operands,
        move |work, operands| {
            shapes.slide(work, operands, epilogue);
        },
    );
    step.mode(mode).by_outputs(shapes.window, x.buffer);
    b.record(y, shapes.output, job.needs_backward(), move |b, dy| {
        job.kernel_gradient(b, false, |b, dw| {
            let (label, operands) = (
                format!("{name} depthwise weight gradient"),
                WeightGradient { x: b.saved(x), dy, dw },
            );
            b.program
                .step(label, cost, operands, move |work, WeightGradient { x, dy, dw }| {
                    shapes.slide_back(work, Pass::WeightGradient, x, dw, dy);
                })
                .mode(mode)
                .by_outputs(shapes.window, operands.x);
        });
        let dx = b.input_gradient(x);
        if dx != NONE {
            let (label, operands) = (
                format!("{name} depthwise input gradient"),
                InputGradientOperands { dy, weights, bias: NONE, addend: NONE, dx },
            );
            b.program
                .step(label, cost, operands, move |work, maps| {
                    shapes.slide_back(work, Pass::InputGradient, maps.dx, maps.weights, maps.dy);
                })
                .mode(mode)
                .by_inputs(shapes.window, [dy, NONE]);
        }
        b.pass_back(name, x, dx);
        Ok(())
    })
}
