//! Networks as plain values: layer descriptions, shape rules, parameters and the model file.

mod atomic;
mod file;
mod graph;
mod layer;
mod model;
mod rules;
mod state;
mod tensor;
mod window;

pub use atomic::{check_writable, write_atomically};
pub use file::{Attachment, FORMAT_VERSION};
pub use graph::{Linear, Network, Node, Norm, Offset, Operation, Shape};
pub use layer::{Activation, Layer, Normalize, Padding, PoolMode};
pub use model::{Fit, Model};
pub use state::State;
pub use tensor::{Form, Tensor, TensorId};
pub use window::{Slide, Window};
