//! Train and run convolutional networks fast on a CPU.

pub mod data;
mod error;
#[cfg(feature = "python")]
mod python;

pub use error::{Error, Result};
