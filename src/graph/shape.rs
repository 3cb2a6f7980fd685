//! The shape of one sample's values.

use std::fmt;

/// The shape of one sample's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Rows.
    pub height: usize,
    /// Columns.
    pub width: usize,
    /// Channels, or units if it is flat.
    pub channels: usize,
    /// A plain vector, which later layers read as a 1 × 1 map.
    pub flat: bool,
}

impl Shape {
    pub(crate) fn vector(channels: usize) -> Self {
        Self { height: 1, width: 1, channels, flat: true }
    }

    pub(crate) fn maps([height, width]: [usize; 2], channels: usize) -> Self {
        Self { height, width, channels, flat: false }
    }

    /// Height and width.
    pub fn size(&self) -> [usize; 2] {
        [self.height, self.width]
    }

    /// Pixels in a map.
    pub fn pixels(&self) -> usize {
        self.height * self.width
    }

    /// Values in all.
    pub fn values(&self) -> usize {
        self.pixels() * self.channels
    }

    /// Height, width and channels.
    pub fn sides(&self) -> [usize; 3] {
        [self.height, self.width, self.channels]
    }

    /// Refuses samples with other `sides`. `what` they are goes into the message.
    pub(crate) fn check(&self, what: &str, sides: [usize; 3]) -> crate::Result<()> {
        let [height, width, channels] = sides;
        crate::error::ensure!(
            sides == self.sides(),
            "the {what} are {height}×{width}×{channels}, but the network needs {self}"
        );
        Ok(())
    }

    /// The values of whole samples, as an array of them.
    pub(crate) fn stack(&self, values: Vec<f32>) -> ndarray::ArrayD<f32> {
        let dimensions = [vec![values.len() / self.values()], self.dimensions()].concat();
        ndarray::ArrayD::from_shape_vec(dimensions, values).expect("whole samples")
    }

    /// The shape of an array that holds one sample.
    pub fn dimensions(&self) -> Vec<usize> {
        if self.flat { vec![self.channels] } else { self.sides().to_vec() }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sides: Vec<_> = self.dimensions().iter().map(usize::to_string).collect();
        f.write_str(&sides.join("×"))
    }
}
