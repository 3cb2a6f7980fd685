//! A loss that the caller computes, on the whole batch, between the forward and backward passes.

use super::Evaluate;
use crate::Result;
use crate::data::Targets;
use crate::error::{ensure, invalid};
use crate::memory::{Slot, zeros};
use crate::program::{BatchTargets, BufferId, Builder, Cost, Feed, Layout, Metrics, Mode, Work};

pub(super) fn emit(b: &mut Builder, layout: Layout, operands: Evaluate<BufferId>) {
    let step =
        b.program.step("loss function".into(), Cost::default(), operands, move |work, operands| {
            work.batch().report(evaluate(work, layout, operands));
        });
    step.scratch(layout.slots() + Feed::scratch(layout)).mode(Mode::Serial);
}

fn evaluate(work: &Work, layout: Layout, operands: Evaluate<&[Slot]>) -> Result<()> {
    // With fewer samples than ranks, some have none.
    if work.images == 0 {
        return Ok(());
    }
    let batch = work.batch();
    let function = batch
        .loss_function
        .ok_or_else(|| invalid!("the model's loss is a function, and none was given"))?;
    let (outputs, targets) = (layout.to_array(operands.outputs)?, targets(work, layout)?);
    batch.feed.result()?;
    let shape = outputs.shape().to_vec();
    let (loss, gradient) = function.call(outputs, targets)?;
    ensure!(
        gradient.shape() == shape,
        "the loss's gradient has shape {:?}, but the outputs have {shape:?}",
        gradient.shape()
    );
    let share = work.images as f32 / batch.total_images as f32;
    layout.pad(gradient.iter().map(|value| value * share), operands.gradient);
    // A gradient that is not finite must stop the step, as such a loss does.
    let loss = if gradient.iter().all(|value| value.is_finite()) { loss } else { f64::NAN };
    let metrics = Metrics { loss, weight: 1.0, ..Metrics::default() };
    operands.metrics.iter().for_each(|slot| metrics.store(slot));
    Ok(())
}

fn targets(work: &Work, outputs: Layout) -> Result<BatchTargets> {
    let feed = work.batch().feed;
    let layout = match feed.targets {
        Some(Targets::Masks(_)) => Feed::mask_layout(outputs.shape),
        Some(Targets::Values(_)) => outputs,
        _ => {
            return Ok(BatchTargets::Classes(
                work.positions().filter_map(|at| feed.class(at)).collect(),
            ));
        }
    };
    let (sample, scratch) = work.scratch.split_at(layout.slots());
    let mut values = zeros(work.images * layout.shape.values(), "the targets")?;
    for (position, into) in work.positions().zip(values.chunks_mut(layout.shape.values())) {
        feed.target(&Work { scratch, ..*work }, position, layout, sample);
        layout.unpad(sample, into);
    }
    Ok(BatchTargets::Values(layout.shape.stack(values)))
}
