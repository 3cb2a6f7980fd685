//! Where each parameter lies in a model's one flat buffer, and how it starts.

use std::ops::Range;

use ndarray::{ArrayD, ArrayViewD};

use crate::memory::{LANES, PANEL, PANEL_SLOTS};

/// A tensor's position in its network's list.
pub type TensorId = usize;

/// How a tensor is laid out. The layout is the same on every CPU, and its padding stays zero.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// One value a map.
    Vector,
    /// A matrix with a column for each map and a row for each tap and channel, in that order,
    /// cut into panels of 16 columns.
    Kernel {
        /// Input channels that each map reads.
        channels: usize,
        /// Cells in the window.
        taps: usize,
    },
}

/// One named array of parameters or running statistics.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// Its key in a state dictionary, such as `3.body.0.weight`.
    pub name: String,
    /// Its shape in PyTorch's layout, maps first.
    pub shape: Vec<usize>,
    /// Its layout in the buffer.
    pub(crate) form: Form,
    /// The top-level layer that holds it.
    pub layer: usize,
    /// False for running statistics and constants.
    pub learned: bool,
    pub(crate) start: Start,
    pub(crate) first_slot: usize,
}

/// A tensor's values before any training.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    Constant(f32),
    /// Uniform within plus and minus this.
    Uniform(f32),
}

impl Tensor {
    /// Its values, not counting padding.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The rows of its matrix.
    pub(crate) fn rows(&self) -> usize {
        self.count() / self.shape[0]
    }

    /// Its slots in the buffer.
    pub(crate) fn slots(&self) -> Range<usize> {
        let length = self.shape[0].div_ceil(PANEL) * self.rows() * PANEL_SLOTS;
        self.first_slot..self.first_slot + length
    }

    /// Visits the values in an order kind to the cache, with each one's place in the buffer and
    /// in PyTorch's layout.
    fn for_each_place(&self, mut visit: impl FnMut(usize, usize)) {
        let (channels, taps) = match self.form {
            Form::Vector => (1, 1),
            Form::Kernel { channels, taps } => (channels, taps),
        };
        let (maps, rows) = (self.shape[0], channels * taps);
        for first in (0..maps).step_by(PANEL) {
            for channel in 0..channels {
                for tap in 0..taps {
                    let row =
                        self.first_slot * LANES + first * rows + (tap * channels + channel) * PANEL;
                    for map in first..maps.min(first + PANEL) {
                        visit(row + map - first, map * rows + channel * taps + tap);
                    }
                }
            }
        }
    }

    /// Copies it out of a buffer laid out like the parameters.
    pub(crate) fn read(&self, buffer: &[f32]) -> crate::Result<ArrayD<f32>> {
        let mut values = crate::memory::zeros(self.count(), "a copy of the weights")?;
        self.for_each_place(|packed, plain| values[plain] = buffer[packed]);
        Ok(ArrayD::from_shape_vec(self.shape.clone(), values).expect("one value for each place"))
    }

    /// Copies an array of its shape into such a buffer.
    pub(crate) fn write(&self, array: ArrayViewD<f32>, buffer: &mut [f32]) {
        let array = array.as_standard_layout();
        let values = array.as_slice().expect("standard layout is contiguous");
        self.for_each_place(|packed, plain| buffer[packed] = values[plain]);
    }

    pub(crate) fn initialize(&self, random: &mut fastrand::Rng, buffer: &mut [f32]) {
        self.for_each_place(|packed, _| {
            buffer[packed] = match self.start {
                Start::Constant(value) => value,
                Start::Uniform(bound) => (2.0 * random.f32() - 1.0) * bound,
            }
        });
    }
}
