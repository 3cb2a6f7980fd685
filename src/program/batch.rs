//! One batch: its samples, its figures, and the callers' code that its steps may call.

use std::ops::{Add, Range};
use std::sync::{Mutex, PoisonError};

use ndarray::ArrayD;

use super::Feed;
use crate::memory::Slot;
use crate::{Error, Result};

/// Processes that train one model together, each on a share of every batch.
///
/// Gradients, batch-norm statistics and losses all pass through these two sums.
pub trait Ranks: Sync {
    /// This process's number, and how many there are.
    fn place(&self) -> (usize, usize);
    /// Replaces `values` with their sum over all the processes.
    fn sum_floats(&self, values: &mut [f32]) -> Result<()>;
    /// The same in double precision.
    fn sum_doubles(&self, values: &mut [f64]) -> Result<()>;
}

/// The targets of one batch, after any augmentation.
pub enum BatchTargets {
    /// A number for each sample.
    Classes(Vec<u32>),
    /// Masks of shape (N, height, width, 1), or values in the outputs' shape and units.
    Values(ArrayD<f32>),
}

/// A loss of the caller's own. It is called once a step, on the calling thread.
pub trait LossFunction: Send + Sync {
    /// Returns the batch's loss, and its gradient at the `outputs`, in their shape.
    fn call(&self, outputs: ArrayD<f32>, targets: BatchTargets) -> Result<(f64, ArrayD<f32>)>;
}

/// One batch.
pub struct Batch<'a> {
    /// Where its samples come from.
    pub feed: &'a Feed<'a>,
    /// The positions in the feed that this process computes.
    pub positions: Range<usize>,
    /// Its images, counting those of other ranks.
    pub total_images: usize,
    /// The other processes that share it.
    pub ranks: Option<&'a dyn Ranks>,
    pub loss_function: Option<&'a dyn LossFunction>,
    failure: Mutex<Option<Error>>,
}

impl<'a> Batch<'a> {
    /// A batch that one process computes alone.
    pub fn new(feed: &'a Feed<'a>, positions: Range<usize>) -> Self {
        let (total_images, failure) = (positions.len(), Mutex::new(None));
        Self { feed, positions, total_images, ranks: None, loss_function: None, failure }
    }

    /// Lets a serial step end the run with an error.
    pub fn report(&self, result: Result<()>) {
        *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = result.err();
    }

    /// What a serial step has reported.
    pub fn result(&self) -> Result<()> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }
}

/// The figures of one sample, or the sums of those of many.
#[derive(Clone, Copy, Debug, Default)]
pub struct Metrics {
    /// The loss, times the weight.
    pub loss: f64,
    /// What it counts for in a mean. For a mask, this is the mean weight of its pixels.
    pub weight: f64,
    /// The share of its pixels that were classified rightly.
    pub right: f64,
    /// The share of its pixels that have a label.
    pub labelled: f64,
}

impl Metrics {
    pub fn to_array(self) -> [f64; 4] {
        [self.loss, self.weight, self.right, self.labelled]
    }

    pub fn from_array([loss, weight, right, labelled]: [f64; 4]) -> Self {
        Self { loss, weight, right, labelled }
    }

    pub fn store(self, slot: &Slot) {
        crate::memory::doubles(std::slice::from_ref(slot))
            .iter()
            .zip(self.to_array())
            .for_each(|(to, figure)| to.set(figure));
    }

    pub fn load(slot: &Slot) -> Self {
        let figures = crate::memory::doubles(std::slice::from_ref(slot));
        Self::from_array(std::array::from_fn(|index| figures[index].get()))
    }

    /// The weighted mean loss.
    pub fn mean_loss(self) -> f64 {
        if self.weight > 0.0 { self.loss / self.weight } else { self.loss }
    }

    pub fn accuracy(self) -> f64 {
        if self.labelled > 0.0 { self.right / self.labelled } else { 0.0 }
    }

    /// A run's gradients are of a mean over its `images`. This makes them those of
    /// [`Self::mean_loss`], whose weights are known only once the samples have been read.
    pub fn gradient_scale(self, images: usize) -> f64 {
        if self.weight > 0.0 { images as f64 / self.weight } else { 0.0 }
    }
}

impl Add for Metrics {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_array(std::array::from_fn(|index| {
            self.to_array()[index] + other.to_array()[index]
        }))
    }
}
