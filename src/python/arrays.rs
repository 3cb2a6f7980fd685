//! NumPy arrays as the crate's samples, targets and state.

use ndarray::{ArrayD, Axis};
use numpy::prelude::*;
use numpy::{PyArray4, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray4, PyReadonlyArrayDyn};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::Result;
use crate::data::{Corner, Image, Patches, Samples, Scaling, Targets};
use crate::error::ensure;
use crate::memory::zeros;
use crate::network::{Model, State, Task};

macro_rules! pixel_arrays {
    ($($variant:ident $type:ty),*) => {
        /// A four-dimensional array of any type that the engine reads.
        pub enum Pixels<'py> {
            $($variant(PyReadonlyArray4<'py, $type>)),*
        }

        impl<'py> FromPyObject<'_, 'py> for Pixels<'py> {
            type Error = PyErr;

            fn extract(array: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
                $(if let Ok(array) = array.cast::<PyArray4<$type>>() {
                    return Ok(Self::$variant(array.try_readonly()?));
                })*
                Err(PyTypeError::new_err("expected a four-dimensional array of numbers"))
            }
        }

        impl Pixels<'_> {
            fn samples(&self) -> Samples<'_> {
                match self {
                    $(Self::$variant(array) => Samples::new(array.as_array())),*
                }
            }

            fn lone_image(&self, scaling: Option<Scaling>) -> Result<Image<'_>> {
                match self {
                    $(Self::$variant(array) => {
                        ensure!(array.shape()[0] == 1, "patches are cut from one image at a time");
                        Image::new(array.as_array().index_axis_move(Axis(0), 0), scaling)
                    })*
                }
            }
        }
    };
}
pixel_arrays!(F32 f32, U8 u8, F64 f64, U16 u16, I64 i64, I16 i16, I32 i32, I8 i8, U32 u32, U64 u64);

/// An image as a stack of one, and any mean and deviation for its values.
type Whole<'py> = (Pixels<'py>, Option<(Vec<f32>, Vec<f32>)>);

/// Images; each patch's image, top and left; the patches' size; and any value for the outside.
#[derive(FromPyObject)]
pub struct Cut<'py>(Vec<Whole<'py>>, PyReadonlyArray2<'py, isize>, [usize; 2], Option<f32>);

impl Cut<'_> {
    fn samples(&self) -> Result<Samples<'_>> {
        let Self(images, corners, size, outside) = self;
        let images = images.iter().map(|(pixels, scaling)| {
            pixels.lone_image(scaling.clone().map(|(mean, std)| Scaling { mean, std }))
        });
        ensure!(corners.shape()[1] == 3, "a corner is an image, a top and a left");
        let corners = (corners.as_array().outer_iter())
            .map(|row| Corner { image: row[0] as usize, top: row[1], left: row[2] })
            .collect();
        Patches::new(images.collect::<Result<_>>()?, corners, *size, *outside).map(Samples::patches)
    }
}

/// An array of images with the rows of it to use, or patches.
pub enum Images<'py> {
    Stack(Pixels<'py>, Option<PyReadonlyArray1<'py, usize>>),
    Patches(Cut<'py>),
}

impl<'py> FromPyObject<'_, 'py> for Images<'py> {
    type Error = PyErr;

    fn extract(tuple: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match tuple.len()? {
            2 => tuple.extract().map(|(pixels, rows)| Self::Stack(pixels, rows)),
            _ => tuple.extract().map(Self::Patches),
        }
    }
}

impl Images<'_> {
    pub fn samples(&self) -> PyResult<Samples<'_>> {
        Ok(match self {
            Self::Stack(pixels, Some(rows)) => pixels.samples().select(rows.as_slice()?)?,
            Self::Stack(pixels, None) => pixels.samples(),
            Self::Patches(cut) => cut.samples()?,
        })
    }
}

/// Class numbers, or masks or values shaped like the network's output.
#[derive(FromPyObject)]
pub enum TargetArray<'py> {
    Classes(PyReadonlyArray1<'py, u32>),
    Maps(Pixels<'py>),
    Patches(Cut<'py>),
}

impl TargetArray<'_> {
    pub fn targets(&self, model: &Model) -> PyResult<Targets<'_>> {
        let maps = match self {
            Self::Classes(classes) => return Ok(Targets::Classes(classes.as_slice()?)),
            Self::Maps(pixels) => pixels.samples(),
            Self::Patches(cut) => cut.samples()?,
        };
        Ok(match model.task() {
            Task::Masks(_) => Targets::Masks(maps),
            _ => Targets::Values(maps),
        })
    }
}

/// The items of a state dictionary.
pub type NamedArrays<'py> = Vec<(String, PyReadonlyArrayDyn<'py, f32>)>;

pub fn to_state(arrays: NamedArrays) -> Result<State> {
    let copy = |(name, array): (String, PyReadonlyArrayDyn<f32>)| {
        let values = zeros(array.len(), "a copy of the weights")?;
        let mut copy = ArrayD::from_shape_vec(array.shape(), values).expect("as many values");
        copy.assign(&array.as_array());
        Ok((name, copy))
    };
    arrays.into_iter().map(copy).collect()
}

pub fn to_dict(py: Python<'_>, state: State) -> PyResult<Bound<'_, PyDict>> {
    let dict = PyDict::new(py);
    for (name, array) in state {
        dict.set_item(name, array.into_pyarray(py))?;
    }
    Ok(dict)
}
