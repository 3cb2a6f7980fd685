//! Upsampling, padding, cropping and broadcasting: each row and column is picked or blended from
//! the input's.

use std::sync::Arc;

use crate::graph::{Node, PadMode, Sampling};
use crate::kernels::resample::{Resampling, Tap};
use crate::memory::clear;
use crate::program::{Builder, Cost, Layout, Unary, Value};

fn taps(sampling: Sampling, input: usize, output: usize) -> Vec<Tap> {
    let last = input as isize - 1;
    let single = |at: isize, weight| Tap {
        positions: [at.clamp(0, last) as u32; 2],
        weights: [weight, 0.0],
    };
    let tap = |at: usize| match sampling {
        Sampling::Nearest => single((at * input / output) as isize, 1.0),
        Sampling::Linear { align_corners } => {
            let place = match align_corners {
                true => at as f64 * last as f64 / (output - 1).max(1) as f64,
                false => ((at as f64 + 0.5) * input as f64 / output as f64 - 0.5).max(0.0),
            };
            let (before, share) = (place as isize, place.fract() as f32);
            Tap {
                positions: [before, before + 1].map(|at| at.min(last) as u32),
                weights: [1.0 - share, share],
            }
        }
        Sampling::Padded { before, mode } => match (at as isize - before, mode) {
            (at, PadMode::Zeros) => single(at, f32::from((0..=last).contains(&at))),
            (at, PadMode::Edge) => single(at, 1.0),
            (at, PadMode::Reflect) => single(last - (last - at.abs()).abs(), 1.0),
        },
    };
    (0..output).map(tap).collect()
}

fn resampling([rows, columns]: &[Vec<Tap>; 2], blends: bool, input: Layout) -> Resampling<'_> {
    Resampling {
        rows,
        columns,
        blends,
        width: input.width(),
        row_slots: input.shape.width * input.width(),
    }
}

pub fn emit<'a>(b: &mut Builder<'a>, node: &'a Node, axes: [Sampling; 2], x: Value) -> Value {
    let (name, input, output) = (&node.name, x.layout, Layout::padded(node.shape));
    let tables = Arc::new(
        [0, 1].map(|axis| taps(axes[axis], input.shape.size()[axis], node.shape.size()[axis])),
    );
    let blends = matches!(axes[0], Sampling::Linear { .. });
    let cost =
        Cost::per_image((output.slots() + 2 * node.shape.pixels()) * if blends { 4 } else { 1 });
    let (y, mode, forward) = (b.maps(output), b.mode_for(cost), tables.clone());
    let operands = Unary { from: x.buffer, to: y };
    let step = b.program.step(format!("{name} resample"), cost, operands, move |work, maps| {
        let (whole, rows) =
            (resampling(&forward, blends, input), work.part.range(output.shape.height));
        let (first, part) = (
            rows.start * output.shape.width * output.width(),
            Resampling { rows: &whole.rows[rows], ..whole },
        );
        for image in 0..work.images {
            part.forward(
                work.level,
                input.image(maps.from, image),
                &output.image(maps.to, image)[first..],
            );
        }
    });
    step.mode(mode);
    b.record(y, output, x.needs_gradient(), move |b, dy| {
        let operands = Unary { from: dy, to: b.maps(input) };
        b.program.step(format!("{name} resample backward"), cost, operands, move |work, maps| {
            for image in 0..work.images {
                let dx = input.image(maps.to, image);
                clear(dx);
                resampling(&tables, blends, input).backward(
                    work.level,
                    output.image(maps.from, image),
                    dx,
                );
            }
        });
        b.pass_back(name, x, operands.to);
        Ok(())
    })
}
