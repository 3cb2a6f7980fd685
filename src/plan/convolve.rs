//! Lowers a convolution or dense layer, and fuses what follows it.

use std::sync::Arc;

use super::lower::{Lowering, Value};
use super::pooling::Pooling;
use super::program::{BufferId, NONE, Spread, Storage};
use crate::Result;
use crate::network::{Activation, Linear, Node, Offset, PoolMode, Shape, TensorId};
use crate::stages::{
    Convolution, Cost, Direct, Epilogue, Layout, Pooled, Rearrangement, Scheme, Winograd,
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
    /// The kernel, if its gradient is wanted.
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
    /// A layer with weights, and the pooling that follows it if any.
    pub(super) fn linear(
        &mut self,
        node: &'a Node,
        linear: &Linear,
        mut pooling: Option<Pooling<'a>>,
        x: Value,
    ) -> Result<Value> {
        let Linear { mut window, groups, weight, offset, activation } = *linear;
        let (name, learned) = (node.name.as_str(), self.learns(weight).then_some(weight));
        let (mut live_norm, mut learned_bias) = (None, None);
        let (weights, bias) = match offset {
            Offset::Bias(bias) => {
                learned_bias = learned.and(Some(bias));
                (self.parameter(weight), self.parameter(bias))
            }
            Offset::Norm(norm) if learned.is_some() => {
                live_norm = Some(norm);
                (self.parameter(weight), NONE)
            }
            Offset::Norm(norm) => self.fold(name, weight, norm),
        };
        // Outputs that pooling drops need not be computed, unless they count in statistics.
        if let (Some(Pooling { window: pool, .. }), None) = (&mut pooling, live_norm) {
            *pool = pool.without_remainder();
            (window.y.output, window.x.output) = (pool.y.input, pool.x.input);
        }
        // The largest input gives the largest output, so only the winners need activating.
        let early =
            pooling.take_if(|pooling| pooling.mode == PoolMode::Max && activation.is_monotonic());

        let output = Shape { height: window.y.output, width: window.x.output, ..node.output };
        let shapes =
            Convolution { window, input: x.layout, output: Layout::padded(output), groups };
        let rectified = activation == Activation::Relu && live_norm.is_none();
        let floor = if rectified { 0.0 } else { f32::NEG_INFINITY };
        let job = Job { name, shapes, x, weights, bias, floor, learned };
        let y = match live_norm {
            Some(norm) => {
                let z = self.convolve(job, None)?;
                self.normalize(name, (norm, activation), early, z)?
            }
            None => {
                let z = self.convolve(job, early)?;
                self.activate(name, activation, rectified, learned_bias, z)
            }
        };
        pooling.map_or(Ok(y), |pooling| self.pool(pooling, y))
    }

    /// The convolution, and any max-pooling straight after it.
    fn convolve(&mut self, job: Job<'a>, pooling: Option<Pooling<'a>>) -> Result<Value> {
        let scheme = self.choose_scheme(job.shapes, job.learned.is_some(), job.x.tracked.is_some());
        if let (Some(pooling), Some(kernel), None, None) =
            (pooling, job.learned, job.x.tracked, scheme)
        {
            let sizes = Pooled { shapes: job.shapes, pool: pooling.window };
            if self.prefers_winners(&sizes) {
                let z = self.direct(Job { learned: None, ..job })?;
                return self.pool_winners((job.name, kernel), (pooling, sizes), [job.x, z]);
            }
        }
        let z = match scheme {
            Some(scheme) => self.winograd(job, scheme),
            None => self.direct(job)?,
        };
        pooling.map_or(Ok(z), |pooling| self.pool(pooling, z))
    }

    fn direct(&mut self, mut job: Job<'a>) -> Result<Value> {
        let Job { name, shapes, x, bias, floor, .. } = job;
        let stage = Arc::new(Direct::new(shapes, self.goal.batch, x.tracked.is_some())?);
        let regrouping = stage.regrouping()?.map(Arc::new);
        if let Some(regrouping) = regrouping.clone() {
            let (spread, storage) = job.rearranged();
            let banded = self.program.buffer(storage, regrouping.slots);
            let (label, cost) =
                (format!("{name} grouped kernel"), Cost::per_call(16 * shapes.weight_slots()));
            let op =
                self.program.op(label, cost, [job.weights, banded], move |task, [from, to]| {
                    regrouping.expand(task.work.part, from, to);
                });
            op.spread(spread);
            job.weights = banded;
        }
        let cost = Direct::cost(&shapes);
        let (kind, spread) = match self.forward_spread(cost) {
            spread if shapes.is_depthwise() => ("depthwise", spread),
            Spread::Parts => ("direct split", Spread::Parts),
            _ if self.is_heavy(&shapes) => ("direct shared", Spread::Parts),
            spread => ("direct", spread),
        };
        let (label, y, forward) =
            (format!("{name} {kind}"), self.maps(shapes.output), stage.clone());
        let op = self.program.op(
            label.clone(),
            cost,
            [bias, x.buffer, job.weights, y],
            move |task, buffers| {
                let [bias, buffers @ ..] = buffers;
                forward.forward(&task.work, buffers, Epilogue { bias, floor });
            },
        );
        op.spread(spread);
        Ok(self.record((y, shapes.output), job.needs_backward(), move |this, dy| {
            this.direct_backward(job, &label, (stage, regrouping), dy);
            Ok(())
        }))
    }

    fn direct_backward(
        &mut self,
        job: Job,
        label: &str,
        (stage, regrouping): (Arc<Direct>, Option<Arc<Rearrangement>>),
        dy: BufferId,
    ) {
        let Job { name, shapes, x, weights, learned, .. } = job;
        let (cost, heavy) = (Direct::cost(&shapes), self.is_heavy(&shapes));
        let cost = Cost { call: 2 * cost.call + shapes.weight_slots(), ..cost };
        let spread = if heavy { Spread::Parts } else { Spread::Images };
        let dx = x.tracked.map(|_| {
            let (dx, stage, scratch) = (self.maps(x.layout), stage.clone(), stage.scratch());
            let op = self.program.op(
                format!("{label} input gradient"),
                cost,
                [dy, weights, dx],
                move |task, buffers| {
                    stage.input_gradient(&task.work, buffers);
                },
            );
            op.scratch(scratch).spread(spread);
            dx
        });
        if let Some(kernel) = learned {
            let sums = match &regrouping {
                Some(regrouping) => self.program.buffer(Storage::Sums, regrouping.slots),
                None => self.parameter_gradient(kernel, heavy),
            };
            let buffers = [if heavy { x.buffer } else { self.recall(name, x) }, dy, sums];
            let op = self.program.op(
                format!("{label} weight gradient"),
                cost,
                buffers,
                move |task, buffers| {
                    stage.weight_gradient(&task.work, buffers, heavy);
                },
            );
            op.spread(spread);
            if let Some(regrouping) = regrouping {
                self.contract(name, regrouping, sums, kernel);
            }
        }
        dx.into_iter().for_each(|dx| self.pass_back(name, x, dx));
    }

    /// Has each shard pick a kernel's gradient out of its rearranged `sums`.
    pub(super) fn contract(
        &mut self,
        name: &str,
        rearrangement: Arc<Rearrangement>,
        sums: BufferId,
        kernel: TensorId,
    ) {
        let (label, dw) =
            (format!("{name} kernel gradient"), self.parameter_gradient(kernel, false));
        let op = self.program.op(label, Cost::default(), [sums, dw], move |_, [sums, dw]| {
            rearrangement.contract(sums, dw);
        });
        op.spread(Spread::AfterImages);
    }

    fn winograd(&mut self, job: Job<'a>, scheme: Scheme) -> Value {
        let Job { name, shapes, x, weights, bias, floor, .. } = job;
        let stage = Arc::new(Winograd::new(scheme, self.goal.batch));
        let (label, cost) = (format!("{name} winograd{}", scheme.points), scheme.cost());
        let (spread, storage) = job.rearranged();
        let kernel = self.program.buffer(storage, scheme.kernel_slots());
        let transposed =
            x.tracked.map_or(NONE, |_| self.program.buffer(storage, scheme.transposed_slots()));
        let (prepare, buffers) = (stage.clone(), [weights, kernel, transposed]);
        let kernel_cost = Cost::per_call(scheme.kernel_cycles());
        let op = self.program.op(
            format!("{label} kernel"),
            kernel_cost,
            buffers,
            move |task, buffers| {
                prepare.prepare(&task.work, buffers);
            },
        );
        op.spread(spread);

        let (y, forward, spread) =
            (self.maps(shapes.output), stage.clone(), self.forward_spread(cost));
        let split = if spread == Spread::Parts { " split" } else { "" };
        let op = self.program.op(
            format!("{label}{split}"),
            cost,
            [bias, x.buffer, kernel, y],
            move |task, buffers| {
                let [bias, buffers @ ..] = buffers;
                forward.forward(&task.work, buffers, Epilogue { bias, floor });
            },
        );
        op.scratch(stage.scratch()).spread(spread);
        self.record((y, shapes.output), job.needs_backward(), move |this, dy| {
            this.winograd_backward(job, &label, stage, [transposed, dy]);
            Ok(())
        })
    }

    fn winograd_backward(
        &mut self,
        job: Job,
        label: &str,
        stage: Arc<Winograd>,
        [transposed, dy]: [BufferId; 2],
    ) {
        let (Job { name, x, learned, .. }, scheme) = (job, stage.scheme);
        let dx = x.tracked.map_or(NONE, |_| self.maps(x.layout));
        let du =
            learned.map_or(NONE, |_| self.program.buffer(Storage::Sums, scheme.kernel_slots()));
        let buffers = [learned.map_or(NONE, |_| self.recall(name, x)), dy, transposed, du, dx];
        let cost = Cost { image: 2 * scheme.cost().image, call: 3 * scheme.cost().call };
        let backward = stage.clone();
        let op =
            self.program.op(format!("{label} backward"), cost, buffers, move |task, buffers| {
                backward.backward(&task.work, buffers);
            });
        op.scratch(stage.scratch());
        if let Some(kernel) = learned {
            let (label, dw) =
                (format!("{label} kernel gradient"), self.parameter_gradient(kernel, false));
            let op = self.program.op(label, Cost::default(), [du, dw], move |task, buffers| {
                stage.finish(&task.work, buffers);
            });
            op.spread(Spread::AfterImages);
        }
        self.pass_back(name, x, dx);
    }
}
