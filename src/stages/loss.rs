//! The loss of one sample, and its gradient.

use std::ops::Range;

use super::{Cost, Layout};
use crate::kernels::loss::{cross_entropy, softmax, squared_error};
use crate::memory::{Slot, floats};
use crate::simd::Level;

/// What is known of a sample's target, besides its values.
#[derive(Clone, Copy)]
pub struct Target {
    /// Multiplies its loss.
    pub weight: f32,
    /// Its class, unless the network regresses.
    pub class: Option<usize>,
}

/// Cross-entropy on logits, or half the squared error on outputs.
#[derive(Clone, Copy)]
pub struct Loss {
    /// The network's output.
    pub layout: Layout,
    /// Whether the outputs are logits.
    pub softmax: bool,
}

impl Loss {
    /// Its cost.
    pub fn cost(&self) -> Cost {
        Cost::per_image(100 + 12 * self.layout.slots())
    }

    /// Returns the sample's loss and whether its class was predicted, as 1 or 0. Writes `scale ×`
    /// the loss's gradient.
    pub fn judge(
        &self,
        level: Level,
        scale: f32,
        target: Target,
        buffers: [&[Slot]; 3],
    ) -> [f32; 2] {
        let channels = self.layout.shape.channels;
        let scale = scale * target.weight;
        let loss = if self.softmax {
            cross_entropy(level, channels, scale, buffers)
        } else {
            let runs = self.layout.summable(self.layout.slots());
            let part = |run: Range<usize>| buffers.map(|buffer| &buffer[run.clone()]);
            runs.map(|run| squared_error(level, channels, scale, part(run))).sum()
        };
        let outputs = &floats(buffers[0])[..channels];
        let hit = target.class.is_some_and(|class| match outputs {
            [only] => usize::from(only.get() > 0.5) == class,
            _ => {
                let own = outputs[class].get();
                outputs[..class].iter().all(|other| other.get() < own)
                    && outputs[class..].iter().all(|other| other.get() <= own)
            }
        });
        [target.weight * loss, f32::from(hit)]
    }

    /// Writes the softmax of each sample's logits.
    pub fn probabilities(&self, level: Level, [logits, probabilities]: [&[Slot]; 2]) {
        let slots = self.layout.slots();
        for (logits, probabilities) in logits.chunks(slots).zip(probabilities.chunks(slots)) {
            softmax(level, self.layout.shape.channels, logits, probabilities);
        }
    }

    /// Writes `scale ×` cross-entropy's gradient at the probabilities. Training skips this step,
    /// going straight to the logits; a trace shows it.
    pub fn probability_gradient(&self, scale: f32, buffers: [&[Slot]; 3]) {
        let [probabilities, target, gradient] = buffers.map(floats);
        for class in 0..self.layout.shape.channels {
            gradient[class].set(-scale * target[class].get() / probabilities[class].get());
        }
    }
}
