//! A model that never changes: every change makes a new one, which shares the weights if it can.
//!
//! Python swaps one for the next in a single assignment, so no thread sees half of a change.

use std::path::PathBuf;

use numpy::{IntoPyArray, PyArrayDyn};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use super::arrays::{Images, NamedArrays, TargetArray, to_dict};
use super::hooks::interruptibly;
use super::network::Network;
use super::{from_json, name_of, to_json};
use crate::Result;
use crate::data::{Scaling, ValueRange};
use crate::error::invalid;
use crate::io::Attachment;
use crate::network::{self, Loss};
use crate::plan::{Engine, Predictor};

#[pyclass(frozen, module = "cnnrs._native")]
pub struct Model(pub Predictor);

/// A model, its metadata, and a checkpoint's settings and arrays.
type Loaded<'py> = (Model, String, String, Bound<'py, PyDict>);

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

    /// The bytes of a model file, or of a checkpoint with this `info` and these `arrays`.
    fn content(
        &self,
        py: Python,
        metadata: &str,
        info: &str,
        arrays: &NamedArrays,
    ) -> Result<Vec<u8>> {
        let (mut model, info) = (self.0.model().clone(), from_json("the checkpoint", info)?);
        model.metadata = from_json("the model", metadata)?;
        let views = arrays.iter().map(|(name, array)| (name.as_str(), array.as_array())).collect();
        py.detach(|| model.to_bytes_with(info, views))
    }

    fn loaded(
        py: Python<'_>,
        (mut model, attachment): (network::Model, Attachment),
    ) -> PyResult<Loaded<'_>> {
        let metadata = to_json(&std::mem::take(&mut model.metadata));
        let model = Self(Predictor::new(model, Engine::default()));
        Ok((model, metadata, to_json(&attachment.info), to_dict(py, attachment.arrays)?))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, layers: &str, batch_size: usize, seed: u64) -> Result<Self> {
        let network = network::Network::new(from_json("the layers", layers)?)?;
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
        metadata: &str,
        info: &str,
        arrays: NamedArrays,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let bytes = self.content(py, metadata, info, &arrays)?;
        PyBytes::new_with(py, bytes.len(), |copy| {
            copy.copy_from_slice(&bytes);
            Ok(())
        })
    }

    fn save(
        &self,
        py: Python,
        path: PathBuf,
        metadata: &str,
        info: &str,
        arrays: NamedArrays,
    ) -> Result<()> {
        let bytes = self.content(py, metadata, info, &arrays)?;
        py.detach(|| crate::io::write_atomically(&path, &bytes))
    }

    #[getter]
    fn network(&self) -> Network {
        Network(self.0.model().network().clone())
    }

    /// The task's name, its classes or tags, and whether the outputs come from a softmax.
    #[getter]
    fn task(&self) -> (&'static str, usize, bool) {
        let (task, network) = (self.0.model().task(), self.0.model().network());
        (task.into(), task.labels().unwrap_or(0), network.default_loss() == Loss::CrossEntropy)
    }

    #[getter]
    fn loss(&self) -> String {
        name_of(&self.0.model().loss())
    }

    #[getter]
    fn batch_size(&self) -> usize {
        self.0.model().batch_size
    }

    #[getter]
    fn awaits_fit(&self) -> bool {
        self.0.model().awaits_fit()
    }

    #[getter]
    fn input_scaling(&self) -> (Vec<f32>, Vec<f32>) {
        let Scaling { mean, std } = self.0.model().input_scaling();
        (mean, std)
    }

    /// The mean and deviation of one image, if it normalises each by its own.
    fn own_scaling(&self, py: Python, image: Images) -> PyResult<Option<(Vec<f32>, Vec<f32>)>> {
        let (image, own) = (image.samples()?, self.0.model().own_statistics());
        let own = own.filter(|_| image.len() * image.values() > 0);
        let scaling = py.detach(|| own.map(|own| Scaling::of_image(&image, 0, own)));
        Ok(scaling.map(|Scaling { mean, std }| (mean, std)))
    }

    #[getter]
    fn target_scaling(&self) -> (Vec<f32>, Vec<f32>) {
        let Scaling { mean, std } = self.0.model().target_scaling();
        (mean, std)
    }

    #[getter]
    fn value_range(&self) -> String {
        to_json(&self.0.model().value_range)
    }

    /// How image files are brought to the scale of its images.
    #[getter]
    fn file_scale(&self) -> String {
        let model = self.0.model();
        to_json(
            &model
                .value_range
                .unwrap_or_else(|| ValueRange::implied_by(&model.input_scaling()))
                .file_scale(),
        )
    }

    #[getter]
    fn threads(&self) -> usize {
        self.0.engine().threads
    }

    fn with_engine(
        &self,
        threads: Option<usize>,
        simd: Option<&str>,
        force: &str,
        profile: bool,
    ) -> Result<Self> {
        let mut engine = Engine {
            force: from_json("force", force)?,
            profile: profile.then(Default::default),
            ..Engine::default()
        };
        engine.threads = threads.unwrap_or(engine.threads);
        engine.check()?;
        if let Some(simd) = simd {
            let level = crate::simd::levels().into_iter().find(|(name, _)| *name == simd);
            engine.level = level.ok_or_else(|| invalid!("this CPU has no SIMD level {simd}"))?.1;
        }
        Ok(Self(Predictor::new(self.0.model().clone(), engine)))
    }

    fn with_loss(&self, name: Option<&str>) -> Result<Self> {
        let named = name.map(|name| from_json("loss", &to_json(&name))).transpose()?;
        self.changed(|model| model.set_loss(named.unwrap_or(model.default_loss())))
    }

    fn with_batch_size(&self, size: usize) -> Self {
        let mut model = self.0.model().clone();
        model.batch_size = size;
        self.successor(model)
    }

    fn with_value_range(&self, range: &str) -> Result<Self> {
        self.changed(|model| from_json("value_range", range).map(|range| model.value_range = range))
    }

    fn with_state(&self, py: Python, arrays: NamedArrays) -> Result<Self> {
        let views: Vec<_> =
            arrays.iter().map(|(name, array)| (name.clone(), array.as_array())).collect();
        py.detach(|| self.changed(|model| model.load_state(&views)))
    }

    fn with_body_of(&self, other: &Self, layers: usize) -> Result<Self> {
        self.changed(|model| model.take_body(other.0.model(), layers))
    }

    fn fitted(&self, py: Python, images: Images, targets: TargetArray) -> PyResult<Self> {
        let (images, targets) = (images.samples()?, targets.targets(self.0.model())?);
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
        entry: usize,
        layer: usize,
        check_scale: bool,
    ) -> PyResult<Bound<'py, PyArrayDyn<f32>>> {
        let images = images.samples()?;
        let prediction = interruptibly(py, |watch| {
            if check_scale {
                self.0.model().check_scale(&images)?;
            }
            self.0.run(&images, None, entry..=layer, watch)
        })?;
        Ok(prediction.outputs.into_pyarray(py))
    }

    /// The outputs, the total loss and the total weight.
    fn evaluate<'py>(
        &self,
        py: Python<'py>,
        images: Images,
        targets: TargetArray,
        entry: usize,
    ) -> PyResult<(Bound<'py, PyArrayDyn<f32>>, f64, f64)> {
        let (images, targets) = (images.samples()?, targets.targets(self.0.model())?);
        let last = self.0.model().network().last();
        let prediction =
            interruptibly(py, |watch| self.0.run(&images, Some(&targets), entry..=last, watch))?;
        Ok((prediction.outputs.into_pyarray(py), prediction.loss[0], prediction.loss[1]))
    }

    fn stages(&self, images: usize) -> Result<Vec<String>> {
        self.0.describe(images)
    }

    /// Each step's seconds since the last call, if the engine keeps a profile.
    fn take_profile(&self) -> Vec<(String, f64)> {
        let times = self.0.engine().profile.iter().flat_map(|profile| profile.take());
        times.map(|(label, time)| (label, time.as_secs_f64())).collect()
    }
}
