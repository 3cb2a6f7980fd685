//! The optimiser's state and the random stream, which one call at a time may use.

use std::cell::Cell;
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError, TryLockResult};

use numpy::{IntoPyArray, PyArrayDyn};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::{Images, NamedArrays, TargetArray, to_dict, to_state};
use super::hooks::{Escape, Group, PythonLoss, PythonRanks, interruptibly};
use super::model::Model;
use super::{from_json, to_json};
use crate::io::Attachment;
use crate::plan::Ranks;
use crate::train::{self, Epoch, Progress};

pyo3::import_exception!(cnnrs.errors, BusyError);

/// Nothing ever waits for this lock, so a callback cannot deadlock on it.
#[pyclass(frozen, module = "cnnrs._native")]
pub struct Trainer(RwLock<train::Trainer>);

/// Images, loss, accuracy and rate.
type Figures = (usize, f64, f64, f64);

type Outcome = (Model, Vec<f32>, Figures, Option<Py<PyAny>>);

/// Images, their targets, and any loss function.
type Data<'py> = (Images<'py>, TargetArray<'py>, Option<Py<PyAny>>);

fn figures(Progress { images, loss, accuracy, rate }: Progress) -> Figures {
    (images, loss, accuracy, rate)
}

fn unless_busy<T>(attempt: TryLockResult<T>) -> PyResult<T> {
    attempt.or_else(|error| match error {
        TryLockError::Poisoned(poisoned) => Ok(poisoned.into_inner()),
        TryLockError::WouldBlock => Err(BusyError::new_err(
            "another thread is in the middle of training this model; predicting and saving work \
             meanwhile, but this must wait",
        )),
    })
}

impl Trainer {
    fn read(&self) -> PyResult<RwLockReadGuard<'_, train::Trainer>> {
        unless_busy(self.0.try_read())
    }

    fn write(&self) -> PyResult<RwLockWriteGuard<'_, train::Trainer>> {
        unless_busy(self.0.try_write())
    }

    /// Lends the trainer to `work`, with these layers frozen and this loss function.
    fn with<T>(
        &self,
        frozen: Vec<usize>,
        loss: Option<Py<PyAny>>,
        work: impl FnOnce(&mut train::Trainer) -> PyResult<T>,
    ) -> PyResult<T> {
        let mut trainer = self.write()?;
        trainer.frozen = frozen;
        trainer.loss_function = loss.map(|function| Arc::new(PythonLoss(function)) as _);
        let result = work(&mut trainer);
        // The garbage collector cannot see a reference that is kept here.
        trainer.loss_function = None;
        result
    }
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(model: &Model, seed: u64) -> Self {
        let optimizer = train::Optimizer::suited_to(model.0.model().network());
        Self(RwLock::new(train::Trainer::new(optimizer, model.0.engine().clone(), seed)))
    }

    fn configure(&self, model: &Model, optimizer: &str) -> PyResult<()> {
        let mut trainer = self.write()?;
        trainer.optimizer = from_json("optimizer", optimizer)?;
        trainer.set_engine(model.0.engine().clone());
        Ok(())
    }

    /// Returns the model after the steps that were taken, their losses, the last figures, and
    /// the exception that ended the epoch early, for the caller to raise once it has the model.
    fn epoch(
        &self,
        model: &Bound<Model>,
        frozen: Vec<usize>,
        data: Data,
        options: &str,
        index: usize,
        hooks: (Option<Py<PyAny>>, Option<Group>),
    ) -> PyResult<Outcome> {
        let (py, before, (images, targets, loss), (report, group)) =
            (model.py(), model.get(), data, hooks);
        let (images, targets) = (images.samples()?, targets.targets(before.0.model())?);
        let options = from_json("train", options)?;
        let (mut after, escape) = (before.0.model().clone(), Escape::default());
        let mut run = |trainer: &mut train::Trainer| {
            let progress = Cell::default();
            let ranks = group.as_ref().map(|group| PythonRanks(group, &escape));
            let ranks = ranks.as_ref().map(|ranks| ranks as &dyn Ranks);
            let mut epoch = Epoch { index, progress: &progress, ranks, batch_losses: Vec::new() };
            let result = escape.watch(
                &|py| {
                    report.as_ref().map_or(Ok(()), |report| {
                        report.call1(py, figures(progress.get())).map(drop)
                    })
                },
                |watch| trainer.epoch(&mut after, (&images, &targets), &options, &mut epoch, watch),
            );
            (result, epoch.batch_losses, progress.get())
        };
        let (result, losses, progress) =
            self.with(frozen, loss, |trainer| Ok(py.detach(|| run(trainer))))?;
        let failure = result.err().map(|error| escape.raise(error).into_value(py).into_any());
        Ok((before.successor(after), losses, figures(progress), failure))
    }

    fn gradients<'py>(
        &self,
        py: Python<'py>,
        model: &Model,
        frozen: Vec<usize>,
        data: Data,
    ) -> PyResult<(f64, Bound<'py, PyDict>)> {
        let (images, targets) = (data.0.samples()?, data.1.targets(model.0.model())?);
        let (loss, state) = self.with(frozen, data.2, |trainer| {
            interruptibly(py, |watch| trainer.gradients(model.0.model(), &images, &targets, watch))
        })?;
        Ok((loss, to_dict(py, state)?))
    }

    fn trace<'py>(
        &self,
        py: Python<'py>,
        model: &Model,
        frozen: Vec<usize>,
        data: Data,
        training: bool,
    ) -> PyResult<Vec<[Bound<'py, PyArrayDyn<f32>>; 2]>> {
        let (images, targets) = (data.0.samples()?, data.1.targets(model.0.model())?);
        let layers = self.with(frozen, data.2, |trainer| {
            interruptibly(py, |watch| {
                trainer.trace(model.0.model(), &images, &targets, training, watch)
            })
        })?;
        Ok(layers.into_iter().map(|pair| pair.map(|array| array.into_pyarray(py))).collect())
    }

    fn stages(&self, model: &Model, frozen: Vec<usize>, images: usize) -> PyResult<Vec<String>> {
        self.with(frozen, None, |trainer| Ok(trainer.describe(model.0.model(), images)?))
    }

    fn export<'py>(
        &self,
        py: Python<'py>,
        model: &Model,
    ) -> PyResult<(String, Bound<'py, PyDict>)> {
        let Attachment { info, arrays } = self.read()?.export(model.0.model().network())?;
        Ok((to_json(&info), to_dict(py, arrays)?))
    }

    fn restore(&self, model: &Model, info: &str, arrays: NamedArrays) -> PyResult<()> {
        let state =
            Attachment { info: from_json("the checkpoint", info)?, arrays: to_state(arrays)? };
        Ok(self.write()?.import(model.0.model().network(), &state)?)
    }
}
