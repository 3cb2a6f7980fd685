//! Train and run convolutional networks fast on a CPU.
//!
//! ```
//! use cnnrs::data::{Samples, Targets};
//! use cnnrs::network::{Activation, Layer, Model, Network, PoolMode};
//! use cnnrs::plan::{Engine, Predictor};
//! use cnnrs::train::{Lesson, Optimizer, Trainer};
//! use ndarray::Array4;
//!
//! // Class 0 has horizontal stripes, and class 1 vertical ones.
//! let labels: Vec<u32> = (0..64).map(|n| n % 2).collect();
//! let pixels = Array4::from_shape_fn((64, 8, 8, 1), |(n, y, x, _)| [y, x][n % 2] as u8 % 2 * 255);
//! let images = Samples::new(pixels.view());
//!
//! let network = Network::new(vec![
//!     Layer::input([8, 8], 1),
//!     Layer::conv(4, [3, 3], Activation::Relu),
//!     Layer::samp([2, 2], PoolMode::Max),
//!     Layer::output(2, Activation::Softmax),
//! ])?;
//! let mut trainer = Trainer::new(Optimizer::suited_to(&network), Engine::default(), 0);
//! let mut model = Model::new(network, 16, 0)?;
//! let lesson = Lesson { epochs: 10, ..Lesson::default() };
//! trainer.train(&mut model, &images, &Targets::Classes(&labels), &lesson)?;
//!
//! let probabilities = Predictor::new(model, Engine::default()).forward(&images)?;
//! assert!(probabilities[[0, 0]] > 0.9 && probabilities[[1, 1]] > 0.9);
//! # Ok::<(), cnnrs::Error>(())
//! ```
//!
//! Imports point one way: [`train`] → [`plan`] → `runtime` → `compile` → `ops`, `passes` and
//! [`network`] → `program` → `kernels` → `graph` → [`data`] → `memory` and [`simd`].

#[macro_use]
pub mod simd;
#[macro_use]
mod program;

mod compile;
pub mod data;
mod error;
mod graph;
pub mod io;
mod kernels;
mod memory;
pub mod network;
mod ops;
mod passes;
pub mod plan;
#[cfg(feature = "python")]
mod python;
mod runtime;
#[cfg(test)]
mod testing;
pub mod train;

pub use error::{Error, Result};
