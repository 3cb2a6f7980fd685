//! Parses the samples in a block of lines.

use ndarray::ArrayD;

use super::blocks::Block;
use super::cells::{Cells, Splitter, trim};
use super::columns::Role;
use super::content::{flag, flag_or_empty, is_text};
use super::decimals::{self, Marks};
use super::fault::Fault;
use super::layout::Layout;
use super::plain::{plain_bytes, plain_floats};
use super::{Table, order};
use crate::Error;
use crate::data::Numbers;
use crate::data::source::{append, reserve};

type Result<T, E = Error> = std::result::Result<T, E>;

/// Samples, as they are gathered.
#[derive(Default)]
pub struct Rows {
    count: usize,
    /// The values, for as long as each one is a byte. After that they are all in `floats`.
    bytes: Vec<u8>,
    floats: Vec<f32>,
    labels: Vec<u8>,
    flags: Vec<bool>,
    files: Vec<u8>,
    marks: Marks,
    /// These count only if every label is a number. Among words, 1.10 and 1,5 are names.
    label_marks: Marks,
    has_words: bool,
}

impl Rows {
    pub fn parse(block: &Block, layout: &Layout) -> Result<Self> {
        let mut rows = Self::default();
        let mut splitter = Splitter::new(layout.separator);
        for (number, line) in block.lines().filter(|line| line.0 >= layout.first_line) {
            let cells = splitter.split(line)?;
            if let Err(fault) = rows.push_line(cells, number, layout) {
                return Err(fault.explain(line, cells, number, layout));
            }
        }
        Ok(rows)
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn extend(&mut self, mut later: Self) -> Result<()> {
        if self.floats.is_empty() && later.floats.is_empty() {
            append(&mut self.bytes, &later.bytes)?;
        } else {
            self.widen()?;
            later.widen()?;
            append(&mut self.floats, &later.floats)?;
        }
        self.count += later.count;
        self.marks.extend(later.marks);
        self.label_marks.extend(later.label_marks);
        self.has_words |= later.has_words;
        append(&mut self.flags, &later.flags)?;
        append(&mut self.labels, &later.labels)?;
        append(&mut self.files, &later.files)
    }

    pub fn into_table(mut self, layout: &Layout) -> Result<Table> {
        if !self.has_words && layout.tags.is_none() {
            self.marks.extend(self.label_marks);
            self.labels.iter_mut().filter(|byte| **byte == b',').for_each(|byte| *byte = b'.');
        }
        self.marks.check(layout.separator, layout.decimal)?;
        let shape = [self.count, layout.columns.count(Role::Value)];
        let sources = order::sources(layout.columns.names(layout.header(), Role::Value))?;
        let text = |bytes| String::from_utf8(bytes).expect("each cell was checked");
        Ok(Table {
            values: if self.floats.is_empty() {
                Numbers::U8(arranged(shape, self.bytes, sources.as_deref())?)
            } else {
                Numbers::F32(arranged(shape, self.floats, sources.as_deref())?)
            },
            labels: text(self.labels),
            files: text(self.files),
            classes: text(layout.columns.listed(layout.header(), Role::Class)?),
            flags: self.flags,
            ignored: text(layout.columns.listed(layout.header(), Role::Ignored)?),
        })
    }

    fn push_line(&mut self, cells: Cells, line: usize, layout: &Layout) -> Result<(), Fault> {
        let Cells { text, separator } = cells;
        // `at` passes the end of the text once the last cell is taken.
        let (mut at, mut column, labels_start) = (0, 0, self.labels.len());
        for &(role, length) in &layout.columns.runs {
            let end = column + length;
            while column < end {
                let rest = text.get(at..);
                if rest.is_none() && role == Role::Ignored {
                    column = end;
                    break;
                }
                let may_be_empty =
                    matches!(role, Role::Label | Role::Class) && layout.tags.is_some();
                let mut rest = rest.or(may_be_empty.then_some(&[])).ok_or(Fault::Width)?;
                if role == Role::Value {
                    let (before, most) = (self.bytes.len() + self.floats.len(), end - column - 1);
                    let used = if self.floats.is_empty() {
                        plain_bytes(rest, separator, most, &mut self.bytes)?
                    } else if self.marks.point_is_settled() {
                        plain_floats(rest, separator, most, &mut self.floats)?
                    } else {
                        0
                    };
                    (rest, at) = (&rest[used..], at + used);
                    column += self.bytes.len() + self.floats.len() - before;
                }
                let length = rest.iter().position(|&byte| byte == separator);
                let length = length.unwrap_or(rest.len());
                let cell = trim(&rest[..length]);
                let suits = match (role, &layout.tags) {
                    (Role::Label, Some(between)) => self.push_tags(cell, between, labels_start)?,
                    (Role::Class, Some(_)) => self.push_flag(flag_or_empty(cell))?,
                    _ => self.push_cell(cell, role, line)?,
                };
                if !suits {
                    return Err(Fault::Cell(column));
                }
                (at, column) = (at + length + 1, column + 1);
            }
        }
        let text = text.get(at..).unwrap_or_default();
        let beyond = (column..).zip(Cells { text, separator }.iter());
        for (column, cell) in beyond.filter(|(_, cell)| !cell.is_empty()) {
            let between = layout.tags.as_ref().filter(|_| layout.ends_in_labels());
            if !self.push_tags(cell, between.ok_or(Fault::Width)?, labels_start)? {
                return Err(Fault::Cell(column));
            }
        }
        if layout.tags.is_some() && layout.columns.runs.iter().any(|run| run.0 == Role::Label) {
            append(&mut self.labels, b"\n")?;
        }
        self.count += 1;
        Ok(())
    }

    /// Adds to the tags of a line, which begin at `start`. Returns whether the cell suits them.
    fn push_tags(&mut self, cell: &[u8], between: &str, start: usize) -> Result<bool> {
        if !cell.is_empty() && self.labels.len() > start {
            append(&mut self.labels, between.as_bytes())?;
        }
        append(&mut self.labels, cell)?;
        Ok(is_text(cell))
    }

    fn push_flag(&mut self, flag: Option<bool>) -> Result<bool> {
        append(&mut self.flags, flag.as_slice())?;
        Ok(flag.is_some())
    }

    /// Returns whether the cell suits its column.
    fn push_cell(&mut self, cell: &[u8], role: Role, line: usize) -> Result<bool> {
        let lines = match role {
            Role::Ignored => return Ok(true),
            Role::Label => &mut self.labels,
            Role::File => &mut self.files,
            Role::Class => return self.push_flag(flag(cell)),
            Role::Value => {
                let Some(value) = decimals::parse(cell).filter(|value| value.is_finite()) else {
                    return Ok(false);
                };
                self.marks.note(cell, line);
                self.push_value(value)?;
                return Ok(true);
            }
        };
        if cell.is_empty() || !is_text(cell) {
            return Ok(false);
        }
        reserve(lines, cell.len() + 1)?;
        lines.extend_from_slice(cell);
        lines.push(b'\n');
        if role == Role::Label {
            match decimals::parse(cell) {
                Some(_) => self.label_marks.note(cell, line),
                None => self.has_words = true,
            }
        }
        Ok(true)
    }

    fn push_value(&mut self, value: f32) -> Result<()> {
        if self.floats.is_empty() {
            if f32::from(value as u8) == value {
                return append(&mut self.bytes, &[value as u8]);
            }
            self.widen()?;
        }
        append(&mut self.floats, &[value])
    }

    fn widen(&mut self) -> Result<()> {
        let bytes = std::mem::take(&mut self.bytes);
        reserve(&mut self.floats, bytes.len())?;
        self.floats.extend(bytes.into_iter().map(f32::from));
        Ok(())
    }
}

/// Makes the array, with each column moved to its place.
fn arranged<T: Copy>(
    shape: [usize; 2],
    mut values: Vec<T>,
    sources: Option<&[usize]>,
) -> Result<ArrayD<T>> {
    if let Some(sources) = sources {
        let mut as_saved = Vec::new();
        for row in values.chunks_exact_mut(sources.len()) {
            as_saved.clear();
            append(&mut as_saved, row)?;
            row.iter_mut().zip(sources).for_each(|(value, &source)| *value = as_saved[source]);
        }
    }
    Ok(ArrayD::from_shape_vec(&shape[..], values).expect("each line gave a whole row"))
}
