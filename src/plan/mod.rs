//! Lowers a network to stages over buffers, and runs them on the threads.
//!
//! `compile` makes a plan. `lower` writes a `program`: a list of operations on numbered buffers.
//! `schedule` cuts it into phases and gives each buffer a place. `execute` runs the phases on a
//! `team`, with samples from a `feed`.

mod choices;
mod compile;
mod convolve;
mod ends;
mod execute;
mod feed;
mod gradients;
mod linear;
mod lower;
mod normalize;
mod pointwise;
mod pooling;
mod predictor;
mod program;
mod schedule;
mod settings;
mod team;
mod watch;

pub(crate) use compile::{Goal, Plan};
pub(crate) use execute::{Call, Runner};
pub(crate) use feed::{Distort, Feed, mix};
pub use gradients::Ranks;
pub use predictor::{Prediction, Predictor};
pub use settings::{Engine, Path};
pub use watch::Watch;
