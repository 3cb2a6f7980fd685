//! Decides which columns are values, which is the label, and which are left out.

use super::cells::{Cells, shown};
use super::{LabelColumn, TextOptions, decimals};
use crate::Result;
use crate::data::source::{append, reserve};
use crate::error::{ensure, invalid};

/// The name that makes a column the labels without being asked.
pub const LABEL: &str = "label";
/// Names of columns that are never values.
const LABEL_NAMES: [&str; 8] =
    [LABEL, "labels", "class", "classes", "target", "category", "digit", "class_id"];
const ID_NAMES: [&str; 6] = ["id", "index", "idx", "imageid", "image_id", "row"];

/// What a column holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Value,
    Label,
    File,
    Ignored,
}

/// The start of a table.
pub struct Evidence<'a> {
    pub header: Option<Cells<'a>>,
    pub samples: Vec<Cells<'a>>,
    pub width: usize,
}

/// The columns' roles, as runs of neighbours with the same one.
pub struct Columns {
    pub runs: Vec<(Role, usize)>,
}

impl Columns {
    pub fn choose(table: &Evidence, options: &TextOptions) -> Result<Self> {
        let file = table.file_column(options)?;
        let label = table.label_column(&options.labels, file)?;
        let mut first_sample = table.samples[0].iter();
        let numbered_names = table.has_numbered_names();
        let labels_settled = label.is_some() || options.labels == LabelColumn::None;

        let mut runs: Vec<(Role, usize)> = Vec::new();
        let mut notes = 0;
        for (column, name) in table.names().enumerate() {
            let is_word = decimals::parse(first_sample.next().unwrap_or(b"0")).is_none();
            let stands_out = name.is_some_and(|name| numbered_names && !has_digit(name));
            let role = if Some(column) == label {
                Role::Label
            } else if Some(column) == file {
                Role::File
            } else if name.is_some_and(|name| is_id(column, name)) {
                Role::Ignored
            } else if file.is_some() || name.is_some_and(is_label_name) {
                ensure!(labels_settled, "{}", table.may_be_labels(column));
                Role::Ignored
            } else if stands_out {
                ensure!(labels_settled, "{}", table.may_be_labels(column));
                // Looking down a column is slow, and no real table has many columns of notes.
                notes += usize::from(is_word);
                if is_word && notes <= 16 && table.has_no_numbers(column) {
                    Role::Ignored
                } else {
                    Role::Value
                }
            } else {
                Role::Value
            };
            match runs.last_mut() {
                Some((last, length)) if *last == role => *length += 1,
                _ => append(&mut runs, &[(role, 1)])?,
            }
        }
        let columns = Self { runs };
        ensure!(
            file.is_some() || columns.count(Role::Value) > 0,
            "it has no columns of values. Check the separator"
        );
        Ok(columns)
    }

    pub fn count(&self, role: Role) -> usize {
        let runs = self.runs.iter().filter(|run| run.0 == role);
        runs.map(|run| run.1).sum()
    }

    /// For values named like `pixel0`, `pixel1`... but saved in another order, as alphabetical
    /// sorting leaves them: the place where each belongs.
    pub fn places(&self, header: Option<Cells>) -> Result<Option<Vec<usize>>> {
        let (mut places, mut first_stem) = (Vec::new(), None);
        for name in self.names(header, Role::Value) {
            let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
            let (stem, digits) = name.split_at(name.len() - digits);
            let number = str::from_utf8(digits).ok().and_then(|text| text.parse::<usize>().ok());
            match number {
                Some(number) if *first_stem.get_or_insert(stem) == stem => {
                    append(&mut places, &[number])?;
                }
                _ => return Ok(None),
            }
        }
        let mut sorted = Vec::new();
        append(&mut sorted, &places)?;
        sorted.sort_unstable();
        if places == sorted || sorted.windows(2).any(|pair| pair[1] - pair[0] != 1) {
            return Ok(None);
        }
        places.iter_mut().for_each(|place| *place -= sorted[0]);
        Ok(Some(places))
    }

    fn names<'a>(&self, header: Option<Cells<'a>>, role: Role) -> impl Iterator<Item = &'a [u8]> {
        let roles = (self.runs.iter()).flat_map(|&(role, n)| std::iter::repeat_n(role, n));
        let names = header.into_iter().flat_map(Cells::iter).zip(roles);
        names.filter(move |column| column.1 == role).map(|column| column.0)
    }

    /// The names of the ignored columns, one a line.
    pub fn ignored(&self, header: Option<Cells>) -> Result<Vec<u8>> {
        let mut names = Vec::new();
        for name in self.names(header, Role::Ignored) {
            if !name.is_empty() && str::from_utf8(name).is_ok() {
                reserve(&mut names, name.len() + 1)?;
                names.extend(name.iter().chain(b"\n"));
            }
        }
        Ok(names)
    }
}

impl Evidence<'_> {
    /// One item a column, which is `None` without a header.
    fn names(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let names = self.header.into_iter().flat_map(Cells::iter).map(Some);
        names.chain(std::iter::repeat(None)).take(self.width)
    }

    fn name(&self, column: usize) -> &[u8] {
        self.names().nth(column).flatten().unwrap_or_default()
    }

    fn find(&self, wanted: &str) -> Option<usize> {
        self.header?.iter().position(|name| is_named(name, wanted))
    }

    fn require(&self, wanted: &str) -> Result<usize> {
        self.find(wanted).ok_or_else(|| match self.header {
            None => invalid!("it has no header, so no column is named {wanted:?}"),
            Some(_) => invalid!(
                "no column is named {wanted:?}. The header runs from {} to {}",
                shown(self.name(0)),
                shown(self.name(self.width - 1))
            ),
        })
    }

    /// Whether most names are like `pixel7`, so that any other name stands out.
    fn has_numbered_names(&self) -> bool {
        let numbered = self.names().flatten().filter(|name| has_digit(name));
        numbered.count() * 2 > self.width
    }

    fn has_no_numbers(&self, column: usize) -> bool {
        let mut cells = self.samples.iter().map(|sample| sample.get(column));
        cells.all(|cell| decimals::parse(cell).is_none())
    }

    fn may_be_labels(&self, column: usize) -> String {
        let choice = match self.header {
            Some(_) => shown(self.name(column)),
            None => column.to_string(),
        };
        format!(
            "the column {choice} may hold the labels. Pass label_index={choice} if it does, \
             another column's name or number, \"first\" or \"last\", or -1 for no labels"
        )
    }

    fn file_column(&self, options: &TextOptions) -> Result<Option<usize>> {
        if let Some(name) = &options.file_column {
            return self.require(name).map(Some);
        }
        let mut cells = self.samples[0].iter().take(self.width);
        let column = cells.position(|cell| is_image(cell, options));
        // Beside columns of pixels, a file's name only says where they came from.
        let holds_pixels = self.width > 16 && self.has_numbered_names();
        Ok(column.filter(|_| !holds_pixels))
    }

    fn label_column(&self, choice: &LabelColumn, file: Option<usize>) -> Result<Option<usize>> {
        let mut candidates = self.names().enumerate().filter_map(|(column, name)| {
            let skipped = Some(column) == file || name.is_some_and(|name| is_id(column, name));
            (!skipped).then_some(column)
        });
        let column = match choice {
            LabelColumn::None => return Ok(None),
            LabelColumn::Named(name) => return self.require(name).map(Some),
            LabelColumn::Auto => {
                let only =
                    (candidates.next()).filter(|_| file.is_some() && candidates.count() == 0);
                return Ok(self.find(LABEL).or(only));
            }
            LabelColumn::First => candidates.next(),
            LabelColumn::Last => candidates.last(),
            LabelColumn::Index(index) => {
                let indexed = self.header.is_some() && is_pandas_index(self.name(0));
                let width = self.width - usize::from(indexed);
                ensure!(
                    *index < width,
                    "label_index is {index}, but it has {width} columns, counted from 0. Pass \
                     \"first\", \"last\", a column's name, or -1 for no labels"
                );
                Some(index + usize::from(indexed))
            }
        };
        let column = column.filter(|&column| Some(column) != file);
        let column = column.ok_or_else(|| invalid!("label_index points at no column of labels"))?;
        ensure!(
            !has_digit(self.name(column)) || self.find(LABEL).is_none(),
            "label_index points at the column {}, but another is named \"label\". Leave \
             label_index out, or pass the name of the column that you mean",
            shown(self.name(column))
        );
        Ok(Some(column))
    }
}

pub fn is_named(cell: &[u8], name: &str) -> bool {
    cell.eq_ignore_ascii_case(name.trim().as_bytes())
}

pub fn is_image(cell: &[u8], options: &TextOptions) -> bool {
    let Some(dot) = cell.iter().rposition(|&byte| byte == b'.') else {
        return false;
    };
    cell.get(dot + 1).is_some_and(u8::is_ascii_alphabetic)
        && (options.image_suffixes.iter()).any(|suffix| is_named(&cell[dot..], suffix))
}

/// Whether a cell is the usual name of a column of labels or ids.
pub fn is_bookkeeping(cell: &[u8]) -> bool {
    is_label_name(cell) || (!cell.is_empty() && is_id(0, cell))
}

fn is_label_name(name: &[u8]) -> bool {
    LABEL_NAMES.iter().any(|known| is_named(name, known))
}

fn is_id(column: usize, name: &[u8]) -> bool {
    (column == 0 && name.is_empty())
        || name.starts_with(b"Unnamed: 0")
        || ID_NAMES.iter().any(|known| is_named(name, known))
}

fn is_pandas_index(name: &[u8]) -> bool {
    name.is_empty() || name == b"Unnamed: 0"
}

fn has_digit(name: &[u8]) -> bool {
    name.iter().any(u8::is_ascii_digit)
}
