//! Cuts a stream into blocks of whole lines. A line ends with LF, CRLF or CR.

use memchr::{memchr_iter, memchr2, memrchr2};

use crate::Result;
use crate::data::source::{Source, append, reserve};
use crate::error::ensure;

/// The longest line that a text file may have.
pub const MAX_LINE_BYTES: usize = 32 << 20;

// Tiny blocks let short fuzzing inputs reach the seams between them.
const BLOCK_BYTES: usize = if cfg!(fuzzing) { 256 } else { 1 << 20 };
/// The first block grows to hold this many lines, so that a title and a header fit in it.
const HEAD_LINES: usize = 16;

/// Whole lines of a file.
pub struct Block {
    text: Vec<u8>,
    first_line: usize,
}

impl Block {
    /// The lines that hold more than spaces and separators, each with its number from 1.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &[u8])> + Clone {
        let mut rest = self.text.as_slice();
        let lines = std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let (line, tail) = rest.split_at(memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
            rest = tail.strip_prefix(b"\r\n").or(tail.get(1..)).unwrap_or(tail);
            Some(line)
        });
        let is_filled = |line: &[u8]| line.iter().any(|byte| !b" \t,;|\"\x1a".contains(byte));
        (self.first_line..).zip(lines).filter(move |(_, line)| is_filled(line))
    }
}

/// The blocks of a file, in order.
pub struct Blocks<'s, 'a> {
    source: &'s mut Source<'a>,
    unfinished_line: Vec<u8>,
    next_line: usize,
    finished: bool,
}

impl<'s, 'a> Blocks<'s, 'a> {
    pub fn new(source: &'s mut Source<'a>) -> Self {
        Self { source, unfinished_line: Vec::new(), next_line: 1, finished: false }
    }

    pub fn finished(&self) -> bool {
        self.finished
    }

    /// The start of the file, long enough to tell its layout.
    pub fn head(&mut self) -> Result<Block> {
        let mut head = self.block()?;
        let mut lines = head.lines().take(HEAD_LINES).count();
        while !self.finished && lines < HEAD_LINES && head.text.len() < MAX_LINE_BYTES {
            let block = self.block()?;
            lines += block.lines().take(HEAD_LINES).count();
            append(&mut head.text, &block.text)?;
        }
        Ok(head)
    }

    /// The next blocks, as many as fill `count` blocks of the usual size.
    pub fn batch(&mut self, count: usize) -> Result<Vec<Block>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while !self.finished && bytes < count * BLOCK_BYTES - BLOCK_BYTES / 2 {
            let block = self.block()?;
            bytes += block.text.len();
            batch.push(block);
        }
        Ok(batch)
    }

    fn block(&mut self) -> Result<Block> {
        let mut text = std::mem::take(&mut self.unfinished_line);
        let first_line = self.next_line;
        loop {
            let start = text.len();
            reserve(&mut text, BLOCK_BYTES)?;
            text.resize(start + BLOCK_BYTES, 0);
            let count = self.source.fill(&mut text[start..])?;
            text.truncate(start + count);
            // The last byte is left for the next round, as a CR there may be half of a CRLF.
            let from = start.saturating_sub(1);
            let fresh = text[from..].strip_suffix(b"\r").unwrap_or(&text[from..]);
            ensure!(
                from + memchr2(b'\n', b'\r', fresh).unwrap_or(fresh.len()) <= MAX_LINE_BYTES,
                "line {first_line} is over the limit of {} MiB",
                MAX_LINE_BYTES >> 20
            );
            if count < BLOCK_BYTES {
                self.finished = true;
                break;
            }
            if let Some(last) = memrchr2(b'\n', b'\r', fresh) {
                append(&mut self.unfinished_line, &text[from + last + 1..])?;
                text.truncate(from + last + 1);
                break;
            }
        }
        let lone_returns = memchr_iter(b'\r', &text).filter(|at| text.get(at + 1) != Some(&b'\n'));
        self.next_line += memchr_iter(b'\n', &text).count() + lone_returns.count();
        Ok(Block { text, first_line })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_numbers_wherever_a_block_ends() {
        for ending in ["\n", "\r\n", "\r"] {
            for length in BLOCK_BYTES - 3..BLOCK_BYTES + 2 {
                let text = ["7".repeat(length).as_str(), "", "8", "9"].join(ending);
                let mut source = Source::from_bytes("a", text.as_bytes()).unwrap();
                let batch = Blocks::new(&mut source).batch(4).unwrap();
                let lines = batch.iter().flat_map(Block::lines);
                let found: Vec<_> = lines.map(|(number, line)| (number, line.len())).collect();
                assert_eq!(found, [(1, length), (3, 1), (4, 1)], "{ending:?}");
            }
        }
    }
}
