//! What all readers share: opening a file, unzipping it, its size limit, and stopping on request.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::error::{ensure, invalid};
use crate::{Error, Result};

/// The most bytes that a data file may hold, after decompression.
pub const MAX_FILE_BYTES: u64 = 16 << 30;

/// No deflate stream expands by more than this.
const MAX_DEFLATE_RATIO: u64 = 1032;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The most that is read between two looks at `keep_going`.
const PIECE_BYTES: usize = 1 << 20;

/// The bytes of a data file, gzipped or not.
pub struct Source<'a> {
    path: PathBuf,
    reader: Box<dyn Read + 'a>,
    keep_going: Box<dyn FnMut() -> bool + 'a>,
    most_bytes: u64,
    bytes_read: u64,
}

impl<'a> Source<'a> {
    /// Opens a file or a pipe.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(Error::io(path))?;
        let metadata = file.metadata().map_err(Error::io(path))?;
        let length = if metadata.is_file() { metadata.len() } else { MAX_FILE_BYTES };
        Self::new(path, file, length)
    }

    /// Reads from memory. Errors call it `name`.
    pub fn from_bytes(name: &str, bytes: &'a [u8]) -> Result<Self> {
        Self::new(Path::new(name), bytes, bytes.len() as u64)
    }

    /// Reads a stream of unknown length. Errors call it `path`.
    pub fn from_reader(path: &Path, reader: impl Read + 'a) -> Result<Self> {
        Self::new(path, reader, MAX_FILE_BYTES)
    }

    /// Makes reading end with [`Error::Interrupted`] once `keep_going` answers false.
    pub fn stop_unless(mut self, keep_going: impl FnMut() -> bool + 'a) -> Self {
        self.keep_going = Box::new(keep_going);
        self
    }

    fn new(path: &Path, mut reader: impl Read + 'a, length: u64) -> Result<Self> {
        let mut magic = Vec::new();
        let peeked = reader.by_ref().take(2).read_to_end(&mut magic);
        peeked.map_err(Error::io(path))?;
        let gzipped = magic == GZIP_MAGIC;
        let reader = Cursor::new(magic).chain(reader);
        let (reader, ratio): (Box<dyn Read>, _) = if gzipped {
            (Box::new(MultiGzDecoder::new(reader)), MAX_DEFLATE_RATIO)
        } else {
            (Box::new(reader), 1)
        };
        let source = Self {
            path: path.to_owned(),
            reader,
            keep_going: Box::new(|| true),
            most_bytes: length.saturating_mul(ratio),
            bytes_read: 0,
        };
        source.named(check_size(length))?;
        Ok(source)
    }

    /// Follows a byte-order mark, if there is one, so that what is read is UTF-8.
    pub(super) fn decoded(mut self) -> Self {
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.utf8_passthru(true).strip_bom(true);
        self.reader = Box::new(decoder.build(self.reader));
        self
    }

    /// An upper bound on the content's length, to check a header's claims before allocating.
    pub(super) fn most_bytes(&self) -> u64 {
        self.most_bytes
    }

    /// Fills `buffer` and returns how many bytes it got, which is fewer only at the end.
    pub(super) fn fill(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            if !(self.keep_going)() {
                return Err(Error::Interrupted);
            }
            let end = buffer.len().min(filled + PIECE_BYTES);
            match self.reader.read(&mut buffer[filled..end]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.read_error(error)),
            }
        }
        self.bytes_read += filled as u64;
        check_size(self.bytes_read)?;
        Ok(filled)
    }

    fn read_error(&self, error: io::Error) -> Error {
        if error.raw_os_error().is_some() {
            Error::io(&self.path)(error)
        } else {
            invalid!("the gzip data is damaged or cut short ({error})")
        }
    }

    /// Puts the file's name in front of a complaint about its content.
    pub(super) fn named<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.in_file(&self.path))
    }
}

pub(super) fn check_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MAX_FILE_BYTES,
        "the content is over the limit of {} GiB. Save larger data as .npy, which is memory-mapped",
        MAX_FILE_BYTES >> 30
    );
    Ok(())
}

/// Makes room for `more` items, without aborting when memory is short.
pub(super) fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    // Doubling may be refused where a smaller step still fits.
    let reserved = items.try_reserve(more);
    let reserved = reserved.or_else(|_| items.try_reserve_exact(more.max(items.len() / 16)));
    reserved.map_err(|_| Error::Memory {
        what: "the data file",
        bytes: more.max(items.len() / 16).saturating_mul(size_of::<T>()),
    })
}

/// `extend_from_slice` that does not abort when memory is short.
pub(super) fn append<T: Copy>(items: &mut Vec<T>, more: &[T]) -> Result<()> {
    reserve(items, more.len())?;
    items.extend_from_slice(more);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn joined_gzip_members_read_as_one() {
        let bytes = [gzip(b"abc"), gzip(b"de")].concat();
        let mut buffer = [0; 8];
        let mut source = Source::from_bytes("a", &bytes).unwrap();
        assert_eq!(source.fill(&mut buffer).unwrap(), 5);
        assert_eq!(&buffer[..5], b"abcde");
    }

    #[test]
    fn decompressed_bytes_count_towards_the_limit() {
        let bytes = gzip(&[0; 100]);
        let mut source = Source::from_bytes("a", &bytes).unwrap();
        source.bytes_read = MAX_FILE_BYTES - 99;
        let error = source.fill(&mut [0; 100]).unwrap_err();
        assert!(error.to_string().contains("limit of 16 GiB"));
    }

    #[test]
    fn reading_stops_on_request() {
        let mut source = Source::from_bytes("a", b"abc").unwrap().stop_unless(|| false);
        assert!(matches!(source.fill(&mut [0]), Err(Error::Interrupted)));
    }
}
