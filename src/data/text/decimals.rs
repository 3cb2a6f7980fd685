//! Numbers with a decimal point or a decimal comma, and the check that a file means one of them.

use super::cells::shown;
use crate::Result;
use crate::error::{ensure, invalid};

/// Room for any float that a program prints.
const LONGEST_WITH_COMMA: usize = 64;

/// The value of a cell, under either decimal mark. `nan` and `inf` are numbers here.
pub fn parse(cell: &[u8]) -> Option<f32> {
    fast_float2::parse(cell).ok().or_else(|| {
        let comma = cell.iter().position(|&byte| byte == b',')?;
        cell.get(comma + 1).filter(|byte| byte.is_ascii_digit())?;
        let mut buffer = [0; LONGEST_WITH_COMMA];
        let copy = buffer.get_mut(..cell.len())?;
        copy.copy_from_slice(cell);
        copy[comma] = b'.';
        fast_float2::parse(copy).ok()
    })
}

/// How one of the two marks has been used.
#[derive(Default)]
struct Usage {
    /// The line and text of the first number that has it.
    first: Option<(usize, String)>,
    /// It stood where no thousands mark could, as in 0.125 or 1.5.
    surely_decimal: bool,
}

/// The marks in the numbers so far.
#[derive(Default)]
pub struct Marks {
    point: Usage,
    comma: Usage,
}

impl Marks {
    /// Takes note of a cell that [`parse`] accepted.
    pub fn note(&mut self, cell: &[u8], line: usize) {
        let Some(at) = cell.iter().position(|byte| b".,".contains(byte)) else {
            return;
        };
        let usage = match cell[at] {
            b'.' => &mut self.point,
            _ => &mut self.comma,
        };
        if !usage.surely_decimal {
            usage.first.get_or_insert_with(|| (line, shown(cell)));
            let whole = cell[..at].strip_prefix(b"-").unwrap_or(&cell[..at]);
            let may_be_thousands = matches!(whole, [b'1'..=b'9', ..] if whole.len() <= 3)
                && matches!(&cell[at + 1..], tail @ [_, _, _] if tail.iter().all(u8::is_ascii_digit));
            usage.surely_decimal = !may_be_thousands;
        }
    }

    /// Whether further numbers with a point can tell nothing new.
    pub fn point_is_settled(&self) -> bool {
        self.point.surely_decimal
    }

    /// Adds what was seen further down the file.
    pub fn extend(&mut self, later: Self) {
        for (usage, later) in [(&mut self.point, later.point), (&mut self.comma, later.comma)] {
            usage.first = usage.first.take().or(later.first);
            usage.surely_decimal |= later.surely_decimal;
        }
    }

    /// Refuses a file in which a mark may group thousands.
    pub fn check(&self, separator: u8, decimal: Option<u8>) -> Result<()> {
        if let (Some((line, point)), Some((other, comma))) = (&self.point.first, &self.comma.first)
        {
            return Err(invalid!(
                "line {line} has {point} and line {other} has {comma}. Use one decimal mark \
                 throughout, and no thousands separators"
            ));
        }
        let usual = if separator == b';' { b',' } else { b'.' };
        for (mark, usage) in [(b'.', &self.point), (b',', &self.comma)] {
            let Some((line, cell)) = &usage.first else {
                continue;
            };
            ensure!(
                decimal.map_or(mark == usual || usage.surely_decimal, |given| given == mark),
                "line {line} has {cell}, where \"{mark}\" may be a decimal mark or a thousands \
                 separator. Pass decimal=\"{mark}\", or save the file without thousands separators",
                mark = char::from(mark)
            );
        }
        Ok(())
    }
}
