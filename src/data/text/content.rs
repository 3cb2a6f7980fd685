//! What a single cell holds, if it is not a value.

use super::names::is_named;
use super::{TextOptions, decimals};

pub fn is_image(cell: &[u8], options: &TextOptions) -> bool {
    let Some(dot) = cell.iter().rposition(|&byte| byte == b'.') else {
        return false;
    };
    cell.get(dot + 1).is_some_and(u8::is_ascii_alphabetic)
        && (options.image_suffixes.iter()).any(|suffix| is_named(&cell[dot..], suffix))
}

/// The meaning of a cell in a class's column. pandas and R write `True` and `TRUE` for 1.
pub fn flag(cell: &[u8]) -> Option<bool> {
    match decimals::parse(cell) {
        Some(0.0) => Some(false),
        Some(1.0) => Some(true),
        _ if is_named(cell, "false") => Some(false),
        _ => is_named(cell, "true").then_some(true),
    }
}

/// The same in a tag's column, where people leave the zeros out.
pub fn flag_or_empty(cell: &[u8]) -> Option<bool> {
    if cell.is_empty() { Some(false) } else { flag(cell) }
}

/// Whether a cell can be a label or a file's name.
pub fn is_text(cell: &[u8]) -> bool {
    !is_placeholder(cell) && str::from_utf8(cell).is_ok()
}

/// What Python, R, databases and spreadsheets write for a missing value. `na`, `Nan` and `None`
/// may be classes.
pub fn is_placeholder(cell: &[u8]) -> bool {
    const KNOWN: [&str; 14] = [
        "NA", "<NA>", "N/A", "n/a", "#N/A", "#NAME?", "NaN", "nan", "-nan", "NAN", "NaT", "NULL",
        "null", "\\N",
    ];
    KNOWN.iter().any(|known| known.as_bytes() == cell) || matches!(cell, [b'#', _, _, _, .., b'!'])
}
