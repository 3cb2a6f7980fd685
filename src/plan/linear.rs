//! Lowers a layer with weights, in the cheapest order with what follows it.

use super::choices::Method;
use super::convolve::Job;
use super::lower::{Lowering, Value};
use super::pooling::Pooling;
use super::program::NONE;
use crate::Result;
use crate::network::{Activation, Linear, Node, Offset, PoolMode, Shape};
use crate::stages::{Convolution, Layout};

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
        let (changes, rearranged) = (learned.is_some(), None);
        let job = Job { name, shapes, x, weights, bias, floor, changes, learned, rearranged };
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
    fn convolve(&mut self, mut job: Job<'a>, pooling: Option<Pooling<'a>>) -> Result<Value> {
        let (name, x) = (job.name, job.x);
        let (method, winners) = self.choose(&job, pooling.map(|pooling| pooling.window));
        let kernel = job.learned.take_if(|_| winners.is_some());
        let z = match method {
            Method::Direct => self.direct(job)?,
            Method::Paired(paired) => self.paired(job, &paired)?,
            Method::Winograd(scheme) => self.winograd(job, scheme),
            Method::Blocked(blocked, scheme) => self.blocked(job, &blocked, scheme)?,
        };
        match (pooling, kernel.zip(winners)) {
            (Some(pooling), Some((kernel, sizes))) => {
                self.pool_winners((name, kernel), (pooling, sizes), [x, z])
            }
            (Some(pooling), None) => self.pool(pooling, z),
            (None, _) => Ok(z),
        }
    }
}
