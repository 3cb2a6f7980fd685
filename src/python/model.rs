//! A model that never changes: every change makes a new one, which shares the weights if it can.
//!
//! Python swaps one for the next in a single assignment, so no thread sees half of a change.

use std::path::PathBuf;

use numpy::{IntoPyArray, PyArray1, PyArrayDyn};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use serde_json::json;

use super::arrays::{Answers, Images, NamedArrays, to_dict, to_state};
use super::hooks::interruptibly;
use super::{from_json, to_json};
use crate::Result;
use crate::data::ValueRange;
use crate::error::invalid;
use crate::io::Attachment;
use crate::network::{self, Network};
use crate::plan::{Engine, Predictor};
use crate::train::Optimizer;

#[pyclass(frozen, module = "cnnrs._native")]
pub struct Model(pub Predictor);

type Loaded<'py> = (Model, String, Bound<'py, PyDict>);

impl Model {
    /// Another model on the same threads and instructions.
    pub fn successor(&self, model: network::Model) -> Self {
        Self(Predictor::new(model, self.0.engine().clone()))
    }

    fn changed(&self, change: impl FnOnce(&mut network::Model) -> Result<()>) -> Result<Self> {
        let mut model = self.0.model().clone();
        change(&mut model)?;
        Ok(self.successor(model))
    }

    fn loaded(
        py: Python<'_>,
        (model, attachment): (network::Model, Attachment),
    ) -> PyResult<Loaded<'_>> {
        let model = Self(Predictor::new(model, Engine::default()));
        Ok((model, to_json(&attachment.info), to_dict(py, attachment.arrays)?))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, layers: &str, batch_size: usize, seed: u64) -> Result<Self> {
        let network = Network::new(from_json("the layers", layers)?)?;
        let model = py.detach(|| network::Model::new(network, batch_size, seed))?;
        Ok(Self(Predictor::new(model, Engine::default())))
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Loaded<'_>> {
        Self::loaded(py, py.detach(|| network::Model::load(path))?)
    }

    #[staticmethod]
    fn from_bytes<'py>(py: Python<'py>, content: &[u8]) -> PyResult<Loaded<'py>> {
        Self::loaded(py, py.detach(|| network::Model::from_bytes(content))?)
    }

    fn to_bytes<'py>(
        &self,
        py: Python<'py>,
        info: &str,
        arrays: NamedArrays,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let attachment =
            Attachment { info: from_json("the checkpoint", info)?, arrays: to_state(arrays)? };
        let bytes = py.detach(|| self.0.model().to_bytes(attachment))?;
        PyBytes::new_with(py, bytes.len(), |copy| {
            copy.copy_from_slice(&bytes);
            Ok(())
        })
    }

    /// What never changes in its network.
    fn structure(&self) -> String {
        let network = self.0.model().network();
        let nodes = network.info().iter().enumerate().map(|(layer, node)| {
            let own =
                network.tensors().iter().filter(|tensor| tensor.layer == layer && tensor.learned);
            json!({
                "shape": node.shape.dimensions(),
                "parameters": own.map(|tensor| tensor.count()).sum::<usize>(),
                "operations": node.operations,
            "inputs": node.inputs,
            })
        });
        to_json(&json!({
            "layers": network.layers(),
            "nodes": nodes.collect::<Vec<_>>(),
            "classes": self.0.model().task().labels(),
            "optimizer": Optimizer::suited_to(network),
        }))
    }

    /// What it has been told or has learned, besides its weights.
    fn knowledge(&self) -> String {
        let model = self.0.model();
        to_json(&json!({
            "classes": model.metadata.classes,
            "history": model.metadata.history,
            "target_shape": model.metadata.target_shape,
            "preparation": model.metadata.preparation,
            "batch_size": model.batch_size,
            "frozen": model.metadata.frozen,
            "value_range": model.value_range,
            "file_scale": model.value_range.unwrap_or_else(|| ValueRange::implied_by(&model.input_scaling())).file_scale(),
            "input_pending": model.awaits_fit(),
            "input_scaling": model.input_scaling(),
            "target_scaling": model.target_scaling(),
        }))
    }

    #[getter]
    fn threads(&self) -> usize {
        self.0.engine().threads
    }

    fn with_engine(&self, threads: Option<usize>, simd: Option<&str>, force: &str) -> Result<Self> {
        let mut engine = Engine { force: from_json("force", force)?, ..Engine::default() };
        engine.threads = threads.unwrap_or(engine.threads);
        engine.check()?;
        if let Some(simd) = simd {
            let level = crate::simd::levels().into_iter().find(|(name, _)| *name == simd);
            engine.level = level.ok_or_else(|| invalid!("this CPU has no SIMD level {simd}"))?.1;
        }
        Ok(Self(Predictor::new(self.0.model().clone(), engine)))
    }

    #[pyo3(signature = (*, classes=None, target_shape=None, preparation=None, history=None, batch_size=None, value_range=None))]
    fn with_knowledge(
        &self,
        classes: Option<&str>,
        target_shape: Option<&str>,
        preparation: Option<&str>,
        history: Option<&str>,
        batch_size: Option<usize>,
        value_range: Option<&str>,
    ) -> Result<Self> {
        self.changed(|model| {
            if let Some(classes) = classes {
                model.metadata.classes = from_json("classes", classes)?;
            }
            if let Some(shape) = target_shape {
                model.metadata.target_shape = from_json("target_shape", shape)?;
            }
            if let Some(preparation) = preparation {
                model.metadata.preparation = from_json("preparation", preparation)?;
            }
            if let Some(history) = history {
                model.metadata.history = from_json("history", history)?;
            }
            if let Some(range) = value_range {
                model.value_range = from_json::<Option<ValueRange>>("value_range", range)?;
            }
            model.batch_size = batch_size.unwrap_or(model.batch_size);
            Ok(())
        })
    }

    fn with_frozen(&self, frozen: Vec<usize>) -> Self {
        let mut model = self.0.model().clone();
        model.metadata.frozen = frozen;
        self.successor(model)
    }

    fn with_state(&self, py: Python, arrays: NamedArrays) -> Result<Self> {
        let views: Vec<_> =
            arrays.iter().map(|(name, array)| (name.clone(), array.as_array())).collect();
        py.detach(|| self.changed(|model| model.load_state(&views)))
    }

    fn with_body_of(&self, other: &Self, layers: usize) -> Result<Self> {
        self.changed(|model| model.take_body(other.0.model(), layers))
    }

    fn fitted(&self, py: Python, images: Images, answers: Answers) -> PyResult<Self> {
        let (images, targets) = (images.samples()?, answers.targets()?);
        Ok(py.detach(|| self.changed(|model| model.fit(&images, &targets)))?)
    }

    fn state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        to_dict(py, py.detach(|| self.0.model().state())?)
    }

    fn check_scale(&self, images: Images) -> PyResult<()> {
        Ok(self.0.model().check_scale(&images.samples()?)?)
    }

    fn forward<'py>(
        &self,
        py: Python<'py>,
        images: Images,
        layer: usize,
        check_scale: bool,
    ) -> PyResult<Bound<'py, PyArrayDyn<f32>>> {
        let images = images.samples()?;
        let prediction = interruptibly(py, |watch| {
            if check_scale {
                self.0.model().check_scale(&images)?;
            }
            self.0.run(&images, None, 0..=layer, watch)
        })?;
        Ok(prediction.outputs.into_pyarray(py))
    }

    fn judge<'py>(
        &self,
        py: Python<'py>,
        images: Images,
        answers: Answers,
        entry: usize,
    ) -> PyResult<Judged<'py>> {
        let (images, targets) = (images.samples()?, answers.targets()?);
        let last = self.0.model().network().last();
        let prediction =
            interruptibly(py, |watch| self.0.run(&images, Some(&targets), entry..=last, watch))?;
        Ok((
            prediction.outputs.into_pyarray(py),
            vec![(prediction.loss[0] / prediction.loss[1]) as f32].into_pyarray(py),
        ))
    }

    fn stages(&self, images: usize) -> Result<Vec<String>> {
        self.0.describe(images)
    }
}

/// Outputs and losses.
type Judged<'py> = (Bound<'py, PyArrayDyn<f32>>, Bound<'py, PyArray1<f32>>);
