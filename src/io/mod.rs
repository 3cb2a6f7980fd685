//! The model file, and the safe way to replace any file.

mod atomic;
mod migration;
mod model_file;

pub use atomic::{check_writable, write_atomically};
pub use model_file::{Attachment, FORMAT_VERSION};
