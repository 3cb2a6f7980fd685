//! What the header and the first samples show about each column.

use super::cells::{Cells, shown};
use super::content::{flag, flag_or_empty, is_image};
use super::names::{self, LABEL, Series, has_digit, is_named};
use super::{LabelColumn, NAME_THE_ENCODING, TextOptions, decimals};
use crate::data::source::append;
use crate::error::{ensure, invalid};
use crate::{Error, Result};

/// So many numbered columns are a sample's values, whatever lies beside them.
const SURELY_VALUES: usize = 17;
/// Looking down a column is slow, and no real table has more columns of ids or of notes.
const MOST_KEYS: usize = 16;
/// Likewise, no more columns than this are searched for the cause of a doubt.
const MOST_COMPARED: usize = 256;

/// What a column may hold, before the labels are chosen.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Value,
    File,
    Id,
    /// Named like `sample_id`, and different in each sample so far.
    Key,
    /// No value, and perhaps the labels.
    Spare,
    /// Named like `notes`, and not of zeros and ones. Any other column is likelier the labels.
    Notes,
}

/// The start of a table.
pub struct Evidence<'a> {
    pub header: Option<Cells<'a>>,
    pub samples: Vec<Cells<'a>>,
    pub width: usize,
}

impl Evidence<'_> {
    /// One item a column, which is `None` without a header.
    pub fn names(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let names = self.header.into_iter().flat_map(Cells::iter).map(Some);
        names.chain(std::iter::repeat(None)).take(self.width)
    }

    pub fn name(&self, column: usize) -> &[u8] {
        self.names().nth(column).flatten().unwrap_or_default()
    }

    fn find(&self, wanted: &str) -> Option<usize> {
        self.header?.iter().position(|name| is_named(name, wanted))
    }

    fn require(&self, wanted: &str) -> Result<usize> {
        self.find(wanted).ok_or_else(|| match self.header {
            None => invalid!("it has no header, so no column is named {wanted:?}"),
            Some(header) if str::from_utf8(header.text).is_err() => invalid!(
                "no column is named {wanted:?}, and the header is not UTF-8 text. \
                 {NAME_THE_ENCODING}"
            ),
            Some(_) => invalid!(
                "no column is named {wanted:?}. The header runs from {} to {}",
                shown(self.name(0)),
                shown(self.name(self.width - 1))
            ),
        })
    }

    pub fn kinds(&self, file: Option<usize>, series: &Series) -> Result<Vec<Kind>> {
        let (mut kinds, mut keys, mut notes) = (Vec::new(), 0, 0);
        for (column, name) in self.names().enumerate() {
            let kind = match name {
                _ if Some(column) == file => Kind::File,
                Some(name) if names::is_id(column, name) => Kind::Id,
                // R's name for row numbers that it has saved and read again.
                Some(b"X") if column == 0 && series.prevail => Kind::Id,
                Some(name) if names::is_label_name(name) => Kind::Spare,
                Some(name) if names::mentions_id(name) => {
                    keys += 1;
                    let is_key = keys <= MOST_KEYS && self.never_repeats(column);
                    if is_key { Kind::Key } else { Kind::Spare }
                }
                Some(name) if series.leave_out(name) => Kind::Spare,
                _ if file.is_some() => Kind::Spare,
                _ => Kind::Value,
            };
            let is_named_notes = kind == Kind::Spare && name.is_some_and(names::is_notes_name);
            notes += usize::from(is_named_notes);
            let is_notes = is_named_notes && notes <= MOST_KEYS && !self.holds_flags(column);
            append(&mut kinds, &[if is_notes { Kind::Notes } else { kind }])?;
        }
        Ok(kinds)
    }

    fn never_repeats(&self, column: usize) -> bool {
        let mut cells: Vec<_> = self.samples.iter().map(|sample| sample.get(column)).collect();
        cells.sort_unstable();
        cells.windows(2).all(|pair| pair[0] != pair[1])
    }

    /// Whether most of a column's filled cells are 0 or 1.
    fn holds_flags(&self, column: usize) -> bool {
        let cells = self.samples.iter().map(|sample| sample.get(column));
        let filled: Vec<_> = cells.filter(|cell| !cell.is_empty()).map(flag).collect();
        filled.iter().flatten().count() * 2 > filled.len()
    }

    /// Whether the spare columns are several, all named, and of zeros and ones or empty. A few
    /// other cells are slips, which the parsing of their lines reports.
    pub fn has_class_columns(&self, kinds: &[Kind]) -> bool {
        let fits = |cells: Cells, suits: fn(&[u8]) -> bool| {
            cells.iter().zip(kinds).all(|(cell, &kind)| kind != Kind::Spare || suits(cell))
        };
        let filled = self.samples.iter().filter(|&&cells| !fits(cells, <[u8]>::is_empty));
        let flagged = filled.clone().filter(|&&cells| fits(cells, |c| flag_or_empty(c).is_some()));
        kinds.iter().filter(|&&kind| kind == Kind::Spare).count() > 1
            && self.header.is_some_and(|header| fits(header, |name| !name.is_empty()))
            && flagged.count() * 2 > filled.count()
    }

    /// Refuses to leave out a column that has no name, if it holds more than row numbers or ids.
    pub fn check_no_stray_tags(&self, left_out: impl Iterator<Item = usize>) -> Result<()> {
        for column in left_out.take(MOST_COMPARED).filter(|&at| names::is_unnamed(self.name(at))) {
            let mut cells = self.samples.iter().map(|sample| sample.get(column));
            let is_filled = cells.clone().any(|cell| !cell.is_empty());
            let is_numbered = cells.all(|cell| decimals::parse(cell).is_some());
            ensure!(
                !is_filled || is_numbered || self.never_repeats(column),
                "column {} has no name, so it may hold more tags. Move it behind the column of \
                 tags if it does, or else name it",
                column + 1
            );
        }
        Ok(())
    }

    /// The error for a table whose first column that may hold the labels is this one.
    pub fn unclear_labels(&self, column: usize, kinds: &[Kind]) -> Error {
        let spare = (0..self.width).filter(|&at| kinds[at] == Kind::Spare).take(MOST_COMPARED);
        let (flags, others): (Vec<_>, Vec<_>) = spare.partition(|&at| self.holds_flags(at));
        if let ([_, _, ..], [other, ..], Some(_)) = (&flags[..], &others[..], self.header) {
            let name = shown(self.name(*other));
            return invalid!(
                "the column {name} may hold the labels, and so may the columns of 0 and 1 beside \
                 it. Pass label_index={name} if it does, or -1 for no labels. If they do, remove \
                 it or name it \"notes\""
            );
        }
        let choice = match self.header {
            Some(_) => shown(self.name(column)),
            None => column.to_string(),
        };
        invalid!(
            "the column {choice} may hold the labels. Pass label_index={choice} if it does, \
             another column's name or number, \"first\" or \"last\", or -1 for no labels"
        )
    }

    pub fn file_column(&self, options: &TextOptions, series: &Series) -> Result<Option<usize>> {
        if let Some(name) = &options.file_column {
            return self.require(name).map(Some);
        }
        let mut cells = self.samples[0].iter().take(self.width);
        let column = cells.position(|cell| is_image(cell, options));
        if options.lists_files {
            return column.map_or_else(|| self.id_column(options), Ok).map(Some);
        }
        // Beside columns of pixels, a file's name only says where they came from.
        let is_all_flags = |sample: &Cells| {
            let cells = sample.iter().zip(self.names()).enumerate().filter(|&(at, (_, name))| {
                Some(at) != column
                    && !name
                        .is_some_and(|name| names::is_id(at, name) || names::is_notes_name(name))
            });
            let ones: Option<usize> =
                cells.map(|(_, (cell, _))| flag_or_empty(cell).map(usize::from)).sum();
            ones.is_some_and(|ones| ones == 1 || options.tags.is_some())
        };
        let is_wide = self.width >= SURELY_VALUES && series.prevail;
        Ok(column.filter(|_| !is_wide || self.samples.iter().all(is_all_flags)))
    }

    /// The column that names files without their suffixes.
    fn id_column(&self, options: &TextOptions) -> Result<usize> {
        let labels = match &options.labels {
            LabelColumn::Named(name) => self.find(name),
            LabelColumn::Auto => self.find(LABEL),
            LabelColumn::First if self.header.is_none() => Some(0),
            LabelColumn::Index(index) if self.header.is_none() => Some(*index),
            _ => None,
        };
        let tests: [fn(&[u8]) -> bool; 4] = [
            names::is_file_name,
            |name| is_named(name, "id"),
            |name| names::mentions_id(name) && !names::is_label_name(name),
            |name| !names::is_id(0, name) && !names::is_label_name(name),
        ];
        let others = || self.names().enumerate().filter(|column| Some(column.0) != labels);
        for test in tests {
            let mut found = others().filter(|column| column.1.is_some_and(test));
            if let (Some((column, _)), None) = (found.next(), found.next()) {
                return Ok(column);
            }
        }
        let first = others().next().filter(|_| self.width <= 2);
        first.map(|column| column.0).ok_or_else(|| {
            invalid!("it is not plain which column names the image files. Pass file_column")
        })
    }

    pub fn tags_column(&self, kinds: &[Kind]) -> Option<usize> {
        let mut columns = self.names().zip(kinds);
        columns
            .position(|(name, &kind)| kind != Kind::File && name.is_some_and(names::is_tags_name))
    }

    pub fn label_column(&self, options: &TextOptions, kinds: &[Kind]) -> Result<Option<usize>> {
        let mut candidates =
            (0..self.width).filter(|&c| !matches!(kinds[c], Kind::File | Kind::Id));
        // `sample_id` is passed over, unless only values lie beyond it, as they may for `kind_id`.
        let inward = |outer: Option<usize>, inner: Option<usize>| {
            let is_key = outer.is_some_and(|column| kinds[column] == Kind::Key);
            inner
                .filter(|&column| is_key && matches!(kinds[column], Kind::Spare | Kind::Notes))
                .or(outer)
        };
        let column = match &options.labels {
            LabelColumn::None => return Ok(None),
            LabelColumn::Named(name) => return self.require(name).map(Some),
            LabelColumn::Auto => {
                let is_list = kinds.contains(&Kind::File);
                // Notes beside the one other column leave no doubt.
                let has_more = candidates.clone().any(|column| kinds[column] != Kind::Notes);
                let mut rest = candidates.filter(|&c| !has_more || kinds[c] != Kind::Notes);
                let only = rest.next().filter(|_| is_list && rest.count() == 0);
                let tags =
                    self.find("tags").or(self.find("labels")).filter(|_| options.tags.is_some());
                return Ok(self.find(LABEL).or(tags).or(only));
            }
            LabelColumn::First => inward(candidates.next(), candidates.next()),
            LabelColumn::Last => inward(candidates.next_back(), candidates.next_back()),
            LabelColumn::Index(index) => {
                let indexed = self.header.is_some() && names::is_pandas_index(self.name(0));
                let width = self.width - usize::from(indexed);
                ensure!(
                    *index < width,
                    "label_index is {index}, but it has {width} columns, counted from 0. Pass \
                     \"first\", \"last\", a column's name, or -1 for no labels"
                );
                Some(index + usize::from(indexed))
            }
        };
        let column = column.filter(|&column| kinds[column] != Kind::File);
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
