//! Lowers pooling, and the winner-only backward pass that max-pooling allows.

use std::sync::Arc;

use super::lower::{Lowering, Value};
use super::program::{BufferId, NONE};
use crate::Result;
use crate::network::{Node, Operation, PoolMode, TensorId, Window};
use crate::stages::{Layout, Pool, Pooled, Winners};

/// One pooling to lower.
#[derive(Clone, Copy)]
pub(super) struct Pooling<'a> {
    pub node: &'a Node,
    pub window: Window,
    pub mode: PoolMode,
    /// One factor a channel by which to rank values, or none.
    pub gains: BufferId,
}

impl<'a> Pooling<'a> {
    pub fn of(node: &'a Node) -> Option<Self> {
        let Operation::Pool(window, mode) = node.operation else { return None };
        Some(Self { node, window, mode, gains: NONE })
    }
}

impl<'a> Lowering<'a> {
    /// Emits the forward pass, and returns its stage, its output and, if wanted, its winners.
    fn pool_forward(
        &mut self,
        pooling: Pooling,
        x: Value,
        backward: bool,
    ) -> Result<(Arc<Pool>, [BufferId; 2])> {
        let Pooling { node, window, mode, gains } = pooling;
        let layout = Layout::padded(node.output);
        let stage = Arc::new(Pool::new(window, mode, x.layout, layout)?);
        let y = self.maps(layout);
        let winners = if mode == PoolMode::Max && backward { self.maps(layout) } else { NONE };
        let (label, cost) = (format!("{} pool", node.name), stage.cost());
        let (forward, spread) = (stage.clone(), self.forward_spread(cost));
        let op =
            self.program.op(label, cost, [gains, x.buffer, y, winners], move |task, buffers| {
                let [gains, maps @ ..] = buffers;
                forward.forward(&task.work, maps, gains);
            });
        op.spread(spread);
        Ok((stage, [y, winners]))
    }

    pub(super) fn pool(&mut self, pooling: Pooling<'a>, x: Value) -> Result<Value> {
        let (stage, [y, winners]) = self.pool_forward(pooling, x, x.tracked.is_some())?;
        let Node { name, output, .. } = pooling.node;
        Ok(self.record((y, Layout::padded(*output)), x.tracked.is_some(), move |this, dy| {
            let (label, dx) = (format!("{name} pool backward"), this.maps(x.layout));
            this.program.op(label, stage.cost(), [dx, dy, winners], move |task, buffers| {
                stage.backward(&task.work, buffers);
            });
            this.pass_back(name, x, dx);
            Ok(())
        }))
    }

    /// Max-pools `z`, a convolution of `x`, with a backward pass that goes straight from the
    /// winners to the kernel's gradient.
    pub(super) fn pool_winners(
        &mut self,
        (name, kernel): (&'a str, TensorId),
        (pooling, sizes): (Pooling, Pooled),
        [x, z]: [Value; 2],
    ) -> Result<Value> {
        let (_, [y, winners]) = self.pool_forward(pooling, z, true)?;
        let layout = Layout::padded(pooling.node.output);
        Ok(self.record((y, layout), true, move |this, dy| {
            let stage = Winners::new(sizes);
            let (rearranged, scratch) = (Arc::new(stage.rearrangement()?), stage.scratch());
            this.kernel_gradient((name, kernel), Some(rearranged), false, |this, sums| {
                let label = format!("{name} winners weight gradient");
                let buffers = [x.buffer, dy, winners, sums];
                let op = this.program.op(label, sizes.cost(), buffers, move |task, buffers| {
                    stage.weight_gradient(&task.work, layout, buffers);
                });
                op.scratch(scratch);
            });
            Ok(())
        }))
    }
}
