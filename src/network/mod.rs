//! Networks as plain values: descriptions of layers, the graph that they make, and its weights.

mod build;
mod checked;
mod layer;
mod model;
mod state;
mod task;

pub use checked::{LayerInfo, Network};
pub use layer::{
    ConvOptions, Interpolation, Layer, LayerKey, LayerKind, NormKind, Normalize, Padding,
};
pub use model::{Fit, Metadata, Model};
pub use state::State;
pub use task::Task;

pub use crate::graph::{Activation, DropoutUnit, Loss, PadMode, PoolMode, Shape, Tensor};
