//! How plans may use the machine.

use serde::Deserialize;

use crate::Result;
use crate::error::ensure;
use crate::simd::Level;

const MAX_THREADS: usize = 1024;
/// Cycles of work below which handing it to another thread costs more than it saves.
const SHARE_CYCLES: usize = 8_000;

/// A choice that the planner can be made to take wherever it is valid, to test or to measure it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Path {
    /// Direct convolutions only.
    Direct,
    /// Winograd with four points a side.
    Winograd4,
    /// Winograd with six points a side.
    Winograd6,
    /// Winograd with eight points a side.
    Winograd8,
    /// Direct convolutions over pairs of outputs.
    Pairs,
    /// Winograd over blocks of outputs.
    Blocks,
    /// The backward pass that visits only max-pooling's winners.
    Winners,
    /// Threads divide a layer's channels, over one shared gradient.
    Shared,
    /// A shared dense layer's weight gradient goes straight into the update.
    Streamed,
    /// Threads divide one image.
    Split,
    /// As many shards as threads, however small the work.
    Shards,
}

/// The threads and instructions to use.
#[derive(Clone, Debug)]
pub struct Engine {
    /// The most threads. More than there are cores, or than two on one core, count as that many.
    pub threads: usize,
    /// The SIMD level.
    pub level: Level,
    /// Choices to take whatever they cost.
    pub force: Vec<Path>,
}

impl Default for Engine {
    /// Every core that the process may use, at the best SIMD level.
    fn default() -> Self {
        Self { threads: super::team::cores(), level: Level::new(), force: Vec::new() }
    }
}

impl Engine {
    /// Refuses a number of threads that makes no sense.
    pub fn check(&self) -> Result<()> {
        ensure!(
            (1..=MAX_THREADS).contains(&self.threads),
            "threads must be from 1 to {MAX_THREADS}"
        );
        Ok(())
    }

    pub(super) fn forces(&self, path: Path) -> bool {
        self.force.contains(&path)
    }

    /// How many of `most` threads are worth using on so many cycles of work.
    pub(super) fn worth(&self, most: usize, cycles: usize) -> usize {
        if self.force.iter().any(|path| matches!(path, Path::Shards | Path::Shared | Path::Split)) {
            return most;
        }
        (cycles / SHARE_CYCLES).clamp(1, most)
    }
}
