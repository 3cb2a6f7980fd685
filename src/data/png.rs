//! A short cut for plain PNGs: upright, opaque, 8-bit grey or RGB.
//!
//! Pillow spends far longer in Python on a small image than on decoding it, and holds the GIL
//! meanwhile. PNG is lossless, so these files come out the same either way.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use ndarray::Array3;
use png::{BitDepth, ColorType, Decoder, Info};

use super::source::reserve;

/// Larger images take too long to decode without looking for Ctrl-C.
const MAX_BYTES: usize = 16 << 20;

/// Decodes a plain PNG to (height, width, channels), if it has the `wanted` shape or none is
/// given. Any other file, a damaged one included, gives `None`.
pub fn read_plain_png(path: &Path, wanted: Option<[usize; 3]>) -> Option<Array3<u8>> {
    let file = BufReader::new(File::open(path).ok()?);
    let mut reader = Decoder::new(file).read_info().ok()?;
    let shape = plain_shape(reader.info()).filter(|&shape| wanted.unwrap_or(shape) == shape)?;
    let length = reader.output_buffer_size().filter(|&length| length <= MAX_BYTES)?;
    let mut pixels = Vec::new();
    reserve(&mut pixels, length).ok()?;
    pixels.resize(length, 0);
    reader.next_frame(&mut pixels).ok()?;
    // A rotation may also be recorded after the pixels.
    reader.finish().ok()?;
    Array3::from_shape_vec(plain_shape(reader.info()).and(Some(shape))?, pixels).ok()
}

fn plain_shape(info: &Info) -> Option<[usize; 3]> {
    let channels = match info.color_type {
        ColorType::Grayscale => 1,
        ColorType::Rgb => 3,
        _ => return None,
    };
    let mut keywords = (info.uncompressed_latin1_text.iter().map(|text| &text.keyword))
        .chain(info.compressed_latin1_text.iter().map(|text| &text.keyword))
        .chain(info.utf8_text.iter().map(|text| &text.keyword));
    let is_plain = info.bit_depth == BitDepth::Eight
        && info.trns.is_none()
        && info.animation_control.is_none()
        && info.exif_metadata.is_none()
        && !keywords.any(|keyword| keyword.contains("exif") || keyword.contains("xmp"));
    is_plain.then_some([info.height as usize, info.width as usize, channels])
}
