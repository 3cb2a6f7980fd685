//! What never changes in a model: its layers, and their shapes.

use std::sync::Arc;

use pyo3::prelude::*;
use serde_json::json;

use super::to_json;
use crate::train::Optimizer;
use crate::{Result, network};

#[pyclass(frozen, module = "cnnrs._native")]
pub struct Network(pub Arc<network::Network>);

#[pymethods]
impl Network {
    fn describe(&self) -> String {
        let network = &self.0;
        let mut parameters = vec![0; network.layers().len()];
        for tensor in network.tensors().iter().filter(|tensor| tensor.learned) {
            parameters[tensor.layer] += tensor.count();
        }
        let nodes = network.info().iter().zip(parameters).map(|(layer, parameters)| {
            json!({
                "inputs": layer.inputs,
                "shape": layer.shape.dimensions(),
                "parameters": parameters,
                "operations": layer.operations,
            })
        });
        to_json(&json!({
            "layers": network.layers(),
            "nodes": nodes.collect::<Vec<_>>(),
            "takes_any_size": network.takes_any_size(),
            "optimizer": Optimizer::suited_to(network),
        }))
    }

    /// The height, width and channels that come out for those of the images.
    fn output_sides(&self, images: [usize; 3]) -> Result<[usize; 3]> {
        Ok(self.0.for_images(images)?.output().sides())
    }
}
