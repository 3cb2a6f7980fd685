//! Runs a plan's phases on the threads, and then steps the weights.

mod executor;
mod gradients;
mod threads;
mod watch;

pub use executor::Runner;
pub use watch::Watch;
