//! Bindings for the readers of data files.

use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use ndarray::ArrayViewMut3;
use numpy::{IntoPyArray, PyReadwriteArray4};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use super::hooks::interruptibly;
use crate::data::{self, LabelColumn, Numbers, Source, TextOptions};
use crate::plan::Watch;

type Object<'py> = Bound<'py, PyAny>;

/// Opens a file whose reading Ctrl-C can stop.
fn open<'a>(path: &Path, watch: &'a Watch) -> crate::Result<Source<'a>> {
    Ok(Source::open(path)?.stop_unless(|| {
        watch.tick();
        watch.result().is_ok()
    }))
}

fn to_array(py: Python, numbers: Numbers) -> Object {
    match numbers {
        Numbers::U8(array) => array.into_pyarray(py).into_any(),
        Numbers::I8(array) => array.into_pyarray(py).into_any(),
        Numbers::I16(array) => array.into_pyarray(py).into_any(),
        Numbers::I32(array) => array.into_pyarray(py).into_any(),
        Numbers::F32(array) => array.into_pyarray(py).into_any(),
        Numbers::F64(array) => array.into_pyarray(py).into_any(),
    }
}

/// Unlike the usual conversion, this raises when memory is short.
fn to_string<'py>(py: Python<'py>, text: &str) -> PyResult<Bound<'py, PyString>> {
    let bytes = PyBytes::new_with(py, text.len(), |bytes| {
        bytes.copy_from_slice(text.as_bytes());
        Ok(())
    })?;
    PyString::from_encoded_object(&bytes, None, None)
}

#[derive(FromPyObject)]
enum LabelIndex {
    Number(isize),
    Name(String),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    separator: Option<u8>,
    label_index: Option<LabelIndex>,
    header: Option<bool>,
    decimal: Option<u8>,
    file_column: Option<String>,
    lists_files: bool,
    tags: Option<String>,
    image_suffixes: Vec<String>,
}

impl From<Options> for TextOptions {
    fn from(options: Options) -> Self {
        let labels = match options.label_index {
            None => LabelColumn::Auto,
            Some(LabelIndex::Number(number)) => {
                usize::try_from(number).map_or(LabelColumn::None, LabelColumn::Index)
            }
            Some(LabelIndex::Name(name)) => match name.as_str() {
                "first" => LabelColumn::First,
                "last" => LabelColumn::Last,
                _ => LabelColumn::Named(name),
            },
        };
        Self {
            separator: options.separator,
            labels,
            header: options.header,
            decimal: options.decimal,
            file_column: options.file_column,
            lists_files: options.lists_files,
            tags: options.tags,
            image_suffixes: options.image_suffixes,
        }
    }
}

/// The bytes that a Python function gives, call by call. If it raises, they end there.
struct Pieces {
    next: Py<PyAny>,
    piece: Cursor<Vec<u8>>,
    error: Option<PyErr>,
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 && self.error.is_none() {
            match Python::attach(|py| self.next.call0(py)?.extract(py)) {
                Ok(piece) => self.piece = Cursor::new(piece),
                Err(error) => self.error = Some(error),
            }
        }
        self.piece.read(buffer)
    }
}

/// Returns the values, the classes' flags, and the labels, classes, files and ignored columns.
/// `recoded` gives the file as UTF-8, in pieces, if Python is to decode it.
#[pyfunction]
fn read_text(
    py: Python,
    path: PathBuf,
    options: Options,
    recoded: Option<Py<PyAny>>,
) -> PyResult<(Object, Object, [Bound<PyString>; 4])> {
    let options = options.into();
    let mut pieces = recoded.map(|next| Pieces { next, piece: Cursor::default(), error: None });
    let table = interruptibly(py, |watch| match &mut pieces {
        // The Python function itself notices Ctrl-C.
        Some(pieces) => data::read_text(Source::from_reader(&path, pieces)?, &options),
        None => data::read_text(open(&path, watch)?, &options),
    });
    if let Some(error) = pieces.and_then(|pieces| pieces.error) {
        return Err(error);
    }
    let table = table?;
    let texts = [
        to_string(py, &table.labels)?,
        to_string(py, &table.classes)?,
        to_string(py, &table.files)?,
        to_string(py, &table.ignored)?,
    ];
    Ok((to_array(py, table.values), table.flags.into_pyarray(py).into_any(), texts))
}

#[pyfunction]
fn read_idx(py: Python, path: PathBuf) -> PyResult<Object> {
    let numbers = interruptibly(py, |watch| data::read_idx(open(&path, watch)?))?;
    Ok(to_array(py, numbers))
}

#[pyfunction]
fn read_cifar(py: Python, paths: Vec<PathBuf>) -> PyResult<(Object, Object)> {
    let (images, labels) =
        interruptibly(py, |watch| data::read_cifar(paths.iter().map(|path| open(path, watch))))?;
    let (images, labels) = (images.into_pyarray(py), labels.into_pyarray(py));
    Ok((images.into_any(), labels.into_any()))
}

#[pyfunction]
fn read_plain_png(py: Python, path: PathBuf) -> Option<Object> {
    let image = py.detach(|| data::read_plain_png(&path, None))?;
    Some(image.into_pyarray(py).into_any())
}

/// Fills in the images whose files already have the right shape, and says which those are.
#[pyfunction]
fn read_plain_pngs(
    py: Python,
    paths: Vec<PathBuf>,
    mut images: PyReadwriteArray4<u8>,
) -> Vec<bool> {
    let mut images = images.as_array_mut();
    let fill = |(path, mut image): (&PathBuf, ArrayViewMut3<u8>)| {
        let decoded = data::read_plain_png(path, Some(image.dim().into()));
        decoded.map(|decoded| image.assign(&decoded)).is_some()
    };
    py.detach(|| paths.iter().zip(images.outer_iter_mut()).map(fill).collect())
}

#[pyfunction]
fn are_fractions(low: f32, high: f32) -> bool {
    data::ValueRange::are_fractions(low, high)
}

/// Unlike Python's count, this honours a container's CPU quota.
#[pyfunction]
fn available_threads() -> usize {
    crate::plan::Engine::default().threads
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_FILE_BYTES", data::MAX_FILE_BYTES)?;
    module.add_function(wrap_pyfunction!(read_text, module)?)?;
    module.add_function(wrap_pyfunction!(read_plain_png, module)?)?;
    module.add_function(wrap_pyfunction!(read_plain_pngs, module)?)?;
    module.add_function(wrap_pyfunction!(are_fractions, module)?)?;
    module.add_function(wrap_pyfunction!(available_threads, module)?)?;
    module.add_function(wrap_pyfunction!(read_idx, module)?)?;
    module.add_function(wrap_pyfunction!(read_cifar, module)?)
}
