//! Splits a line into cells.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use memchr::memchr;

use crate::Result;
use crate::data::source::reserve;

/// A line without quotes, whose cells lie between single separators.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub text: &'a [u8],
    pub separator: u8,
}

impl<'a> Cells<'a> {
    /// Each cell, trimmed, without the empty ones that trailing separators leave.
    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        let is_content = |&byte: &u8| byte != self.separator && !is_padding(byte);
        let end = self.text.iter().rposition(is_content).map_or(0, |i| i + 1);
        let cells = self.text[..end].split(move |&byte| byte == self.separator);
        cells.map(trim)
    }

    pub fn len(self) -> usize {
        self.iter().count()
    }

    /// The cell in a column, or an empty one past the end.
    pub fn get(self, column: usize) -> &'a [u8] {
        self.iter().nth(column).unwrap_or_default()
    }
}

/// Resolves quotes and runs of spaces.
pub struct Splitter {
    separator: u8,
    quotes: Option<Reader>,
    spaced: Vec<u8>,
    plain: Vec<u8>,
}

impl Splitter {
    pub fn new(separator: u8) -> Self {
        Self { separator, quotes: None, spaced: Vec::new(), plain: Vec::new() }
    }

    pub fn split<'a>(&'a mut self, mut text: &'a [u8]) -> Result<Cells<'a>> {
        let separator = self.separator;
        if separator == b' ' {
            self.spaced.clear();
            reserve(&mut self.spaced, text.len())?;
            for &byte in text.trim_ascii() {
                if !is_padding(byte) {
                    self.spaced.push(byte);
                } else if self.spaced.last() != Some(&b' ') {
                    self.spaced.push(b' ');
                }
            }
            text = &self.spaced;
        }
        if memchr(b'"', text).is_none() {
            return Ok(Cells { text, separator });
        }

        let build = || ReaderBuilder::new().delimiter(separator).build();
        let quotes = self.quotes.get_or_insert_with(build);
        quotes.reset();
        self.plain.clear();
        reserve(&mut self.plain, text.len() + 2)?;
        self.plain.resize(text.len() + 2, 0);
        let mut end = 0;
        loop {
            let (result, read, written) = quotes.read_field(text, &mut self.plain[end..]);
            (text, end) = (&text[read..], end + written);
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::Field { record_end: false } => {
                    // No cell can hold a line feed, so it can stand between them.
                    self.plain[end] = b'\n';
                    end += 1;
                    // A quote counts only at the very start of a cell.
                    let padding = text.iter().take_while(|&&byte| byte == b' ').count();
                    text = &text[padding..];
                }
                _ => break,
            }
        }
        Ok(Cells { text: &self.plain[..end], separator: b'\n' })
    }
}

fn is_padding(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | 0)
}

pub fn trim(cell: &[u8]) -> &[u8] {
    let start = cell.iter().take_while(|&&byte| is_padding(byte)).count();
    let last = cell.iter().rposition(|&byte| !is_padding(byte));
    &cell[start..last.map_or(start, |at| at + 1)]
}

/// A cell in quotes and of a length fit for a message.
pub fn shown(cell: &[u8]) -> String {
    const LONGEST: usize = 40;
    let start = String::from_utf8_lossy(&cell[..cell.len().min(LONGEST)]);
    format!("{start:?}{}", if cell.len() > LONGEST { "..." } else { "" })
}
