//! The loss of each sample, with its gradient and its other figures.

mod dice;
mod function;

use std::cell::Cell;
use std::ops::Range;

use crate::data::Targets;
use crate::graph::Loss;
use crate::kernels::loss::Comparison;
use crate::memory::{Slot, clear, floats};
use crate::program::{BufferId, Builder, Cost, Feed, Layout, Metrics, NONE, Storage, Value, Work};

operands! {
    /// The `outputs` are logits if the loss takes those. Training then skips the last activation,
    /// and only a trace has `delta`, the gradient after it.
    pub struct Evaluate { outputs: Read, gradient: Write, metrics: Write, delta: Write }
}

/// Adds the loss at `x`, and starts the backward pass there.
pub fn emit(b: &mut Builder, loss: Loss, x: Value) -> Evaluate<BufferId> {
    let (layout, metrics) = (x.layout, b.program.buffer(Storage::Maps, 1));
    let delta = if b.options.trace && loss.takes_logits() { b.maps(layout) } else { NONE };
    let operands = Evaluate {
        outputs: x.buffer,
        gradient: b.maps(layout),
        metrics: b.program.keep(metrics),
        delta,
    };
    if loss == Loss::Function {
        function::emit(b, layout, operands);
    } else {
        let criterion = Criterion { loss, layout };
        let cost = Cost::per_image(60 + 40 * layout.shape.pixels() + 12 * layout.slots());
        let step = b.program.step("loss".into(), cost, operands, move |work, all| {
            for (image, position) in work.positions().enumerate() {
                let [outputs, gradient, delta] =
                    [all.outputs, all.gradient, all.delta].map(|maps| layout.image(maps, image));
                let sample = Evaluate { outputs, gradient, delta, metrics: &[][..] };
                criterion.evaluate(work, position, sample).store(&all.metrics[image]);
            }
        });
        step.scratch(3 * layout.slots() + Feed::scratch(layout).max(dice::scratch(layout)));
    }
    b.pass_back("loss", x, operands.gradient);
    operands
}

#[derive(Clone, Copy)]
struct Criterion {
    loss: Loss,
    layout: Layout,
}

/// The class that a label stands for, if it is not negative.
fn class_of(label: &Cell<f32>) -> Option<usize> {
    (label.get() >= 0.0).then(|| label.get() as usize)
}

impl Criterion {
    fn evaluate(&self, work: &Work, position: usize, sample: Evaluate<&[Slot]>) -> Metrics {
        let (Self { loss, layout }, feed) = (*self, work.batch().feed);
        let (room, scratch) = work.scratch.split_at(3 * layout.slots());
        let ([targets, probabilities, labels], work) =
            ([0, 1, 2].map(|at| layout.image(room, at)), &Work { scratch, ..*work });
        let (pixels, channels) = (layout.shape.pixels(), layout.shape.channels);
        let metrics = match feed.targets {
            Some(Targets::Values(_)) => {
                feed.target(work, position, layout, targets);
                let has_tags = loss == Loss::BinaryCrossEntropy && layout.shape.flat;
                let mut pairs = floats(sample.outputs).iter().zip(floats(targets)).take(channels);
                let right =
                    has_tags && pairs.all(|(logit, tag)| (logit.get() > 0.0) == (tag.get() > 0.5));
                Metrics { loss: 0.0, weight: 1.0, right: right.into(), labelled: 1.0 }
            }
            _ => {
                match feed.class(position) {
                    Some(class) => floats(labels)[0].set(class as f32),
                    None => feed.target(work, position, Feed::mask_layout(layout.shape), labels),
                }
                self.encode(feed, position, &floats(labels)[..pixels], sample.outputs, targets)
            }
        };

        // What the sum of the terms is multiplied by. Cross-entropy's weights are in its targets.
        let factor = match loss {
            Loss::CrossEntropy | Loss::CrossEntropyDice => 1.0 / pixels as f64,
            Loss::SquaredError => metrics.weight,
            _ => metrics.weight / layout.shape.values() as f64,
        };
        let images = work.batch().total_images as f64;
        let scale = (factor / images) as f32;
        let comparison = |run: Range<usize>| {
            let [outputs, targets, gradient] =
                [sample.outputs, targets, sample.gradient].map(|maps| &maps[run.clone()]);
            Comparison { channels, outputs, targets, gradient, scale }
        };
        let runs = layout.summable(work.part, layout.slots());
        let mut total = factor
            * match loss {
                Loss::CrossEntropy | Loss::CrossEntropyDice => {
                    comparison(0..layout.slots()).cross_entropy(work.level, probabilities)
                }
                _ => runs.map(|run| comparison(run).elementwise(work.level, loss)).sum(),
            };
        if !sample.delta.is_empty() {
            self.write_delta(scale, sample, targets, probabilities);
        }
        if loss == Loss::CrossEntropyDice {
            let dice = dice::Dice {
                layout,
                labels: &floats(labels)[..pixels],
                probabilities,
                room: targets,
            };
            total += metrics.weight * dice.add_gradient(work, metrics.weight / images, sample);
        }
        Metrics { loss: total, ..metrics }
    }

    /// Writes the smoothed one-hot targets of each pixel's label, and counts the right answers.
    fn encode(
        &self,
        feed: &Feed,
        position: usize,
        labels: &[Cell<f32>],
        outputs: &[Slot],
        targets: &[Slot],
    ) -> Metrics {
        let (channels, pitch) = (self.layout.shape.channels, self.layout.pitch);
        let (classes, mut metrics) = (channels.max(2), Metrics::default());
        let spread = feed.smoothing / classes as f32;
        let is_softmax = matches!(self.loss, Loss::CrossEntropy | Loss::CrossEntropyDice);
        clear(targets);
        let pixels = floats(outputs).chunks(pitch).zip(floats(targets).chunks(pitch));
        for (label, (outputs, targets)) in labels.iter().zip(pixels) {
            let Some(class) = class_of(label) else { continue };
            if class >= classes || class as f32 != label.get() {
                feed.refuse_mask(position);
                label.set(-1.0);
                continue;
            }
            // All of a label's terms have the weight of its own class. PyTorch gives each that of
            // the term's class, which pulls smoothed targets towards the rarest one.
            let weight = feed.class_weight(class);
            let factor = if is_softmax { weight } else { 1.0 };
            if spread > 0.0 {
                targets[..channels].iter().for_each(|target| target.set(factor * spread));
            }
            // A single output stands for class 1.
            if let Some(own) = class.checked_sub(classes - channels) {
                targets[own].set(factor * (1.0 - feed.smoothing + spread));
            }
            let right = self.predicts(&outputs[..channels], class).into();
            metrics = metrics + Metrics { loss: 0.0, weight: weight.into(), right, labelled: 1.0 };
        }
        Metrics::from_array(metrics.to_array().map(|total| total / labels.len() as f64))
    }

    /// Whether a class has the first of the largest outputs.
    fn predicts(&self, outputs: &[Cell<f32>], class: usize) -> bool {
        if let [only] = outputs {
            let even = if self.loss.takes_logits() { 0.0 } else { 0.5 };
            return usize::from(only.get() > even) == class;
        }
        let own = outputs[class].get();
        // Without branches, which a mask's pixels would keep mispredicting.
        let loses = |(at, other): (usize, &Cell<f32>)| {
            (other.get() < own) | (other.get() == own) & (at >= class)
        };
        outputs.iter().enumerate().fold(true, |all, other| all & loses(other))
    }

    /// Writes cross-entropy's gradient at the probabilities, for a trace.
    fn write_delta(
        &self,
        scale: f32,
        sample: Evaluate<&[Slot]>,
        targets: &[Slot],
        probabilities: &[Slot],
    ) {
        let [logits, gradient, targets, probabilities] =
            [sample.outputs, sample.gradient, targets, probabilities].map(floats);
        for (at, delta) in floats(sample.delta).iter().enumerate() {
            delta.set(match self.loss {
                _ if at % self.layout.pitch >= self.layout.shape.channels => 0.0,
                // Over the sigmoid's slope.
                Loss::BinaryCrossEntropy => {
                    gradient[at].get() * (2.0 + 2.0 * logits[at].get().cosh()).min(1e12)
                }
                _ => -scale * targets[at].get() / probabilities[at].get(),
            });
        }
    }
}
