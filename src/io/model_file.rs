//! The model file: safetensors, with everything else under one metadata key.
//!
//! `docs/model-format.md` is the specification.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use ndarray::{ArrayD, ArrayViewD};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::migration::migrate;
use super::write_atomically;
use crate::data::ValueRange;
use crate::error::{ensure, invalid};
use crate::network::{Fit, Layer, Loss, Metadata, Model, Network, State};
use crate::{Error, Result, memory};

/// The format that this version writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 2;
const KEY: &str = "cnnrs";
const ATTACHED: &str = "training/";
const MAX_STEPS: u64 = 1 << 53;

/// What a checkpoint holds beyond its model.
#[derive(Default)]
pub struct Attachment {
    /// Settings and counters; null in a plain model file.
    pub info: Value,
    /// Arrays, such as the optimiser's moments.
    pub arrays: State,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u32,
    checksum: u32,
    /// Kept as text, so that the checksum never depends on how numbers are printed.
    model: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    layers: Vec<Layer>,
    loss: Option<Loss>,
    normalization: Normalization,
    metadata: Metadata,
    batch_size: usize,
    tracked_steps: u64,
    training: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Normalization {
    input_pending: bool,
    target_pending: bool,
    value_range: Option<ValueRange>,
}

fn checksum(description: &RawValue, tensors: &mut [(String, TensorView)]) -> u32 {
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(description.get().as_bytes());
    for (name, tensor) in tensors {
        hasher.update(name.as_bytes());
        tensor.shape().iter().for_each(|&side| hasher.update(&(side as u64).to_le_bytes()));
        hasher.update(tensor.data());
    }
    hasher.finalize()
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    invalid!("not a cnnrs model, or one that is damaged or cut short ({cause})")
}

impl Model {
    /// Writes the model file, replacing any old one atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_atomically(path.as_ref(), &self.to_bytes(Attachment::default())?)
    }

    /// Reads a model file or a checkpoint.
    pub fn load(path: impl AsRef<Path>) -> Result<(Self, Attachment)> {
        let path = path.as_ref();
        let read = || {
            let mut file = std::fs::File::open(path)?;
            let mut bytes = Vec::new();
            file.by_ref().take(9).read_to_end(&mut bytes)?;
            // A header starts here. Without one, a huge file need not be read to be refused.
            if bytes.get(8) == Some(&b'{') {
                file.read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        };
        Self::from_bytes(&read().map_err(Error::io(path))?).map_err(|error| error.in_file(path))
    }

    /// The content of a model file.
    pub fn to_bytes(&self, attachment: Attachment) -> Result<Vec<u8>> {
        let views = attachment.arrays.iter().map(|(name, array)| (name.as_str(), array.view()));
        self.to_bytes_with(attachment.info, views.collect())
    }

    /// The same for an attachment whose arrays lie elsewhere.
    pub(crate) fn to_bytes_with(
        &self,
        info: Value,
        attached: Vec<(&str, ArrayViewD<f32>)>,
    ) -> Result<Vec<u8>> {
        let description = Description {
            layers: self.network().layers().to_vec(),
            loss: Some(match self.loss() {
                Loss::Function => self.default_loss(),
                named => named,
            }),
            normalization: Normalization {
                input_pending: self.awaits_fit(),
                target_pending: self.target_fit == Fit::Pending,
                value_range: self.value_range,
            },
            metadata: self.metadata.clone(),
            batch_size: self.batch_size,
            tracked_steps: self.tracked_steps,
            training: info,
        };
        let state = self.state()?;
        let mut arrays: Vec<_> =
            state.iter().map(|(name, array)| (name.clone(), array.view())).collect();
        for (name, array) in attached {
            arrays.push((format!("{ATTACHED}{name}"), array.reborrow()));
        }
        let mut tensors = Vec::new();
        for (name, array) in &arrays {
            let values = array.as_slice().ok_or_else(|| invalid!("{name} is not contiguous"))?;
            let view =
                TensorView::new(Dtype::F32, array.shape().to_vec(), bytemuck::cast_slice(values));
            tensors.push((name.clone(), view.map_err(damaged)?));
        }
        let model = serde_json::value::to_raw_value(&description).map_err(damaged)?;
        let checksum = checksum(&model, &mut tensors);
        let envelope = Envelope { format: FORMAT_VERSION, checksum, model };
        let metadata = [(KEY.to_owned(), serde_json::to_string(&envelope).map_err(damaged)?)];
        // The library would abort if the file did not fit.
        let bytes = tensors.iter().map(|(_, tensor)| tensor.data().len()).sum();
        memory::check_available(bytes, "the model file")?;
        safetensors::serialize(tensors, Some(HashMap::from(metadata))).map_err(damaged)
    }

    /// Reads the content of a model file. It is only ever parsed, never run.
    pub fn from_bytes(bytes: &[u8]) -> Result<(Self, Attachment)> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
        let text = header.metadata().as_ref().and_then(|metadata| metadata.get(KEY));
        let text = text.ok_or_else(|| damaged("it has no cnnrs metadata"))?;
        let Version { format } = serde_json::from_str(text).map_err(damaged)?;
        ensure!(
            format <= FORMAT_VERSION,
            "the model has format version {format}, newer than the {FORMAT_VERSION} that this \
             cnnrs reads. Upgrade cnnrs"
        );
        let envelope: Envelope = serde_json::from_str(text).map_err(damaged)?;
        let mut tensors = SafeTensors::deserialize(bytes).map_err(damaged)?.tensors();
        if format == 0 || envelope.checksum != checksum(&envelope.model, &mut tensors) {
            return Err(damaged("its checksum does not match"));
        }
        let mut fields = serde_json::from_str(envelope.model.get()).map_err(damaged)?;
        migrate(format, &mut fields);
        let description = Description::deserialize(Value::Object(fields)).map_err(damaged)?;

        let (mut state, mut attached) = (State::new(), State::new());
        for (name, tensor) in tensors {
            if tensor.dtype() != Dtype::F32 {
                return Err(damaged(format!("{name} is not float32")));
            }
            let mut values = memory::zeros::<f32>(tensor.data().len() / 4, "the weights")?;
            bytemuck::cast_slice_mut(&mut values).copy_from_slice(tensor.data());
            let array = ArrayD::from_shape_vec(tensor.shape(), values).map_err(damaged)?;
            match name.strip_prefix(ATTACHED) {
                Some(name) => attached.push((name.to_owned(), array)),
                None => state.push((name, array)),
            }
        }
        let model = Self::described(&description, &state)?;
        Ok((model, Attachment { info: description.training, arrays: attached }))
    }

    fn described(description: &Description, state: &State) -> Result<Self> {
        let network = Network::new(description.layers.clone())?;
        // Before any allocation, so that a small file cannot ask for a huge network.
        let needed: usize = network.tensors().iter().map(|tensor| tensor.count()).sum();
        if needed > state.iter().map(|(_, array)| array.len()).sum() {
            return Err(damaged("it has fewer weights than its layers need"));
        }
        let loss = description
            .loss
            .filter(|&loss| loss != Loss::Function)
            .unwrap_or(network.default_loss());
        let labels = description.metadata.classes.len();
        if labels > 0 && network.task(loss)?.labels() != Some(labels) {
            return Err(damaged("its classes do not match its outputs"));
        }
        if description.batch_size == 0 || description.tracked_steps > MAX_STEPS {
            return Err(damaged("its batch size or its count of steps is impossible"));
        }
        let mut model = Self::new(network, description.batch_size, 0)?;
        model.set_loss(loss)?;
        let views: Vec<_> =
            state.iter().map(|(name, array)| (name.clone(), array.view())).collect();
        model.load_state(&views)?;
        let Normalization { input_pending, target_pending, value_range } =
            description.normalization;
        if input_pending {
            model.input_fit = Fit::Pending;
        }
        if target_pending {
            model.target_fit = Fit::Pending;
        }
        model.value_range = value_range;
        model.metadata = description.metadata.clone();
        model.tracked_steps = description.tracked_steps;
        Ok(model)
    }
}

#[cfg(target_endian = "big")]
compile_error!("model files are little-endian, and floats are copied to them as they are");
