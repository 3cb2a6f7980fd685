//! Decides which columns are values, which hold the labels, and which are left out.

use super::cells::Cells;
use super::evidence::{Evidence, Kind};
use super::names::{self, Series, has_digit};
use super::{LabelColumn, NAME_THE_ENCODING, TextOptions};
use crate::Result;
use crate::data::source::{append, reserve};
use crate::error::ensure;

/// What a column holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Value,
    Label,
    /// 1 where a sample is of the class that the column is named for, and otherwise 0.
    Class,
    File,
    Ignored,
}

/// The columns' roles, as runs of neighbours with the same one.
pub struct Columns {
    pub runs: Vec<(Role, usize)>,
}

impl Columns {
    pub fn choose(table: &Evidence, options: &TextOptions) -> Result<Self> {
        let series = Series::find(table.header)?;
        let file = table.file_column(options, &series)?;
        let kinds = table.kinds(file, &series)?;
        let label = table.label_column(options, &kinds)?;
        let is_auto = options.labels == LabelColumn::Auto;
        let has_classes = is_auto && label.is_none() && table.has_class_columns(&kinds);
        // A spreadsheet splits tags into `tag1`, `tag2` and so on, or into columns with no name.
        let gathers_tags = is_auto && !has_classes && options.tags.is_some();
        let label = label.or_else(|| table.tags_column(&kinds).filter(|_| gathers_tags));
        let first_tags = label.filter(|_| gathers_tags).map(|column| table.name(column));
        let is_open = is_auto && label.is_none() && !has_classes;

        let mut runs: Vec<(Role, usize)> = Vec::new();
        for (column, (name, &kind)) in table.names().zip(&kinds).enumerate() {
            // `y` beside `y1`, `y2`... is a value only once the labels are known to be elsewhere.
            let lacks_number = series.prevail && name.is_some_and(|name| !has_digit(name));
            let may_be_labels =
                matches!(kind, Kind::Spare | Kind::Notes) || (kind == Kind::Value && lacks_number);
            if is_open && may_be_labels {
                return Err(table.unclear_labels(column, &kinds));
            }
            let follows_tags =
                options.tags.is_some() && matches!(runs.last(), Some((Role::Label, _)));
            let has_more_tags = name.is_some_and(|name| {
                follows_tags && names::is_unnamed(name)
                    || first_tags.is_some_and(|first| names::are_more_tags(first, name))
            });
            let role = match kind {
                _ if Some(column) == label => Role::Label,
                _ if has_more_tags && kind != Kind::File => Role::Label,
                Kind::Value => Role::Value,
                Kind::File => Role::File,
                Kind::Spare if has_classes => Role::Class,
                Kind::Id | Kind::Key | Kind::Spare | Kind::Notes => Role::Ignored,
            };
            ensure!(
                role != Role::Class || name.is_some_and(|name| str::from_utf8(name).is_ok()),
                "the name of column {} is not UTF-8 text. {NAME_THE_ENCODING}",
                column + 1
            );
            match runs.last_mut() {
                Some((last, length)) if *last == role => *length += 1,
                _ => append(&mut runs, &[(role, 1)])?,
            }
        }
        let columns = Self { runs };
        if options.tags.is_some() && label.is_some() {
            let left_out = columns.roles().enumerate().filter(|column| column.1 == Role::Ignored);
            table.check_no_stray_tags(left_out.map(|column| column.0))?;
        }
        ensure!(
            file.is_some() || columns.count(Role::Value) > 0,
            "it has no columns of values. Check the separator. If it lists images by their ids, \
             pass image_folder or file_column"
        );
        Ok(columns)
    }

    pub fn count(&self, role: Role) -> usize {
        let runs = self.runs.iter().filter(|run| run.0 == role);
        runs.map(|run| run.1).sum()
    }

    pub fn roles(&self) -> impl Iterator<Item = Role> + Clone {
        self.runs.iter().flat_map(|&(role, length)| std::iter::repeat_n(role, length))
    }

    pub fn names<'a>(
        &self,
        header: Option<Cells<'a>>,
        role: Role,
    ) -> impl Iterator<Item = &'a [u8]> + Clone {
        let names = header.into_iter().flat_map(Cells::iter).zip(self.roles());
        names.filter(move |column| column.1 == role).map(|column| column.0)
    }

    /// The names of the columns with a role, one a line.
    pub fn listed(&self, header: Option<Cells>, role: Role) -> Result<Vec<u8>> {
        let mut names = Vec::new();
        for name in self.names(header, role).filter(|name| !name.is_empty()) {
            let name = String::from_utf8_lossy(name);
            reserve(&mut names, name.len() + 1)?;
            names.extend(name.bytes().chain(*b"\n"));
        }
        Ok(names)
    }
}
