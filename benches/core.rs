//! `cargo bench`: each step of some one-layer networks, and whole steps of two small ones, in
//! GFLOP/s beside the machine's measured peak.
//!
//! Convolutions are counted as direct arithmetic, so Winograd and the winner-only gradient can
//! pass the peak. Other steps count one operation for each value of the layer's output.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cnnrs::data::{Samples, Targets};
use cnnrs::network::{
    Activation, ConvOptions, Layer, LayerKind, Model, Network, NormKind, PoolMode,
};
use cnnrs::plan::{Engine, Path, Predictor, Profile, peak_gflops};
use cnnrs::train::{Lesson, Optimizer, Trainer};
use ndarray::Array4;

const TIME: Duration = Duration::from_millis(400);
const STEPS: usize = 20;

/// A network with random data for so many steps.
struct Case {
    model: Model,
    trainer: Trainer,
    pixels: Array4<u8>,
    labels: Vec<u32>,
}

impl Case {
    fn new(layers: Vec<Layer>, batch: usize, engine: Engine) -> cnnrs::Result<Self> {
        let network = Network::new(layers)?;
        let [height, width, channels] = network.input().sides();
        Ok(Self {
            pixels: Array4::from_shape_simple_fn((STEPS * batch, height, width, channels), || {
                fastrand::u8(..)
            }),
            labels: (0..STEPS * batch).map(|_| fastrand::u32(..10)).collect(),
            trainer: Trainer::new(Optimizer::suited_to(&network), engine, 0),
            model: Model::new(network, batch, 0)?,
        })
    }

    fn train(&mut self) {
        let (images, targets) = (Samples::new(self.pixels.view()), Targets::Classes(&self.labels));
        self.trainer
            .train(&mut self.model, &images, &targets, &Lesson::default())
            .expect("it trains");
    }
}

/// The seconds of each of as many calls as fill the time, in rising order.
fn repeat(mut work: impl FnMut()) -> Vec<f64> {
    let (start, mut seconds) = (Instant::now(), Vec::new());
    while start.elapsed() < TIME {
        let call = Instant::now();
        work();
        seconds.push(call.elapsed().as_secs_f64());
    }
    seconds.sort_by(f64::total_cmp);
    seconds
}

fn print_row(name: &str, operations: f64, seconds: f64, peak: f64) {
    let rate = operations / seconds / 1e9;
    println!("{name:<72}{rate:>9.1}{:>8.0}%", 100.0 * rate / peak);
}

/// Each step of one layer, on one thread. After a layer that learns, it has an input gradient.
fn steps_of(
    name: &str,
    [side, channels]: [usize; 2],
    layer: Layer,
    force: &[Path],
    peak: f64,
) -> cnnrs::Result<()> {
    let mut layers = vec![Layer::input([side; 2], channels)];
    layers.extend(
        (channels > 3)
            .then(|| LayerKind::Scale { initial: 1.0, bias: false, learned: true }.into()),
    );
    let index = layers.len();
    layers.extend([
        layer,
        Layer::samp([2, 2], PoolMode::Max),
        Layer::output(10, Activation::Softmax),
    ]);
    let profile = Arc::new(Profile::default());
    let engine = Engine {
        threads: 1,
        force: force.to_vec(),
        profile: Some(profile.clone()),
        ..Engine::default()
    };
    let mut case = Case::new(layers, 8, engine)?;
    case.train();
    profile.take();
    let images = (repeat(|| case.train()).len() * case.labels.len()) as f64;
    let info = &case.model.network().info()[index];
    for (label, time) in profile.take() {
        let Some(step) = label.strip_prefix(&format!("{index} ")) else { continue };
        let passes = match step {
            _ if step.contains("kernel") || step.contains("coefficients") => continue,
            _ if step.starts_with("winograd") => 1 + u64::from(step.ends_with("backward")),
            _ => ["direct", "depthwise", "winners", "transposed"]
                .iter()
                .any(|method| step.starts_with(method))
                .into(),
        };
        let operations = (passes * info.operations).max(info.shape.values() as u64) as f64;
        print_row(
            &format!("{side}x{side}x{channels} {name}: {step}"),
            operations * images,
            time.as_secs_f64(),
            peak,
        );
    }
    Ok(())
}

/// Training and prediction of a whole network.
fn whole(name: &str, batch: usize, layers: &[Layer], peak: f64) -> cnnrs::Result<()> {
    for threads in BTreeSet::from([1, Engine::default().threads]) {
        let engine = Engine { threads, ..Engine::default() };
        let mut case = Case::new(layers.to_vec(), batch, engine.clone())?;
        let (network, images) = (case.model.network().clone(), case.labels.len() as f64);
        let row = |what: &str, operations: u64, seconds: Vec<f64>| {
            let name = format!("{name}, {what}, {threads} threads");
            print_row(
                &name,
                operations as f64 * images,
                seconds[seconds.len() / 2],
                peak * threads as f64,
            );
        };
        row(
            "training",
            3 * network.operations() - network.info()[1].operations,
            repeat(|| case.train()),
        );
        let (predictor, samples) =
            (Predictor::new(case.model, engine), Samples::new(case.pixels.view()));
        row(
            "prediction",
            network.operations(),
            repeat(|| _ = predictor.forward(&samples).expect("it predicts")),
        );
    }
    Ok(())
}

fn main() -> cnnrs::Result<()> {
    let peak = peak_gflops();
    println!(
        "The measured peak is {peak:.1} GFLOP/s a core.\n\n{:<72}{:>9}{:>9}",
        "", "GFLOP/s", "of peak"
    );
    for (input, maps, size, groups, paths) in [
        ([28, 1], 6, 5, 1, &[Path::Direct, Path::Winners][..]),
        ([32, 3], 32, 5, 1, &[Path::Direct, Path::Winners]),
        ([18, 32], 64, 3, 1, &[Path::Direct, Path::Winograd6]),
        ([12, 64], 64, 5, 1, &[Path::Direct, Path::Winograd8]),
        ([28, 40], 240, 1, 1, &[Path::Direct]),
        ([30, 64], 64, 3, 64, &[Path::Direct]),
    ] {
        let conv = LayerKind::Conv(ConvOptions {
            groups,
            ..ConvOptions::new(maps, [size; 2], Activation::Relu)
        });
        for path in paths {
            steps_of(
                &format!("c{maps}k{size}g{groups}"),
                input,
                conv.clone().into(),
                &[*path],
                peak,
            )?;
        }
    }
    for activation in [Activation::Relu, Activation::Sigmoid, Activation::Silu, Activation::Gelu] {
        let layer = LayerKind::Activation { activation, slope: None };
        steps_of(&format!("{activation:?}"), [16, 32], layer.into(), &[], peak)?;
    }
    for norm in [NormKind::Batch, NormKind::Layer, NormKind::Group] {
        let activation = Activation::Linear;
        let layer =
            LayerKind::Norm { norm, groups: 1, eps: 1e-5, momentum: 0.1, affine: true, activation };
        steps_of("norm", [16, 32], layer.into(), &[], peak)?;
    }
    for (name, batch, maps, size, [hidden, last], mode) in [
        ("classic", 50, [6, 12], 5, [Activation::Sigmoid; 2], PoolMode::Mean),
        ("convnet", 128, [32, 64], 3, [Activation::Relu, Activation::Softmax], PoolMode::Max),
    ] {
        let body =
            maps.map(|maps| [Layer::conv(maps, [size; 2], hidden), Layer::samp([2, 2], mode)]);
        let layers =
            [&[Layer::input([28, 28], 1)], body.as_flattened(), &[Layer::output(10, last)]]
                .concat();
        whole(name, batch, &layers, peak)?;
    }
    Ok(())
}
