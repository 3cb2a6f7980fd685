//! Lowers a convolution by each of its methods: direct, Winograd, and Winograd over blocks.

use std::sync::Arc;

use super::gradients::Streamed;
use super::lower::{Lowering, Value};
use super::program::{BufferId, NONE, Spread, Storage};
use crate::Result;
use crate::network::TensorId;
use crate::stages::{
    Blocked, Blocking, Convolution, Cost, Direct, Epilogue, Rearrangement, Scheme, Winograd,
};

/// Up to this, each shard spreads a kernel for itself sooner than it could fetch another core's.
const OWN_KERNEL_CYCLES: usize = 16_000;

/// One convolution to lower.
pub(super) struct Job<'a> {
    pub name: &'a str,
    pub shapes: Convolution,
    pub x: Value,
    pub weights: BufferId,
    pub bias: BufferId,
    pub floor: f32,
    /// Whether the weights change from run to run.
    pub changes: bool,
    /// The kernel, if its gradient is wanted.
    pub learned: Option<TensorId>,
    /// How `weights` were made from the kernel, if they are not the kernel itself.
    pub rearranged: Option<Arc<Rearrangement>>,
}

impl Job<'_> {
    /// When to make something from the weights, and where to keep it.
    fn derivation(&self, each_run: Spread) -> (Spread, Storage) {
        if self.changes { (each_run, Storage::Shared) } else { (Spread::Setup, Storage::Derived) }
    }

    fn needs_backward(&self) -> bool {
        self.learned.is_some() || self.x.tracked.is_some()
    }
}

impl<'a> Lowering<'a> {
    fn rearrange(
        &mut self,
        job: &Job,
        what: &str,
        from: BufferId,
        how: Arc<Rearrangement>,
    ) -> BufferId {
        let (spread, storage) = job.derivation(Spread::Rearrange);
        let (label, to) = (format!("{} {what}", job.name), self.program.buffer(storage, how.slots));
        let op = self.program.op(label, how.cost(), [from, to], move |task, [from, to]| {
            how.expand(task.work.part, from, to);
        });
        op.spread(spread);
        to
    }

    fn rearrange_kernel(&mut self, job: &mut Job, what: &str, how: Rearrangement) {
        let how = Arc::new(how);
        job.weights = self.rearrange(job, what, job.weights, how.clone());
        job.rearranged = Some(how);
    }

    /// Lets `fill` emit the operations that write a kernel's gradient, and takes that back to the
    /// kernel's own layout if it is `rearranged`.
    pub(super) fn kernel_gradient(
        &mut self,
        (name, kernel): (&str, TensorId),
        rearranged: Option<Arc<Rearrangement>>,
        shared: bool,
        fill: impl FnOnce(&mut Self, BufferId),
    ) {
        let dw = self.parameter_gradient(kernel, shared);
        let Some(how) = rearranged else { return fill(self, dw) };
        let (label, sums) =
            (format!("{name} kernel gradient"), self.program.buffer(Storage::Sums, how.slots));
        fill(self, sums);
        let op = self
            .program
            .op(label, how.cost(), [sums, dw], move |_, [sums, dw]| how.contract(sums, dw));
        op.spread(Spread::AfterImages);
    }

    pub(super) fn direct(&mut self, mut job: Job<'a>) -> Result<Value> {
        let Job { name, shapes, x, bias, floor, .. } = job;
        let stage = Arc::new(Direct::new(shapes, self.goal.batch, x.tracked.is_some())?);
        if let Some(regrouping) = stage.regrouping()? {
            self.rearrange_kernel(&mut job, "grouped kernel", regrouping);
        }
        let cost = Direct::cost(&shapes);
        let (kind, spread) = match self.forward_spread(cost) {
            spread if shapes.is_depthwise() => ("depthwise", spread),
            Spread::Parts => ("direct split", Spread::Parts),
            _ if self.is_heavy(&job) => ("direct shared", Spread::Parts),
            spread => ("direct", spread),
        };
        let (label, y) = (format!("{name} {kind}"), self.maps(shapes.output));
        let (forward, buffers) = (stage.clone(), [bias, x.buffer, job.weights, y]);
        let op =
            self.program.op(label.clone(), cost, buffers, move |task, [bias, buffers @ ..]| {
                forward.forward(&task.work, buffers, Epilogue { bias, floor });
            });
        op.spread(spread);
        Ok(self.record((y, shapes.output), job.needs_backward(), move |this, dy| {
            this.direct_backward(job, &label, stage, dy);
            Ok(())
        }))
    }

    fn direct_backward(&mut self, job: Job, label: &str, stage: Arc<Direct>, dy: BufferId) {
        let (cost, heavy) = (Direct::cost(&job.shapes), self.is_heavy(&job));
        let Job { name, shapes, x, weights, learned, rearranged, .. } = job;
        let cost = Cost { call: cost.call + 2 * shapes.weight_slots(), ..cost };
        let spread = if heavy { Spread::Parts } else { Spread::Images };
        let dx = x.tracked.map_or(NONE, |_| self.maps(x.layout));
        if dx != NONE {
            let (label, backward) = (format!("{label} input gradient"), stage.clone());
            let op = self.program.op(label, cost, [dy, weights, dx], move |task, buffers| {
                backward.input_gradient(&task.work, buffers);
            });
            op.scratch(stage.scratch()).spread(spread);
        }
        if let Some(tensor) = learned.filter(|_| heavy && self.streams(&shapes, &stage)) {
            let maps = [x.buffer, dy].map(|id| self.program.keep(id));
            self.program.scratch = Direct::STREAM_SCRATCH;
            self.streamed.push(Streamed { tensor, stage, maps });
        } else if let Some(kernel) = learned {
            let (label, x) = (
                format!("{label} weight gradient"),
                if heavy { x.buffer } else { self.recall(name, x) },
            );
            self.kernel_gradient((name, kernel), rearranged, heavy, |this, dw| {
                let op = this.program.op(label, cost, [x, dy, dw], move |task, buffers| {
                    stage.weight_gradient(&task.work, buffers, heavy);
                });
                op.spread(spread);
            });
        }
        self.pass_back(name, x, dx);
    }

    pub(super) fn winograd(&mut self, job: Job<'a>, scheme: Scheme) -> Value {
        let Job { name, shapes, x, weights, bias, floor, .. } = job;
        let stage = Arc::new(Winograd::new(scheme, self.goal.batch));
        let (label, cost) = (format!("{name} winograd{}", scheme.points), scheme.cost());
        let (spread, storage) = match job.changes && scheme.kernel_cycles() < OWN_KERNEL_CYCLES {
            true => (Spread::BeforeImages, Storage::Own),
            false => job.derivation(Spread::Prepare),
        };
        let kernel = self.program.buffer(storage, scheme.kernel_slots());
        let transposed =
            x.tracked.map_or(NONE, |_| self.program.buffer(storage, scheme.transposed_slots()));
        let (prepare, buffers) = (stage.clone(), [weights, kernel, transposed]);
        let (kernel_label, kernel_cost) =
            (format!("{label} kernel"), Cost::per_call(scheme.kernel_cycles()));
        let op = self.program.op(kernel_label, kernel_cost, buffers, move |task, buffers| {
            prepare.prepare(&task.work, buffers);
        });
        op.spread(spread);

        let (y, spread) = (self.maps(shapes.output), self.forward_spread(cost));
        let own_label = format!("{label}{}", if spread == Spread::Parts { " split" } else { "" });
        let (forward, buffers) = (stage.clone(), [bias, x.buffer, kernel, y]);
        let op = self.program.op(own_label, cost, buffers, move |task, [bias, buffers @ ..]| {
            forward.forward(&task.work, buffers, Epilogue { bias, floor });
        });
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
        let (Job { name, x, learned, rearranged, .. }, scheme) = (job, stage.scheme);
        let dx = x.tracked.map_or(NONE, |_| self.maps(x.layout));
        let du =
            learned.map_or(NONE, |_| self.program.buffer(Storage::Sums, scheme.kernel_slots()));
        let buffers = [learned.map_or(NONE, |_| self.recall(name, x)), dy, transposed, du, dx];
        let cost = Cost { image: 2 * scheme.cost().image, call: 3 * scheme.cost().call };
        let (own_label, backward) = (format!("{label} backward"), stage.clone());
        let op = self.program.op(own_label, cost, buffers, move |task, buffers| {
            backward.backward(&task.work, buffers);
        });
        op.scratch(stage.scratch());
        if let Some(kernel) = learned {
            self.kernel_gradient((name, kernel), rearranged, false, |this, dw| {
                let label = format!("{label} kernel gradient");
                let op = this.program.op(label, Cost::default(), [du, dw], move |task, buffers| {
                    stage.finish(&task.work, buffers);
                });
                op.spread(Spread::AfterImages);
            });
        }
        self.pass_back(name, x, dx);
    }

    /// Makes a job that of a convolution over `blocks`, but for its input.
    fn rewrite(&mut self, job: &mut Job, blocked: &Blocked, blocks: &str) -> Result<()> {
        self.rearrange_kernel(job, &format!("kernel over {blocks}"), blocked.kernel()?);
        if job.bias != NONE && blocked.output.pixels() > 1 {
            let how = Arc::new(blocked.bias()?);
            job.bias = self.rearrange(job, &format!("bias over {blocks}"), job.bias, how);
        }
        job.shapes = blocked.shapes;
        Ok(())
    }

    pub(super) fn paired(&mut self, mut job: Job<'a>, paired: &Blocked) -> Result<Value> {
        self.rewrite(&mut job, paired, "pairs")?;
        Ok(Value { layout: paired.output.fine, ..self.direct(job)? })
    }

    pub(super) fn blocked(
        &mut self,
        mut job: Job<'a>,
        blocked: &Blocked,
        scheme: Scheme,
    ) -> Result<Value> {
        let name = job.name;
        self.rewrite(&mut job, blocked, "blocks")?;
        job.x = self.reblock(name, blocked.input, true, job.x);
        let z = self.winograd(job, scheme);
        Ok(match blocked.output.pixels() {
            1 => Value { layout: blocked.output.fine, ..z },
            _ => self.reblock(name, blocked.output, false, z),
        })
    }

    /// Moves maps into blocks or out of them. Each is the other's backward pass.
    fn reblock(&mut self, name: &'a str, blocking: Blocking, gather: bool, x: Value) -> Value {
        let emit = move |this: &mut Self, gather: bool, from: BufferId| {
            let layout = if gather { blocking.blocked } else { blocking.fine };
            let label = format!("{name} {} blocks", if gather { "into" } else { "out of" });
            let (to, spread) = (this.maps(layout), this.forward_spread(blocking.cost()));
            let pass = if gather { Blocking::gather } else { Blocking::scatter };
            let op = this.program.op(label, blocking.cost(), [from, to], move |task, buffers| {
                pass(&blocking, &task.work, buffers);
            });
            op.spread(spread);
            (to, layout)
        };
        let y = emit(self, gather, x.buffer);
        self.record(y, x.tracked.is_some(), move |this, dy| {
            let (dx, _) = emit(this, !gather, dy);
            this.pass_back(name, x, dx);
            Ok(())
        })
    }
}
