//! What users write: descriptions of layers. An option with a default came after format 1.

use serde::{Deserialize, Serialize};

use crate::data::Scaling;
use crate::graph::{Activation, DropoutUnit, PadMode, PoolMode};

/// The zeros around a layer's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Padding {
    /// Enough for an output of `ceil(input / stride)`. An odd cell goes at the end.
    Same,
    /// Rows above and below, and columns left and right.
    #[serde(untagged)]
    Cells([usize; 2]),
    /// `[[top, bottom], [left, right]]`.
    #[serde(untagged)]
    Sides([[usize; 2]; 2]),
}

/// How input values are brought to the network's scale.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Normalize {
    /// By each channel's mean and deviation in the first training set.
    Standard,
    /// By each image's own statistics, over all its channels.
    PerImage,
    /// By the statistics of each channel of each image.
    PerChannel,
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
            Self::Standard | Self::PerImage | Self::PerChannel => Ok(Scaling::identity(channels)),
            Self::Divide(by) => Scaling { mean: vec![0.0], std: vec![*by] }.for_channels(channels),
            Self::Explicit(scaling) => scaling.clone().for_channels(channels),
        }
    }
}

/// How an upsampling layer fills in between pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Interpolation {
    /// It repeats them.
    Nearest,
    /// It blends the four nearest.
    Bilinear,
}

/// What a norm layer takes its statistics over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NormKind {
    /// Each channel, over the batch.
    Batch,
    /// The channels of each pixel.
    Layer,
    /// Each group of channels of an image.
    Group,
}

/// An earlier layer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum LayerKey {
    /// By its index. A negative one counts back from the layer that reads it.
    Index(i64),
    /// By its name.
    Name(String),
}

/// One layer, and its place in a graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    /// What it computes.
    #[serde(flatten)]
    pub kind: LayerKind,
    /// A name by which later layers can read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The layers that it reads; empty for the one before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<LayerKey>,
}

/// The options of a convolution, transposed or not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConvOptions {
    /// Output channels.
    pub maps: usize,
    /// The kernel's size.
    pub kernel: [usize; 2],
    /// Follows the bias or the batch norm.
    pub activation: Activation,
    /// The step between windows.
    pub stride: [usize; 2],
    /// The zeros around the input, or the cells cut from a transposed convolution's output.
    pub padding: Padding,
    /// Cells added at the bottom and the right of a transposed convolution's output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_padding: Option<[usize; 2]>,
    /// The step between the cells of a window.
    #[serde(default = "undilated")]
    pub dilation: [usize; 2],
    /// Independent sets of channels and maps.
    pub groups: usize,
    /// Batch norm in place of the bias.
    pub batch_norm: bool,
    /// Whether it has a bias, if it has no batch norm.
    #[serde(default = "yes")]
    pub bias: bool,
}

fn undilated() -> [usize; 2] {
    [1, 1]
}

fn yes() -> bool {
    true
}

impl ConvOptions {
    /// A plain convolution, with a bias and no padding.
    pub fn new(maps: usize, kernel: [usize; 2], activation: Activation) -> Self {
        Self {
            maps,
            kernel,
            activation,
            stride: [1, 1],
            padding: Padding::Cells([0, 0]),
            output_padding: None,
            dilation: undilated(),
            groups: 1,
            batch_norm: false,
            bias: true,
        }
    }
}

/// What a layer computes. Sizes are `[height, width]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
#[strum(serialize_all = "snake_case")]
pub enum LayerKind {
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
    Conv(ConvOptions),
    /// A transposed convolution.
    TransposedConv(ConvOptions),
    /// Pooling. A remainder is dropped.
    Samp {
        /// The window's size.
        size: [usize; 2],
        /// What is taken from each window.
        mode: PoolMode,
        /// The step between windows.
        stride: [usize; 2],
        /// At most half a window before the map, and less than a whole one after it.
        padding: Padding,
        /// Whether a mean counts padding as zeros.
        #[serde(default = "yes")]
        count_padding: bool,
    },
    /// Pooling over each whole map.
    GlobalSamp {
        /// What is taken from each map.
        mode: PoolMode,
    },
    /// Resizing.
    Upsample {
        /// The factors. The sides are rounded down.
        scale: [f64; 2],
        /// How it fills in between pixels.
        mode: Interpolation,
        /// Whether blending keeps the centres of the corner pixels in place.
        align_corners: bool,
    },
    /// A border, or a crop.
    Pad {
        /// `[[top, bottom], [left, right]]`. A negative number crops.
        padding: [[i64; 2]; 2],
        /// What the border holds.
        mode: PadMode,
    },
    /// A fully connected layer.
    Dense {
        /// Its outputs.
        units: usize,
        /// Follows the bias or the batch norm.
        activation: Activation,
        /// Batch norm in place of the bias.
        batch_norm: bool,
        /// Whether it has a bias, if it has no batch norm.
        #[serde(default = "yes")]
        bias: bool,
    },
    /// An activation on its own.
    Activation {
        /// The function.
        activation: Activation,
        /// A leaky ReLU's slope below zero, if it is not 0.01.
        slope: Option<f64>,
    },
    /// Batch, layer or group norm.
    Norm {
        /// Which of them.
        norm: NormKind,
        /// The groups of a group norm.
        groups: usize,
        /// Added to the variance.
        eps: f64,
        /// How far a step moves batch norm's running statistics.
        momentum: f64,
        /// Whether each channel has a learned scale and shift.
        affine: bool,
        /// Follows those.
        activation: Activation,
    },
    /// A weight for each channel.
    Scale {
        /// The value at which the weights start.
        initial: f64,
        /// Whether each channel has a bias too.
        bias: bool,
        /// Whether training changes them.
        learned: bool,
    },
    /// Zeroes values at random in training, and scales up the rest.
    Dropout {
        /// The share of values zeroed.
        rate: f64,
        /// What is kept or dropped as one.
        #[serde(default)]
        per: DropoutUnit,
    },
    /// The channels of several inputs.
    Concat {},
    /// The sum of several inputs. A side of 1 is broadcast.
    Add {
        /// Follows the sum.
        activation: Activation,
    },
    /// The product of two inputs. A side of 1 is broadcast.
    Multiply {},
    /// Some of the channels.
    Slice {
        /// The first.
        start: usize,
        /// The one after the last.
        stop: usize,
    },
    /// Interleaves groups of channels.
    Shuffle {
        /// The number of groups.
        groups: usize,
    },
    /// The same values, in the order channel, row, column.
    Reshape {
        /// The output's size. A size of 1 gives a vector.
        size: [usize; 2],
        /// The output's channels.
        channels: usize,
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
    /// The last, fully connected layer. Its activation decides the default loss.
    Output {
        /// Classes, tags or regression targets. One sigmoid output means two classes.
        outputs: usize,
        /// Sigmoid, softmax or linear.
        activation: Activation,
        /// If `None`, `−ln(outputs − 1)` for sigmoids, so that each starts at its prior, else 0.
        initial_bias: Option<f64>,
    },
    /// The last layer of a network that segments: a 1 × 1 convolution, and a softmax a pixel.
    PixelOutput {
        /// The classes, with the background.
        classes: usize,
    },
}

impl From<LayerKind> for Layer {
    fn from(kind: LayerKind) -> Self {
        Self { kind, name: None, inputs: Vec::new() }
    }
}

impl Layer {
    /// Standardised images.
    pub fn input(size: [usize; 2], channels: usize) -> Self {
        LayerKind::Input { size, channels, normalize: Some(Normalize::Standard) }.into()
    }

    /// A convolution with a bias and no padding.
    pub fn conv(maps: usize, kernel: [usize; 2], activation: Activation) -> Self {
        LayerKind::Conv(ConvOptions::new(maps, kernel, activation)).into()
    }

    /// Pooling over windows that do not overlap.
    pub fn samp(size: [usize; 2], mode: PoolMode) -> Self {
        let padding = Padding::Cells([0, 0]);
        LayerKind::Samp { size, mode, stride: size, padding, count_padding: true }.into()
    }

    /// A fully connected layer with a bias.
    pub fn dense(units: usize, activation: Activation) -> Self {
        LayerKind::Dense { units, activation, batch_norm: false, bias: true }.into()
    }

    /// The output layer.
    pub fn output(outputs: usize, activation: Activation) -> Self {
        LayerKind::Output { outputs, activation, initial_bias: None }.into()
    }

    /// The same layer, reading these earlier ones.
    pub fn reading(self, inputs: impl IntoIterator<Item = LayerKey>) -> Self {
        Self { inputs: inputs.into_iter().collect(), ..self }
    }

    /// Its kind, as descriptions and messages spell it.
    pub fn kind(&self) -> &'static str {
        (&self.kind).into()
    }
}
