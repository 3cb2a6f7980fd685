//! Turns a network into a program.
//!
//! Each step of the forward pass emits its operations, and records on a tape how to emit those of
//! its backward pass. The tape is then played in reverse.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::gradients::Gradient;
use super::normalize::Recipe;
use super::pooling::Pooling;
use super::program::{BufferId, NONE, Program, Spread, Storage};
use super::schedule::Schedule;
use super::{Engine, Feed, mix};
use crate::Result;
use crate::kernels::elementwise::{activate, activate_back, add, dropout};
use crate::memory::Slot;
use crate::network::{Activation, Network, Node, Norm, Operation, Shape, TensorId};
use crate::stages::{BatchNorm, Cost, Layout, Loss, Work};

/// What a plan is for.
#[derive(Clone, Debug, PartialEq)]
pub struct Goal {
    /// The most images in a run.
    pub batch: usize,
    /// Samples enter as the output of the first of these layers, and leave the last.
    pub layers: RangeInclusive<usize>,
    /// Batch statistics and dropout are on.
    pub training: bool,
    /// For each top-level layer, whether its gradients are wanted. Empty for none.
    pub learning: Vec<bool>,
    /// Every layer's output and delta are kept, and so nothing is fused across layers.
    pub trace: bool,
}

/// Maps, and where their gradient is tracked if anything needs it.
#[derive(Clone, Copy)]
pub struct Value {
    pub buffer: BufferId,
    pub layout: Layout,
    pub(super) tracked: Option<usize>,
    /// How to compute it again, if that is cheap.
    pub(super) recipe: Option<Recipe>,
}

/// All that is decided about a network before its first image.
pub struct Plan {
    pub(super) network: Arc<Network>,
    pub goal: Goal,
    pub(super) engine: Engine,
    pub(super) shards: usize,
    pub(super) schedule: Schedule,
    /// The last layer's output, unless the plan learns; in a trace, every layer's.
    pub(super) outputs: Vec<Value>,
    /// In a trace, the gradient at each output.
    pub(super) deltas: Vec<BufferId>,
    /// For each image, its loss and whether it was classified rightly.
    pub(super) verdicts: BufferId,
    pub(super) gradients: Vec<Gradient>,
    /// The batch norms that track statistics, with their coefficients.
    pub(super) norms: Vec<(BatchNorm, Norm, BufferId)>,
}

/// Emits a step's backward pass, given the gradient at its output.
type Undo<'a> = Box<dyn FnOnce(&mut Lowering<'a>, BufferId) -> Result<()> + 'a>;

pub(super) struct Lowering<'a> {
    pub network: &'a Network,
    pub goal: &'a Goal,
    pub engine: &'a Engine,
    pub shards: usize,
    pub program: Program,
    pub gradients: Vec<Gradient>,
    pub norms: Vec<(BatchNorm, Norm, BufferId)>,
    /// For each tracked value: the gradient gathered at it so far, and how to pass that on.
    tape: Vec<(Option<BufferId>, Option<Undo<'a>>)>,
    dropouts: u64,
}

impl Plan {
    /// Plans from shapes alone, so the same request always gives the same plan.
    pub fn new(network: &Arc<Network>, goal: Goal, engine: &Engine) -> Result<Self> {
        let nodes = &network.nodes()[goal.layers.clone()];
        let largest = nodes.iter().map(|node| Layout::padded(node.output).slots()).max();
        crate::memory::check_available(
            largest.unwrap_or(0) * size_of::<Slot>(),
            "one image's maps",
        )?;
        let shards = super::choices::shards(network, &goal, engine);
        let mut lowering = Lowering {
            network,
            goal: &goal,
            engine,
            shards,
            program: Program::new(),
            gradients: Vec::new(),
            norms: Vec::new(),
            tape: Vec::new(),
            dropouts: nodes_with_dropout(&network.nodes()[..=*goal.layers.start()]),
        };
        let mut outputs = vec![lowering.load(nodes)];
        // A trace lowers layer by layer, which leaves nothing to fuse.
        for run in nodes[1..].chunks(if goal.trace { 1 } else { usize::MAX }) {
            outputs.push(lowering.path(run, outputs[outputs.len() - 1])?);
        }
        let last = outputs.pop().expect("the input at least");
        let (shown, shown_delta, verdicts) = lowering.finish(last);
        lowering.play_tape()?;

        let mut deltas = Vec::new();
        if goal.trace {
            deltas.extend(
                outputs
                    .iter()
                    .map(|output| lowering.gradient_at(*output).expect("a trace tracks all")),
            );
            deltas.push(shown_delta);
        } else {
            outputs.clear();
        }
        outputs.extend(shown);
        let Lowering { mut program, gradients, norms, .. } = lowering;
        for id in outputs.iter().map(|output| output.buffer).chain(deltas.iter().copied()) {
            program.keep(id);
        }
        let schedule = Schedule::new(program, goal.batch, shards);
        let (network, goal, engine) = (network.clone(), goal.clone(), engine.clone());
        Ok(Self {
            network,
            goal,
            engine,
            shards,
            schedule,
            outputs,
            deltas,
            verdicts,
            gradients,
            norms,
        })
    }

    /// Whether it was made for this network and goal.
    pub fn serves(&self, network: &Arc<Network>, goal: &Goal) -> bool {
        Arc::ptr_eq(&self.network, network) && self.goal == *goal
    }

    /// The shards that get images.
    pub(super) fn busy_shards(&self, images: usize) -> usize {
        let cycles =
            self.schedule.phases.iter().map(|phase| phase.cost.image * images).sum::<usize>();
        // Several times the usual work, since a helper may have to be woken.
        self.engine.worth(self.shards.min(images).max(1), cycles / 4)
    }

    /// The tensors whose gradients it computes.
    pub fn learned(&self) -> impl Iterator<Item = TensorId> {
        self.gradients.iter().map(|gradient| gradient.tensor)
    }

    /// A line for each stage, saying how its work is divided.
    pub fn describe(&self) -> Vec<String> {
        let shards =
            if self.shards > 1 { format!(", {} shards", self.shards) } else { String::new() };
        let mut lines = Vec::new();
        for phase in &self.schedule.phases {
            for op in &self.schedule.ops[phase.ops.clone()] {
                let how = match op.spread {
                    Spread::Setup => "once".to_owned(),
                    Spread::Prepare | Spread::Once | Spread::AfterImages => "each batch".to_owned(),
                    Spread::Images => format!("blocks of {}{shards}", phase.block),
                    Spread::Parts => "whole batch".to_owned(),
                };
                lines.push(format!("{} [{how}]", op.label));
            }
        }
        lines
    }
}

fn nodes_with_dropout(nodes: &[Node]) -> u64 {
    let count = |node: &Node| match &node.operation {
        Operation::Residual(paths, _) => paths.iter().map(|path| nodes_with_dropout(path)).sum(),
        operation => u64::from(matches!(operation, Operation::Dropout(_))),
    };
    nodes.iter().map(count).sum()
}

fn activation_cost(activation: Activation, layout: Layout) -> Cost {
    let smooth = matches!(activation, Activation::Sigmoid | Activation::Tanh | Activation::Silu);
    Cost::per_image(layout.slots() * if smooth { 6 } else { 2 })
}

/// A part's share of buffers that are walked side by side.
fn shares<'a, const N: usize>(work: &Work, buffers: [&'a [Slot]; N]) -> [&'a [Slot]; N] {
    buffers.map(|buffer| &buffer[work.part.lines(buffer.len())])
}

impl<'a> Lowering<'a> {
    pub fn maps(&mut self, layout: Layout) -> BufferId {
        self.program.buffer(Storage::Maps, layout.slots())
    }

    pub fn parameter(&mut self, tensor: TensorId) -> BufferId {
        self.program.view(Storage::Parameters, self.network.tensors()[tensor].slots())
    }

    pub fn learns(&self, tensor: TensorId) -> bool {
        self.goal.learning.get(self.network.tensors()[tensor].layer) == Some(&true)
    }

    /// The buffer for a tensor's gradient: each shard's own, or the one that they share.
    pub fn parameter_gradient(&mut self, tensor: TensorId, shared: bool) -> BufferId {
        let slots = self.network.tensors()[tensor].slots();
        let buffer = match shared {
            true => self.program.view(Storage::Gradients, slots),
            false => self.program.buffer(Storage::Sums, slots.len()),
        };
        self.gradients.push(Gradient { tensor, sums: (!shared).then_some(buffer) });
        self.program.keep(buffer)
    }

    /// A value whose gradient, if `needed`, `undo` passes on.
    pub fn record(
        &mut self,
        (buffer, layout): (BufferId, Layout),
        needed: bool,
        undo: impl FnOnce(&mut Self, BufferId) -> Result<()> + 'a,
    ) -> Value {
        if needed {
            self.tape.push((None, Some(Box::new(undo))));
        }
        Value { buffer, layout, tracked: needed.then(|| self.tape.len() - 1), recipe: None }
    }

    fn gradient_at(&self, value: Value) -> Option<BufferId> {
        self.tape[value.tracked?].0
    }

    /// Adds to the gradient at a value, if that is tracked.
    pub fn pass_back(&mut self, name: &str, to: Value, mut gradient: BufferId) {
        let Some(index) = to.tracked else { return };
        if let Some(earlier) = self.tape[index].0 {
            gradient = self.sum(
                format!("{name} add gradients"),
                Activation::Linear,
                [gradient, earlier],
                to.layout,
            );
        }
        self.tape[index].0 = Some(gradient);
    }

    fn play_tape(&mut self) -> Result<()> {
        for index in (0..self.tape.len()).rev() {
            if let (Some(gradient), Some(undo)) = (self.tape[index].0, self.tape[index].1.take()) {
                undo(self, gradient)?;
            }
        }
        Ok(())
    }

    fn load(&mut self, nodes: &[Node]) -> Value {
        let compact =
            !self.goal.trace && nodes.get(1).is_some_and(|first| self.reads_compact(first));
        let layout = if compact { Layout::compact } else { Layout::padded }(nodes[0].output);
        let x = self.maps(layout);
        let label = format!("{} load", nodes[0].name);
        self.program
            .op(label, Cost::per_image(100 + 3 * layout.slots()), [x], move |task, [x]| {
                for (position, image) in task.positions().zip(x.chunks(layout.slots())) {
                    task.call().feed.image(&task.work, position, layout, image);
                }
            })
            .scratch(Feed::scratch(layout));
        self.record((x, layout), self.goal.trace, |_, _| Ok(()))
    }

    fn path(&mut self, nodes: &'a [Node], mut x: Value) -> Result<Value> {
        let mut nodes = nodes.iter().peekable();
        while let Some(node) = nodes.next() {
            x = match &node.operation {
                Operation::Input => x,
                Operation::Linear(linear) => {
                    let pooling = nodes.peek().and_then(|next| Pooling::of(next));
                    nodes.next_if(|_| pooling.is_some());
                    self.linear(node, linear, pooling, x)?
                }
                Operation::Pool(..) => self.pool(Pooling::of(node).expect("it pools"), x)?,
                Operation::Dropout(rate) => self.dropout(node, *rate, x),
                Operation::Residual([body, shortcut], activation) => {
                    let paths = [self.path(body, x)?, self.path(shortcut, x)?];
                    self.join(node, *activation, paths)
                }
            };
        }
        Ok(x)
    }

    fn dropout(&mut self, node: &'a Node, rate: f32, x: Value) -> Value {
        self.dropouts += 1;
        if !self.goal.training || rate == 0.0 {
            return x;
        }
        let (number, layout, name) = (self.dropouts, x.layout, &node.name);
        let mask = move |this: &mut Self, label: &str, from: BufferId| {
            let (to, cost) = (this.maps(layout), Cost::per_image(20 + 4 * layout.slots()));
            this.program
                .op(format!("{name} {label}"), cost, [from, to], move |task, [from, to]| {
                    let images = from.chunks(layout.slots()).zip(to.chunks(layout.slots()));
                    for (position, (from, to)) in task.positions().zip(images) {
                        dropout(
                            task.work.level,
                            rate,
                            mix(task.call().feed.key(position), number),
                            from,
                            to,
                        );
                    }
                })
                .in_place(from, to);
            to
        };
        let y = mask(self, "dropout", x.buffer);
        self.record((y, layout), x.tracked.is_some(), move |this, dy| {
            let dx = mask(this, "dropout backward", dy);
            this.pass_back(name, x, dx);
            Ok(())
        })
    }

    fn sum(
        &mut self,
        label: String,
        activation: Activation,
        [a, b]: [BufferId; 2],
        layout: Layout,
    ) -> BufferId {
        let (y, cost) = (self.maps(layout), activation_cost(activation, layout));
        let spread = if self.goal.trace { Spread::Images } else { self.forward_spread(cost) };
        self.program
            .op(label, cost, [a, b, y], move |task, buffers| {
                let [a, b, y] = shares(&task.work, buffers);
                add(task.work.level, activation, a, b, y);
            })
            .in_place(a, y)
            .spread(spread);
        y
    }

    /// The end of a residual block.
    fn join(&mut self, node: &'a Node, activation: Activation, paths: [Value; 2]) -> Value {
        let (layout, name) = (Layout::padded(node.output), &node.name);
        // SiLU's backward pass needs the sum itself.
        let applied = activation.is_monotonic();
        let inner = if applied { activation } else { Activation::Linear };
        let sum = self.sum(format!("{name} add"), inner, paths.map(|path| path.buffer), layout);
        let needed = paths.iter().any(|path| path.tracked.is_some());
        let sum = self.record((sum, layout), needed, move |this, gradient| {
            paths.iter().for_each(|path| this.pass_back(name, *path, gradient));
            Ok(())
        });
        self.activate(name, activation, applied, None, sum)
    }

    /// An activation, unless an earlier stage has `applied` it. Its backward pass also sums the
    /// gradient of a `bias`.
    pub fn activate(
        &mut self,
        name: &'a str,
        activation: Activation,
        applied: bool,
        bias: Option<TensorId>,
        x: Value,
    ) -> Value {
        let (layout, cost) = (x.layout, activation_cost(activation, x.layout));
        let identity = matches!(activation, Activation::Linear | Activation::Softmax);
        if identity && bias.is_none() {
            return x;
        }
        let y = if applied || identity { x.buffer } else { self.maps(layout) };
        if y != x.buffer {
            let spread = self.forward_spread(cost);
            self.program
                .op(format!("{name} activation"), cost, [x.buffer, y], move |task, buffers| {
                    let [x, y] = shares(&task.work, buffers);
                    activate(task.work.level, activation, x, y);
                })
                .in_place(x.buffer, y)
                .spread(spread);
        }
        self.record((y, layout), x.tracked.is_some(), move |this, dy| {
            let witness = if identity {
                dy
            } else if activation.is_monotonic() {
                y
            } else {
                x.buffer
            };
            let (dx, totals) =
                (this.maps(layout), bias.map_or(NONE, |bias| this.parameter_gradient(bias, false)));
            let (label, cost) =
                (format!("{name} activation backward"), Cost::per_image(2 * layout.slots()));
            this.program
                .op(
                    label,
                    cost,
                    [witness, dy, dx, totals],
                    move |task, [witness, dy, dx, totals]| {
                        let totals = if totals.is_empty() { task.work.scratch } else { totals };
                        activate_back(
                            task.work.level,
                            activation,
                            [witness, dy, dx],
                            &totals[..layout.width()],
                        );
                    },
                )
                .in_place(dy, dx)
                .scratch(layout.width());
            this.pass_back(name, x, dx);
            Ok(())
        })
    }

    /// Softmax and the loss. Returns the output to show and its delta, and the verdicts.
    fn finish(&mut self, last: Value) -> (Option<Value>, BufferId, BufferId) {
        let shape: Shape = self.network.nodes()[*self.goal.layers.end()].output;
        let layout = Layout { shape, ..last.layout };
        let mut shown = Value { layout, ..last };
        if *self.goal.layers.end() + 1 < self.network.nodes().len() {
            return (Some(shown), NONE, NONE);
        }
        let loss = Loss { layout, softmax: self.network.final_activation() == Activation::Softmax };
        let cost = Cost::per_image(100 + 12 * layout.slots());
        let (gradient, mut shown_delta) = (self.maps(layout), NONE);
        let show = self.goal.trace || !self.goal.training;
        if loss.softmax && show {
            shown.buffer = self.maps(layout);
            self.program.op(
                "softmax".into(),
                cost,
                [last.buffer, shown.buffer],
                move |task, buffers| {
                    loss.probabilities(task.work.level, buffers);
                },
            );
            shown_delta = if self.goal.trace { self.maps(layout) } else { NONE };
        }
        let verdicts = self.program.buffer(Storage::Maps, 1);
        let probabilities = if shown_delta == NONE { NONE } else { shown.buffer };
        let buffers =
            [last.buffer, gradient, self.program.keep(verdicts), probabilities, shown_delta];
        self.program
            .op(
                "loss".into(),
                cost,
                buffers,
                move |task, [outputs, gradient, verdicts, probabilities, delta]| {
                    let (call, level) = (task.call(), task.work.level);
                    let (values, scratch) = task.work.scratch.split_at(layout.slots());
                    for (image, position) in
                        task.positions().enumerate().filter(|_| call.feed.has_targets())
                    {
                        let own = |buffer| layout.images(buffer, &(image..image + 1));
                        let target = call.feed.target(
                            &Work { scratch, ..task.work },
                            position,
                            layout,
                            values,
                        );
                        let [loss_value, hit] = loss.judge(
                            level,
                            call.loss_scale,
                            target,
                            [own(outputs), values, own(gradient)],
                        );
                        verdicts[image].set([loss_value, hit, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
                        if !delta.is_empty() {
                            loss.probability_gradient(
                                call.loss_scale,
                                [own(probabilities), values, own(delta)],
                            );
                        }
                    }
                },
            )
            .scratch(layout.slots() + Feed::scratch(layout));
        self.pass_back("loss", last, gradient);
        (show.then_some(shown), if loss.softmax { shown_delta } else { gradient }, verdicts)
    }
}
