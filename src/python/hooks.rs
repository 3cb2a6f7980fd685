//! The calls from the engine back into Python: signals, progress, a loss and other processes.

use std::sync::OnceLock;

use ndarray::ArrayD;
use numpy::prelude::*;
use numpy::{Element, PyArray1, PyReadonlyArrayDyn};
use pyo3::prelude::*;

use crate::plan::{BatchTargets, LossFunction, Ranks, Watch};
use crate::{Error, Result};

/// Holds the first exception that Python raises while the engine works, and stops the work.
#[derive(Default)]
pub struct Escape(OnceLock<PyErr>);

impl Escape {
    fn call(&self, python: impl FnOnce(Python) -> PyResult<()>) -> Result<()> {
        // A daemon thread may outlive the interpreter, and then can only stop.
        Python::try_attach(python).ok_or(Error::Interrupted)?.map_err(|exception| {
            _ = self.0.set(exception);
            Error::Interrupted
        })
    }

    /// Does `work` without the GIL, looking for Ctrl-C and calling `report` as it goes.
    pub fn watch<T>(
        &self,
        report: &dyn Fn(Python) -> PyResult<()>,
        work: impl FnOnce(&Watch) -> Result<T>,
    ) -> Result<T> {
        work(&Watch::new(&|| self.call(|py| py.check_signals().and_then(|()| report(py))).is_ok()))
    }

    /// The exception behind an interruption, or else the engine's own error.
    pub fn raise(self, error: Error) -> PyErr {
        self.0.into_inner().unwrap_or_else(|| error.into())
    }
}

/// Does `work` without the GIL, and lets Ctrl-C stop it.
pub fn interruptibly<T: Send>(
    py: Python,
    work: impl FnOnce(&Watch) -> Result<T> + Send,
) -> PyResult<T> {
    let escape = Escape::default();
    py.detach(|| escape.watch(&|_| Ok(()), work)).map_err(|error| escape.raise(error))
}

pub struct PythonLoss(pub Py<PyAny>);

impl LossFunction for PythonLoss {
    fn call(&self, outputs: ArrayD<f32>, targets: BatchTargets) -> Result<(f64, ArrayD<f32>)> {
        let call = |py: Python| {
            let targets = match targets {
                BatchTargets::Classes(numbers) => numbers.into_pyarray(py).into_any(),
                BatchTargets::Values(values) => values.into_pyarray(py).into_any(),
            };
            let result = self.0.bind(py).call1((outputs.into_pyarray(py), targets))?;
            let (loss, gradient): (f64, PyReadonlyArrayDyn<f32>) = result.extract()?;
            PyResult::Ok((loss, gradient.as_array().to_owned()))
        };
        Python::try_attach(call)
            .ok_or(Error::Interrupted)?
            .map_err(|exception| Error::Callback(exception.into()))
    }
}

/// A rank, the number of ranks, and a function that sums an array over them in place.
pub type Group = (usize, usize, Py<PyAny>);

pub struct PythonRanks<'a>(pub &'a Group, pub &'a Escape);

impl PythonRanks<'_> {
    fn sum<T: Element + Copy>(&self, values: &mut [T]) -> Result<()> {
        self.1.call(|py| {
            let array = PyArray1::from_slice(py, values);
            self.0.2.call1(py, (&array,))?;
            values.copy_from_slice(array.try_readonly()?.as_slice()?);
            Ok(())
        })
    }
}

impl Ranks for PythonRanks<'_> {
    fn place(&self) -> (usize, usize) {
        (self.0.0, self.0.1)
    }

    fn sum_floats(&self, values: &mut [f32]) -> Result<()> {
        self.sum(values)
    }

    fn sum_doubles(&self, values: &mut [f64]) -> Result<()> {
        self.sum(values)
    }
}
