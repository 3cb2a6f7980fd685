//! The training loop, with its optimisers, schedules and augmentation.

mod augment;
mod double_buffer;
mod inspect;
mod optimizer;
mod options;
mod paging;
mod schedule;
mod state;
mod trainer;

pub use augment::Augment;
pub use optimizer::{Optimizer, Rule};
pub use options::Lesson;
pub use schedule::Rate;
pub use trainer::{Epoch, Progress, Trainer};
