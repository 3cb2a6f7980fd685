//! NumPy arrays as the crate's samples, targets and state.

use ndarray::ArrayD;
use numpy::prelude::*;
use numpy::{PyArray4, PyReadonlyArray1, PyReadonlyArray4, PyReadonlyArrayDyn};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::Result;
use crate::data::{Samples, Targets};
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
        }
    };
}
pixel_arrays!(F32 f32, U8 u8, F64 f64, U16 u16, I64 i64, I16 i16, I32 i32, I8 i8, U32 u32, U64 u64);

/// An array of images, and the rows of it to use.
#[derive(FromPyObject)]
pub struct Images<'py>(Pixels<'py>, Option<PyReadonlyArray1<'py, usize>>);

impl Images<'_> {
    pub fn samples(&self) -> PyResult<Samples<'_>> {
        Ok(match &self.1 {
            Some(rows) => self.0.samples().select(rows.as_slice()?)?,
            None => self.0.samples(),
        })
    }
}

/// Class numbers, or masks or values shaped like the network's output.
#[derive(FromPyObject)]
pub enum TargetArray<'py> {
    Classes(PyReadonlyArray1<'py, u32>),
    Maps(Pixels<'py>),
}

impl TargetArray<'_> {
    pub fn targets(&self, model: &Model) -> PyResult<Targets<'_>> {
        Ok(match (self, model.task()) {
            (Self::Classes(classes), _) => Targets::Classes(classes.as_slice()?),
            (Self::Maps(masks), Task::Masks(_)) => Targets::Masks(masks.samples()),
            (Self::Maps(values), _) => Targets::Values(values.samples()),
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
