//! Runs a plan's phases on the threads, and then steps the weights.

mod arenas;
mod executor;
mod gradients;
mod shard;
mod threads;
mod watch;

pub use executor::Runner;
pub use watch::Watch;
