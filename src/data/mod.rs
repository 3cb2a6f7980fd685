//! Samples in memory, and the readers of data files.

mod cifar;
mod idx;
mod patches;
mod png;
mod range;
mod samples;
mod scaling;
mod source;
mod summary;
mod text;

pub use cifar::read_cifar;
pub use idx::{Numbers, read_idx};
pub use patches::{Corner, Image, Patches};
pub use png::read_plain_png;
pub use range::{FileScale, ValueRange};
pub use samples::{Pixel, Samples, Targets};
pub use scaling::{Channels, Scaling};
pub use source::{MAX_FILE_BYTES, Source};
pub use text::{LabelColumn, MAX_LINE_BYTES, Table, TextOptions, read_text};
