//! The operators, as plain data. Each has its arithmetic in a file of `ops`.

use serde::{Deserialize, Serialize};

use super::{TensorId, Window};

/// What a node computes, before its activation.
#[derive(Clone, Debug)]
pub enum Op {
    /// Reads and normalises the samples.
    Input,
    /// Nothing: the node is there for its activation.
    Identity,
    /// A convolution. A dense layer is one whose window is its whole input. Any second input is
    /// added to its sums.
    Conv(Conv),
    /// The input gradient of the convolution that leads from its output back to its input.
    TransposedConv(Conv),
    Pool(Pool),
    /// Batch norm on the batch's own statistics, and then any max-pooling.
    BatchNorm {
        affine: Affine,
        statistics: Statistics,
        pool: Option<Window>,
    },
    /// Over each group of channels of an image.
    GroupNorm {
        affine: Affine,
        groups: usize,
        eps: f64,
    },
    /// Over the channels of each pixel.
    LayerNorm {
        affine: Affine,
        eps: f64,
    },
    /// A factor and a shift for each channel.
    Scale(Affine),
    /// Of two inputs of one shape.
    Add,
    /// Of two inputs, of which the second has the first's shape or one value a channel.
    Multiply,
    Dropout {
        rate: f32,
        unit: DropoutUnit,
    },
    /// Picks channels from its inputs.
    Channels(ChannelMap),
    /// Picks or blends rows, and columns.
    Resample([Sampling; 2]),
    /// The same values in the order channel, row, column.
    Reshape,
    /// Over the channels of each pixel.
    Softmax,
}

impl Op {
    /// Whether it can apply an activation in passing.
    pub fn takes_activation(&self) -> bool {
        matches!(
            self,
            Self::Conv(_)
                | Self::TransposedConv(_)
                | Self::BatchNorm { .. }
                | Self::GroupNorm { .. }
                | Self::Scale(_)
                | Self::Add
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Conv {
    pub window: Window,
    /// Independent sets of channels and maps.
    pub groups: usize,
    pub weight: TensorId,
    pub bias: Option<TensorId>,
    /// What follows it and has been folded into its weights.
    pub folded: Option<Affine>,
    /// Max-pooling between its sums and its activation.
    pub pool: Option<Window>,
}

/// `(x − mean) / √(variance + eps) × weight + bias` for each channel, without the absent parts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Affine {
    pub weight: Option<TensorId>,
    pub bias: Option<TensorId>,
    pub statistics: Option<Statistics>,
}

/// A batch norm's running statistics.
#[derive(Clone, Copy, Debug)]
pub struct Statistics {
    pub mean: TensorId,
    pub variance: TensorId,
    pub eps: f64,
    /// How far a step moves them.
    pub momentum: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub window: Window,
    pub mode: PoolMode,
    /// Whether a mean counts padding as zeros.
    pub count_padding: bool,
}

/// What a sampling layer takes from each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolMode {
    /// The mean.
    Mean,
    /// The largest value.
    Max,
}

/// What dropout keeps or drops as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DropoutUnit {
    /// Each value.
    #[default]
    Value,
    /// Each channel of an image.
    Channel,
    /// Each image, which is stochastic depth.
    Sample,
}

/// Where each channel of an output comes from.
#[derive(Clone, Copy, Debug)]
pub enum ChannelMap {
    /// All of each input's, one input after another.
    Concat,
    /// A run that starts at this one.
    Slice(usize),
    /// The first of each of so many groups, then the second of each, and so on.
    Shuffle(usize),
    /// The input's only channel.
    Repeat,
}

/// Where each position along one axis of an output comes from.
#[derive(Clone, Copy, Debug)]
pub enum Sampling {
    Nearest,
    Linear {
        align_corners: bool,
    },
    /// The same position, moved along by `before`.
    Padded {
        before: isize,
        mode: PadMode,
    },
}

/// What a pad layer puts outside a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PadMode {
    /// Zeros.
    Zeros,
    /// The nearest pixel.
    Edge,
    /// The map, mirrored about its outermost pixels.
    Reflect,
}
