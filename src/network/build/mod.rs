//! Turns layers into a graph: follows their wiring, checks their shapes, and declares their tensors.

mod geometry;
mod merges;
mod rules;
mod weights;

use std::collections::HashMap;

use super::{Layer, LayerInfo, LayerKey, LayerKind, Network};
use crate::error::{ensure, invalid};
use crate::graph::{Graph, Node, NodeId, Nonlinearity, Op, Shape, Tensor};
use crate::memory::LANES;
use crate::{Error, Result};

// Limits, far above real use. They keep every offset within 32 bits, and planning quick.
const MAX_LAYERS: usize = 2_000;
const MAX_CONNECTIONS: usize = 20_000;
const MAX_NESTING: usize = 16;
const MAX_COUNT: usize = 1 << 24;
const MAX_MAP_VALUES: usize = 1 << 30;

pub(super) fn build(layers: Vec<Layer>) -> Result<Network> {
    let starts = matches!(layers.first(), Some(Layer { kind: LayerKind::Input { .. }, .. }));
    ensure!(starts, "layer 0 must be an input layer");
    ensure!(layers.len() > 1, "a network needs a layer after its input");
    let mut builder = Builder { takes_any_size: true, ..Builder::default() };
    let (mut names, mut info) = (HashMap::new(), Vec::new());
    for (index, layer) in layers.iter().enumerate() {
        let at_fault = |error| invalid!("layer {index} ({}): {error}", layer.kind());
        let inputs = wire(layer, index, &mut names).map_err(at_fault)?;
        let nodes: Vec<_> = inputs.iter().map(|&input| builder.graph.outputs[input]).collect();
        let first = builder.graph.nodes.len();
        (builder.layer, builder.is_last) = (index, index + 1 == layers.len());
        let output = builder.add_layer(layer, index.to_string(), &nodes)?;
        builder.graph.outputs.push(output);
        let work = builder.graph.nodes[first..].iter().map(|node| builder.graph.operations(node));
        let operations = work.fold(0, u64::saturating_add);
        info.push(LayerInfo { inputs, shape: builder.shape(output), operations });
    }
    let mut unread = vec![true; layers.len() - 1];
    info.iter().flat_map(|layer| &layer.inputs).for_each(|&input| unread[input] = false);
    if let Some(index) = unread.iter().position(|&unread| unread) {
        let kind = layers[index].kind();
        return Err(invalid!("layer {index} ({kind}): no later layer has it among its inputs"));
    }
    let Builder { graph, tensors, takes_any_size, .. } = builder;
    Ok(Network { layers, info, graph, tensors, takes_any_size })
}

/// The indices of the layers that a layer reads. Its own name joins the `names`.
fn wire<'a>(
    layer: &'a Layer,
    index: usize,
    names: &mut HashMap<&'a str, usize>,
) -> Result<Vec<usize>> {
    let find = |key: &LayerKey| match *key {
        LayerKey::Name(ref name) => names
            .get(name.as_str())
            .copied()
            .ok_or_else(|| invalid!("no earlier layer is named {name:?}")),
        LayerKey::Index(given) => usize::try_from(given + if given < 0 { index as i64 } else { 0 })
            .ok()
            .filter(|&found| found < index)
            .ok_or_else(|| invalid!("its input {given} is not an earlier layer")),
    };
    let mut inputs = layer.inputs.iter().map(find).collect::<Result<Vec<_>>>()?;
    if inputs.is_empty() {
        inputs.extend(index.checked_sub(1));
    }
    if let Some(name) = &layer.name {
        ensure!(!name.is_empty(), "its name is empty");
        if let Some(other) = names.insert(name, index) {
            return Err(invalid!("layer {other} is already named {name:?}"));
        }
    }
    Ok(inputs)
}

#[derive(Default)]
struct Builder {
    graph: Graph,
    tensors: Vec<Tensor>,
    /// For each node, whether its size depends on the images'.
    follows_input: Vec<bool>,
    takes_any_size: bool,
    // The layer being added: its top-level index, its place, and whether it ends the network.
    layer: usize,
    name: String,
    is_last: bool,
    // Counts against the limits.
    layers: usize,
    connections: usize,
    nesting: usize,
}

impl Builder {
    fn add_layer(&mut self, layer: &Layer, name: String, inputs: &[NodeId]) -> Result<NodeId> {
        self.layers += 1;
        self.connections += inputs.len();
        ensure!(self.layers <= MAX_LAYERS, "a network may have at most {MAX_LAYERS} layers");
        ensure!(
            self.connections <= MAX_CONNECTIONS,
            "a network's layers may have at most {MAX_CONNECTIONS} inputs in all"
        );
        let outer = std::mem::replace(&mut self.name, name);
        let output = self.apply_rule(&layer.kind, inputs);
        let name = std::mem::replace(&mut self.name, outer);
        output.map_err(|error| match error {
            Error::Invalid(nested) if nested.starts_with("layer ") => Error::Invalid(nested),
            error => invalid!("layer {name} ({}): {error}", layer.kind()),
        })
    }

    /// Adds one of a residual layer's two lists of layers.
    fn add_path(&mut self, layers: &[Layer], part: &str, mut x: NodeId) -> Result<NodeId> {
        ensure!(self.nesting < MAX_NESTING, "blocks may nest at most {MAX_NESTING} deep");
        ensure!(
            layers.iter().all(|layer| layer.name.is_none() && layer.inputs.is_empty()),
            "the layers inside it follow one another, and cannot have names or inputs"
        );
        self.nesting += 1;
        for (index, layer) in layers.iter().enumerate() {
            x = self.add_layer(layer, format!("{}.{part}.{index}", self.name), &[x])?;
        }
        self.nesting -= 1;
        Ok(x)
    }

    fn add_node(&mut self, op: Op, inputs: &[NodeId], shape: Shape) -> Result<NodeId> {
        let padded = shape.channels.checked_next_multiple_of(LANES).unwrap_or(usize::MAX);
        ensure!(
            product(&[shape.height, shape.width, padded]) <= MAX_MAP_VALUES,
            "its {shape} output is over the limit of {MAX_MAP_VALUES} values an image"
        );
        let follows = inputs.is_empty() || inputs.iter().any(|&input| self.follows_input[input]);
        self.follows_input.push(follows && !shape.flat);
        let (name, layer, inputs) = (self.name.clone(), self.layer, inputs.to_vec());
        self.graph.nodes.push(Node {
            name,
            layer,
            op,
            activation: Nonlinearity::NONE,
            inputs,
            shape,
        });
        Ok(self.graph.nodes.len() - 1)
    }

    fn shape(&self, node: NodeId) -> Shape {
        self.graph.nodes[node].shape
    }

    /// Whether the layer being added is the network's last, and not inside that one.
    fn ends_network(&self) -> bool {
        self.is_last && self.nesting == 0
    }
}

fn product(factors: &[usize]) -> usize {
    factors.iter().fold(1, |product, &factor| product.saturating_mul(factor))
}

fn counts(what: &str, counts: &[usize]) -> Result<()> {
    for count in counts {
        ensure!(
            (1..=MAX_COUNT).contains(count),
            "{what} must be from 1 to {MAX_COUNT}, not {count}"
        );
    }
    Ok(())
}
