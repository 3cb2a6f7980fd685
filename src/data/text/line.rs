//! What one line at the start of a file looks like.

use super::cells::{Cells, Splitter};
use super::{TextOptions, content, decimals, names};
use crate::Result;
use crate::data::source::append;

/// So many cells that read 0, 1, 2... are column numbers, as pandas writes them, and no sample.
pub const SURELY_COLUMN_NUMBERS: usize = 8;

/// One of the file's first lines.
pub struct Line {
    pub number: usize,
    text: Vec<u8>,
    pub separator: u8,
    pub width: usize,
    pub numbers: usize,
    pub names_a_file: bool,
}

impl Line {
    pub fn new(
        number: usize,
        text: &[u8],
        splitter: &mut Splitter,
        options: &TextOptions,
    ) -> Result<Self> {
        // NumPy's savetxt writes a header as a comment.
        let comment = text.strip_prefix(b"# ");
        let cells = splitter.split(comment.unwrap_or(text))?;
        let mut text = Vec::new();
        append(&mut text, cells.text)?;
        let numbers = cells.iter().filter_map(decimals::parse);
        Ok(Self {
            number,
            text,
            separator: cells.separator,
            width: cells.len(),
            numbers: if comment.is_some() { 0 } else { numbers.count() },
            names_a_file: cells.iter().any(|cell| content::is_image(cell, options)),
        })
    }

    pub fn cells(&self) -> Cells<'_> {
        Cells { text: &self.text, separator: self.separator }
    }

    /// A damaged sample counts too, so that it is reported and not skipped as a title.
    pub fn is_sample(&self, width: usize) -> bool {
        let fits = self.width == width;
        self.names_a_file || self.numbers * 2 > self.width || (fits && self.numbers > 0)
    }

    pub fn values(&self) -> impl Iterator<Item = f32> + Clone {
        self.cells().iter().filter_map(decimals::parse)
    }

    pub fn steps(&self, by: impl Fn(f32) -> bool) -> bool {
        let mut pairs = self.values().zip(self.values().skip(1));
        self.numbers >= 2 && pairs.all(|(left, right)| by(right - left))
    }

    /// As wavelengths and times are, but for their rounding.
    pub fn is_evenly_spaced(&self) -> bool {
        let mut values = self.values();
        let first = values.next().zip(values.next()).map_or(0.0, |(left, right)| right - left);
        self.numbers >= SURELY_COLUMN_NUMBERS && self.steps(|step| (step / first - 1.0).abs() < 0.1)
    }

    /// R leaves the row numbers out of the header. This gives them the empty name that pandas does.
    pub fn name_row_numbers(&mut self, samples: &[Line]) -> Result<()> {
        let first = self.cells().get(0);
        // A sample with no tags lacks its last cell, but a file's name is never a number.
        let starts_with_files = names::is_file_name(first) && !names::mentions_id(first);
        let numbered = |(row, line): (usize, &Line)| {
            let is_shifted = line.width == self.width + 1 || starts_with_files && line.names_a_file;
            is_shifted && decimals::parse(line.cells().get(0)) == Some(row as f32)
        };
        if (1..).zip(samples).all(numbered) {
            append(&mut self.text, &[self.separator])?;
            self.text.rotate_right(1);
            self.width += 1;
        }
        Ok(())
    }
}
