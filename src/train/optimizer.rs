//! The optimisers, with PyTorch's arguments and formulas.

use serde::{Deserialize, Serialize};

use super::Rate;
use crate::Result;
use crate::error::ensure;
use crate::kernels::update::{Direction, Update};
use crate::network::Network;

/// How gradients move the weights.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Optimizer {
    /// The learning rate.
    pub rate: Rate,
    /// Pulls every parameter towards zero.
    pub weight_decay: f64,
    /// The method.
    #[serde(flatten)]
    pub rule: Rule,
}

/// An optimiser's method.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Rule {
    /// Stochastic gradient descent.
    Sgd {
        /// The share of the velocity kept at each step.
        momentum: f64,
        /// The share of the gradient left out of the velocity.
        dampening: f64,
        /// Whether to look one step ahead.
        nesterov: bool,
    },
    /// Adam, or AdamW.
    Adam {
        /// The shares of the mean and the mean square kept at each step.
        betas: [f64; 2],
        /// Added to the root of the mean square.
        eps: f64,
        /// Whether to use the largest mean square so far.
        amsgrad: bool,
        /// Whether decay shrinks the weights directly (AdamW), and not through the gradient.
        decoupled: bool,
    },
}

impl Optimizer {
    /// Plain gradient descent.
    pub fn sgd(rate: Rate) -> Self {
        Self {
            rate,
            weight_decay: 0.0,
            rule: Rule::Sgd { momentum: 0.0, dampening: 0.0, nesterov: false },
        }
    }

    /// The default: AdamW on one cycle.
    ///
    /// Adam moves every weight by about the rate, so a unit's sum moves with the number of its
    /// inputs. The peak is 0.01 until some unit has over 400, and falls with the root after that.
    pub fn suited_to(network: &Network) -> Self {
        let inputs = network.tensors().iter().map(|tensor| tensor.rows()).max().unwrap_or(1);
        let peak = 0.01 * (400.0 / inputs as f64).sqrt().min(1.0);
        let rule = Rule::Adam { betas: [0.8, 0.95], eps: 1e-8, amsgrad: false, decoupled: true };
        Self { rate: Rate::one_cycle(peak), weight_decay: 0.01, rule }
    }

    /// Refuses settings that make no sense.
    pub fn check(&self) -> Result<()> {
        ensure!(self.weight_decay >= 0.0, "weight_decay cannot be negative");
        match self.rule {
            Rule::Sgd { momentum, dampening, nesterov } => {
                ensure!(momentum >= 0.0, "momentum cannot be negative");
                ensure!(
                    !nesterov || momentum > 0.0 && dampening == 0.0,
                    "nesterov needs momentum and no dampening"
                );
            }
            Rule::Adam { betas, eps, .. } => {
                ensure!(
                    betas.iter().all(|beta| (0.0..1.0).contains(beta)),
                    "betas must be at least 0 and below 1"
                );
                ensure!(eps >= 0.0, "eps cannot be negative");
            }
        }
        self.rate.check()
    }

    /// How many running values it keeps for each weight. Two optimisers that agree on this can
    /// carry on from each other.
    pub(super) fn moments(&self) -> usize {
        match self.rule {
            Rule::Sgd { momentum, .. } => usize::from(momentum > 0.0),
            Rule::Adam { amsgrad, .. } => 2 + usize::from(amsgrad),
        }
    }

    /// The coefficients of a tensor's `step`, counted from 1.
    pub(super) fn update(&self, rate: f64, step: u64, gradient_scale: f32) -> Update {
        let decoupled = matches!(self.rule, Rule::Adam { decoupled: true, .. });
        let (penalty, retention) = if decoupled {
            (0.0, 1.0 - rate * self.weight_decay)
        } else {
            (self.weight_decay, 1.0)
        };
        let (rate, direction) = match self.rule {
            Rule::Sgd { momentum: 0.0, .. } => (rate, Direction::Gradient),
            Rule::Sgd { momentum, dampening, nesterov } => {
                let take = if step == 1 { 1.0 } else { 1.0 - dampening as f32 };
                (rate, Direction::Momentum { keep: momentum as f32, take, nesterov })
            }
            Rule::Adam { betas, eps, amsgrad, .. } => {
                let [mean_bias, square_bias] = betas.map(|beta| 1.0 - beta.powf(step as f64));
                let direction = Direction::Adam {
                    keep: betas.map(|beta| beta as f32),
                    take: betas.map(|beta| (1.0 - beta) as f32),
                    correction: square_bias.sqrt().recip() as f32,
                    // Never quite zero: padding has no gradient, and would give 0 / 0.
                    epsilon: (eps as f32).max(1e-18),
                    amsgrad,
                };
                (rate / mean_bias, direction)
            }
        };
        Update {
            gradient_scale,
            penalty: penalty as f32,
            retention: retention as f32,
            rate: rate as f32,
            direction,
        }
    }
}
