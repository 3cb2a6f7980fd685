//! IDX files, gzipped or not.
#![no_main]

use cnnrs::data::{Source, read_idx};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Source::from_bytes("fuzz", bytes).and_then(read_idx);
});
