//! Checks samples and their targets against a model.

use crate::Result;
use crate::data::{Samples, Scaling, Targets};
use crate::error::{ensure, invalid};
use crate::network::{Loss, Model, Task};
use crate::program::Feed;

impl Model {
    /// A feed of samples that enter as the output of layer `entry`: images, at 0. The plan checks
    /// their shape.
    pub(crate) fn feed<'a>(
        &self,
        entry: usize,
        samples: &'a Samples,
        targets: Option<&'a Targets>,
    ) -> Result<Feed<'a>> {
        let scaling = if entry == 0 { self.input_scaling() } else { Scaling::identity(1) };
        let own = self.own_statistics().filter(|_| entry == 0 && !samples.are_patches());
        let Some(targets) = targets else { return Ok(Feed::new(samples, own, &scaling, None)) };
        let output = self.network().for_samples(entry, samples.sides())?.output();
        let (count, target_scaling) = match (targets, self.task()) {
            // A function may take any numbers, such as rows of a table of its own.
            (Targets::Classes(labels), _) if self.loss() == Loss::Function => {
                (labels.len(), Scaling::identity(1))
            }
            (Targets::Classes(labels), Task::Classes(classes)) => {
                ensure!(
                    labels.iter().all(|&label| (label as usize) < classes),
                    "a label is not below {classes}"
                );
                (labels.len(), Scaling::identity(1))
            }
            (Targets::Masks(masks), Task::Masks(_)) => {
                Feed::mask_layout(output).shape.check("masks", masks.sides())?;
                (masks.len(), Scaling::identity(1))
            }
            (Targets::Values(values), Task::Values | Task::Tags(_)) => {
                output.check("targets", values.sides())?;
                (values.len(), self.target_scaling())
            }
            (_, Task::Classes(_)) => return Err(invalid!("a classifier takes class labels")),
            (_, Task::Masks(_)) => return Err(invalid!("a network that segments takes masks")),
            (_, Task::Values | Task::Tags(_)) => return Err(invalid!("this network takes values")),
        };
        ensure!(count == samples.len(), "there are {} images but {count} labels", samples.len());
        Ok(Feed::new(samples, own, &scaling, Some((targets, target_scaling))))
    }
}
