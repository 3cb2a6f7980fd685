//! One network of every operator against the NumPy reference's saved results, at every SIMD level
//! and on every path. It needs no Python, so it also runs under an emulator.

use cnnrs::data::{Samples, Targets};
use cnnrs::network::{Model, Network};
use cnnrs::plan::{Engine, Path, Predictor, Watch};
use cnnrs::simd::levels;
use cnnrs::train::{Optimizer, Trainer};
use ndarray::{ArrayD, Ix4};
use safetensors::SafeTensors;
use strum::VariantArray;

/// Written by test_every_operator.py.
const FIXTURE: &[u8] = include_bytes!("data/every-operator.safetensors");
/// As a share of a tensor's largest value.
const TOLERANCE: f32 = 1e-4;

fn array(name: &str) -> ArrayD<f32> {
    let file = SafeTensors::deserialize(FIXTURE).unwrap();
    let tensor = file.tensor(name).unwrap();
    ArrayD::from_shape_vec(tensor.shape(), bytemuck::pod_collect_to_vec(tensor.data())).unwrap()
}

fn model() -> cnnrs::Result<Model> {
    let (_, header) = SafeTensors::read_metadata(FIXTURE).unwrap();
    let layers = serde_json::from_str(&header.metadata().as_ref().unwrap()["layers"]).unwrap();
    let mut model = Model::new(Network::new(layers)?, 3, 0)?;
    let names = header.tensors().into_keys().filter(|name| name.starts_with("state "));
    let state: Vec<_> = names.map(|name| (name.replace("state ", ""), array(&name))).collect();
    let views: Vec<_> = state.iter().map(|(name, values)| (name.clone(), values.view())).collect();
    model.load_state(&views)?;
    Ok(model)
}

fn assert_agrees(got: &ArrayD<f32>, expected: &ArrayD<f32>, case: impl std::fmt::Debug) {
    let allowed = TOLERANCE * expected.iter().fold(0.0, |most: f32, value| most.max(value.abs()));
    assert!((got - expected).iter().all(|error| error.abs() <= allowed), "{case:?}");
}

#[test]
fn outputs_and_gradients_are_the_reference_s() -> cnnrs::Result<()> {
    let (model, pixels) = (model()?, array("images").into_dimensionality::<Ix4>().unwrap());
    let labels: Vec<_> = array("labels").iter().map(|&label| label as u32).collect();
    let (images, targets) = (Samples::new(pixels.view()), Targets::Classes(&labels));
    let alone = Path::VARIANTS.iter().map(|&path| vec![path]);
    let together = [vec![], vec![Path::Lazy, Path::Winograd6], vec![Path::Bands, Path::Split]];
    for force in alone.chain(together) {
        for (name, level) in levels() {
            let engine = Engine { threads: 5, level, force: force.clone(), profile: None };
            let outputs = Predictor::new(model.clone(), engine.clone()).forward(&images)?;
            assert_agrees(&outputs, &array("outputs"), (name, &force));

            let trainer = Trainer::new(Optimizer::suited_to(model.network()), engine, 0);
            let (_, gradients) = trainer.gradients(&model, &images, &targets, &Watch::default())?;
            assert!(gradients.len() > 20);
            for (tensor, gradient) in gradients {
                let expected = array(&format!("gradient {tensor}"));
                assert_agrees(&gradient, &expected, (name, &force, tensor));
            }
        }
    }
    Ok(())
}
