//! Trains the classic network on MNIST with no Python, then saves, loads and tests it.
//!
//! `cargo run --release --example train -- FOLDER`, with MNIST's four `.gz` files in the folder.

use std::error::Error;
use std::path::Path;

use cnnrs::data::{Numbers, Samples, Source, Targets, read_idx};
use cnnrs::network::{Activation::Sigmoid, Layer, Model, Network, PoolMode};
use cnnrs::plan::{Engine, Predictor};
use cnnrs::train::{Lesson, Optimizer, Trainer};
use ndarray::{Array4, Axis};

fn digits(folder: &Path, part: &str) -> Result<(Array4<u8>, Vec<u32>), Box<dyn Error>> {
    let read = |name: &str| read_idx(Source::open(folder.join(format!("{part}-{name}-ubyte.gz")))?);
    let (Numbers::U8(images), Numbers::U8(labels)) = (read("images-idx3")?, read("labels-idx1")?)
    else {
        return Err("MNIST's files hold bytes".into());
    };
    let images = images.insert_axis(Axis(3)).into_dimensionality()?;
    Ok((images, labels.into_iter().map(u32::from).collect()))
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args().nth(1).ok_or("give the folder that holds MNIST")?;
    let network = Network::new(vec![
        Layer::input([28, 28], 1),
        Layer::conv(6, [5, 5], Sigmoid),
        Layer::samp([2, 2], PoolMode::Mean),
        Layer::conv(12, [5, 5], Sigmoid),
        Layer::samp([2, 2], PoolMode::Mean),
        Layer::output(10, Sigmoid),
    ])?;
    let mut trainer = Trainer::new(Optimizer::suited_to(&network), Engine::default(), 0);
    let mut model = Model::new(network, 50, 0)?;

    let (images, labels) = digits(folder.as_ref(), "train")?;
    let (images, targets) = (Samples::new(images.view()), Targets::Classes(&labels));
    let lesson = Lesson { epochs: 3, ..Lesson::default() };
    for epoch in trainer.train(&mut model, &images, &targets, &lesson)? {
        println!("loss {:.4}, accuracy {:.2}%", epoch.loss, 100.0 * epoch.accuracy);
    }
    model.save("model.cnn")?;

    let (model, _) = Model::load("model.cnn")?;
    let (images, labels) = digits(folder.as_ref(), "t10k")?;
    let outputs = Predictor::new(model, Engine::default()).forward(&Samples::new(images.view()))?;
    let answers = outputs.rows().into_iter().zip(&labels);
    let right =
        answers.filter(|(row, label)| row.iter().all(|&output| output <= row[**label as usize]));
    println!("test accuracy {:.2}%", 100.0 * right.count() as f64 / labels.len() as f64);
    Ok(())
}
