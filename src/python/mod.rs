//! The `cnnrs._native` extension module: thin bindings, typed in `python/cnnrs/_native.pyi`.

mod errors;
mod readers;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    readers::register(module)
}
