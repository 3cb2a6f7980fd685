//! A training step allocates nothing: ten times the steps make no more allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cnnrs::data::{Samples, Targets};
use cnnrs::network::{
    Activation, ConvOptions, DropoutUnit, Layer, LayerKey, LayerKind, Model, Network, Padding,
    PoolMode,
};
use cnnrs::plan::{Engine, Watch};
use cnnrs::train::{Augment, Epoch, Lesson, Optimizer, Trainer};
use ndarray::Array4;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises carry over.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises carry over.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_in_an_epoch(steps: usize) -> cnnrs::Result<usize> {
    let activation = Activation::Relu;
    let plain = ConvOptions::new(32, [3, 3], activation);
    let network = Network::new(vec![
        Layer::input([16, 16], 1),
        Layer::conv(32, [5, 5], activation),
        Layer::samp([2, 2], PoolMode::Max),
        LayerKind::Conv(ConvOptions { padding: Padding::Same, batch_norm: true, ..plain }).into(),
        LayerKind::Dropout { rate: 0.1, per: DropoutUnit::Value }.into(),
        LayerKind::Shuffle { groups: 4 }.into(),
        Layer::from(LayerKind::Multiply {}).reading([-1, -2].map(LayerKey::Index)),
        Layer::dense(128, activation),
        Layer::output(3, Activation::Softmax),
    ])?;
    let engine = Engine { threads: 1, ..Engine::default() };
    let mut trainer = Trainer::new(Optimizer::suited_to(&network), engine, 0);
    let mut model = Model::new(network, 8, 0)?;
    let pixels =
        Array4::from_shape_fn((8 * steps, 16, 16, 1), |(n, y, x, _)| ((n + y * x) % 7) as u8);
    let labels: Vec<u32> = (0..8 * steps as u32).map(|n| n % 3).collect();
    let (images, targets) = (Samples::new(pixels.view()), Targets::Classes(&labels));
    let augment = Some(Augment { shift: 1, rotation: 5.0, cutout: 2, ..Augment::default() });
    let lesson = Lesson { augment, clip_norm: Some(1.0), ..Lesson::default() };
    let (progress, batch_losses) = (Cell::default(), Vec::with_capacity(steps));
    let mut epoch = Epoch { index: 0, progress: &progress, ranks: None, batch_losses };

    let before = ALLOCATIONS.get();
    trainer.epoch(&mut model, (&images, &targets), &lesson, &mut epoch, &Watch::default())?;
    assert_eq!(epoch.batch_losses.len(), steps);
    Ok(ALLOCATIONS.get() - before)
}

#[test]
fn steps_allocate_nothing() -> cnnrs::Result<()> {
    allocations_in_an_epoch(1)?;
    assert_eq!(allocations_in_an_epoch(2)?, allocations_in_an_epoch(20)?);
    Ok(())
}
