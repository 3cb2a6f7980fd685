//! Says why a line is not a sample, and what to do about it.

use memchr::memchr_iter;

use super::cells::{Cells, shown};
use super::columns::Role;
use super::content::is_placeholder;
use super::layout::Layout;
use super::{NAME_THE_ENCODING, decimals};
use crate::Error;
use crate::error::invalid;

/// Why a line is not a sample.
pub enum Fault {
    Width,
    Cell(usize),
    Memory(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Memory(error)
    }
}

impl Fault {
    pub fn explain(self, line: &[u8], cells: Cells, number: usize, layout: &Layout) -> Error {
        let (found, width) = (cells.len(), layout.width);
        let column = match self {
            Self::Memory(error) => return error,
            _ if found != width && memchr_iter(b'"', line).count() % 2 == 1 => {
                return invalid!("line {number} opens a quote and does not close it");
            }
            Self::Cell(column) if found == width || column + 1 >= found => column,
            // Lines of tags and of flags differ in length, so theirs is no sign of a shift.
            Self::Cell(column) if layout.tags.is_some() && layout.ends_in_labels() => column,
            Self::Cell(column) if found < width && layout.columns.count(Role::Class) > 0 => column,
            _ => {
                let column = found.min(width) + 1;
                let others = layout.header().map_or("other lines have", |_| "the header has");
                let advice = match &layout.tags {
                    _ if found < width || layout.columns.count(Role::Label) == 0 => "",
                    Some(_) => {
                        ". Put quotes around each line's tags, or make theirs the last column of a header"
                    }
                    None if layout.ends_in_labels() => {
                        ". If the further cells are tags, pass tags=\",\""
                    }
                    None => "",
                };
                return invalid!(
                    "line {number}, column {column}: the line has {found} cell{}, but {others} {width}{advice}",
                    if found == 1 { "" } else { "s" }
                );
            }
        };
        let cell = cells.get(column);
        let name =
            layout.header().filter(|_| column < width).map(|header| shown(header.get(column)));
        let name = name.map(|name| format!(" ({name})")).unwrap_or_default();
        let could_be_label = (column == 0 || column + 1 == width)
            && number == layout.first_line
            && layout.columns.count(Role::Label) == 0;
        let role = layout.columns.roles().nth(column);
        let problem = match decimals::parse(cell) {
            _ if cell.is_empty() && role == Some(Role::Label) => {
                "the cell is empty. If this column holds tags, pass what lies between them, as in \
                 tags=\" \""
                    .to_owned()
            }
            _ if cell.is_empty() && role == Some(Role::Class) => {
                "the cell is empty. If these columns are tags and that means 0, pass tags=\" \""
                    .to_owned()
            }
            _ if cell.is_empty() => "the cell is empty".to_owned(),
            _ if str::from_utf8(cell).is_err() => {
                format!("{} is not UTF-8 text. {NAME_THE_ENCODING}", shown(cell))
            }
            _ if is_placeholder(cell) => format!("{} marks a missing value", shown(cell)),
            _ if role == Some(Role::Class) => {
                format!(
                    "{} is not 0 or 1, as in a class's column. If these columns are no classes, \
                     pass label_index",
                    shown(cell)
                )
            }
            Some(_) => format!("{} is not a finite number", shown(cell)),
            None if could_be_label => format!(
                "{} is not a number. If this column holds the labels, pass label_index=\"{}\". \
                 If it names images, pass image_folder",
                shown(cell),
                if column == 0 { "first" } else { "last" }
            ),
            None if cell[0].is_ascii_digit() && cell[cell.len() - 1].is_ascii_digit() => format!(
                "{} is not a number. Check the separator, and use no thousands separators",
                shown(cell)
            ),
            None => format!("{} is not a number", shown(cell)),
        };
        invalid!("line {number}, column {}{name}: {problem}", column + 1)
    }
}
