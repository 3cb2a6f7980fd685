//! Batch norm on the batch's own statistics. With fixed ones it is a [`scale`](super::scale).
//!
//! The statistics need the whole batch, so each pass has three steps: every shard adds to its own
//! sums, one thread turns the totals into coefficients, and every shard applies them.

use std::cell::Cell;

use super::normalizer::{Apply, ApplyBack, MeasureBack, Normalizer, ParameterGradients, Settle};
use super::pool;
use crate::Result;
use crate::graph::{Affine, Node, Pool, PoolMode, Statistics, Window};
use crate::memory::{Slot, clear, doubles};
use crate::program::{BufferId, Builder, Mode, NONE, Storage, Tracked, Value, Work};

operands! {
    struct Measure { x: Read, sums: Update }
    struct Totals { sums: Reduce, coefficients: Update, weight_gradient: Write, bias_gradient: Write }
}

/// One batch norm's shared state.
#[derive(Clone, Copy)]
struct BatchNorm<'a> {
    name: &'a str,
    norm: Normalizer,
    affine: Affine,
    coefficients: BufferId,
}

/// Any max-`pool` comes before the scaling, ranked by the sign of γ. So all but the first and the
/// last pass over the maps are over pooled ones.
pub fn emit<'a>(
    b: &mut Builder<'a>,
    node: &'a Node,
    affine: Affine,
    statistics: Statistics,
    pool: Option<Window>,
    x: Value,
) -> Result<Value> {
    let affine = Affine { statistics: Some(statistics), ..affine };
    let norm = Normalizer::by_channel(x.layout, node.activation, affine);
    let coefficients = b.program.buffer(Storage::Shared, norm.coefficient_slots());
    b.results.tracked.push(Tracked { statistics, batch: coefficients });
    let (this, cost) =
        (BatchNorm { name: &node.name, norm, affine, coefficients }, Normalizer::cost(x.layout));

    let (sums, mode) =
        (b.program.buffer(Storage::Sums, norm.sum_slots()), b.mode_by_pixels(x.layout));
    let step = b.program.step(
        this.label("sums"),
        cost,
        Measure { x: x.buffer, sums },
        move |work, operands| {
            norm.measure(work, operands.x, operands.sums);
        },
    );
    step.scratch(norm.scratch()).mode(mode).by_pixels(x.layout.shape);
    let mut inner = b.record(x.buffer, x.layout, x.needs_gradient(), move |b, inner| {
        let operands = ApplyBack { x: x.buffer, inner, coefficients, dx: b.maps(x.layout) };
        let step = b.program.step(this.label("backward"), cost, operands, move |work, operands| {
            norm.apply_back(work, operands);
        });
        step.in_place(inner, operands.dx).mode(mode).by_pixels(x.layout.shape);
        b.pass_back(this.name, x, operands.dx);
        Ok(())
    });
    if let Some(window) = pool {
        let gains = b.parameter(affine.weight);
        inner = pool::emit(
            b,
            this.name,
            Pool { window, mode: PoolMode::Max, count_padding: true },
            inner,
            gains,
        )?;
    }

    let operands = Settle::of(b, affine, sums, coefficients);
    let step = b.program.step(this.label("statistics"), cost, operands, move |work, operands| {
        sum_ranks(work, operands.sums);
        let sums = if has_spread(norm, work) { operands.sums } else { &[] };
        norm.settle(work.batch().total_images, Settle { sums, ..operands });
    });
    step.mode(Mode::Serial);

    let (y, needed) = (
        this.apply(b, "forward", inner),
        inner.needs_gradient() || b.learned(affine.weight).is_some(),
    );
    let y = b.record(y, inner.layout, needed, move |b, dy| {
        let gradient = this.measure_back(b, inner, dy);
        b.pass_back(this.name, inner, gradient);
        Ok(())
    });
    Ok(b.rematerializable(y, 1, move |b| this.apply(b, "rematerialised", inner)))
}

/// One value a channel has no spread, so the running statistics stand in for the batch's.
fn has_spread(norm: Normalizer, work: &Work) -> bool {
    work.batch().total_images * norm.layout.shape.pixels() > 1
}

/// Adds the other ranks' doubles to these.
fn sum_ranks(work: &Work, sums: &[Slot]) {
    if let Some(ranks) = work.batch().ranks {
        let mut values: Vec<f64> = doubles(sums).iter().map(Cell::get).collect();
        work.batch().report(ranks.sum_doubles(&mut values));
        doubles(sums).iter().zip(values).for_each(|(sum, value)| sum.set(value));
    }
}

impl BatchNorm<'_> {
    fn label(&self, step: &str) -> String {
        format!("{} batch norm {step}", self.name)
    }

    fn apply(self, b: &mut Builder, label: &str, x: Value) -> BufferId {
        let (norm, operands) = (
            self.norm,
            Apply { x: x.buffer, coefficients: self.coefficients, y: b.maps(x.layout) },
        );
        let cost = Normalizer::cost(x.layout);
        let mode = b.mode_by_pixels(x.layout);
        let step = b.program.step(self.label(label), cost, operands, move |work, operands| {
            norm.apply(work, operands);
        });
        step.mode(mode).by_pixels(x.layout.shape);
        operands.y
    }

    /// Passes `dy` back through the activation, and sums what the batch as a whole contributes.
    fn measure_back(self, b: &mut Builder, x: Value, dy: BufferId) -> BufferId {
        let (Self { norm, affine, coefficients, .. }, cost) = (self, Normalizer::cost(x.layout));
        let only_sums = norm.activation.is_none() || !x.needs_gradient();
        let result = if only_sums { NONE } else { b.maps(x.layout) };
        let sums = b.program.buffer(Storage::Sums, norm.sum_slots());
        let operands = MeasureBack { x: x.buffer, dy, coefficients, result, sums };
        let mode = b.mode_by_pixels(x.layout);
        let step =
            b.program.step(self.label("backward sums"), cost, operands, move |work, operands| {
                norm.measure_back(work, false, operands);
            });
        step.scratch(norm.scratch()).mode(mode).by_pixels(x.layout.shape);

        let [weight_gradient, bias_gradient] =
            [affine.weight, affine.bias].map(|tensor| b.parameter_gradient(tensor, true));
        let operands = Totals { sums, coefficients, weight_gradient, bias_gradient };
        let step =
            b.program.step(self.label("backward totals"), cost, operands, move |work, totals| {
                let Totals { sums, coefficients, weight_gradient: weight, bias_gradient: bias } =
                    totals;
                // From this rank's sums alone: the ranks' gradients are added later.
                [weight, bias].into_iter().for_each(clear);
                norm.parameter_gradients(ParameterGradients { sums, coefficients, weight, bias });
                sum_ranks(work, sums);
                if has_spread(norm, work) {
                    norm.settle_back(work.batch().total_images, sums, coefficients);
                }
            });
        step.mode(Mode::Serial);
        if only_sums { dy } else { result }
    }
}
