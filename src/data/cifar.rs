//! CIFAR-10's binary batches: each record is a label, then the red, green and blue planes.

use ndarray::{Array1, Array4};

use super::source::{Source, append};
use crate::Result;
use crate::error::ensure;

const SIDE: usize = 32;
const PLANE: usize = SIDE * SIDE;
const RECORD: usize = 1 + 3 * PLANE;
const CLASSES: u8 = 10;

/// Reads batches one after another, into (N, 32, 32, 3) images and their labels.
pub fn read_cifar<'a>(
    batches: impl IntoIterator<Item = Result<Source<'a>>>,
) -> Result<(Array4<u8>, Array1<u8>)> {
    let (mut pixels, mut labels) = (Vec::new(), Vec::new());
    for batch in batches {
        let mut batch = batch?;
        let outcome = read_batch(&mut batch, &mut pixels, &mut labels);
        batch.named(outcome)?;
    }
    let images = Array4::from_shape_vec((labels.len(), SIDE, SIDE, 3), pixels);
    Ok((images.expect("each label has an image"), labels.into()))
}

fn read_batch(source: &mut Source, pixels: &mut Vec<u8>, labels: &mut Vec<u8>) -> Result<()> {
    let mut record = [0; RECORD];
    for number in 1_u64.. {
        let length = source.fill(&mut record)?;
        if length == 0 {
            ensure!(number > 1, "it is empty");
            break;
        }
        let (label, planes) = (record[0], &record[1..]);
        ensure!(
            length == RECORD,
            "record {number} has {length} of {RECORD} bytes: it is cut short, or not CIFAR-10"
        );
        ensure!(
            label < CLASSES,
            "record {number} has the label {label}: it is damaged, or not CIFAR-10"
        );
        let image: [[u8; 3]; PLANE] =
            std::array::from_fn(|at| [0, 1, 2].map(|colour| planes[colour * PLANE + at]));
        append(pixels, image.as_flattened())?;
        append(labels, &[label])?;
    }
    Ok(())
}
