//! The losses that a network can be trained on.

use serde::{Deserialize, Serialize};

/// What training makes smaller. Each is averaged over the batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// Cross-entropy after a softmax, averaged over the labelled pixels of masks.
    CrossEntropy,
    /// Half the squared error, summed over the outputs.
    SquaredError,
    /// The mean cross-entropy of independent sigmoids.
    BinaryCrossEntropy,
    /// The mean absolute error.
    AbsoluteError,
    /// The mean of half the squared error up to 1, and of the absolute error less ½ beyond it.
    Huber,
    /// For masks: cross-entropy, plus 1 less each image's mean soft Dice score over the classes.
    #[serde(rename = "cross_entropy+dice")]
    CrossEntropyDice,
    /// The caller's own [`LossFunction`](crate::plan::LossFunction), which no file can keep.
    Function,
}

impl Loss {
    /// Whether it reads the last activation's input, where it is precise even if that saturates.
    pub(crate) fn takes_logits(self) -> bool {
        matches!(self, Self::CrossEntropy | Self::CrossEntropyDice | Self::BinaryCrossEntropy)
    }
}
