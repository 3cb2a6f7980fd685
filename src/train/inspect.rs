//! Looks inside one batch's forward and backward passes, and changes nothing.

use ndarray::ArrayD;

use super::Trainer;
use crate::Result;
use crate::data::{Samples, Targets};
use crate::error::ensure;
use crate::network::{Model, State};
use crate::plan::{Call, Feed, Goal, Runner, Watch};

impl Trainer {
    /// The mean loss of one batch, and its gradient for each tensor that learns.
    pub fn gradients(
        &self,
        model: &Model,
        images: &Samples,
        targets: &Targets,
        watch: &Watch,
    ) -> Result<(f64, State)> {
        let mut runner = self.run_once(
            model,
            images,
            targets,
            self.goal(model.network(), images.len(), 0),
            watch,
        )?;
        let loss =
            runner.verdicts().map(|[loss, _]| f64::from(loss)).sum::<f64>() / images.len() as f64;
        let mut learned: Vec<_> = runner.plan().learned().collect();
        learned.sort_unstable();
        let gradients = runner.gather(model.parameters(), None)?;
        let named = learned.into_iter().map(|tensor| {
            let tensor = &model.network().tensors()[tensor];
            Ok((tensor.name.clone(), tensor.read(gradients)?))
        });
        Ok((loss, named.collect::<Result<_>>()?))
    }

    /// Every layer's output, and the gradient of the batch's mean loss there. Without `training`,
    /// batch norm and dropout act as in prediction.
    pub fn trace(
        &self,
        model: &Model,
        images: &Samples,
        targets: &Targets,
        training: bool,
        watch: &Watch,
    ) -> Result<Vec<[ArrayD<f32>; 2]>> {
        let goal = self.goal(model.network(), images.len(), 0);
        let learning = goal.learning.iter().map(|learns| *learns && training).collect();
        self.run_once(
            model,
            images,
            targets,
            Goal { training, learning, trace: true, ..goal },
            watch,
        )?
        .traced()
    }

    /// A line for each stage of a step on so many images.
    pub fn describe(&self, model: &Model, images: usize) -> Result<Vec<String>> {
        let goal = Goal { streaming: true, ..self.goal(model.network(), images.max(1), 0) };
        Ok(self.plan(model.network(), goal)?.describe())
    }

    fn run_once(
        &self,
        model: &Model,
        images: &Samples,
        targets: &Targets,
        goal: Goal,
        watch: &Watch,
    ) -> Result<Runner> {
        let count = images.len();
        ensure!(count > 0, "there are no images");
        let mut feed = Feed::new(model, 0, images, Some(targets))?;
        feed.key = self.counters.key();
        let mut runner = Runner::new(self.plan(model.network(), goal)?, model.parameters(), watch)?;
        let call = Call {
            feed: &feed,
            positions: 0..count,
            total_images: count,
            loss_scale: 1.0 / count as f32,
            ranks: None,
        };
        runner.run(model.parameters(), &call, watch)?;
        Ok(runner)
    }
}
