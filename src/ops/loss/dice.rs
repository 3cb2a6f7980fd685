//! The soft Dice loss of one mask: `1 − mean over classes of (2 Σ p t + 1) / (Σ p + Σ t + 1)`.

use std::cell::Cell;

use super::{Evaluate, class_of};
use crate::kernels::elementwise::{accumulate, sum_columns};
use crate::kernels::loss::softmax_back;
use crate::memory::{Slot, clear, doubles, floats};
use crate::program::{Layout, Work};

/// Slots for two sums a class in doubles, and two rows of floats.
pub(super) fn scratch(layout: Layout) -> usize {
    6 * layout.width()
}

pub(super) struct Dice<'a> {
    pub layout: Layout,
    pub labels: &'a [Cell<f32>],
    /// Those of pixels with no label are made zero.
    pub probabilities: &'a [Slot],
    /// As large as those, and holding anything.
    pub room: &'a [Slot],
}

impl Dice<'_> {
    /// Returns the loss, and adds `scale ×` its gradient to the sample's.
    pub fn add_gradient(&self, work: &Work, scale: f64, sample: Evaluate<&[Slot]>) -> f64 {
        let Self { layout, labels, probabilities, room } = *self;
        let (width, classes) = (layout.width(), layout.shape.channels);
        let (sums, rows) = work.scratch[..scratch(layout)].split_at(4 * width);
        let ((overlaps, sizes), (anywhere, at_label)) =
            (doubles(sums).split_at(layout.pitch), rows.split_at(width));
        clear(sums);
        for (label, pixel) in labels.iter().zip(probabilities.chunks(width)) {
            let Some(class) = class_of(label) else {
                clear(pixel);
                continue;
            };
            overlaps[class].update(|sum| sum + f64::from(floats(pixel)[class].get()));
            sizes[class].update(|sum| sum + 1.0);
        }
        for run in layout.summable(work.part, probabilities.len()) {
            clear(anywhere);
            sum_columns(work.level, &probabilities[run], anywhere);
            sizes
                .iter()
                .zip(floats(anywhere))
                .for_each(|(size, sum)| size.update(|size| size + f64::from(sum.get())));
        }

        // A probability's gradient has one term wherever it is, and another if it is the label's.
        let mut loss = 1.0;
        for class in 0..classes {
            let share = 1.0 / (classes as f64 * (sizes[class].get() + 1.0));
            let score = (2.0 * overlaps[class].get() + 1.0) * share;
            loss -= score;
            floats(anywhere)[class].set((scale * score / (sizes[class].get() + 1.0)) as f32);
            floats(at_label)[class].set((-2.0 * scale * share) as f32);
        }
        clear(room);
        for (label, pixel) in labels.iter().zip(room.chunks(width)) {
            if let Some(class) = class_of(label) {
                pixel.iter().zip(anywhere).for_each(|(to, from)| to.set(from.get()));
                floats(pixel)[class].update(|gradient| gradient + floats(at_label)[class].get());
            }
        }
        accumulate(work.level, sample.delta, room);
        softmax_back(work.level, classes, probabilities, room, room);
        accumulate(work.level, sample.gradient, room);
        loss
    }
}
