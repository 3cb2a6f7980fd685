//! CIFAR-10 batches, gzipped or not.
#![no_main]

use cnnrs::data::{Source, read_cifar};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok((images, labels)) = read_cifar([Source::from_bytes("fuzz", bytes)]) {
        assert_eq!(images.shape(), [labels.len(), 32, 32, 3]);
        assert!(labels.iter().all(|&label| label < 10));
    }
});
