//! A network with its weights, and all else that prediction needs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Activation, Loss, Network, Normalize, Task};
use crate::Result;
use crate::data::{Channels, Samples, Scaling, Targets, ValueRange};
use crate::error::ensure;
use crate::memory::{Buffer, LANES};

/// A scaling that the first training may learn from its data.
#[derive(Clone, Debug, PartialEq)]
pub enum Fit {
    /// Not learned yet: values pass unchanged until it is.
    Pending,
    /// Learned, or loaded with the weights. It is part of the state dictionary.
    Fitted(Scaling),
    /// Never to be learned: the description says all.
    Declared,
}

/// What a model file keeps for the programs that use it. The crate only stores this.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metadata {
    /// The label of each class or tag; empty until they are known.
    pub classes: Vec<Value>,
    /// The shape in which one regression target was first given.
    pub target_shape: Option<Vec<usize>>,
    /// How image files are prepared for it.
    pub preparation: Value,
    /// The learning curves of its latest training.
    pub history: Option<Value>,
    /// Top-level layers that are not to learn.
    pub frozen: Vec<usize>,
    /// How the masks or images that it predicts are written to files.
    #[serde(default)]
    pub coding: Option<Value>,
    /// Whether each class but the first has a second output, for the borders of its objects.
    #[serde(default)]
    pub borders: bool,
}

/// A network and its weights. Cloning is cheap: the weights are copied when one side changes them.
#[derive(Clone)]
pub struct Model {
    network: Arc<Network>,
    pub(crate) parameters: Arc<Buffer>,
    loss: Loss,
    task: Task,
    pub(crate) input_fit: Fit,
    pub(crate) target_fit: Fit,
    /// Training steps behind the running statistics, which weigh early batches more.
    pub(crate) tracked_steps: u64,
    /// The scale of the images that it was first trained on.
    pub value_range: Option<ValueRange>,
    /// Samples in a training step.
    pub batch_size: usize,
    /// Its labels, and what else its users should know.
    pub metadata: Metadata,
}

impl Model {
    /// A model with fresh weights, drawn from `seed`.
    pub fn new(network: Network, batch_size: usize, seed: u64) -> Result<Self> {
        let mut parameters = Buffer::zeroed(network.slots(), "the weights")?;
        let mut random = fastrand::Rng::with_seed(seed);
        for tensor in network.tensors() {
            tensor.initialize(&mut random, parameters.values_mut());
        }
        let fit = |pending| if pending { Fit::Pending } else { Fit::Declared };
        let loss = network.default_loss();
        let task = network.task(loss)?;
        Ok(Self {
            loss,
            task,
            input_fit: fit(network.normalize() == Some(&Normalize::Standard)),
            target_fit: fit(task == Task::Values),
            network: Arc::new(network),
            parameters: Arc::new(parameters),
            tracked_steps: 0,
            value_range: None,
            batch_size,
            metadata: Metadata::default(),
        })
    }

    /// Its network.
    pub fn network(&self) -> &Arc<Network> {
        &self.network
    }

    /// The loss that it trains on.
    pub fn loss(&self) -> Loss {
        self.loss
    }

    /// The loss that it trains on unless it is given another.
    pub fn default_loss(&self) -> Loss {
        match self.task {
            Task::Tags(_) => Loss::BinaryCrossEntropy,
            _ => self.network.default_loss(),
        }
    }

    /// Changes the loss, if the new one suits the last layer and the task. Binary cross-entropy
    /// makes several sigmoids into tags, and no other change of loss changes the task.
    pub fn set_loss(&mut self, loss: Loss) -> Result<()> {
        match self.task {
            Task::Tags(_) => ensure!(
                matches!(loss, Loss::BinaryCrossEntropy | Loss::Function),
                "tags train on binary_cross_entropy or a function of your own"
            ),
            _ => self.task = self.network.task(loss)?,
        }
        self.loss = loss;
        Ok(())
    }

    /// What its outputs mean.
    pub fn task(&self) -> Task {
        self.task
    }

    pub(crate) fn parameters(&self) -> &Buffer {
        &self.parameters
    }

    pub(crate) fn parameters_mut(&mut self) -> Result<&mut Buffer> {
        if Arc::get_mut(&mut self.parameters).is_none() {
            self.parameters = Arc::new(self.parameters.try_clone("the weights")?);
        }
        Ok(Arc::get_mut(&mut self.parameters).expect("it was just made unique"))
    }

    /// What the input layer does to the images now.
    pub fn input_scaling(&self) -> Scaling {
        let channels = self.network.input().channels;
        match (&self.input_fit, self.network.normalize()) {
            (Fit::Fitted(scaling), _) => scaling.clone(),
            (_, Some(rule)) => rule.scaling(channels).expect("the network checked it"),
            (_, None) => Scaling::identity(channels),
        }
    }

    /// How it takes each image's own statistics, if it normalises by them.
    pub fn own_statistics(&self) -> Option<Channels> {
        match self.network.normalize()? {
            Normalize::PerImage => Some(Channels::Together),
            Normalize::PerChannel => Some(Channels::Apart),
            _ => None,
        }
    }

    /// What brings regression targets to the network's own units.
    pub fn target_scaling(&self) -> Scaling {
        match &self.target_fit {
            Fit::Fitted(scaling) => scaling.clone(),
            _ => Scaling::identity(self.network.output().channels),
        }
    }

    /// Takes over the first `layers` of a model that starts with the same ones, and all that it
    /// knows of its images.
    pub fn take_body(&mut self, other: &Self, layers: usize) -> Result<()> {
        let [own, theirs] = [&*self, other].map(|model| model.network.layers().get(..layers));
        ensure!(own.is_some() && own == theirs, "the models differ in their first {layers} layers");
        let body = other.network.tensors().iter().take_while(|tensor| tensor.layer < layers);
        let end = body.last().map_or(0, |tensor| tensor.slots().end * LANES);
        self.parameters_mut()?.values_mut()[..end]
            .copy_from_slice(&other.parameters.values()[..end]);
        self.input_fit = other.input_fit.clone();
        self.tracked_steps = other.tracked_steps;
        self.value_range = other.value_range;
        Ok(())
    }

    /// Whether the first training will learn the input's scaling.
    pub fn awaits_fit(&self) -> bool {
        self.input_fit == Fit::Pending
    }

    /// Refuses images on a plainly different scale from those that it was trained on.
    pub fn check_scale(&self, images: &Samples) -> Result<()> {
        if self.own_statistics().is_some() {
            return Ok(());
        }
        let implied = || match &self.input_fit {
            Fit::Fitted(scaling) => Some(ValueRange::implied_by(scaling)),
            _ => None,
        };
        self.value_range.or_else(implied).map_or(Ok(()), |range| range.check(images))
    }

    /// Learns whatever is still pending from a training set: the scalings and the value range.
    pub fn fit(&mut self, images: &Samples, targets: &Targets) -> Result<()> {
        ensure!(!images.is_empty(), "there are no images to train on");
        let network = self.network.for_images(images.sides())?;
        if self.awaits_fit() {
            self.input_fit = Fit::Fitted(Scaling::standard(images)?);
        }
        // Only its author knows what a function's targets mean, so they stay as they are.
        if self.target_fit == Fit::Pending && self.loss == Loss::Function {
            self.target_fit = Fit::Declared;
        }
        if let (Fit::Pending, Targets::Values(targets)) = (&self.target_fit, targets) {
            network.output().check("targets", targets.sides())?;
            self.target_fit = Fit::Fitted(match network.bounding_activation() {
                Activation::Linear => Scaling::standard(targets)?,
                Activation::Tanh => Scaling::into_range(targets, -1.0)?,
                _ => Scaling::into_range(targets, 0.0)?,
            });
        }
        self.value_range = Some(match self.value_range {
            Some(range) => range.including(images)?,
            None => ValueRange::survey(images)?,
        });
        Ok(())
    }
}
