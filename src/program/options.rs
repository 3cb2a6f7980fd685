//! What a plan is for, and how it may use the machine.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::ensure;
use crate::graph::Loss;
use crate::simd::Level;

const MAX_THREADS: usize = 1024;
/// Cycles of work below which handing it to another thread costs more than it saves.
const SHARE_CYCLES: usize = 8_000;

/// What a plan is for.
#[derive(Clone, Debug, PartialEq)]
pub struct PlanOptions {
    /// The most images in a run.
    pub batch: usize,
    /// The samples' height, width and channels.
    pub sides: [usize; 3],
    /// Samples enter as the output of the first of these layers, and leave the last.
    pub layers: RangeInclusive<usize>,
    /// The loss to compute, for which the last of the layers must be the network's.
    pub loss: Option<Loss>,
    /// Dropout is on.
    pub training: bool,
    /// Batch norms use and keep their running statistics, even in layers that learn.
    pub fixed_statistics: bool,
    /// For each top-level layer, whether it learns. Empty if none does.
    pub learning: Vec<bool>,
    /// Every layer's output and delta are kept, and so nothing is fused across layers.
    pub trace: bool,
    /// Only the update needs the gradients, so some may be computed as late as that.
    pub streaming: bool,
}

/// A choice that the planner can be made to take wherever it is valid, to test or to measure it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Path {
    /// Direct convolutions only.
    Direct,
    /// Winograd with four points a side.
    Winograd4,
    /// Winograd with six points a side.
    Winograd6,
    /// Winograd with seven points a side.
    Winograd7,
    /// Winograd with eight points a side.
    Winograd8,
    /// A Winograd kernel that learns is transformed a few columns at a time, as it is needed.
    Lazy,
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
    /// The middle of each phase takes several blocks of images together.
    Stretches,
    /// Images go through neighbouring steps a band of rows at a time.
    Bands,
    /// The backward pass computes activations and products again, instead of keeping them.
    Rematerialized,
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
    /// Where to add up the time of each step, if that is wanted.
    pub profile: Option<Arc<Profile>>,
}

/// The time that each step has taken, summed over the threads.
#[derive(Debug, Default)]
pub struct Profile(Mutex<std::collections::BTreeMap<String, Duration>>);

impl Profile {
    /// Returns the times by the steps' labels, and starts again from nothing.
    pub fn take(&self) -> Vec<(String, Duration)> {
        std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner))
            .into_iter()
            .collect()
    }
}

/// The cores that affinity and cgroup limits leave to this process.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Default for Engine {
    /// Every core that the process may use, at the best SIMD level.
    fn default() -> Self {
        Self { threads: cores(), level: Level::new(), force: Vec::new(), profile: None }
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

    /// Does some work, and adds its time to any profile.
    #[inline]
    pub(crate) fn timed(&self, label: &str, work: impl FnOnce()) {
        let start = self.profile.as_ref().map(|profile| (profile, std::time::Instant::now()));
        work();
        if let Some((profile, start)) = start {
            let time = start.elapsed();
            *profile
                .0
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(label.to_owned())
                .or_default() += time;
        }
    }

    pub(crate) fn forces(&self, path: Path) -> bool {
        self.force.contains(&path)
    }

    /// How many of `most` threads are worth using on so many cycles of work.
    pub(crate) fn worth(&self, most: usize, cycles: usize) -> usize {
        if self.force.iter().any(|path| matches!(path, Path::Shards | Path::Shared | Path::Split)) {
            return most;
        }
        (cycles / SHARE_CYCLES).clamp(1, most)
    }
}
