//! The direct convolution, which also serves dense, grouped and depthwise layers.
//!
//! ```text
//! y[pixel][map]         = Σ tap, channel   x[pixel + tap][channel] × w[tap][channel][map]
//! dw[tap][channel][map] = Σ pixel          x[pixel + tap][channel] × dy[pixel][map]
//! dx[pixel][channel]    = Σ tap, map       dy[pixel − tap][map]    × w[tap][channel][map]
//! ```
//!
//! All three are one indirect GEMM, over different indirection buffers.

mod gemm;
mod input_gradient;
mod tables;

use std::sync::Arc;

pub use self::gemm::{Direct, WeightGradient};
pub use self::input_gradient::{InputGradient, InputGradientOperands};
use super::{Convolution, Forward, Job};
use crate::Result;
use crate::program::{BufferId, Builder, CACHE_SLOTS, Cost, Mode, NONE, Path, Streamed, Value};

pub(super) fn emit<'a>(b: &mut Builder<'a>, mut job: Job<'a>) -> Result<Value> {
    let Job { name, shapes, x, bias, addend, epilogue, .. } = job;
    let direct = Arc::new(Direct::new(shapes, b.options.batch)?);
    job.regroup(b, &shapes)?;
    let cost = Direct::cost(&shapes);
    let (kind, mode) = match b.mode_for(cost) {
        mode if shapes.is_depthwise() => ("depthwise", mode),
        Mode::InParts => ("direct split", Mode::InParts),
        _ if job.is_heavy(b) => ("direct shared", Mode::InParts),
        mode => ("direct", mode),
    };
    let (label, y, forward) = (format!("{name} {kind}"), b.maps(shapes.output), direct.clone());
    let operands = Forward { x: x.buffer, weights: job.weights, bias, addend, y };
    let by_rows = goes_by_rows(b, &shapes, mode);
    let step = b.program.step(
        if addend == NONE { label.clone() } else { format!("{label} with residual") },
        cost,
        operands,
        move |work, operands| {
            forward.forward(work, operands, epilogue);
        },
    );
    step.in_place(addend, y).mode(mode).by_outputs(shapes.window, x.buffer).allow_bands(by_rows);
    Ok(b.record(y, shapes.output, job.needs_backward(), move |b, dy| {
        emit_backward(b, job, &label, direct, dy)
    }))
}

/// Whether a step in this mode divides an image's pixels, if it divides anything.
fn goes_by_rows(b: &Builder, shapes: &Convolution, mode: Mode) -> bool {
    let divides_pixels = || !tables::weights_dominate(shapes, b.options.batch, b.shards);
    !shapes.is_dense()
        && (mode == Mode::ByImage
            || b.has_few_images() && divides_pixels()
            || b.engine.forces(Path::Bands))
}

fn emit_backward(
    b: &mut Builder,
    job: Job,
    label: &str,
    direct: Arc<Direct>,
    dy: BufferId,
) -> Result<()> {
    let (Job { name, shapes, x, weights, learned, .. }, heavy) = (job.clone(), job.is_heavy(b));
    let cost = Direct::cost(&shapes);
    let cost = Cost { call: cost.call + 2 * shapes.weight_slots(), ..cost };
    let (mode, dx) = (if heavy { Mode::InParts } else { b.mode_for(cost) }, b.input_gradient(x));
    let by_rows = goes_by_rows(b, &shapes, mode);
    if dx != NONE {
        let addend = b.take_gradient(x);
        let label = format!("{label} input gradient{}", if addend == NONE { "" } else { " added" });
        let gradient = InputGradient::new(shapes, b.options.batch, shapes.is_dense())?;
        let (scratch, operands) =
            (gradient.scratch(), InputGradientOperands { dy, weights, bias: NONE, addend, dx });
        let step = b.program.step(label, cost, operands, move |work, operands| {
            gradient.run(work, operands, f32::NEG_INFINITY);
        });
        step.in_place(addend, dx).scratch(scratch).mode(if shapes.is_depthwise() {
            Mode::ByImage
        } else {
            mode
        });
        step.by_inputs(shapes.window, [dy, NONE]).allow_bands(by_rows);
    }
    // A gradient that is too large for the caches goes straight into the update.
    let large = shapes.weight_slots() > 2 * CACHE_SLOTS || b.engine.forces(Path::Streamed);
    let streams = heavy && large && b.options.streaming && direct.can_stream(b.options.batch);
    if let Some(tensor) = learned.filter(|_| streams) {
        let maps = [x.buffer, dy].map(|id| b.program.keep(id));
        b.program.scratch = Direct::STREAM_SCRATCH;
        b.results.streamed.push(Streamed {
            tensor,
            maps,
            stream: Box::new(move |work, maps, consume| {
                direct.stream_weight_gradient(work, maps, consume)
            }),
        });
    } else if learned.is_some() {
        let x = if heavy { x.buffer } else { b.saved(x) };
        job.kernel_gradient(b, heavy, |b, dw| {
            let operands = WeightGradient { x, dy, dw };
            let step = b.program.step(
                format!("{label} weight gradient"),
                cost,
                operands,
                move |work, operands| {
                    direct.weight_gradient(work, operands, heavy);
                },
            );
            step.mode(mode).by_outputs(shapes.window, x).allow_bands(by_rows && !heavy);
        });
    }
    b.pass_back(name, x, dx);
    Ok(())
}
