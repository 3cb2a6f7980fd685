//! Lowers a convolution or dense layer: chooses its algorithm, and fuses what follows it.

use std::sync::Arc;

use super::Path;
use super::lower::{Lowering, Value};
use super::program::{BufferId, NONE, Spread, Storage};
use crate::Result;
use crate::network::{
    Activation, Linear, Node, Norm, Offset, Operation, PoolMode, Shape, TensorId,
};
use crate::stages::{
    BatchNorm, CACHE_SLOTS, Convolution, Cost, Direct, Epilogue, Layout, Scheme, Winograd,
    fold_norm, tune,
};

/// One convolution to lower.
#[derive(Clone, Copy)]
struct Job<'a> {
    name: &'a str,
    shapes: Convolution,
    x: Value,
    weights: BufferId,
    bias: BufferId,
    floor: f32,
    /// The kernel, if it learns.
    learned: Option<TensorId>,
}

impl Job<'_> {
    /// When and where to keep weights that are rearranged for an algorithm.
    fn rearranged(&self) -> (Spread, Storage) {
        match self.learned {
            Some(_) => (Spread::Prepare, Storage::Shared),
            None => (Spread::Setup, Storage::Derived),
        }
    }

    fn needs_backward(&self) -> bool {
        self.learned.is_some() || self.x.tracked.is_some()
    }
}

impl<'a> Lowering<'a> {
    /// Whether a first layer is best given its few channels without padding.
    pub(super) fn reads_compact(&self, node: &Node) -> bool {
        let Operation::Linear(linear) = &node.operation else { return false };
        let (input, output) = (Layout::padded(node.input), Layout::padded(node.output));
        let shapes = Convolution { window: linear.window, input, output, groups: linear.groups };
        !shapes.is_depthwise() && self.choose(shapes, self.learns(linear.weight), false).is_none()
    }

    /// A layer with weights, and the pooling that follows it if any.
    pub(super) fn linear(
        &mut self,
        node: &'a Node,
        linear: &Linear,
        pool: Option<&'a Node>,
        x: Value,
    ) -> Result<Value> {
        let Linear { mut window, groups, weight, offset, activation } = *linear;
        let learned = self.learns(weight).then_some(weight);
        let live_norm = match offset {
            Offset::Norm(norm) if learned.is_some() => Some(norm),
            _ => None,
        };
        let mut pool = pool.and_then(|node| match node.operation {
            Operation::Pool(window, mode) => Some((node, window, mode)),
            _ => None,
        });
        // Outputs that pooling drops need not be computed, unless they count in statistics.
        if let (Some((_, pool, _)), None) = (&mut pool, live_norm) {
            *pool = pool.without_remainder();
            (window.y.output, window.x.output) = (pool.y.input, pool.x.input);
        }
        let output = Layout::padded(Shape {
            height: window.y.output,
            width: window.x.output,
            ..node.output
        });
        let (weights, bias) = match offset {
            Offset::Bias(bias) => (self.parameter(weight), self.parameter(bias)),
            Offset::Norm(_) if live_norm.is_some() => (self.parameter(weight), NONE),
            Offset::Norm(norm) => self.fold(&node.name, weight, norm),
        };
        let rectified = activation == Activation::Relu && live_norm.is_none();
        let job = Job {
            name: &node.name,
            shapes: Convolution { window, input: x.layout, output, groups },
            x,
            weights,
            bias,
            floor: if rectified { 0.0 } else { f32::NEG_INFINITY },
            learned,
        };
        let mut y = match self.choose(job.shapes, learned.is_some(), x.tracked.is_some()) {
            Some(scheme) => self.winograd(job, scheme),
            None => self.direct(job)?,
        };

        if let Some(norm) = live_norm {
            y = self.normalize(job.name, norm, activation, y);
        } else {
            // The largest input gives the largest output, so only the winners need activating.
            if let Some((node, window, mode)) =
                pool.take_if(|(_, _, mode)| *mode == PoolMode::Max && activation.is_monotonic())
            {
                y = self.pool(node, window, mode, y)?;
            }
            let bias = match offset {
                Offset::Bias(bias) => learned.and(Some(bias)),
                Offset::Norm(_) => None,
            };
            y = self.activate(job.name, activation, rectified, bias, y);
        }
        pool.map_or(Ok(y), |(node, window, mode)| self.pool(node, window, mode, y))
    }

    /// The Winograd scheme that costs least, if it beats the direct convolution.
    fn choose(&self, shapes: Convolution, learns: bool, input_gradient: bool) -> Option<Scheme> {
        let paths = [(Path::Winograd4, 4), (Path::Winograd6, 6), (Path::Winograd8, 8)];
        let mut schemes = paths
            .into_iter()
            .filter_map(|(path, points)| Some((path, Scheme::new(shapes, points)?)));
        if let Some((_, scheme)) = schemes.clone().find(|(path, _)| self.engine.forces(*path)) {
            return Some(scheme);
        }
        if self.engine.forces(Path::Direct) || self.engine.forces(Path::Shared) {
            return None;
        }
        let images = self.goal.batch.div_ceil(self.shards);
        let passes = 1 + usize::from(learns) + usize::from(input_gradient);
        let cycles = |scheme: &Scheme| {
            let kernel_passes = if learns { 2 + usize::from(input_gradient) } else { 0 };
            passes * scheme.cost().of(images) + kernel_passes * scheme.kernel_cycles()
        };
        // Eight points lose a digit of precision, which small kernels do not repay.
        let precise = |scheme: &Scheme| scheme.points < 8 || shapes.window.x.kernel > 3;
        let best = schemes.by_ref().map(|(_, scheme)| scheme).filter(precise).min_by_key(cycles)?;
        (cycles(&best) < passes * Direct::cost(&shapes).of(images)).then_some(best)
    }

    /// Whether a layer has so many weights for its pixels that threads should divide those, and
    /// not the images.
    fn is_heavy(&self, shapes: &Convolution) -> bool {
        let heavy =
            shapes.weight_slots() > CACHE_SLOTS / tune("HV", 2) && shapes.window.outputs() <= 64;
        shapes.groups == 1 && (heavy || self.engine.forces(Path::Shared))
    }

    fn direct(&mut self, job: Job<'a>) -> Result<Value> {
        let Job { name, shapes, x, mut weights, bias, floor, learned } = job;
        let stage = Arc::new(Direct::new(shapes, self.goal.batch, x.tracked.is_some())?);
        let regrouping = stage.regrouping()?.map(Arc::new);
        if let Some(regrouping) = regrouping.clone() {
            let (spread, storage) = job.rearranged();
            let banded = self.program.buffer(storage, regrouping.slots);
            let cost = Cost { image: 0, call: 16 * shapes.weight_slots() };
            self.program
                .op(
                    format!("{name} grouped kernel"),
                    cost,
                    [weights, banded],
                    move |task, [from, to]| {
                        regrouping.expand(task.work.part, from, to);
                    },
                )
                .spread(spread);
            weights = banded;
        }
        let (cost, heavy) = (Direct::cost(&shapes), self.is_heavy(&shapes));
        let spread = if heavy { Spread::Parts } else { Spread::Images };
        let forward_spread = self.forward_spread(cost);
        let kind = match () {
            () if shapes.is_depthwise() => "depthwise",
            () if forward_spread == Spread::Parts => "direct split",
            () if heavy => "direct shared",
            () => "direct",
        };
        let (y, forward) = (self.maps(shapes.output), stage.clone());
        self.program
            .op(
                format!("{name} {kind}"),
                cost,
                [x.buffer, weights, y, bias],
                move |task, [x, weights, y, bias]| {
                    forward.forward(&task.work, [x, weights, y], Epilogue { bias, floor });
                },
            )
            .spread(if heavy { spread } else { forward_spread });

        Ok(self.record((y, shapes.output), job.needs_backward(), move |this, dy| {
            let cost = Cost { call: 2 * cost.call + shapes.weight_slots(), ..cost };
            if x.tracked.is_some() {
                let (dx, stage, scratch) = (this.maps(x.layout), stage.clone(), stage.scratch());
                this.program
                    .op(
                        format!("{name} {kind} input gradient"),
                        cost,
                        [dy, weights, dx],
                        move |task, buffers| {
                            stage.input_gradient(&task.work, buffers);
                        },
                    )
                    .scratch(scratch)
                    .spread(spread);
                this.pass_back(name, x, dx);
            }
            let Some(tensor) = learned else { return Ok(()) };
            let dw = this.parameter_gradient(tensor, heavy);
            let sums = regrouping
                .as_ref()
                .map_or(dw, |bands| this.program.buffer(Storage::Sums, bands.slots));
            this.program
                .op(
                    format!("{name} {kind} weight gradient"),
                    cost,
                    [x.buffer, dy, sums],
                    move |task, buffers| {
                        stage.weight_gradient(&task.work, buffers, heavy);
                    },
                )
                .spread(spread);
            if let Some(regrouping) = regrouping {
                this.program
                    .op(
                        format!("{name} grouped kernel gradient"),
                        cost,
                        [sums, dw],
                        move |_, [from, to]| regrouping.contract(from, to),
                    )
                    .spread(Spread::AfterImages);
            }
            Ok(())
        }))
    }

    fn winograd(&mut self, job: Job<'a>, scheme: Scheme) -> Value {
        let Job { name, shapes, x, weights, bias, floor, learned } = job;
        let stage = Arc::new(Winograd::new(scheme, self.goal.batch));
        let (label, cost, scratch) =
            (format!("{name} winograd{}", scheme.points), scheme.cost(), stage.scratch());
        let (spread, storage) = job.rearranged();
        let kernel = self.program.buffer(storage, scheme.kernel_slots());
        let transposed =
            x.tracked.map_or(NONE, |_| self.program.buffer(storage, scheme.transposed_slots()));
        let (kernel_cost, prepare) =
            (Cost { image: 0, call: scheme.kernel_cycles() }, stage.clone());
        self.program
            .op(
                format!("{label} kernel"),
                kernel_cost,
                [weights, kernel, transposed],
                move |task, buffers| {
                    prepare.prepare(&task.work, buffers);
                },
            )
            .spread(spread);

        let (y, forward, spread) =
            (self.maps(shapes.output), stage.clone(), self.forward_spread(cost));
        let split = if spread == Spread::Parts { " split" } else { "" };
        self.program
            .op(
                format!("{label}{split}"),
                cost,
                [x.buffer, kernel, y, bias],
                move |task, [x, kernel, y, bias]| {
                    forward.forward(&task.work, [x, kernel, y], Epilogue { bias, floor });
                },
            )
            .scratch(scratch)
            .spread(spread);

        self.record((y, shapes.output), job.needs_backward(), move |this, dy| {
            let dx = x.tracked.map_or(NONE, |_| this.maps(x.layout));
            let du =
                learned.map_or(NONE, |_| this.program.buffer(Storage::Sums, scheme.kernel_slots()));
            let buffers = [learned.map_or(NONE, |_| x.buffer), dy, transposed, du, dx];
            let (both, backward) =
                (Cost { image: 2 * cost.image, call: 3 * cost.call }, stage.clone());
            this.program
                .op(format!("{label} backward"), both, buffers, move |task, buffers| {
                    backward.backward(&task.work, buffers)
                })
                .scratch(scratch);
            if let Some(tensor) = learned {
                let dw = this.parameter_gradient(tensor, false);
                this.program
                    .op(
                        format!("{label} kernel gradient"),
                        kernel_cost,
                        [du, dw],
                        move |task, buffers| stage.finish(&task.work, buffers),
                    )
                    .spread(Spread::AfterImages);
            }
            this.pass_back(name, x, dx);
            Ok(())
        })
    }

    fn norm_parameters(&mut self, norm: Norm) -> [BufferId; 4] {
        [norm.weight, norm.bias, norm.mean, norm.variance].map(|tensor| self.parameter(tensor))
    }

    /// The kernel and bias of a layer whose batch norm has fixed statistics.
    fn fold(&mut self, name: &str, weight: TensorId, norm: Norm) -> (BufferId, BufferId) {
        let slots = [weight, norm.bias].map(|tensor| self.network.tensors()[tensor].slots().len());
        let [folded, bias] = slots.map(|slots| self.program.buffer(Storage::Derived, slots));
        let [gain, shift, mean, variance] = self.norm_parameters(norm);
        let buffers = [self.parameter(weight), gain, shift, mean, variance, folded, bias];
        self.program
            .op(format!("{name} folded batch norm"), Cost::default(), buffers, |task, buffers| {
                let [weights, gain, shift, mean, variance, folded, bias] = buffers;
                if task.work.part.index == 0 {
                    fold_norm(
                        task.work.level,
                        weights,
                        [gain, shift, mean, variance],
                        [folded, bias],
                    );
                }
            })
            .spread(Spread::Setup);
        (folded, bias)
    }

    /// Batch norm on the batch's statistics, and the activation.
    fn normalize(&mut self, name: &'a str, norm: Norm, activation: Activation, z: Value) -> Value {
        let (layout, stage) = (z.layout, BatchNorm { layout: z.layout, activation });
        let cost = Cost { image: 2 * layout.slots(), call: 8 * layout.pitch };
        let label = move |step: &str| format!("{name} batch norm {step}");
        let sums = self.program.buffer(Storage::Sums, stage.sum_slots());
        let coefficients = self.program.buffer(Storage::Shared, stage.coefficient_slots());
        self.norms.push((stage, norm, coefficients));
        self.program
            .op(label("sums"), cost, [z.buffer, sums], move |task, buffers| {
                stage.measure(&task.work, buffers)
            })
            .scratch(stage.scratch());
        let [gain, shift, mean, variance] = self.norm_parameters(norm);
        self.program
            .op(
                label("statistics"),
                cost,
                [sums, coefficients, gain, shift, mean, variance],
                move |task, buffers| {
                    let [totals, coefficients, gain, shift, mean, variance] = buffers;
                    task.sum_shards(sums);
                    task.sum_ranks(totals);
                    stage.settle(
                        task.call().total_images,
                        [totals, coefficients],
                        [gain, shift, mean, variance],
                    );
                },
            )
            .spread(Spread::Once);
        let y = self.maps(layout);
        self.program.op(
            label("forward"),
            cost,
            [z.buffer, coefficients, y],
            move |task, buffers| stage.forward(&task.work, buffers),
        );

        self.record((y, layout), true, move |this, dy| {
            let (inner, sums) =
                (this.maps(layout), this.program.buffer(Storage::Sums, stage.sum_slots()));
            this.program
                .op(
                    label("backward sums"),
                    cost,
                    [z.buffer, dy, coefficients, inner, sums],
                    move |task, buffers| {
                        stage.measure_back(&task.work, buffers);
                    },
                )
                .scratch(stage.scratch());
            let [gain, shift] =
                [norm.weight, norm.bias].map(|tensor| this.parameter_gradient(tensor, true));
            this.program
                .op(
                    label("gradients"),
                    cost,
                    [sums, coefficients, gain, shift],
                    move |task, buffers| {
                        task.sum_shards(sums);
                        // From this rank's sums alone: the ranks' gradients are added later.
                        stage.parameter_gradients(buffers);
                        task.sum_ranks(buffers[0]);
                        stage.settle_back(task.call().total_images, [buffers[0], buffers[1]]);
                    },
                )
                .spread(Spread::Once);
            let dz = this.maps(layout);
            this.program.op(
                label("backward"),
                cost,
                [z.buffer, inner, coefficients, dz],
                move |task, buffers| {
                    stage.backward(&task.work, buffers);
                },
            );
            this.pass_back(name, z, dz);
            Ok(())
        })
    }
}
