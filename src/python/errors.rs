//! Turns the crate's errors into Python's.

use std::io::ErrorKind;

use pyo3::exceptions::{PyKeyboardInterrupt, PyOSError, PyValueError};
use pyo3::prelude::*;

use crate::Error;

pyo3::import_exception!(cnnrs.errors, DivergedError);
pyo3::import_exception!(cnnrs.errors, OutOfMemoryError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Invalid(_) => PyValueError::new_err(message),
            Error::Io { path, source } if source.kind() != ErrorKind::OutOfMemory => {
                match source.raw_os_error().filter(|_| cfg!(unix)) {
                    // Python picks the subclass, such as FileNotFoundError, from the number.
                    Some(number) => {
                        let cause =
                            source.to_string().replace(&format!(" (os error {number})"), "");
                        PyOSError::new_err((number, cause, path.into_os_string()))
                    }
                    None => std::io::Error::new(source.kind(), message).into(),
                }
            }
            Error::Io { .. } | Error::Memory { .. } => OutOfMemoryError::new_err(message),
            Error::Diverged { .. } => DivergedError::new_err(message),
            Error::Callback(cause) => cause
                .downcast()
                .map_or_else(|_| PyValueError::new_err(message), |exception| *exception),
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        }
    }
}
