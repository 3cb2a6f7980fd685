//! The training loop, with its optimisers, schedules and augmentation.

mod augment;
mod inspect;
mod optimizer;
mod schedule;
mod trainer;

pub use augment::Augment;
pub use optimizer::{Optimizer, Rule};
pub use schedule::Rate;
pub use trainer::{Epoch, Lesson, Progress, Trainer};
