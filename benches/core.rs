//! `cargo bench`: each kernel and a whole step, in GFLOP/s beside the machine's measured peak.
//!
//! Convolutions are counted as direct arithmetic, so Winograd and the winner-only gradient can
//! pass the peak. Other kernels count one operation for each value that they read.

#![allow(missing_docs, reason = "criterion's macros declare public functions")]

use std::time::{Duration, Instant};

use cnnrs::data::{Samples, Targets};
use cnnrs::kernels::update::{Direction, Update};
use cnnrs::kernels::{elementwise, loss, peak_gflops};
use cnnrs::memory::{LANES, Slot, floats};
use cnnrs::network::{Activation, Layer, Model, Network, Operation, PoolMode};
use cnnrs::plan::{Engine, Predictor};
use cnnrs::simd::Level;
use cnnrs::stages::*;
use cnnrs::train::{Lesson, Optimizer, Trainer};
use criterion::Criterion;
use ndarray::Array4;

const IMAGES: usize = 8;

struct Bench {
    criterion: Criterion,
    peak: f64,
    rows: Vec<String>,
}

impl Bench {
    /// Times `work`, which does `operations` on `threads`, and notes its median rate.
    fn run(&mut self, name: &str, operations: usize, threads: usize, mut work: impl FnMut()) {
        let mut rates = Vec::new();
        self.criterion.bench_function(name, |bencher| {
            bencher.iter_custom(|calls| {
                let start = Instant::now();
                (0..calls).for_each(|_| work());
                rates.push(operations as f64 * calls as f64 / start.elapsed().as_secs_f64() / 1e9);
                start.elapsed()
            });
        });
        rates.sort_by(f64::total_cmp);
        if let Some(rate) = rates.get(rates.len() / 2) {
            let share = 100.0 * rate / (self.peak * threads as f64);
            self.rows.push(format!("{name:<52}{rate:>9.1}{share:>8.0}%"));
        }
    }
}

fn random(count: usize) -> Vec<Slot> {
    let slots = vec![Slot::default(); count];
    floats(&slots).iter().for_each(|value| value.set(fastrand::f32() - 0.5));
    slots
}

fn work(scratch: &[Slot]) -> Work<'_> {
    Work { level: Level::new(), images: IMAGES, part: Part::WHOLE, scratch, proceed: &|| true }
}

fn convolutions(
    bench: &mut Bench,
    [side, channels, maps, size, groups]: [usize; 5],
) -> cnnrs::Result<()> {
    let mut layer = Layer::conv(maps, [size; 2], Activation::Linear);
    if let Layer::Conv { groups: own, .. } = &mut layer {
        *own = groups;
    }
    let network = Network::new(vec![
        Layer::input([side; 2], channels),
        layer,
        Layer::samp([2, 2], PoolMode::Max),
    ])?;
    let [_, conv, pooling] = network.nodes() else { unreachable!() };
    let (Operation::Linear(linear), &Operation::Pool(pool, mode)) =
        (&conv.operation, &pooling.operation)
    else {
        unreachable!()
    };
    let first_layer = channels < LANES;
    let input = if first_layer { Layout::compact } else { Layout::padded }(conv.input);
    let (output, pooled) = (Layout::padded(conv.output), Layout::padded(pooling.output));
    let shapes = Convolution { window: linear.window, input, output, groups };
    let [x, dx, y, dy, top, winners] =
        [input, input, output, output, pooled, pooled].map(|maps| random(IMAGES * maps.slots()));
    let [weights, dw] = [0, 1].map(|_| random(shapes.weight_slots()));
    let (operations, plain) =
        (IMAGES * conv.operations() as usize, Epilogue { bias: &[], floor: 0.0 });
    let name = |pass: &str| format!("{side}x{side}x{channels} c{maps}k{size}g{groups} {pass}");

    let direct = Direct::new(shapes, IMAGES, !first_layer)?;
    let scratch = random(direct.scratch());
    bench.run(&name("direct forward"), operations, 1, || {
        direct.forward(&work(&scratch), [&x, &weights, &y], plain)
    });
    bench.run(&name("direct weight gradient"), operations, 1, || {
        direct.weight_gradient(&work(&scratch), [&x, &dy, &dw], false)
    });
    if first_layer {
        let (pooling, stage) =
            (Pool::new(pool, mode, output, pooled)?, Winners::new(Pooled { shapes, pool }));
        let (scratch, sums, values) =
            (random(stage.scratch()), random(stage.rearrangement()?.slots), y.len() * LANES);
        bench.run(&name("max-pool forward"), values, 1, || {
            pooling.forward(&work(&[]), [&y, &top, &winners], &[])
        });
        bench.run(&name("max-pool backward"), values, 1, || {
            pooling.backward(&work(&[]), [&dy, &top, &winners])
        });
        bench.run(&name("winners weight gradient"), operations, 1, || {
            stage.weight_gradient(&work(&scratch), pooled, [&x, &top, &winners, &sums]);
        });
        return Ok(());
    }
    bench.run(&name("direct input gradient"), operations, 1, || {
        direct.input_gradient(&work(&scratch), [&dy, &weights, &dx])
    });
    let Some(scheme) = Scheme::new(shapes, size + 3) else { return Ok(()) };
    let stage = Winograd::new(scheme, IMAGES);
    let [u, du, transposed, scratch] =
        [scheme.kernel_slots(), scheme.kernel_slots(), scheme.transposed_slots(), stage.scratch()]
            .map(random);
    bench.run(&name("winograd forward"), operations, 1, || {
        stage.forward(&work(&scratch), [&x, &u, &y], plain)
    });
    bench.run(&name("winograd both gradients"), 2 * operations, 1, || {
        stage.backward(&work(&scratch), [&x, &dy, &transposed, &du, &dx])
    });
    Ok(())
}

fn passes(bench: &mut Bench) {
    let (level, [x, y, z, first, second]) = (Level::new(), [512; 5].map(random));
    let (values, [pivot, sums, squares]) = (x.len() * LANES, [4; 3].map(random));
    for activation in [Activation::Relu, Activation::Sigmoid, Activation::Tanh, Activation::Silu] {
        bench.run(&format!("{activation:?}"), values, 1, || {
            elementwise::activate(level, activation, &x, &y)
        });
    }
    bench.run("Sigmoid backward", values, 1, || {
        elementwise::activate_back(level, Activation::Sigmoid, [&x, &y, &z], &sums)
    });
    bench.run("batch norm sums", values, 1, || {
        elementwise::moments(level, &x, &pivot, [&sums, &squares])
    });
    let affine = elementwise::Affine { centre: &pivot, scale: &pivot, shift: &pivot };
    bench.run("batch norm forward", values, 1, || affine.activate(level, Activation::Relu, &x, &y));
    bench.run("dropout", values, 1, || elementwise::dropout(level, 0.5, 1, &x, &y));
    bench.run("softmax", values, 1, || _ = loss::softmax(level, values, &x, &y));
    let direction = Direction::Adam {
        keep: [0.9, 0.999],
        take: [0.1, 0.001],
        correction: 1.0,
        epsilon: 1e-8,
        amsgrad: false,
    };
    let adam = Update { gradient_scale: 1.0, penalty: 0.0, retention: 1.0, rate: 1e-3, direction };
    cnnrs::memory::clear(&second);
    bench.run("Adam", values, 1, || {
        assert!(adam.apply(level, &z, [&x, &[]], [&first, &second, &[]]))
    });
}

/// Training and prediction through the crate's public interface.
fn whole(bench: &mut Bench, name: &str, batch: usize, layers: &[Layer]) -> cnnrs::Result<()> {
    let count = 20 * batch;
    let pixels = Array4::from_shape_simple_fn((count, 28, 28, 1), || fastrand::u8(..));
    let labels: Vec<u32> = (0..count).map(|_| fastrand::u32(..10)).collect();
    let (images, targets) = (Samples::new(pixels.view()), Targets::Classes(&labels));
    for threads in std::collections::BTreeSet::from([1, Engine::default().threads]) {
        let (network, engine) =
            (Network::new(layers.to_vec())?, Engine { threads, ..Engine::default() });
        let forward = count * network.operations() as usize;
        let step = 3 * forward - count * network.nodes()[1].operations() as usize;
        let mut trainer = Trainer::new(Optimizer::suited_to(&network), engine.clone(), 0);
        let mut model = Model::new(network, batch, 0)?;
        bench.run(&format!("{name}, 20 steps, {threads} threads"), step, threads, || {
            trainer.train(&mut model, &images, &targets, &Lesson::default()).expect("it trains");
        });
        let predictor = Predictor::new(model, engine);
        bench.run(&format!("{name}, prediction, {threads} threads"), forward, threads, || {
            predictor.forward(&images).expect("it predicts");
        });
    }
    Ok(())
}

fn main() -> cnnrs::Result<()> {
    let brief = Criterion::default().sample_size(20).nresamples(2_000);
    let brief =
        brief.warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(500));
    let bench = &mut Bench {
        criterion: brief.configure_from_args(),
        peak: peak_gflops(),
        rows: Vec::new(),
    };
    for shape in [
        [28, 1, 6, 5, 1],
        [32, 3, 32, 5, 1],
        [18, 32, 64, 3, 1],
        [12, 64, 64, 5, 1],
        [18, 64, 64, 3, 64],
    ] {
        convolutions(bench, shape)?;
    }
    passes(bench);
    for (name, batch, maps, size, [hidden, last], mode) in [
        ("classic", 50, [6, 12], 5, [Activation::Sigmoid; 2], PoolMode::Mean),
        ("convnet", 128, [32, 64], 3, [Activation::Relu, Activation::Softmax], PoolMode::Max),
    ] {
        let body =
            maps.map(|maps| [Layer::conv(maps, [size; 2], hidden), Layer::samp([2, 2], mode)]);
        let layers =
            [&[Layer::input([28, 28], 1)], body.as_flattened(), &[Layer::output(10, last)]]
                .concat();
        whole(bench, name, batch, &layers)?;
    }
    println!("\n{:<52}{:>9}{:>9}\n{}", "", "GFLOP/s", "of peak", bench.rows.join("\n"));
    println!("The measured peak is {:.1} GFLOP/s a core.", bench.peak);
    Ok(())
}
