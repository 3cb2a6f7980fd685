//! What users write: descriptions of layers.

use serde::{Deserialize, Serialize};

use crate::data::Scaling;

/// The function that follows a layer's weighted sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    /// `1 / (1 + exp(−x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `max(x, 0)`.
    Relu,
    /// `max(x, 0.01 x)`.
    LeakyRelu,
    /// `x × sigmoid(x)`.
    Silu,
    /// `x`.
    Linear,
    /// Probabilities over the outputs. Output layers only.
    Softmax,
}

impl Activation {
    /// Whether it keeps the order of its inputs, and so may swap places with max-pooling.
    pub fn is_monotonic(self) -> bool {
        !matches!(self, Self::Silu | Self::Softmax)
    }
}

/// What a sampling layer takes from each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolMode {
    /// The mean, with padding counted as zeros.
    Mean,
    /// The largest value.
    Max,
}

/// The zeros around a layer's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Padding {
    /// Enough for an output of `ceil(input / stride)`. An odd cell goes at the end.
    Same,
    /// Rows above and below, and columns left and right.
    #[serde(untagged)]
    Cells([usize; 2]),
}

/// How input values are brought to the network's scale.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Normalize {
    /// By each channel's mean and deviation in the first training set.
    Standard,
    /// By dividing by a number.
    #[serde(untagged)]
    Divide(f32),
    /// By a given mean and deviation, for all channels or for each.
    #[serde(untagged)]
    Explicit(Scaling),
}

impl Normalize {
    /// What it does to so many channels before any fitting.
    pub(super) fn scaling(&self, channels: usize) -> crate::Result<Scaling> {
        match self {
            Self::Standard => Ok(Scaling::identity(channels)),
            Self::Divide(by) => Scaling { mean: vec![0.0], std: vec![*by] }.for_channels(channels),
            Self::Explicit(scaling) => scaling.clone().for_channels(channels),
        }
    }
}

/// One layer. Sizes are `[height, width]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Layer {
    /// The images. Always the first layer.
    Input {
        /// Their size.
        size: [usize; 2],
        /// Their channels.
        channels: usize,
        /// `None` leaves their values alone.
        normalize: Option<Normalize>,
    },
    /// A convolution.
    Conv {
        /// Output channels.
        maps: usize,
        /// The kernel's size.
        kernel: [usize; 2],
        /// Follows the bias or the batch norm.
        activation: Activation,
        /// The step between windows.
        stride: [usize; 2],
        /// The zeros around the input.
        padding: Padding,
        /// Independent sets of channels and maps.
        groups: usize,
        /// Batch norm in place of the bias.
        batch_norm: bool,
    },
    /// Pooling. A remainder is dropped.
    Samp {
        /// The window's size.
        size: [usize; 2],
        /// What is taken from each window.
        mode: PoolMode,
        /// The step between windows.
        stride: [usize; 2],
        /// At most half a window.
        padding: Padding,
    },
    /// Pooling over each whole map.
    GlobalSamp {
        /// What is taken from each map.
        mode: PoolMode,
    },
    /// A fully connected layer.
    Dense {
        /// Its outputs.
        units: usize,
        /// Follows the bias or the batch norm.
        activation: Activation,
        /// Batch norm in place of the bias.
        batch_norm: bool,
    },
    /// Zeroes values at random in training, and scales up the rest.
    Dropout {
        /// The share of values zeroed.
        rate: f64,
    },
    /// `activation(body(x) + shortcut(x))`.
    Residual {
        /// The main path.
        body: Vec<Layer>,
        /// The other path; empty for the input itself.
        shortcut: Vec<Layer>,
        /// Follows the sum.
        activation: Activation,
    },
    /// The last, fully connected layer. Its activation decides the loss.
    Output {
        /// Classes or regression targets. One sigmoid output means two classes.
        outputs: usize,
        /// Sigmoid, softmax or linear.
        activation: Activation,
        /// If `None`, `−ln(outputs − 1)` for sigmoids, so that each starts at its prior, else 0.
        initial_bias: Option<f64>,
    },
}

impl Layer {
    /// Standardised images.
    pub fn input(size: [usize; 2], channels: usize) -> Self {
        Self::Input { size, channels, normalize: Some(Normalize::Standard) }
    }

    /// A convolution with a bias and no padding.
    pub fn conv(maps: usize, kernel: [usize; 2], activation: Activation) -> Self {
        let (stride, padding) = ([1, 1], Padding::Cells([0, 0]));
        Self::Conv { maps, kernel, activation, stride, padding, groups: 1, batch_norm: false }
    }

    /// Pooling over windows that do not overlap.
    pub fn samp(size: [usize; 2], mode: PoolMode) -> Self {
        Self::Samp { size, mode, stride: size, padding: Padding::Cells([0, 0]) }
    }

    /// A fully connected layer with a bias.
    pub fn dense(units: usize, activation: Activation) -> Self {
        Self::Dense { units, activation, batch_norm: false }
    }

    /// The output layer.
    pub fn output(outputs: usize, activation: Activation) -> Self {
        Self::Output { outputs, activation, initial_bias: None }
    }

    /// Its kind, as descriptions and messages spell it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Input { .. } => "input",
            Self::Conv { .. } => "conv",
            Self::Samp { .. } => "samp",
            Self::GlobalSamp { .. } => "global_samp",
            Self::Dense { .. } => "dense",
            Self::Dropout { .. } => "dropout",
            Self::Residual { .. } => "residual",
            Self::Output { .. } => "output",
        }
    }
}
