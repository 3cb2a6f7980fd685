//! Model files. The input draws a network and then edits its description's text. The file gets a
//! right checksum, so that the edits reach the parser, and a small network that loads is also run.
#![no_main]

use std::collections::HashMap;

use cnnrs::data::{Samples, Targets};
use cnnrs::network::{Model, Network, State};
use cnnrs::plan::{Engine, Predictor};
use cnnrs::train::{Augment, Lesson, Optimizer, Trainer};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use ndarray::Array4;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::{Value, json};

const ACTIVATIONS: [&str; 7] =
    ["sigmoid", "softmax", "linear", "relu", "tanh", "leaky_relu", "silu"];

/// Mostly from 1 to `most`, and now and then at or past a limit.
fn number(input: &mut Unstructured, most: u8) -> Result<u64> {
    Ok(match input.arbitrary::<u8>()? {
        255 => input.arbitrary()?,
        254 => 1 << input.int_in_range(0..=63)?,
        253 => 0,
        small => u64::from(1 + small % most),
    })
}

fn pair(input: &mut Unstructured, most: u8) -> Result<[u64; 2]> {
    Ok([number(input, most)?, number(input, most)?])
}

fn padding(input: &mut Unstructured) -> Result<Value> {
    let cells = pair(input, 4)?.map(|cells| cells.saturating_sub(1));
    Ok(if input.arbitrary()? { json!("same") } else { json!(cells) })
}

fn hidden_layers(input: &mut Unstructured, depth: usize) -> Result<Vec<Value>> {
    let count = input.int_in_range(0..=4)?;
    (0..count).map(|_| hidden_layer(input, depth)).collect()
}

fn hidden_layer(input: &mut Unstructured, depth: usize) -> Result<Value> {
    let activation = input.choose(&ACTIVATIONS)?;
    let (mode, batch_norm) = (input.choose(&["mean", "max"])?, input.arbitrary::<bool>()?);
    Ok(match input.int_in_range(0..=if depth < 3 { 7 } else { 6 })? {
        0..=2 => json!({
            "kind": "conv", "maps": number(input, 40)?, "kernel": pair(input, 7)?,
            "stride": pair(input, 3)?, "padding": padding(input)?, "groups": number(input, 8)?,
            "activation": activation, "batch_norm": batch_norm,
        }),
        3 => json!({
            "kind": "samp", "size": pair(input, 4)?, "stride": pair(input, 4)?,
            "padding": padding(input)?, "mode": mode,
        }),
        4 => json!({"kind": "global_samp", "mode": mode}),
        5 => json!({
            "kind": "dense", "units": number(input, 40)?, "activation": activation,
            "batch_norm": batch_norm,
        }),
        6 => json!({"kind": "dropout", "rate": f64::from(input.arbitrary::<u8>()?) / 250.0}),
        _ => json!({
            "kind": "residual", "body": hidden_layers(input, depth + 1)?,
            "shortcut": hidden_layers(input, depth + 1)?, "activation": activation,
        }),
    })
}

fn description(input: &mut Unstructured) -> Result<String> {
    let normalizations =
        [json!("standard"), json!(255), Value::Null, json!({"mean": [1], "std": [2]})];
    let mut layers = vec![json!({
        "kind": "input", "size": pair(input, 20)?, "channels": number(input, 20)?,
        "normalize": input.choose(&normalizations)?,
    })];
    layers.extend(hidden_layers(input, 0)?);
    if input.ratio(3, 4)? {
        layers.push(json!({
            "kind": "output", "outputs": number(input, 20)?, "initial_bias": null,
            "activation": input.choose(&ACTIVATIONS[..4])?,
        }));
    }
    let mut text = json!({
        "layers": layers, "classes": [], "preparation": null, "training": null,
        "batch_size": number(input, 6)?, "tracked_steps": number(input, 6)?,
        "normalization": {
            "input_pending": input.arbitrary::<bool>()?,
            "target_pending": input.arbitrary::<bool>()?,
            "value_range": {"low": 0, "high": 255, "counts": true},
        },
    })
    .to_string()
    .into_bytes();
    for _ in 0..input.int_in_range(0..=3)? {
        let start = input.int_in_range(0..=text.len())?;
        let end = text.len().min(start + input.int_in_range(0..=30)?);
        text.splice(start..end, input.arbitrary::<&[u8]>()?.iter().copied());
    }
    Ok(String::from_utf8_lossy(&text).trim().to_owned())
}

fn is_small(network: &Network) -> bool {
    fn work(nodes: &[cnnrs::network::Node]) -> usize {
        use cnnrs::network::Operation::{Linear, Pool, Residual};
        let each = nodes.iter().map(|node| match &node.operation {
            Linear(_) => node.operations() as usize / 16 + node.output.values(),
            Pool(window, _) => window.taps().saturating_mul(node.output.values()),
            Residual(paths, _) => work(&paths[0]).saturating_add(work(&paths[1])),
            _ => node.output.values(),
        });
        each.fold(0, usize::saturating_add)
    }
    network.slots() < 20_000 && work(network.nodes()) < 100_000
}

/// Fresh weights for the description's layers, if they make a small network.
fn weights(description: &str) -> Option<State> {
    let layers = serde_json::from_str::<Value>(description).ok()?.get_mut("layers")?.take();
    let network = Network::new(serde_json::from_value(layers).ok()?).ok().filter(is_small)?;
    Model::new(network, 1, 0).ok()?.state().ok()
}

/// Written from `docs/model-format.md`, and not with the crate's own writer.
fn file(description: &str, mut state: State) -> Vec<u8> {
    state.sort_by(|a, b| a.0.cmp(&b.0));
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(description.as_bytes());
    let mut tensors = Vec::new();
    for (name, array) in &state {
        let data = bytemuck::cast_slice(array.as_slice().unwrap());
        checksum.update(name.as_bytes());
        array.shape().iter().for_each(|&side| checksum.update(&(side as u64).to_le_bytes()));
        checksum.update(data);
        tensors.push((name, TensorView::new(Dtype::F32, array.shape().to_vec(), data).unwrap()));
    }
    let checksum = checksum.finalize();
    let envelope = format!(r#"{{"format":1,"checksum":{checksum},"model":{description}}}"#);
    safetensors::serialize(tensors, Some(HashMap::from([("cnnrs".to_owned(), envelope)]))).unwrap()
}

fn run(mut model: Model, threads: usize, augment: Option<Augment>) {
    let network = model.network().clone();
    let [images, values] = [network.input(), network.output()].map(|shape| {
        let sides = (3, shape.height, shape.width, shape.channels);
        Array4::from_shape_fn(sides, |(n, y, x, c)| (n * 89 + y * 37 + x * 11 + c) as u8)
    });
    let images = Samples::new(images.view());
    let targets = match network.classes() {
        Some(_) => Targets::Classes(&[0, 1, 0]),
        None => Targets::Values(Samples::new(values.view())),
    };
    let engine = Engine { threads, ..Engine::default() };
    let mut trainer = Trainer::new(Optimizer::suited_to(&network), engine.clone(), 0);
    let _ = trainer.train(&mut model, &images, &targets, &Lesson { augment, ..Lesson::default() });
    let _ = Predictor::new(model, engine).forward(&images);
}

fn try_drawn(input: &mut Unstructured) -> Result<()> {
    let threads = input.int_in_range(1..=3)?;
    let augment = Augment {
        shift: input.int_in_range(0..=3)?,
        flip_horizontal: input.arbitrary()?,
        quarter_turns: input.arbitrary()?,
        rotation: *input.choose(&[0.0, 30.0])?,
        cutout: input.int_in_range(0..=3)?,
        ..Augment::default()
    };
    let augment = input.arbitrary::<bool>()?.then_some(augment);
    let description = description(input)?;
    let bytes = file(&description, weights(&description).unwrap_or_default());
    match Model::from_bytes(&bytes) {
        Ok((model, _)) if is_small(model.network()) => run(model, threads, augment),
        Ok(_) => {}
        Err(error) => {
            let is_json = serde_json::from_str::<Value>(&description).is_ok();
            assert!(!is_json || !error.to_string().contains("its checksum does not match"));
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Model::from_bytes(bytes);
    let _ = try_drawn(&mut Unstructured::new(bytes));
});
