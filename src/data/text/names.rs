//! What a column's name says about it.

use std::hash::{DefaultHasher, Hasher};

use super::cells::Cells;
use super::decimals;
use crate::Result;
use crate::data::source::append;

/// The name that makes a column the labels without being asked.
pub const LABEL: &str = "label";
const LABEL_NAMES: [&str; 8] =
    [LABEL, "labels", "class", "classes", "target", "category", "digit", "class_id"];
const TAG_WORDS: [&str; 4] = ["tag", "tags", LABEL, "labels"];
const NOTE_WORDS: [&str; 4] = ["note", "comment", "remark", "description"];
const ID_NAMES: [&str; 3] = ["id", "imageid", "image_id"];
/// The last three are what pandas and readr call an index that had no name.
const ROW_NUMBER_NAMES: [&str; 6] = ["index", "idx", "row", "level_0", "__index_level_0__", "...1"];
const FILE_WORDS: [&str; 7] = ["", "file", "f", "image", "img", "photo", "picture"];
const FILE_ENDINGS: [&str; 6] = ["", "name", "path", "id", "file", "filename"];

/// The names that differ only in their numbers, as `t-2`, `t-1` and `t` do.
pub struct Series {
    sorted_stems: Vec<u64>,
    /// Whether most columns are numbered ones, so that any other stands out.
    pub prevail: bool,
}

impl Series {
    pub fn find(header: Option<Cells>) -> Result<Self> {
        let names = header.into_iter().flat_map(Cells::iter);
        let mut series = Self { sorted_stems: Vec::new(), prevail: false };
        for name in names.clone() {
            append(&mut series.sorted_stems, &[stem(name)])?;
        }
        series.sorted_stems.sort_unstable();
        let numbered = names.filter(|name| has_digit(name) && series.length(name) > 1).count();
        series.prevail = numbered * 2 > series.sorted_stems.len();
        Ok(series)
    }

    /// Whether a column lies beside the numbered ones, as `age` or `class_3` does beside pixels.
    pub fn leave_out(&self, name: &[u8]) -> bool {
        let length = self.length(name);
        let is_few = length * 2 < self.sorted_stems.len();
        let is_like_labels = || LABEL_NAMES.iter().any(|known| letters(name).eq(known.bytes()));
        self.prevail && (length == 1 || (is_few && is_like_labels()))
    }

    fn length(&self, name: &[u8]) -> usize {
        let (stems, stem) = (&self.sorted_stems, stem(name));
        stems.partition_point(|&other| other <= stem) - stems.partition_point(|&other| other < stem)
    }
}

/// A hash of the name's letters. A number, even 1e-3, has none.
fn stem(name: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    if !has_digit(name) || decimals::parse(name).is_none() {
        letters(name).for_each(|letter| hasher.write_u8(letter));
    }
    hasher.finish()
}

fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
    let letters = name.iter().filter(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii());
    letters.map(u8::to_ascii_lowercase)
}

pub fn is_named(cell: &[u8], name: &str) -> bool {
    cell.eq_ignore_ascii_case(name.trim().as_bytes())
}

fn is_among(name: &[u8], known: &[&str]) -> bool {
    known.iter().any(|known| is_named(name, known))
}

/// Whether a cell is the usual name of a column of labels, ids or files.
pub fn is_bookkeeping(cell: &[u8]) -> bool {
    let names_samples = (mentions_id(cell) && !has_digit(cell)) || is_file_name(cell);
    is_label_name(cell) || names_samples || (!cell.is_empty() && is_id(0, cell))
}

pub fn is_label_name(name: &[u8]) -> bool {
    is_among(name, &LABEL_NAMES)
}

/// Whether a name is like `tags`, `tag2` or `labels.1`.
pub fn is_tags_name(name: &[u8]) -> bool {
    TAG_WORDS.iter().any(|word| letters(name).eq(word.bytes()))
}

/// Whether a column carries on the tags of the `first`, as `tag2` does those of `tag1`.
pub fn are_more_tags(first: &[u8], name: &[u8]) -> bool {
    is_tags_name(first) && letters(first).eq(letters(name))
}

/// Whether a name ends in a word like `notes` or `Comment`.
pub fn is_notes_name(name: &[u8]) -> bool {
    let word = name.rsplit(|byte| b"_-. ".contains(byte)).next().unwrap_or_default();
    let singular = word.strip_suffix(b"s").or(word.strip_suffix(b"S")).unwrap_or(word);
    is_among(singular, &NOTE_WORDS)
}

/// Whether the header has a gap here, which pandas fills as it reads.
pub fn is_unnamed(name: &[u8]) -> bool {
    name.is_empty() || name.starts_with(b"Unnamed: ")
}

/// Whether a column surely counts or names the samples.
pub fn is_id(column: usize, name: &[u8]) -> bool {
    (column == 0 && name.is_empty())
        || name.starts_with(b"Unnamed: 0")
        || is_among(name, &ROW_NUMBER_NAMES)
        || is_among(name, &ID_NAMES)
}

/// Whether "id" is the first or last word, as in `sample_id`, `PatientID` and `id_code`.
pub fn mentions_id(name: &[u8]) -> bool {
    let is_gap = |byte: &u8| b"_-. ".contains(byte);
    match name {
        [.., before, b'I', b'd' | b'D'] if before.is_ascii_lowercase() => true,
        [.., before, b'i' | b'I', b'd' | b'D'] if is_gap(before) => true,
        [b'i' | b'I', b'd' | b'D', gap, next, ..] => is_gap(gap) && next.is_ascii_alphabetic(),
        _ => is_named(name, "id"),
    }
}

/// Whether a name is like `file`, `image_id` or `img_path`.
pub fn is_file_name(name: &[u8]) -> bool {
    let spells = |word: &str, ending: &str| {
        let is_vague = matches!((word, ending), ("", "" | "name" | "id") | ("f", ""));
        !is_vague && letters(name).eq(word.bytes().chain(ending.bytes()))
    };
    !has_digit(name)
        && FILE_WORDS.iter().any(|word| FILE_ENDINGS.iter().any(|ending| spells(word, ending)))
}

pub fn is_pandas_index(name: &[u8]) -> bool {
    name.is_empty() || name == b"Unnamed: 0"
}

pub fn has_digit(name: &[u8]) -> bool {
    name.iter().any(u8::is_ascii_digit)
}
