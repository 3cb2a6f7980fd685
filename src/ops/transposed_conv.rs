//! A transposed convolution. It is the input gradient of its mirror, the convolution that leads
//! from its output back to its input, and the mirror's forward pass is its own input gradient.

use std::sync::Arc;

use super::activation;
use super::channels::{Strided, permute};
use super::conv::{
    Convolution, Direct, Epilogue, Forward, InputGradient, InputGradientOperands, Job,
    WeightGradient,
};
use crate::Result;
use crate::graph::{Conv, Node};
use crate::program::{BufferId, Builder, Layout, Mode, NONE, Value};

pub fn emit<'a>(b: &mut Builder<'a>, node: &'a Node, conv: Conv, x: Value) -> Result<Value> {
    let layout = Layout::padded(node.shape);
    let mirror =
        Convolution { window: conv.window, input: layout, output: x.layout, groups: conv.groups };
    let mut job = Job::new(b, node, conv, mirror, x);
    job.regroup(b, &mirror)?;
    let (forward, cost) =
        (InputGradient::new(mirror, b.options.batch, false)?, Direct::cost(&mirror));
    let mode = if mirror.is_depthwise() { Mode::ByImage } else { b.mode_for(cost) };
    let (y, scratch, epilogue) = (b.maps(layout), forward.scratch(), job.epilogue.in_registers());
    let operands = InputGradientOperands {
        dy: x.buffer,
        weights: job.weights,
        bias: job.bias,
        addend: NONE,
        dx: y,
    };
    let step = b.program.step(
        format!("{} transposed", node.name),
        cost,
        operands,
        move |work, operands| {
            forward.run(work, operands, epilogue.clamp_min());
        },
    );
    step.scratch(scratch).mode(mode).by_inputs(conv.window, [x.buffer, NONE]);
    let bias_gradient = job.bias_gradient;
    let sums = b.record(y, layout, job.needs_backward(), move |b, dy| emit_backward(b, job, dy));
    Ok(activation::finish(b, node, epilogue.0 == node.activation, bias_gradient, sums))
}

fn emit_backward(b: &mut Builder, job: Job, dy: BufferId) -> Result<()> {
    let Job { name, shapes: mirror, x, weights, .. } = job;
    let (direct, cost) = (Arc::new(Direct::new(mirror, b.options.batch)?), Direct::cost(&mirror));
    let (dx, mode) = (b.input_gradient(x), b.mode_for(cost));
    if dx != NONE {
        let (direct, operands) =
            (direct.clone(), Forward { x: dy, weights, bias: NONE, addend: NONE, y: dx });
        b.program
            .step(
                format!("{name} transposed input gradient"),
                cost,
                operands,
                move |work, operands| {
                    direct.forward(work, operands, Epilogue::NONE);
                },
            )
            .mode(mode)
            .by_outputs(mirror.window, dy);
    }
    if job.learned.is_some() {
        let saved = with_zero_padding(b, name, x)?;
        job.kernel_gradient(b, false, |b, dw| {
            let operands = WeightGradient { x: dy, dy: saved, dw };
            b.program
                .step(
                    format!("{name} transposed weight gradient"),
                    cost,
                    operands,
                    move |work, operands| {
                        direct.weight_gradient(work, operands, false);
                    },
                )
                .mode(mode)
                .by_outputs(mirror.window, dy);
        });
    }
    b.pass_back(name, x, dx);
    Ok(())
}

/// The input stands where the mirror has a gradient, whose spare lanes must be zero.
fn with_zero_padding(b: &mut Builder, name: &str, x: Value) -> Result<BufferId> {
    let (saved, Layout { shape, pitch }, width) = (b.saved(x), x.layout, x.layout.width());
    if pitch == shape.channels {
        return Ok(saved);
    }
    let (copy, pairs) = (b.maps(x.layout), (0..shape.channels).map(|channel| [channel; 2]));
    permute(
        b,
        format!("{name} zero padding"),
        [Strided(saved, width), Strided(copy, width)],
        shape,
        pairs,
        0..width,
    )?;
    Ok(copy)
}
