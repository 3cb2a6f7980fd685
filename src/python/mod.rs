//! The `cnnrs._native` extension module: thin bindings, typed in `python/cnnrs/_native.pyi`.
//!
//! Descriptions and settings cross as JSON, and samples as NumPy arrays that are not copied.

mod arrays;
mod errors;
mod hooks;
mod model;
mod network;
mod readers;
mod trainer;

use std::path::PathBuf;

use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::invalid;
use crate::network::Layer;
use crate::plan::Path;
use crate::train::Optimizer;
use crate::{Result, io, plan};

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<network::Network>()?;
    module.add_class::<model::Model>()?;
    module.add_class::<trainer::Trainer>()?;
    module.add_function(wrap_pyfunction!(complete_layer, module)?)?;
    module.add_function(wrap_pyfunction!(check_optimizer, module)?)?;
    module.add_function(wrap_pyfunction!(check_writable, module)?)?;
    module.add_function(wrap_pyfunction!(write_atomically, module)?)?;
    module.add_function(wrap_pyfunction!(simd_levels, module)?)?;
    module.add_function(wrap_pyfunction!(paths, module)?)?;
    module.add_function(wrap_pyfunction!(peak_gflops, module)?)?;
    readers::register(module)
}

/// Parses `what` from JSON. Users never see that text, so errors leave out the position in it.
fn from_json<T: DeserializeOwned>(what: &str, text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        let message = error.to_string();
        invalid!("{what}: {}", message.split(" at line ").next().unwrap_or_default())
    })
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data always serialises")
}

/// A plain variant's name in JSON.
fn name_of(variant: &impl Serialize) -> String {
    to_json(variant).replace('"', "")
}

/// Checks a description, and returns it with every option, in one fixed spelling.
#[pyfunction]
fn complete_layer(what: &str, layer: &str) -> Result<String> {
    from_json::<Layer>(what, layer).map(|layer| to_json(&layer))
}

#[pyfunction]
fn check_optimizer(optimizer: &str) -> Result<()> {
    from_json::<Optimizer>("optimizer", optimizer)?.check()
}

#[pyfunction]
fn check_writable(path: PathBuf) -> Result<()> {
    io::check_writable(&path)
}

#[pyfunction]
fn write_atomically(py: Python, path: PathBuf, content: &[u8]) -> Result<()> {
    py.detach(|| io::write_atomically(&path, content))
}

#[pyfunction]
fn simd_levels() -> Vec<&'static str> {
    crate::simd::levels().into_iter().map(|(name, _)| name).collect()
}

/// The names of the paths that can be forced.
#[pyfunction]
fn paths() -> Vec<String> {
    let paths = <Path as strum::VariantArray>::VARIANTS.iter();
    paths.map(name_of).collect()
}

#[pyfunction]
fn peak_gflops(py: Python) -> f64 {
    py.detach(plan::peak_gflops)
}
