//! The options of one training run.

use serde::{Deserialize, Serialize};

use super::Augment;
use crate::Result;
use crate::error::ensure;
use crate::network::{Loss, Model, Task};

/// The settings of one training run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lesson {
    /// Epochs in the run, which the schedule spans.
    pub epochs: usize,
    /// Whether to draw a new order for each epoch.
    pub shuffle: bool,
    /// The share of each target that is spread over all the classes.
    pub label_smoothing: f32,
    /// One weight a class, or none.
    pub class_weights: Vec<f32>,
    /// The length to which a longer gradient is cut.
    pub clip_norm: Option<f64>,
    /// Random changes to the images.
    pub augment: Option<Augment>,
    /// Batch norms use and keep their running statistics, while their scales and shifts learn.
    pub fixed_statistics: bool,
    /// The samples are this layer's outputs: 0 for images, more for a frozen body's features,
    /// on which nothing is fitted.
    pub entry: usize,
}

impl Default for Lesson {
    fn default() -> Self {
        Self {
            epochs: 1,
            shuffle: true,
            label_smoothing: 0.0,
            class_weights: Vec::new(),
            clip_norm: None,
            augment: None,
            fixed_statistics: false,
            entry: 0,
        }
    }
}

impl Lesson {
    /// Refuses options that make no sense for a model and samples of these `sides`.
    pub(super) fn check(&self, model: &Model, sides: [usize; 3]) -> Result<()> {
        let Self { label_smoothing, class_weights, clip_norm, augment, entry, .. } = self;
        ensure!(
            (0.0..1.0).contains(label_smoothing),
            "label_smoothing must be at least 0 and below 1"
        );
        ensure!(clip_norm.is_none_or(|norm| norm > 0.0), "clip_norm must be positive");
        ensure!(
            model.loss() != Loss::Function || *label_smoothing == 0.0 && class_weights.is_empty(),
            "a loss function must do any label smoothing and class weights itself"
        );
        let classes = match model.task() {
            Task::Classes(classes) | Task::Masks(classes) => classes,
            Task::Tags(_) | Task::Values => 0,
        };
        ensure!(classes > 0 || *label_smoothing == 0.0, "label_smoothing is for classifiers");
        ensure!(
            class_weights.is_empty()
                || class_weights.len() == classes
                    && class_weights.iter().all(|weight| (0.0..f32::MAX).contains(weight)),
            "class weights must be {classes} numbers, none negative"
        );
        ensure!(*entry == 0 || augment.is_none(), "only images can be augmented, not features");
        let network = model.network().for_samples(*entry, sides)?;
        augment.map_or(Ok(()), |augment| augment.check(&network))
    }
}
