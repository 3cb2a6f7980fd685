//! Learning rates. A schedule spans one training run, and follows PyTorch's formulas.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::ensure;

/// The learning rate over a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Rate {
    /// A straight line up to a peak, and another down to almost nothing.
    OneCycle {
        /// The highest rate.
        peak: f64,
        /// The share of the run spent rising.
        pct_start: f64,
        /// The peak over the first rate.
        div_factor: f64,
        /// The first rate over the last.
        final_div_factor: f64,
    },
    /// Half a cosine wave down.
    Cosine {
        /// The first rate.
        rate: f64,
        /// The rate approached at the end.
        eta_min: f64,
    },
    /// A cut every few epochs.
    Step {
        /// The first rate.
        rate: f64,
        /// Epochs between cuts.
        step_size: usize,
        /// The factor of each cut.
        gamma: f64,
    },
    /// The same throughout.
    #[serde(untagged)]
    Constant(f64),
}

impl Rate {
    /// The one-cycle schedule that peaks 15% of the way through.
    pub fn one_cycle(peak: f64) -> Self {
        Self::OneCycle { peak, pct_start: 0.15, div_factor: 25.0, final_div_factor: 1e4 }
    }

    pub(super) fn check(&self) -> Result<()> {
        let rate = match *self {
            Self::OneCycle { peak, pct_start, div_factor, final_div_factor } => {
                ensure!(
                    (0.0..=1.0).contains(&pct_start),
                    "pct_start must be from 0 to 1, not {pct_start}"
                );
                ensure!(
                    div_factor > 0.0 && final_div_factor > 0.0,
                    "the div factors must be positive"
                );
                peak
            }
            Self::Cosine { rate, eta_min } => rate.min(eta_min),
            Self::Step { rate, step_size, gamma } => {
                ensure!(
                    step_size > 0 && gamma >= 0.0,
                    "step_size must be at least 1, and gamma not negative"
                );
                rate
            }
            Self::Constant(rate) => rate,
        };
        ensure!(rate >= 0.0, "a learning rate cannot be negative, as {rate} is");
        Ok(())
    }

    /// The rate at a step, counted from 0, of a run of `epochs` epochs of `epoch_steps` each.
    pub fn at(&self, step: usize, epoch_steps: usize, epochs: usize) -> f64 {
        let (now, steps) = (step as f64, epoch_steps as f64 * epochs as f64);
        match *self {
            Self::OneCycle { peak, pct_start, div_factor, final_div_factor } => {
                let (first, top) = (peak / div_factor, pct_start * steps - 1.0);
                match now <= top {
                    // A run of one step would otherwise take the final rate, and learn nothing.
                    _ if steps == 1.0 => peak,
                    true if top == 0.0 => peak,
                    true => first + (peak - first) * now / top,
                    false => {
                        peak + (first / final_div_factor - peak) * (now - top) / (steps - 1.0 - top)
                    }
                }
            }
            Self::Cosine { rate, eta_min } => {
                eta_min
                    + (rate - eta_min) * (1.0 + (std::f64::consts::PI * now / steps).cos()) / 2.0
            }
            Self::Step { rate, step_size, gamma } => {
                rate * gamma.powf((step / epoch_steps / step_size) as f64)
            }
            Self::Constant(rate) => rate,
        }
    }
}
