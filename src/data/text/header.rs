//! Tells a table's header from its title and its samples.

use super::line::{Line, SURELY_COLUMN_NUMBERS};
use super::{LabelColumn, TextOptions, names};
use crate::Result;
use crate::error::ensure;

/// The header, where the samples' width cannot show it: they may end early, in empty cells, or
/// go on with more tags.
pub fn by_names(lines: &[Line], options: &TextOptions) -> Option<usize> {
    if options.header == Some(false) {
        return None;
    }
    let is_known = |cell: &[u8]| {
        names::is_bookkeeping(cell) || names::is_tags_name(cell) || is_asked_for(cell, options)
    };
    let known = |line: &Line| match line.width {
        1 => 0,
        _ => line.cells().iter().filter(|cell| is_known(cell)).count(),
    };
    let is_split = |line: &Line| line.width > 1;
    if let Some(first_file) = lines.iter().position(|line| line.names_a_file) {
        let above = &lines[..first_file];
        let nearest = above.iter().rposition(is_split).filter(|_| options.tags.is_some());
        return above.iter().rposition(|line| known(line) > 0).or(nearest);
    }
    // Without a file's name to mark the samples, one known word further down may be a tag.
    let first = lines.iter().position(is_split).filter(|&at| known(&lines[at]) > 0);
    let second = lines.iter().enumerate().filter(|(_, line)| is_split(line)).nth(1);
    first.or(second.filter(|(_, line)| known(line) > 1).map(|(at, _)| at))
}

/// Whether a cell is the name of the column of labels or of files.
fn is_asked_for(cell: &[u8], options: &TextOptions) -> bool {
    let file_column = options.file_column.as_deref();
    names::is_named(cell, label_name(options))
        || file_column.is_some_and(|name| names::is_named(cell, name))
}

fn label_name(options: &TextOptions) -> &str {
    match &options.labels {
        LabelColumn::Named(name) => name,
        _ => names::LABEL,
    }
}

/// The header above samples of this `width`.
pub fn by_width(
    lines: &[Line],
    first_sample: Option<usize>,
    width: usize,
    options: &TextOptions,
) -> Result<Option<usize>> {
    if options.header == Some(false) {
        return Ok(None);
    }
    let (label, is_wanted) = (label_name(options), |cell| is_asked_for(cell, options));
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
