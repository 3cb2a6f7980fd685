//! Lowers the two ends of a network: reading the samples, and softmax with the loss.

use super::Feed;
use super::lower::{Lowering, Value};
use super::program::{BufferId, NONE, Spread, Storage};
use crate::network::{Activation, Linear, Node, Operation};
use crate::stages::{Cost, Layout, Loss, Work};

/// Where the results of the last layer are.
pub(super) struct Ending {
    /// Its output, unless only the loss needs that.
    pub output: Option<Value>,
    /// In a trace, the gradient at that output.
    pub delta: BufferId,
    /// For each image, its loss and whether it was classified rightly.
    pub verdicts: BufferId,
}

impl Lowering<'_> {
    /// Reads samples as the output of the first of `nodes`.
    pub(super) fn load(&mut self, nodes: &[Node]) -> Value {
        // An ungrouped first layer is best given the image's few channels without padding.
        let first = nodes.get(1).filter(|_| !self.goal.trace).map(|node| &node.operation);
        let compact = matches!(first, Some(Operation::Linear(Linear { groups: 1, .. })));
        let layout = if compact { Layout::compact } else { Layout::padded }(nodes[0].output);
        let (label, x) = (format!("{} load", nodes[0].name), self.maps(layout));
        let cost = Cost::per_image(100 + 3 * layout.slots());
        let spread = if compact { self.forward_spread(cost) } else { Spread::Images };
        let op = self.program.op(label, cost, [x], move |task, [x]| {
            for (position, image) in task.positions().zip(x.chunks(layout.slots())) {
                task.call().feed.image(&task.work, position, layout, image);
            }
        });
        op.scratch(Feed::scratch(layout)).spread(spread);
        self.record((x, layout), self.goal.trace, |_, _| Ok(()))
    }

    /// Softmax and the loss, if the goal reaches the network's last layer.
    pub(super) fn finish(&mut self, last: Value) -> Ending {
        let (nodes, end) = (self.network.nodes(), *self.goal.layers.end());
        let layout = Layout { shape: nodes[end].output, ..last.layout };
        let mut output = Value { layout, ..last };
        if end + 1 < nodes.len() {
            return Ending { output: Some(output), delta: NONE, verdicts: NONE };
        }
        let loss = Loss { layout, softmax: self.network.final_activation() == Activation::Softmax };
        let shown = self.goal.trace || !self.goal.training;
        let mut traced_softmax = [NONE; 2];
        if loss.softmax && shown {
            output.buffer = self.maps(layout);
            let buffers = [last.buffer, output.buffer];
            self.program.op("softmax".into(), loss.cost(), buffers, move |task, buffers| {
                loss.probabilities(task.work.level, buffers);
            });
            if self.goal.trace {
                traced_softmax = [output.buffer, self.maps(layout)];
            }
        }
        let [gradient, verdicts] = self.judge(loss, last.buffer, traced_softmax);
        self.pass_back("loss", last, gradient);
        let delta = if loss.softmax { traced_softmax[1] } else { gradient };
        Ending { output: shown.then_some(output), delta, verdicts }
    }

    /// Emits the loss, which does nothing in a run without targets. Returns its gradient at
    /// `outputs`, and the verdicts.
    fn judge(
        &mut self,
        loss: Loss,
        outputs: BufferId,
        [probabilities, delta]: [BufferId; 2],
    ) -> [BufferId; 2] {
        let layout = loss.layout;
        let (gradient, verdicts) = (self.maps(layout), self.program.buffer(Storage::Maps, 1));
        let buffers = [outputs, gradient, self.program.keep(verdicts), probabilities, delta];
        let op = self.program.op("loss".into(), loss.cost(), buffers, move |task, buffers| {
            let [outputs, gradient, verdicts, probabilities, delta] = buffers;
            let (feed, scale, level) = (task.call().feed, task.call().loss_scale, task.work.level);
            let (values, scratch) = task.work.scratch.split_at(layout.slots());
            for (image, position) in task.positions().enumerate().filter(|_| feed.has_targets()) {
                let own = |buffer| layout.images(buffer, &(image..image + 1));
                let target = feed.target(&Work { scratch, ..task.work }, position, layout, values);
                let [value, hit] =
                    loss.judge(level, scale, target, [own(outputs), values, own(gradient)]);
                verdicts[image].set([value, hit, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
                if !delta.is_empty() {
                    loss.probability_gradient(scale, [own(probabilities), values, own(delta)]);
                }
            }
        });
        op.scratch(layout.slots() + Feed::scratch(layout));
        [gradient, verdicts]
    }
}
