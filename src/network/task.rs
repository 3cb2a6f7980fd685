//! What a network is for, which its last layer and its loss decide.

use super::{Activation, LayerKind, Loss, Network};
use crate::Result;
use crate::error::ensure;

/// What a network's outputs mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Task {
    /// One of so many classes for each sample.
    Classes(usize),
    /// Any number of so many tags for each sample.
    Tags(usize),
    /// One of so many classes for each pixel.
    Masks(usize),
    /// Numbers or images.
    Values,
}

impl Task {
    /// The number of its classes or tags, if it has any.
    pub fn labels(self) -> Option<usize> {
        match self {
            Self::Classes(count) | Self::Tags(count) | Self::Masks(count) => Some(count),
            Self::Values => None,
        }
    }
}

impl Network {
    /// The loss that it trains on unless it is given another.
    pub fn default_loss(&self) -> Loss {
        match self.last_activation() {
            Activation::Softmax => Loss::CrossEntropy,
            _ => Loss::SquaredError,
        }
    }

    /// Its task under a loss, or an error if the loss does not suit its last layer.
    pub fn task(&self, loss: Loss) -> Result<Task> {
        let (activation, output) = (self.last_activation(), self.output());
        let last = &self.layers[self.last()].kind;
        let classifies =
            output.flat && matches!(last, LayerKind::Output { .. } | LayerKind::Activation { .. });
        let task = match activation {
            Activation::Softmax if output.flat => Task::Classes(output.channels),
            Activation::Softmax => Task::Masks(output.channels),
            Activation::Sigmoid if classifies => match output.channels {
                tags @ 2.. if loss == Loss::BinaryCrossEntropy => Task::Tags(tags),
                outputs => Task::Classes(outputs.max(2)),
            },
            _ => Task::Values,
        };
        let segments = matches!(task, Task::Masks(_));
        match loss {
            Loss::CrossEntropy => ensure!(
                activation == Activation::Softmax,
                "cross_entropy needs a last layer that ends in softmax. For sigmoids, use \
                 binary_cross_entropy"
            ),
            Loss::CrossEntropyDice => {
                ensure!(segments, "cross_entropy+dice is for masks, from a pixel output layer");
            }
            Loss::BinaryCrossEntropy => ensure!(
                activation == Activation::Sigmoid,
                "binary_cross_entropy needs a last layer that ends in a sigmoid"
            ),
            Loss::SquaredError | Loss::AbsoluteError | Loss::Huber => ensure!(
                !segments,
                "masks train on cross_entropy, cross_entropy+dice or a function of your own"
            ),
            Loss::Function => {}
        }
        Ok(task)
    }
}
