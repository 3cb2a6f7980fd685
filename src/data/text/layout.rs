//! Finds a table's separator, its header and its first sample, below any title.

use super::blocks::Block;
use super::cells::{Cells, Splitter, shown};
use super::columns::{Columns, Role};
use super::content::is_image;
use super::evidence::Evidence;
use super::line::Line;
use super::{NAME_THE_ENCODING, TextOptions, decimals, header};
use crate::Result;
use crate::error::{ensure, invalid};

/// In order of preference when they explain a file equally well.
const SEPARATORS: [u8; 5] = *b"\t;|, ";
const LINES_EXAMINED: usize = 64;
/// The start of each line is enough to tell the separator.
const BYTES_EXAMINED: usize = 4096;

/// How the lines of a file are to be read.
pub struct Layout {
    pub separator: u8,
    pub decimal: Option<u8>,
    /// The text between tags, if the labels are tags.
    pub tags: Option<String>,
    /// Lines before this one are the title and the header.
    pub first_line: usize,
    /// The number of cells in a line.
    pub width: usize,
    pub columns: Columns,
    header: Option<Line>,
}

impl Layout {
    pub fn find(head: &Block, options: &TextOptions) -> Result<Self> {
        let lines = head.lines().take(LINES_EXAMINED);
        let separator = match options.separator {
            Some(separator) => separator,
            None => find_separator(lines.clone().map(|(_, text)| text), options)?,
        };
        let mut splitter = Splitter::new(separator);
        let mut lines = lines
            .map(|(number, text)| Line::new(number, text, &mut splitter, options))
            .collect::<Result<Vec<_>>>()?;
        ensure!(!lines.is_empty(), "it is empty");

        let mut usual_width = usual_width(&lines);
        // Most samples may have no tags, and so lack their last cell.
        if options.tags.is_some() && lines.iter().any(|line| line.width == usual_width + 1) {
            usual_width += 1;
        }
        let first_sample = lines.iter().position(|line| line.is_sample(usual_width));
        // Ids and labels may both be words.
        let first_listed = || lines.iter().position(|line| line.width == usual_width);
        let first_sample = first_sample.or_else(|| first_listed().filter(|_| options.lists_files));
        let named = header::by_names(&lines, options);
        let header = match named.filter(|_| options.tags.is_some()) {
            Some(at) => Some(at),
            None => header::by_width(&lines, first_sample, usual_width, options)?
                .or(named.filter(|_| lines.iter().any(|line| line.names_a_file))),
        };
        let Some(start) = header.map(|at| at + 1).or(first_sample) else {
            return Err(no_samples(&lines[lines.len() - 1], options));
        };
        let samples = lines.split_off(start);
        ensure!(!samples.is_empty(), "it has a header but no samples");
        let mut header = header.and_then(|_| lines.pop());
        if let Some(header) = &mut header {
            header.name_row_numbers(&samples)?;
        }
        let width = header.as_ref().map_or(usual_width, |header| header.width);
        if let (None, Some(_)) = (&header, &options.tags) {
            let is_list = options.lists_files || samples[0].names_a_file;
            if let Some(line) = samples.iter().find(|line| is_list && line.width > 2) {
                return Err(invalid!(
                    "line {} has {} cells, and no header says which of them hold tags. Add a \
                     first line that names the columns. Under image,tags all cells after the \
                     first are tags",
                    line.number,
                    line.width
                ));
            }
        }
        let evidence = Evidence {
            header: header.as_ref().map(Line::cells),
            samples: samples.iter().map(Line::cells).collect(),
            width,
        };
        Ok(Self {
            separator,
            decimal: options.decimal,
            tags: options.tags.clone(),
            first_line: samples[0].number,
            width,
            columns: Columns::choose(&evidence, options)?,
            header,
        })
    }

    /// Whether the header's last column is the labels', so that further cells may be more tags.
    pub fn ends_in_labels(&self) -> bool {
        self.header.is_some() && matches!(self.columns.runs.last(), Some((Role::Label, _)))
    }

    pub fn header(&self) -> Option<Cells<'_>> {
        self.header.as_ref().map(Line::cells)
    }
}

/// The separator under which the most cells are numbers or image files.
fn find_separator<'a>(
    lines: impl Iterator<Item = &'a [u8]> + Clone,
    options: &TextOptions,
) -> Result<u8> {
    let mut scores = Vec::new();
    for separator in SEPARATORS {
        let mut splitter = Splitter::new(separator);
        let (mut understood, mut lines_split) = (0, 0);
        for line in lines.clone() {
            let cells = splitter.split(&line[..line.len().min(BYTES_EXAMINED)])?;
            if cells.len() > 1 {
                // After a space, a file's name may be the end of a longer name.
                let whole = if separator == b' ' { 1 } else { usize::MAX };
                let files = cells.iter().take(whole).filter(|cell| is_image(cell, options));
                understood += cells.iter().filter_map(decimals::parse).count() + 4 * files.count();
                lines_split += 1;
            }
        }
        // Spaces also occur inside titles, labels and file names, so they count for less.
        let score = match separator {
            b' ' => (understood, 0),
            _ => (2 * understood, lines_split),
        };
        scores.push((score, lines_split, separator));
    }
    // What lies between tags is between the cells too only if nothing else splits as many lines.
    let tags = options.tags.as_ref().and_then(|tags| tags.bytes().next());
    let others = scores.iter().filter(|of| of.2 != b' ' && Some(of.2) != tags);
    let most_split = others.map(|of| of.1).max().unwrap_or(0);
    scores.retain(|of| of.0 > (0, 0) && (Some(of.2) != tags || of.1 > most_split));
    Ok(scores.iter().rev().max_by_key(|of| of.0).map_or(b',', |of| of.2))
}

/// The width that accounts for the most numbers, or failing that the most cells.
fn usual_width(lines: &[Line]) -> usize {
    let weight = |width: &usize| {
        let alike = lines.iter().filter(|line| line.width == *width);
        alike.fold((0, 0, 0), |(files, numbers, cells), line| {
            let files = files + usize::from(line.names_a_file);
            (files, numbers + line.numbers, cells + line.width)
        })
    };
    let widths = lines.iter().map(|line| line.width);
    widths.max_by_key(weight).unwrap_or(0)
}

fn no_samples(line: &Line, options: &TextOptions) -> crate::Error {
    if let Some(name) = &options.file_column {
        if !name.is_ascii() {
            return invalid!("no header has the file_column {name:?}. {NAME_THE_ENCODING}");
        }
        return invalid!("no header has the file_column {name:?}");
    }
    invalid!(
        "it has no rows of numbers or of image file names: line {} starts with {}. Check the \
         separator, and that this is a text file. If it lists images by their ids, pass \
         image_folder or file_column",
        line.number,
        shown(line.cells().get(0))
    )
}
