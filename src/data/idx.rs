//! The IDX format of MNIST: two zero bytes, a type, a rank, the sizes, then big-endian values.

use bytemuck::Pod;
use ndarray::ArrayD;

use super::source::{Source, check_size, reserve};
use crate::Result;
use crate::error::{ensure, invalid};

const MAX_RANK: u8 = 4;
const VALUES_AT_A_TIME: usize = 1 << 18;

/// An array of the type that its file gave it.
#[derive(Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Numbers {
    U8(ArrayD<u8>),
    I8(ArrayD<i8>),
    I16(ArrayD<i16>),
    I32(ArrayD<i32>),
    F32(ArrayD<f32>),
    F64(ArrayD<f64>),
}

/// Reads an IDX file of images or labels.
///
/// ```
/// use cnnrs::data::{Numbers, Source, read_idx};
///
/// let labels = read_idx(Source::from_bytes("labels", &[0, 0, 8, 1, 0, 0, 0, 2, 7, 3])?)?;
/// assert_eq!(labels, Numbers::U8(ndarray::array![7, 3].into_dyn()));
/// # Ok::<(), cnnrs::Error>(())
/// ```
pub fn read_idx(mut source: Source) -> Result<Numbers> {
    let numbers = read_numbers(&mut source);
    source.named(numbers)
}

fn read_numbers(source: &mut Source) -> Result<Numbers> {
    let [0, 0, kind, rank] = read_word(source)? else {
        return Err(invalid!("this is not an IDX file"));
    };
    ensure!(
        (1..=MAX_RANK).contains(&rank),
        "the IDX header gives {rank} dimensions, and 1 to {MAX_RANK} can be read"
    );
    let shape = (0..rank)
        .map(|_| Ok(u32::from_be_bytes(read_word(source)?) as usize))
        .collect::<Result<Vec<_>>>()?;
    Ok(match kind {
        0x08 => Numbers::U8(read_array(source, &shape)?),
        0x09 => Numbers::I8(read_array(source, &shape)?),
        0x0b => Numbers::I16(read_array(source, &shape)?),
        0x0c => Numbers::I32(read_array(source, &shape)?),
        0x0d => Numbers::F32(read_array(source, &shape)?),
        0x0e => Numbers::F64(read_array(source, &shape)?),
        _ => return Err(invalid!("the IDX header has the unknown type {kind:#04x}")),
    })
}

fn read_word(source: &mut Source) -> Result<[u8; 4]> {
    let mut word = [0; 4];
    ensure!(source.fill(&mut word)? == 4, "the IDX header is cut short");
    Ok(word)
}

fn read_array<T: Pod>(source: &mut Source, shape: &[usize]) -> Result<ArrayD<T>> {
    ensure!(!shape.contains(&0), "it is empty: its shape is {shape:?}");
    let count = shape.iter().fold(1, |n: usize, &m| n.saturating_mul(m));
    let bytes = count.saturating_mul(size_of::<T>()) as u64;
    check_size(bytes)?;
    let cut_short = format!("it is cut short: its header promises {shape:?} values");
    ensure!(bytes <= source.most_bytes(), "{cut_short}");

    let mut values = Vec::new();
    reserve(&mut values, count)?;
    while values.len() < count {
        let start = values.len();
        values.resize(count.min(start + VALUES_AT_A_TIME), T::zeroed());
        let piece: &mut [u8] = bytemuck::cast_slice_mut(&mut values[start..]);
        ensure!(source.fill(piece)? == piece.len(), "{cut_short}");
        if cfg!(target_endian = "little") {
            let each = piece.chunks_exact_mut(size_of::<T>());
            each.for_each(<[u8]>::reverse);
        }
    }
    // Reading to the end also makes gzip verify its checksum.
    ensure!(
        source.fill(&mut [0])? == 0,
        "it holds more than the {shape:?} values that its header promises"
    );
    Ok(ArrayD::from_shape_vec(shape, values).expect("the count is the shape's product"))
}
