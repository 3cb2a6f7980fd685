//! Looks inside one batch's forward and backward passes, and changes nothing.

use ndarray::ArrayD;

use super::Trainer;
use crate::Result;
use crate::data::{Samples, Targets};
use crate::error::ensure;
use crate::network::{Model, State};
use crate::program::{Batch, PlanOptions, Value};
use crate::runtime::{Runner, Watch};

impl Trainer {
    /// The mean loss of one batch, and its gradient for each tensor that learns.
    pub fn gradients(
        &self,
        model: &Model,
        images: &Samples,
        targets: &Targets,
        watch: &Watch,
    ) -> Result<(f64, State)> {
        let options = self.plan_options(model, images.len(), images.sides());
        let mut runner = self.run_once(model, images, targets, options, watch)?;
        let metrics = runner.metrics();
        let scale = metrics.gradient_scale(images.len()) as f32;
        let mut learned: Vec<_> = runner.plan().learned().collect();
        learned.sort_unstable();
        let gradients = runner.gather(model.parameters(), None)?;
        let named = learned.into_iter().map(|tensor| {
            let tensor = &model.network().tensors()[tensor];
            Ok((tensor.name.clone(), tensor.read(gradients)? * scale))
        });
        Ok((metrics.mean_loss(), named.collect::<Result<_>>()?))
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
        let mut options = PlanOptions {
            training,
            trace: true,
            ..self.plan_options(model, images.len(), images.sides())
        };
        options.learning.iter_mut().for_each(|learns| *learns &= training);
        let mut runner = self.run_once(model, images, targets, options, watch)?;
        let (plan, scale) =
            (runner.plan().clone(), runner.metrics().gradient_scale(images.len()) as f32);
        let pair = |(&Value { buffer, layout, .. }, &delta)| {
            Ok([
                layout.to_array(runner.kept(buffer))?,
                layout.to_array(runner.kept(delta))? * scale,
            ])
        };
        plan.outputs.iter().zip(&plan.deltas).map(pair).collect()
    }

    /// A line for each step of training on so many images.
    pub fn describe(&self, model: &Model, images: usize) -> Result<Vec<String>> {
        let options = self.plan_options(model, images.max(1), model.network().input().sides());
        Ok(self.plan(model, PlanOptions { streaming: true, ..options })?.describe())
    }

    fn run_once(
        &self,
        model: &Model,
        images: &Samples,
        targets: &Targets,
        options: PlanOptions,
        watch: &Watch,
    ) -> Result<Runner> {
        ensure!(!images.is_empty(), "there are no images");
        let mut feed = model.feed(0, images, Some(targets))?;
        feed.key = self.state.key();
        let mut runner = Runner::new(self.plan(model, options)?, model.parameters(), watch)?;
        let mut batch = Batch::new(&feed, 0..images.len());
        batch.loss_function = self.loss_function.as_deref();
        runner.run(model.parameters(), &batch, watch)?;
        Ok(runner)
    }
}
