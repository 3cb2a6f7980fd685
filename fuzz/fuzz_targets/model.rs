//! Model files. The input draws a network and then edits its description's text. The file gets a
//! right checksum, so that the edits reach the parser. A small network that loads then predicts
//! and trains, on drawn options and with drawn paths of the planner forced.
#![no_main]

use std::collections::HashMap;
use std::sync::Arc;

use cnnrs::data::{Samples, Targets};
use cnnrs::network::{Layer, LayerKind, Loss, Model, Network, Shape, State, Task};
use cnnrs::plan::{BatchTargets, Engine, LossFunction, Path, Predictor, Watch};
use cnnrs::train::{Augment, Lesson, Optimizer, Rate, Trainer};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use ndarray::{Array4, ArrayD};
use safetensors::tensor::{Dtype, TensorView};
use serde_json::{Value, json};
use strum::VariantArray;

/// Those of an output layer come first.
const ACTIVATIONS: [&str; 13] = [
    "sigmoid",
    "softmax",
    "linear",
    "relu",
    "tanh",
    "leaky_relu",
    "silu",
    "relu6",
    "elu",
    "gelu",
    "gelu_tanh",
    "hardsigmoid",
    "hardswish",
];
const LOSSES: [&str; 7] = [
    "cross_entropy",
    "squared_error",
    "binary_cross_entropy",
    "absolute_error",
    "huber",
    "cross_entropy+dice",
    "function",
];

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

/// Mostly a multiple of `unit`, and now and then any number at all.
fn real(input: &mut Unstructured, unit: f64) -> Result<f64> {
    Ok(match input.arbitrary::<u8>()? {
        254.. => input.arbitrary()?,
        small => f64::from(small) * unit,
    })
}

/// A pair that may hold zeros.
fn cells(input: &mut Unstructured, most: u8) -> Result<[u64; 2]> {
    Ok(pair(input, most + 1)?.map(|cells| cells.saturating_sub(1)))
}

fn padding(input: &mut Unstructured) -> Result<Value> {
    Ok(match input.int_in_range(0..=2)? {
        0 => json!("same"),
        1 => json!(cells(input, 3)?),
        _ => json!([cells(input, 3)?, cells(input, 3)?]),
    })
}

/// One of the ways to mean an earlier layer, for the layer at `reader`. It may also mean none.
fn key(input: &mut Unstructured, reader: usize) -> Result<Value> {
    let index = number(input, reader as u8)?.wrapping_sub(1) as i64;
    Ok(match input.int_in_range(0..=2)? {
        0 => json!(index),
        1 => json!(index.wrapping_sub(reader as i64)),
        _ => json!(format!("layer {index}")),
    })
}

fn chain(input: &mut Unstructured, depth: usize) -> Result<Vec<Value>> {
    let count = input.int_in_range(0..=3)?;
    (0..count).map(|_| hidden_layer(input, depth)).collect()
}

fn convolution(input: &mut Unstructured, kind: &str) -> Result<Value> {
    let mut layer = json!({
        "kind": kind, "maps": number(input, 40)?, "kernel": pair(input, 7)?,
        "stride": pair(input, 3)?, "padding": padding(input)?, "dilation": pair(input, 3)?,
        "groups": number(input, 8)?, "activation": input.choose(&ACTIVATIONS)?,
        "batch_norm": input.arbitrary::<bool>()?, "bias": input.arbitrary::<bool>()?,
    });
    if kind == "transposed_conv" {
        layer["output_padding"] = json!(cells(input, 2)?);
    }
    Ok(layer)
}

/// A layer of one input.
fn hidden_layer(input: &mut Unstructured, depth: usize) -> Result<Value> {
    let (activation, mode) = (input.choose(&ACTIVATIONS)?, input.choose(&["mean", "max"])?);
    let [first, second] = input.arbitrary::<[bool; 2]>()?;
    Ok(match input.int_in_range(0..=if depth < 3 { 16 } else { 15 })? {
        0..=2 => convolution(input, "conv")?,
        3 => convolution(input, "transposed_conv")?,
        4 => json!({
            "kind": "samp", "size": pair(input, 4)?, "stride": pair(input, 4)?,
            "padding": padding(input)?, "mode": mode, "count_padding": first,
        }),
        5 => json!({"kind": "global_samp", "mode": mode}),
        6 => json!({
            "kind": "dense", "units": number(input, 40)?, "activation": activation,
            "batch_norm": first, "bias": second,
        }),
        7 => json!({
            "kind": "dropout", "rate": real(input, 0.004)?,
            "per": input.choose(&["value", "channel", "sample"])?,
        }),
        8 => json!({
            "kind": "upsample", "scale": [real(input, 0.0125)?, real(input, 0.0125)?],
            "mode": input.choose(&["nearest", "bilinear"])?, "align_corners": first,
        }),
        9 => json!({
            "kind": "pad", "mode": input.choose(&["zeros", "edge", "reflect"])?,
            "padding": ([pair(input, 9)?, pair(input, 9)?]
                .map(|ends| ends.map(|cells| (cells as i64).wrapping_sub(5)))),
        }),
        10 => json!({
            "kind": "activation", "activation": activation,
            "slope": first.then_some(real(input, 0.01)? - 1.0),
        }),
        11 => json!({
            "kind": "norm", "norm": input.choose(&["batch", "layer", "group"])?,
            "groups": number(input, 4)?, "eps": real(input, 1e-5)?,
            "momentum": real(input, 0.004)?, "affine": first, "activation": activation,
        }),
        12 => json!({
            "kind": "scale", "initial": real(input, 0.01)?, "bias": first, "learned": second,
        }),
        13 => {
            let [start, stop] = cells(input, 20)?;
            json!({"kind": "slice", "start": start, "stop": stop})
        }
        14 => json!({"kind": "shuffle", "groups": number(input, 4)?}),
        15 => json!({"kind": "reshape", "size": pair(input, 4)?, "channels": number(input, 20)?}),
        _ => json!({
            "kind": "residual", "body": chain(input, depth + 1)?,
            "shortcut": chain(input, depth + 1)?, "activation": activation,
        }),
    })
}

/// A block of today's networks. Bands, Winograd and the depthwise kernel need such shapes, which
/// options that are drawn one by one seldom give.
fn block(input: &mut Unstructured) -> Result<Vec<Value>> {
    let (wide, kernel) = (input.int_in_range(1..=24)?, *input.choose(&[3, 5, 7])?);
    let (activation, batch_norm) = (input.choose(&ACTIVATIONS[2..])?, input.arbitrary::<bool>()?);
    let conv = |maps: u8, kernel: u8, stride: u8, groups: u8| {
        json!({
            "kind": "conv", "maps": maps, "kernel": [kernel, kernel], "stride": [stride, stride],
            "padding": "same", "groups": groups, "activation": activation, "batch_norm": batch_norm,
        })
    };
    let groups = *input.choose(&[wide, 1])?;
    let middle = conv(wide, kernel, *input.choose(&[1, 1, 2])?, groups);
    let mut layers = vec![conv(wide, 1, 1, 1), middle];
    if input.arbitrary()? {
        let gate =
            json!({"kind": "dense", "units": wide, "activation": "sigmoid", "batch_norm": false});
        layers.extend([json!({"kind": "global_samp", "mode": "mean"}), gate]);
        layers.push(json!({"kind": "multiply", "inputs": [-1, -3]}));
    }
    if input.arbitrary()? {
        let first = -1 - layers.len() as i64;
        layers.push(conv(wide, 1, 1, 1));
        layers.push(json!({"kind": "add", "inputs": [-1, first], "activation": "linear"}));
    }
    Ok(layers)
}

/// What comes next after so many layers: a block, one more, or a join, perhaps with a branch made
/// for it.
fn next_layers(input: &mut Unstructured, count: usize) -> Result<Vec<Value>> {
    if input.ratio(1, 5)? {
        return block(input);
    }
    if input.ratio(2, 3)? {
        return Ok(vec![hidden_layer(input, 0)?]);
    }
    let (mut layers, mut inputs) = (Vec::new(), vec![json!(-1)]);
    if input.arbitrary()? {
        layers.push(hidden_layer(input, 0)?);
        layers[0]["inputs"] = json!([key(input, count)?]);
        inputs.push(json!(-2));
    }
    for _ in 0..input.int_in_range(0..=2)? {
        inputs.push(key(input, count + layers.len())?);
    }
    layers.push(match *input.choose(&["add", "multiply", "concat"])? {
        "add" => {
            json!({"kind": "add", "inputs": inputs, "activation": input.choose(&ACTIVATIONS)?})
        }
        kind => json!({"kind": kind, "inputs": inputs}),
    });
    Ok(layers)
}

fn network(layers: Value) -> Option<Network> {
    Network::new(serde_json::from_value(layers).ok()?).ok()
}

fn layers(input: &mut Unstructured) -> Result<Vec<Value>> {
    let normalizations = json!([
        "standard", "per_image", "per_channel", 255, null, {"mean": [1], "std": [2]},
    ]);
    let mut layers = vec![json!({
        "kind": "input", "size": pair(input, 20)?, "channels": number(input, 20)?,
        "normalize": input.choose(normalizations.as_array().unwrap())?, "name": "layer 0",
    })];
    for _ in 0..input.int_in_range(0..=12)? {
        let mut longer = layers.clone();
        for mut layer in next_layers(input, layers.len())? {
            layer["name"] = json!(format!("layer {}", longer.len()));
            longer.push(layer);
        }
        // What is refused is left out, or few deep graphs would ever run.
        if network(json!(longer)).is_some() {
            layers = longer;
        }
    }
    match input.int_in_range(0..=3)? {
        0 => {}
        1 => layers.push(json!({"kind": "pixel_output", "classes": number(input, 20)?})),
        _ => layers.push(json!({
            "kind": "output", "outputs": number(input, 20)?,
            "initial_bias": input.arbitrary::<bool>()?.then_some(real(input, 0.01)? - 1.0),
            "activation": input.choose(&ACTIVATIONS[..4])?,
        })),
    }
    Ok(layers)
}

/// A description in either format.
fn description(input: &mut Unstructured, format: u32) -> Result<String> {
    let mut fields = json!({
        "layers": layers(input)?, "training": null,
        "batch_size": number(input, 6)?, "tracked_steps": number(input, 6)?,
        "normalization": {
            "input_pending": input.arbitrary::<bool>()?,
            "target_pending": input.arbitrary::<bool>()?,
            "value_range": {"low": 0, "high": 255, "counts": true},
        },
    });
    let metadata = if format == 1 {
        &mut fields
    } else {
        fields["loss"] = json!(input.arbitrary::<bool>()?.then_some(input.choose(&LOSSES)?));
        &mut fields["metadata"]
    };
    metadata["classes"] = json!([]);
    metadata["preparation"] = Value::Null;
    metadata["frozen"] = json!(cells(input, 8)?[..input.int_in_range(0..=2)?]);
    let mut text = fields.to_string().into_bytes();
    for _ in 0..input.int_in_range(0..=3)? {
        let start = input.int_in_range(0..=text.len())?;
        let end = text.len().min(start + input.int_in_range(0..=30)?);
        text.splice(start..end, input.arbitrary::<&[u8]>()?.iter().copied());
    }
    Ok(String::from_utf8_lossy(&text).trim().to_owned())
}

/// The values that the layers make for one image, and those that their windows read.
fn work(network: &Network) -> f64 {
    let each = network.layers().iter().zip(network.info()).map(|(layer, info)| {
        let values = info.shape.values() as f64;
        if let LayerKind::Samp { size, .. } = layer.kind {
            return values * size[0] as f64 * size[1] as f64;
        }
        let LayerKind::Residual { body, shortcut, .. } = &layer.kind else { return values };
        // The shapes inside a block show once its paths are networks of their own.
        let Shape { height, width, channels, .. } = network.info()[info.inputs[0]].shape;
        let paths = [body, shortcut].map(|path| {
            let layers = [&[Layer::input([height, width], channels)], &path[..]].concat();
            Network::new(layers).map_or(0.0, |inner| work(&inner))
        });
        values + paths[0] + paths[1]
    });
    each.sum()
}

fn is_small(network: &Network) -> bool {
    let weights: usize = network.tensors().iter().map(|tensor| tensor.count()).sum();
    weights < 20_000 && network.operations() < 1_600_000 && work(network) < 100_000.0
}

/// Fresh weights for the description's layers, if they make a small network.
fn weights(description: &str) -> Option<State> {
    let layers = serde_json::from_str::<Value>(description).ok()?.get_mut("layers")?.take();
    Model::new(network(layers).filter(is_small)?, 1, 0).ok()?.state().ok()
}

/// Written from `docs/model-format.md`, and not with the crate's own writer.
fn file(format: u32, description: &str, mut state: State) -> Vec<u8> {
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
    let envelope = format!(r#"{{"format":{format},"checksum":{checksum},"model":{description}}}"#);
    safetensors::serialize(tensors, Some(HashMap::from([("cnnrs".to_owned(), envelope)]))).unwrap()
}

fn samples(shape: Shape) -> Array4<u8> {
    let sides = (3, shape.height, shape.width, shape.channels);
    Array4::from_shape_fn(sides, |(n, y, x, c)| (n * 89 + y * 37 + x * 11 + c) as u8)
}

/// Half the sum of the squared outputs.
struct Shrink;

impl LossFunction for Shrink {
    fn call(&self, outputs: ArrayD<f32>, _: BatchTargets) -> cnnrs::Result<(f64, ArrayD<f32>)> {
        Ok((outputs.iter().map(|&output| f64::from(output).powi(2) / 2.0).sum(), outputs))
    }
}

/// How a model is to be run.
struct Settings {
    engine: Engine,
    lesson: Lesson,
    has_loss_function: bool,
    has_plain_optimizer: bool,
    other_size: [usize; 2],
}

fn settings(input: &mut Unstructured) -> Result<Settings> {
    // Each path has a chance of its own, so that any combination of them comes up.
    let mut force = Vec::new();
    for &path in Path::VARIANTS {
        force.extend(input.ratio(1, 3)?.then_some(path));
    }
    let (threads, level) = (input.int_in_range(1..=3)?, input.choose(&cnnrs::simd::levels())?.1);
    let augment = Augment {
        shift: input.int_in_range(0..=3)?,
        flip_horizontal: input.arbitrary()?,
        flip_vertical: input.arbitrary()?,
        quarter_turns: input.ratio(1, 4)?,
        rotation: *input.choose(&[0.0, 30.0])?,
        zoom: *input.choose(&[0.0, 0.5])?,
        crop: *input.choose(&[0.0, 0.3])?,
        brightness: *input.choose(&[0.0, 0.2])?,
        contrast: *input.choose(&[0.0, 0.2])?,
        cutout: input.int_in_range(0..=3)?,
    };
    let lesson = Lesson {
        epochs: input.int_in_range(1..=2)?,
        augment: input.ratio(1, 3)?.then_some(augment),
        clip_norm: input.arbitrary::<bool>()?.then_some(1.0),
        fixed_statistics: input.arbitrary()?,
        label_smoothing: if input.ratio(1, 8)? { 0.1 } else { 0.0 },
        ..Lesson::default()
    };
    Ok(Settings {
        engine: Engine { threads, level, force, profile: None },
        lesson,
        has_loss_function: input.ratio(1, 6)?,
        has_plain_optimizer: input.arbitrary()?,
        other_size: [input.int_in_range(1..=24)?, input.int_in_range(1..=24)?],
    })
}

/// Predicts, traces and trains.
fn run(mut model: Model, settings: Settings) {
    let Settings { engine, lesson, other_size: [height, width], .. } = settings;
    let (network, watch) = (model.network().clone(), Watch::default());
    let (pixels, values) = (samples(network.input()), samples(network.output()));
    let tags = values.mapv(|value| value % 2);
    let masks = samples(Shape { channels: 1, ..network.output() }).mapv(|n| f32::from(n % 3) - 1.0);
    let images = Samples::new(pixels.view());
    let targets = match model.task() {
        Task::Classes(_) => Targets::Classes(&[0, 1, 0]),
        Task::Tags(_) => Targets::Values(Samples::new(tags.view())),
        Task::Masks(_) => Targets::Masks(Samples::new(masks.view())),
        Task::Values => Targets::Values(Samples::new(values.view())),
    };

    let predictor = Predictor::new(model.clone(), engine.clone());
    predictor.forward(&images).unwrap();
    // One image is divided between threads, and a loss adds steps of its own.
    let one = Samples::new(pixels.view()).select(&[1]).unwrap();
    predictor.forward(&one).unwrap();
    predictor.run(&images, Some(&targets), 0..=network.last(), &watch).unwrap();
    let other = Shape { height, width, ..network.input() };
    if network.for_images(other.sides()).is_ok_and(|resized| is_small(&resized)) {
        predictor.forward(&Samples::new(samples(other).view())).unwrap();
    }

    let optimizer = match settings.has_plain_optimizer {
        true => Optimizer::sgd(Rate::Constant(0.01)),
        false => Optimizer::suited_to(&network),
    };
    let mut trainer = Trainer::new(optimizer, engine, 0);
    trainer.frozen = model.metadata.frozen.clone();
    if settings.has_loss_function {
        model.set_loss(Loss::Function).unwrap();
        trainer.loss_function = Some(Arc::new(Shrink));
    }
    trainer.trace(&model, &images, &targets, !lesson.fixed_statistics, &watch).unwrap();
    // The options may not suit the network, all of it may be frozen, and it may diverge.
    if trainer.train(&mut model, &images, &targets, &lesson).is_err() {
        let _ = trainer.train(&mut model, &images, &targets, &Lesson::default());
    }
}

fn try_drawn(input: &mut Unstructured) -> Result<()> {
    let settings = settings(input)?;
    let format = *input.choose(&[2, 2, 2, 1])?;
    let description = description(input, format)?;
    let bytes = file(format, &description, weights(&description).unwrap_or_default());
    match Model::from_bytes(&bytes) {
        Ok((model, _)) if is_small(model.network()) => run(model, settings),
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
