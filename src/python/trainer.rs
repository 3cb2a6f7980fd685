//! The optimiser's state and the random stream, which one call at a time may use.

use std::cell::Cell;
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError, TryLockResult};

use numpy::{IntoPyArray, PyArrayDyn};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::{Answers, Images, NamedArrays, to_dict, to_state};
use super::hooks::{Escape, Group, PythonRanks, interruptibly};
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
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(model: &Model, seed: u64) -> Self {
        let optimizer = train::Optimizer::suited_to(model.0.model().network());
        Self(RwLock::new(train::Trainer::new(optimizer, model.0.engine().clone(), seed)))
    }

    fn configure(&self, model: &Model, optimizer: &str, frozen: Vec<usize>) -> PyResult<()> {
        let mut trainer = self.write()?;
        trainer.optimizer = from_json("optimizer", optimizer)?;
        trainer.frozen = frozen;
        trainer.set_engine(model.0.engine().clone());
        Ok(())
    }

    /// Returns the model after the steps that were taken, their losses, the last figures, and
    /// the exception that ended the epoch early, for the caller to raise once it has the model.
    fn epoch(
        &self,
        model: &Bound<Model>,
        data: (Images, Answers),
        lesson: &str,
        index: usize,
        report: Option<Py<PyAny>>,
        group: Option<Group>,
    ) -> PyResult<Outcome> {
        let (py, before) = (model.py(), model.get());
        let (images, targets) = (data.0.samples()?, data.1.targets()?);
        let lesson = from_json("train", lesson)?;
        let mut guard = self.write()?;
        let (trainer, mut after, escape) =
            (&mut *guard, before.0.model().clone(), Escape::default());
        let (result, losses, progress) = py.detach(|| {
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
                |watch| trainer.epoch(&mut after, (&images, &targets), &lesson, &mut epoch, watch),
            );
            (result, epoch.batch_losses, progress.get())
        });
        let failure = result.err().map(|error| escape.raise(error).into_value(py).into_any());
        Ok((before.successor(after), losses, figures(progress), failure))
    }

    fn gradients<'py>(
        &self,
        py: Python<'py>,
        model: &Model,
        images: Images,
        answers: Answers,
    ) -> PyResult<(f64, Bound<'py, PyDict>)> {
        let (images, targets, trainer) = (images.samples()?, answers.targets()?, &*self.read()?);
        let (loss, state) = interruptibly(py, |watch| {
            trainer.gradients(model.0.model(), &images, &targets, watch)
        })?;
        Ok((loss, to_dict(py, state)?))
    }

    fn trace<'py>(
        &self,
        py: Python<'py>,
        model: &Model,
        images: Images,
        answers: Answers,
        training: bool,
    ) -> PyResult<Vec<[Bound<'py, PyArrayDyn<f32>>; 2]>> {
        let (images, targets, trainer) = (images.samples()?, answers.targets()?, &*self.read()?);
        let layers = interruptibly(py, |watch| {
            trainer.trace(model.0.model(), &images, &targets, training, watch)
        })?;
        Ok(layers.into_iter().map(|pair| pair.map(|array| array.into_pyarray(py))).collect())
    }

    fn stages(&self, model: &Model, images: usize) -> PyResult<Vec<String>> {
        Ok(self.read()?.describe(model.0.model(), images)?)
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
