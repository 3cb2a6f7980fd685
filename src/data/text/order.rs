//! Undoes the alphabetical sorting of numbered columns: `pixel1, pixel10, pixel2`.

use crate::Result;
use crate::data::source::append;

/// For each place in a sample, the column that belongs there. `None` keeps the file's order.
pub fn sources<'a>(names: impl Iterator<Item = &'a [u8]> + Clone) -> Result<Option<Vec<usize>>> {
    let compare = |left: &[u8], right: &[u8]| pieces(left).cmp(pieces(right));
    if !names.clone().is_sorted() || names.clone().is_sorted_by(|a, b| compare(a, b).is_le()) {
        return Ok(None);
    }
    let (mut saved, mut sources) = (Vec::new(), Vec::new());
    for (column, name) in names.enumerate() {
        append(&mut saved, &[name])?;
        append(&mut sources, &[column])?;
    }
    sources.sort_unstable_by(|&a, &b| compare(saved[a], saved[b]).then(a.cmp(&b)));
    Ok(Some(sources))
}

/// Each run of text with the number after it, as a key: its whole part, then its decimals.
fn pieces(mut name: &[u8]) -> impl Iterator<Item = (&[u8], usize, &[u8], &[u8])> {
    fn take<'a>(rest: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, *rest) = rest.split_at(rest.iter().take_while(|byte| wanted(byte)).count());
        taken
    }
    std::iter::from_fn(move || {
        name.first()?;
        let text = take(&mut name, |byte| !byte.is_ascii_digit());
        take(&mut name, |&byte| byte == b'0');
        let whole = take(&mut name, u8::is_ascii_digit);
        name = name.strip_prefix(b".").unwrap_or(name);
        Some((text, whole.len(), whole, take(&mut name, u8::is_ascii_digit)))
    })
}
