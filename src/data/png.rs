//! A short cut for the PNGs that need no preparing.
//!
//! Pillow spends far longer in Python on a small image than on decoding it, and holds the GIL
//! meanwhile. PNG is lossless, so these files come out the same either way.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use png::{BitDepth, ColorType, Decoder, Info};

/// Decodes an upright, opaque, 8-bit PNG of exactly `shape` (height, width, channels) into
/// `pixels`. Any other file, a damaged one included, gives `None`.
pub fn read_plain_png(path: &Path, shape: [usize; 3], pixels: &mut [u8]) -> Option<()> {
    let file = BufReader::new(File::open(path).ok()?);
    let mut reader = Decoder::new(file).read_info().ok()?;
    is_plain(reader.info(), shape).then_some(())?;
    reader.next_frame(pixels).ok()?;
    // A rotation may also be recorded after the pixels.
    reader.finish().ok()?;
    is_plain(reader.info(), shape).then_some(())
}

fn is_plain(info: &Info, shape: [usize; 3]) -> bool {
    let channels = match info.color_type {
        ColorType::Grayscale => 1,
        ColorType::Rgb => 3,
        _ => return false,
    };
    let mut keywords = (info.uncompressed_latin1_text.iter().map(|text| &text.keyword))
        .chain(info.compressed_latin1_text.iter().map(|text| &text.keyword))
        .chain(info.utf8_text.iter().map(|text| &text.keyword));
    [info.height as usize, info.width as usize, channels] == shape
        && info.bit_depth == BitDepth::Eight
        && info.trns.is_none()
        && info.animation_control.is_none()
        && info.exif_metadata.is_none()
        && !keywords.any(|keyword| keyword.contains("exif") || keyword.contains("xmp"))
}
