//! Finds a table's separator, its header and its first sample, below any title.

use super::blocks::Block;
use super::cells::{Cells, Splitter, shown};
use super::columns::{self, Columns, Evidence};
use super::{LabelColumn, NAME_THE_ENCODING, TextOptions, decimals, names};
use crate::Result;
use crate::data::source::append;
use crate::error::{ensure, invalid};

/// In order of preference when they explain a file equally well.
const SEPARATORS: [u8; 5] = *b"\t;|, ";
const LINES_EXAMINED: usize = 64;
/// The start of each line is enough to tell the separator.
const BYTES_EXAMINED: usize = 4096;
/// So many cells that read 0, 1, 2... are column numbers, as pandas writes them, and no sample.
const SURELY_COLUMN_NUMBERS: usize = 8;

/// How the lines of a file are to be read.
pub struct Layout {
    pub separator: u8,
    pub decimal: Option<u8>,
    pub has_tags: bool,
    /// Lines before this one are the title and the header.
    pub first_line: usize,
    /// The number of cells in a line.
    pub width: usize,
    pub columns: Columns,
    header: Option<Line>,
}

/// One of the file's first lines.
struct Line {
    number: usize,
    text: Vec<u8>,
    separator: u8,
    width: usize,
    numbers: usize,
    names_a_file: bool,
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
        let header = find_header(&lines, first_sample, usual_width, options)?;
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
        let evidence = Evidence {
            header: header.as_ref().map(Line::cells),
            samples: samples.iter().map(Line::cells).collect(),
            width,
        };
        Ok(Self {
            separator,
            decimal: options.decimal,
            has_tags: options.tags.is_some(),
            first_line: samples[0].number,
            width,
            columns: Columns::choose(&evidence, options)?,
            header,
        })
    }

    pub fn header(&self) -> Option<Cells<'_>> {
        self.header.as_ref().map(Line::cells)
    }
}

impl Line {
    fn new(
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
            names_a_file: cells.iter().any(|cell| columns::is_image(cell, options)),
        })
    }

    fn cells(&self) -> Cells<'_> {
        Cells { text: &self.text, separator: self.separator }
    }

    /// A damaged sample counts too, so that it is reported and not skipped as a title.
    fn is_sample(&self, width: usize) -> bool {
        let fits = self.width == width;
        self.names_a_file || self.numbers * 2 > self.width || (fits && self.numbers > 0)
    }

    fn values(&self) -> impl Iterator<Item = f32> + Clone {
        self.cells().iter().filter_map(decimals::parse)
    }

    fn steps(&self, by: impl Fn(f32) -> bool) -> bool {
        let mut pairs = self.values().zip(self.values().skip(1));
        self.numbers >= 2 && pairs.all(|(left, right)| by(right - left))
    }

    /// As wavelengths and times are, but for their rounding.
    fn is_evenly_spaced(&self) -> bool {
        let mut values = self.values();
        let first = values.next().zip(values.next()).map_or(0.0, |(left, right)| right - left);
        self.numbers >= SURELY_COLUMN_NUMBERS && self.steps(|step| (step / first - 1.0).abs() < 0.1)
    }

    /// R leaves the row numbers out of the header. This gives them the empty name that pandas does.
    fn name_row_numbers(&mut self, samples: &[Line]) -> Result<()> {
        let numbered = |(row, line): (usize, &Line)| {
            line.width == self.width + 1 && decimals::parse(line.cells().get(0)) == Some(row as f32)
        };
        if (1..).zip(samples).all(numbered) {
            append(&mut self.text, &[self.separator])?;
            self.text.rotate_right(1);
            self.width += 1;
        }
        Ok(())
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
                let files =
                    cells.iter().take(whole).filter(|cell| columns::is_image(cell, options));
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
    let others = scores.iter().filter(|of| of.2 != b' ' && Some(of.2) != options.tags);
    let most_split = others.map(|of| of.1).max().unwrap_or(0);
    scores.retain(|of| of.0 > (0, 0) && (Some(of.2) != options.tags || of.1 > most_split));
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

fn find_header(
    lines: &[Line],
    first_sample: Option<usize>,
    width: usize,
    options: &TextOptions,
) -> Result<Option<usize>> {
    if options.header == Some(false) {
        return Ok(None);
    }
    let label = match &options.labels {
        LabelColumn::Named(name) => name,
        _ => names::LABEL,
    };
    let is_wanted = |cell: &[u8]| {
        let file_column = options.file_column.as_deref();
        names::is_named(cell, label) || file_column.is_some_and(|n| names::is_named(cell, n))
    };
    // Above a header, lines of numbers of another width are details of the export.
    let is_whole_sample = |line: &Line| line.width == width && line.is_sample(width);
    let end = lines.iter().position(is_whole_sample).or(first_sample).unwrap_or(lines.len());
    let named = lines.iter().take(end + 1).position(|line| {
        let may_be_header = !line.is_sample(width) || label.parse::<f32>().is_err();
        may_be_header && line.width * 2 > width && line.cells().iter().any(is_wanted)
    });
    if named.is_some() {
        return Ok(named);
    }
    let Some(first_sample) = first_sample else {
        return Ok(None);
    };
    // A line of group names above the header has gaps or repeats.
    let is_header = |line: &Line| {
        let mut pairs = line.cells().iter().zip(line.cells().iter().skip(1));
        let fits = line.width == width || (line.width + 1 == width && width > 2);
        fits && pairs.all(|(left, right)| left != right && !right.is_empty())
    };
    let exact = lines[..end].iter().position(|line| line.width == width && is_header(line));
    // A header that is a name short is an error to report, unless the spaces split a title.
    let adjacent = (lines[..first_sample].last())
        .filter(|line| line.width == width || (line.separator != b' ' && is_header(line)));
    if let Some(at) = exact.or(adjacent.map(|_| first_sample - 1)) {
        return Ok(Some(at));
    }
    let numbered =
        options.header == Some(true) || is_numeric_header(&lines[first_sample..], options)?;
    Ok(numbered.then_some(first_sample))
}

/// Whether the first of `lines` names its columns by numbers, such as positions or wavelengths.
fn is_numeric_header(lines: &[Line], options: &TextOptions) -> Result<bool> {
    let [line, next, ..] = lines else {
        return Ok(false);
    };
    let cells = line.cells();
    let has_name = cells.get(0).is_empty() || cells.iter().any(names::is_bookkeeping);
    let heads_a_list = !line.names_a_file && (next.names_a_file || options.lists_files);
    if has_name && (heads_a_list || line.steps(|step| step > 0.0) || line.steps(|step| step < 0.0))
    {
        return Ok(true);
    }
    let counts = |line: &Line| line.steps(|step| step == 1.0);
    if line.values().next() != Some(0.0) || line.numbers < 3 || !counts(line) || counts(next) {
        ensure!(
            !line.is_evenly_spaced() || next.is_evenly_spaced(),
            "the numbers in line {} are evenly spaced, so it may be a header or a sample. Pass \
             header=True or header=False",
            line.number
        );
        return Ok(false);
    }
    ensure!(
        line.numbers >= SURELY_COLUMN_NUMBERS,
        "line {} counts 0, 1, 2..., so it may be a header or a sample. Pass header=True or \
         header=False",
        line.number
    );
    Ok(true)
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
