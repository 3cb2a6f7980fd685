//! The fast paths, for runs of cells that hold bare numbers.

use crate::Result;
use crate::data::source::reserve;

/// Takes up to `most` cells that are 0 to 255 in bare digits, each with its
/// separator, and returns how much of `text` they were.
pub fn plain_bytes(text: &[u8], separator: u8, most: usize, values: &mut Vec<u8>) -> Result<usize> {
    let most = most.min(text.len() / 2);
    reserve(values, most)?;
    let full = values.len() + most;
    let four_zeros = [[b'0', separator]; 4];
    let digit = |byte: u8| u16::from(byte.wrapping_sub(b'0'));
    let mut rest = text;
    while values.len() < full {
        // Most of a scanned page or digit is background.
        if rest.starts_with(four_zeros.as_flattened()) && values.len() + 4 <= full {
            values.extend_from_slice(&[0; 4]);
            rest = &rest[8..];
            continue;
        }
        let (value, length) = match *rest {
            [a @ b'0'..=b'9', end, ..] if end == separator => (digit(a), 2),
            [a @ b'0'..=b'9', b @ b'0'..=b'9', end, ..] if end == separator => {
                (digit(a) * 10 + digit(b), 3)
            }
            [a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', end, ..] if end == separator => {
                (digit(a) * 100 + digit(b) * 10 + digit(c), 4)
            }
            _ => break,
        };
        let Ok(value) = u8::try_from(value) else {
            break;
        };
        values.push(value);
        rest = &rest[length..];
    }
    Ok(text.len() - rest.len())
}

/// Likewise for finite numbers with a decimal point.
pub fn plain_floats(
    text: &[u8],
    separator: u8,
    most: usize,
    values: &mut Vec<f32>,
) -> Result<usize> {
    reserve(values, most.min(text.len() / 2))?;
    let mut rest = text;
    for _ in 0..most {
        match fast_float2::parse_partial::<f32, _>(rest) {
            Ok((value, length)) if value.is_finite() && rest.get(length) == Some(&separator) => {
                values.push(value);
                rest = &rest[length + 1..];
            }
            _ => break,
        }
    }
    Ok(text.len() - rest.len())
}
