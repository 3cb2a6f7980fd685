//! Turns the crate's errors into Python's.

use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::prelude::*;

use crate::Error;

pyo3::import_exception!(cnnrs.errors, DivergedError);
pyo3::import_exception!(cnnrs.errors, OutOfMemoryError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Invalid(_) => PyValueError::new_err(message),
            // PyO3 picks the subclass, such as FileNotFoundError, from the kind.
            Error::Io { source, .. } if source.kind() != std::io::ErrorKind::OutOfMemory => {
                std::io::Error::new(source.kind(), message).into()
            }
            Error::Io { .. } | Error::Memory { .. } => OutOfMemoryError::new_err(message),
            Error::Diverged { .. } => DivergedError::new_err(message),
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        }
    }
}
