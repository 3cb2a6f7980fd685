//! Lowers batch norm: folded into the weights if its statistics are fixed, or else in three steps.

use super::lower::{Lowering, Value};
use super::pooling::Pooling;
use super::program::{BufferId, Spread, Storage};
use crate::Result;
use crate::network::{Activation, Norm, TensorId};
use crate::stages::{BatchNorm, Cost, Layout, fold_norm};

/// How to compute a batch norm's output from buffers that its backward pass keeps anyway.
#[derive(Clone, Copy)]
pub struct Recipe {
    stage: BatchNorm,
    z: BufferId,
    coefficients: BufferId,
}

fn pass_cost(layout: Layout) -> Cost {
    Cost { image: 2 * layout.slots(), call: 8 * layout.pitch }
}

impl<'a> Lowering<'a> {
    fn norm_parameters(&mut self, norm: Norm) -> [BufferId; 4] {
        [norm.weight, norm.bias, norm.mean, norm.variance].map(|tensor| self.parameter(tensor))
    }

    /// The kernel and bias of a layer whose batch norm has fixed statistics.
    pub(super) fn fold(
        &mut self,
        name: &str,
        weight: TensorId,
        norm: Norm,
    ) -> (BufferId, BufferId) {
        let slots = [weight, norm.bias].map(|id| self.network.tensors()[id].slots().len());
        let [folded, bias] = slots.map(|slots| self.program.buffer(Storage::Derived, slots));
        let [gain, shift, mean, variance] = self.norm_parameters(norm);
        let buffers = [self.parameter(weight), folded, bias, gain, shift, mean, variance];
        let label = format!("{name} folded batch norm");
        let op = self.program.op(label, Cost::default(), buffers, |task, buffers| {
            let [weights, folded, bias, parameters @ ..] = buffers;
            if task.work.part.index == 0 {
                fold_norm(task.work.level, weights, parameters, [folded, bias]);
            }
        });
        op.spread(Spread::Setup);
        (folded, bias)
    }

    /// Batch norm on the batch's statistics, its activation, and any max-pooling after those.
    ///
    /// The sign of γ says which value will win before the statistics are known. So the pooling
    /// goes first, and all but the sums and the last backward step work on pooled maps.
    pub(super) fn normalize(
        &mut self,
        name: &'a str,
        (norm, activation): (Norm, Activation),
        pooling: Option<Pooling<'a>>,
        z: Value,
    ) -> Result<Value> {
        let (stage, cost) = (BatchNorm { layout: z.layout, activation }, pass_cost(z.layout));
        let label = move |step: &str| format!("{name} batch norm {step}");
        let sums = self.program.buffer(Storage::Sums, stage.sum_slots());
        let coefficients = self.program.buffer(Storage::Shared, stage.coefficient_slots());
        let [gain, shift, mean, variance] = self.norm_parameters(norm);
        self.norms.push((stage, norm, coefficients));
        let op = self.program.op(label("sums"), cost, [z.buffer, sums], move |task, buffers| {
            stage.measure(&task.work, buffers);
        });
        op.scratch(stage.scratch());

        let mut inner = self.record((z.buffer, z.layout), true, move |this, gradient| {
            let dz = this.maps(z.layout);
            let buffers = [z.buffer, gradient, coefficients, dz];
            let op = this.program.op(label("backward"), cost, buffers, move |task, buffers| {
                stage.backward(&task.work, buffers);
            });
            op.in_place(gradient, dz);
            this.pass_back(name, z, dz);
            Ok(())
        });
        if let Some(pooling) = pooling {
            inner = self.pool(Pooling { gains: gain, ..pooling }, inner)?;
        }

        let buffers = [sums, coefficients, gain, shift, mean, variance];
        let op = self.program.op(label("statistics"), cost, buffers, move |task, buffers| {
            let [totals, coefficients, parameters @ ..] = buffers;
            task.sum_shards(sums);
            task.sum_ranks(totals);
            stage.settle(task.call().total_images, [totals, coefficients], parameters);
        });
        op.spread(Spread::Once);

        let recipe = Recipe { stage, z: inner.buffer, coefficients };
        let y = self.cook(label("forward"), recipe, inner.layout);
        let y = self.record((y, inner.layout), true, move |this, dy| {
            let gradient =
                this.norm_gradients(&label("backward"), norm, recipe, (dy, inner.layout));
            this.pass_back(name, inner, gradient);
            Ok(())
        });
        Ok(Value { recipe: Some(recipe), ..y })
    }

    fn cook(&mut self, label: String, recipe: Recipe, layout: Layout) -> BufferId {
        let (Recipe { stage, z, coefficients }, y) = (recipe, self.maps(layout));
        self.program.op(label, pass_cost(layout), [z, coefficients, y], move |task, buffers| {
            stage.forward(&task.work, buffers);
        });
        y
    }

    /// A value's buffer, for the backward pass. A batch norm's output is computed again, in
    /// cache, which is quicker than keeping it in memory for the whole batch.
    pub(super) fn recall(&mut self, name: &str, x: Value) -> BufferId {
        x.recipe.map_or(x.buffer, |recipe| self.cook(format!("{name} recall"), recipe, x.layout))
    }

    /// Passes `dy` back through the activation, and sums what the batch as a whole contributes.
    fn norm_gradients(
        &mut self,
        label: &str,
        norm: Norm,
        Recipe { stage, z, coefficients }: Recipe,
        (dy, layout): (BufferId, Layout),
    ) -> BufferId {
        let (gradient, cost) = (self.maps(layout), pass_cost(layout));
        let sums = self.program.buffer(Storage::Sums, stage.sum_slots());
        let buffers = [z, dy, coefficients, gradient, sums];
        let op = self.program.op(format!("{label} sums"), cost, buffers, move |task, buffers| {
            stage.measure_back(&task.work, buffers);
        });
        op.scratch(stage.scratch());

        let [gain, shift] = [norm.weight, norm.bias].map(|id| self.parameter_gradient(id, true));
        let buffers = [sums, coefficients, gain, shift];
        let op = self.program.op(format!("{label} totals"), cost, buffers, move |task, buffers| {
            task.sum_shards(sums);
            // From this rank's sums alone: the ranks' gradients are added later.
            stage.parameter_gradients(buffers);
            task.sum_ranks(buffers[0]);
            stage.settle_back(task.call().total_images, [buffers[0], buffers[1]]);
        });
        op.spread(Spread::Once);
        gradient
    }
}
