//! Prediction, and the settings under which any plan is made and run.

mod feed;
mod predictor;

pub use predictor::{Prediction, Predictor};

pub use crate::kernels::peak_gflops;
pub use crate::program::{BatchTargets, Engine, LossFunction, Path, Profile, Ranks};
pub use crate::runtime::Watch;
