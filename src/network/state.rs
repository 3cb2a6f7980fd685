//! A model's weights as named arrays in PyTorch's layouts.

use ndarray::{Array1, ArrayD, ArrayViewD};

use super::{Fit, Model, Task};
use crate::Result;
use crate::data::Scaling;
use crate::error::{ensure, invalid};

/// Named arrays, in the order of the layers.
pub type State = Vec<(String, ArrayD<f32>)>;

/// The prefixes of the input's and the targets' `.mean` and `.std`.
const SCALINGS: [&str; 2] = ["0", "target"];

/// Loaded statistics are taken to have a long history behind them.
const SETTLED: u64 = 1 << 30;

impl Model {
    /// Copies out the weights, the running statistics and the fitted scalings.
    pub fn state(&self) -> Result<State> {
        let scaling = |prefix: &str, fit: &Fit| match fit {
            Fit::Fitted(Scaling { mean, std }) => [("mean", mean), ("std", std)]
                .map(|(key, values)| {
                    (format!("{prefix}.{key}"), Array1::from(values.clone()).into_dyn())
                })
                .to_vec(),
            _ => Vec::new(),
        };
        let mut state = scaling(SCALINGS[0], &self.input_fit);
        for tensor in self.network().tensors() {
            state.push((tensor.name.clone(), tensor.read(self.parameters().values())?));
        }
        state.extend(scaling(SCALINGS[1], &self.target_fit));
        Ok(state)
    }

    /// Replaces every tensor, or on an error none.
    ///
    /// A scaling that is neither given nor fitted will never be fitted: that would change what
    /// the loaded weights see.
    pub fn load_state(&mut self, state: &[(String, ArrayViewD<f32>)]) -> Result<()> {
        let network = self.network().clone();
        let mut unused: std::collections::BTreeMap<_, _> =
            state.iter().map(|(name, array)| (name.as_str(), array)).collect();
        let mut take = |name: &str, shape: &[usize]| {
            let Some(array) = unused.remove(name) else { return Ok(None) };
            let given = array.shape();
            ensure!(given == shape, "{name} has shape {given:?}, but the network needs {shape:?}");
            ensure!(array.iter().all(|value| value.is_finite()), "{name} holds NaN or infinity");
            Ok(Some(array))
        };

        let mut arrays = Vec::new();
        for tensor in network.tensors() {
            let name = &tensor.name;
            let array = take(name, &tensor.shape)?.ok_or_else(|| invalid!("{name} is missing"))?;
            let negative = name.ends_with("running_var") && array.iter().any(|&value| value < 0.0);
            ensure!(!negative, "{name} holds a negative variance");
            arrays.push(array);
        }
        let mut fits = [self.input_fit.clone(), self.target_fit.clone()];
        let channels = [network.input().channels, network.output().channels];
        let scalings = if self.task() == Task::Values { 2 } else { 1 };
        for ((prefix, fit), channels) in SCALINGS.iter().zip(&mut fits).zip(channels).take(scalings)
        {
            let mean = take(&format!("{prefix}.mean"), &[channels])?;
            match (mean, take(&format!("{prefix}.std"), &[channels])?) {
                (Some(mean), Some(std)) => {
                    let [mean, std] = [mean, std].map(|array| array.iter().copied().collect());
                    *fit = Fit::Fitted(Scaling { mean, std }.for_channels(channels)?);
                }
                (None, None) if *fit == Fit::Pending => *fit = Fit::Declared,
                (None, None) => {}
                _ => return Err(invalid!("{prefix}.mean and {prefix}.std must come together")),
            }
        }
        let unknown: Vec<_> = unused.into_keys().take(5).collect();
        ensure!(unknown.is_empty(), "the network has no place for {}", unknown.join(", "));

        let parameters = self.parameters_mut()?.values_mut();
        for (tensor, array) in network.tensors().iter().zip(arrays) {
            tensor.write(array.view(), parameters);
        }
        if fits[0] != self.input_fit {
            self.value_range = None;
        }
        [self.input_fit, self.target_fit] = fits;
        self.tracked_steps = self.tracked_steps.max(SETTLED);
        Ok(())
    }
}
