//! Delimited text with one sample a line, or with one image file's name a line.
//!
//! The first lines decide the [`layout`]. The file then streams through in [`blocks`], whose
//! [`rows`] are parsed on all cores, so the text is never in memory all at once.

mod blocks;
mod cells;
mod columns;
mod content;
mod decimals;
mod evidence;
mod fault;
mod header;
mod layout;
mod line;
mod names;
mod order;
mod plain;
mod rows;

use rayon::prelude::*;

use self::blocks::{Block, Blocks};
use self::layout::Layout;
use self::rows::Rows;
use super::{Numbers, Source};
use crate::Result;
use crate::error::ensure;

pub use self::blocks::MAX_LINE_BYTES;

/// More threads than this would only wait for the one that reads.
const MAX_THREADS: usize = 8;
const NAME_THE_ENCODING: &str =
    "Save the file as UTF-8, or name its encoding, such as encoding=\"cp1252\"";

/// Which column holds the labels.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum LabelColumn {
    /// The one that the header calls `label`, or one column of zeros and ones for each class.
    #[default]
    Auto,
    /// No labels are wanted.
    None,
    /// The first, not counting row numbers and ids.
    First,
    /// The last, not counting row numbers and ids.
    Last,
    /// By position from 0, not counting pandas's unnamed index column.
    Index(usize),
    /// By its name in the header, in any case.
    Named(String),
}

/// How to read a text file. What is left at its default is worked out from the file.
#[derive(Clone, Debug, Default)]
pub struct TextOptions {
    /// The byte between cells. A space stands for any run of spaces and tabs.
    pub separator: Option<u8>,
    /// Where the labels are.
    pub labels: LabelColumn,
    /// Whether a line of column names comes before the samples.
    pub header: Option<bool>,
    /// The decimal mark, `b'.'` or `b','`.
    pub decimal: Option<u8>,
    /// The name of a column that names image files.
    pub file_column: Option<String>,
    /// Whether the text is known to list image files, perhaps by ids that have no suffix.
    pub lists_files: bool,
    /// The text between tags, if the labels' column holds any number of them, or none. Tags that
    /// lie in several cells of a line are joined with it.
    pub tags: Option<String>,
    /// Endings such as `.png`, by which a column of image files is recognised.
    pub image_suffixes: Vec<String>,
}

/// The content of a text file.
#[derive(Debug, PartialEq)]
pub struct Table {
    /// One row a sample: bytes if every value is one, otherwise `f32`. A list of files has no
    /// columns here.
    pub values: Numbers,
    /// The labels, one a line. Empty if there are none.
    pub labels: String,
    /// The names of the columns that each stand for a class, one a line, in place of `labels`.
    pub classes: String,
    /// For each sample in turn, whether each of those columns is set.
    pub flags: Vec<bool>,
    /// The image files, one a line. Empty if the file holds the values itself.
    pub files: String,
    /// The names of the columns that were left out, such as row numbers, one a line.
    pub ignored: String,
}

/// Reads delimited text.
///
/// ```
/// use cnnrs::data::{Numbers, Source, TextOptions, read_text};
///
/// let source = Source::from_bytes("pets.csv", b"label,p0,p1\ncat,0,255\ndog,9,8\n")?;
/// let table = read_text(source, &TextOptions::default())?;
/// assert_eq!(table.values, Numbers::U8(ndarray::array![[0, 255], [9, 8]].into_dyn()));
/// assert!(table.labels.lines().eq(["cat", "dog"]));
/// # Ok::<(), cnnrs::Error>(())
/// ```
pub fn read_text(source: Source, options: &TextOptions) -> Result<Table> {
    let mut source = source.decoded();
    let table = read_table(Blocks::new(&mut source), options);
    source.named(table)
}

fn read_table(mut blocks: Blocks, options: &TextOptions) -> Result<Table> {
    let head = blocks.head()?;
    let layout = Layout::find(&head, options)?;
    let mut rows = Rows::parse(&head, &layout)?;
    drop(head);
    if !blocks.finished() {
        parse_rest(&mut blocks, &layout, &mut rows)?;
    }
    ensure!(rows.count() > 0, "it has a header but no samples");
    rows.into_table(&layout)
}

fn parse_rest(blocks: &mut Blocks, layout: &Layout, rows: &mut Rows) -> Result<()> {
    let threads = std::thread::available_parallelism().map_or(1, |n| n.get().min(MAX_THREADS));
    // A pool of this call's own, since a forked child inherits none of the global pool's workers.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
    let parse = |block: &Block| Rows::parse(block, layout);
    let mut batch = blocks.batch(threads)?;
    while !batch.is_empty() {
        let mut parsed = Vec::new();
        // This thread reads ahead meanwhile. It alone may ask whether to keep going.
        let next = if let Ok(pool) = &pool {
            pool.in_place_scope(|scope| {
                scope.spawn(|_| batch.par_iter().map(parse).collect_into_vec(&mut parsed));
                blocks.batch(threads)
            })
        } else {
            parsed.extend(batch.iter().map(parse));
            blocks.batch(threads)
        };
        for more in parsed {
            rows.extend(more?)?;
        }
        batch = next?;
    }
    Ok(())
}
