//! The crate's one error type.

use std::path::{Path, PathBuf};

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A description, setting or file content that cannot be used. The text names it.
    #[error("{0}")]
    Invalid(String),
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        source: std::io::Error,
    },
    /// An allocation was refused.
    #[error("not enough memory for {what}: {:.0} MB more is needed", *bytes as f64 / 1e6)]
    Memory {
        /// What the memory was for.
        what: &'static str,
        /// How much was asked for.
        bytes: usize,
    },
    /// The loss or a weight stopped being finite.
    #[error(
        "training diverged in epoch {epoch}, at step {step} with rate {rate:.3e}: the loss or a \
         weight is no longer finite. The model keeps its last finite weights. Try a lower rate, \
         gradient clipping or normalised input"
    )]
    Diverged {
        /// The epoch, from 1.
        epoch: usize,
        /// The step within the epoch, from 1.
        step: usize,
        /// The learning rate at that step.
        rate: f64,
    },
    /// What the caller's own code, such as a loss function, failed with.
    #[error(transparent)]
    Callback(Box<dyn std::error::Error + Send + Sync>),
    /// The caller asked for the work to stop.
    #[error("interrupted")]
    Interrupted,
}

/// A result whose error is [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Puts a file's name in front of a complaint about its content.
    pub(crate) fn in_file(self, path: &Path) -> Self {
        match self {
            Self::Invalid(cause) => Self::Invalid(format!("{}: {cause}", path.display())),
            other => other,
        }
    }

    /// For `map_err`: attaches `path` to an I/O error.
    pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}

/// Formats an [`Error::Invalid`].
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::Invalid(format!($($message)*)) };
}

/// Returns an [`Error::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::invalid!($($message)*));
        }
    }};
}

pub(crate) use {ensure, invalid};
