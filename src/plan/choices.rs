//! The planner's choices. Each compares estimates made from shapes, unless a path is forced.

use super::lower::Lowering;
use super::program::Spread;
use super::{Engine, Goal, Path};
use crate::memory::LANES;
use crate::network::{Network, Node, Operation};
use crate::stages::{CACHE_SLOTS, Convolution, Cost, Direct, Layout, Pooled, Scheme, tune};

/// Cycles from which one image's stage is worth dividing between threads.
const SPLIT_CYCLES: usize = 12_000;

/// How many shards to divide a batch into.
///
/// Each shard of a training step clears, finishes and sums a gradient of its own, so beyond some
/// number more of them only add work.
pub(super) fn shards(network: &Network, goal: &Goal, engine: &Engine) -> usize {
    if goal.learning.is_empty() || engine.forces(Path::Shards) {
        return engine.threads;
    }
    let weights: usize = network.nodes().iter().map(kernel_weights).sum();
    let operations: u64 = network.nodes().iter().map(Node::operations).sum();
    let cycles = (operations as usize / LANES / 2).saturating_mul(goal.batch);
    engine.threads.min((cycles / (20_000 + 8 * weights)).max(2))
}

/// The weights of a node's convolutions.
fn kernel_weights(node: &Node) -> usize {
    match &node.operation {
        Operation::Residual(paths, _) => paths.iter().flatten().map(kernel_weights).sum(),
        _ if node.output.pixels() == 1 => 0,
        _ => node.operations() as usize / 2 / node.output.pixels(),
    }
}

impl Lowering<'_> {
    /// The Winograd scheme that costs least, if it beats the direct convolution.
    pub(super) fn choose_scheme(
        &self,
        shapes: Convolution,
        learns: bool,
        input_gradient: bool,
    ) -> Option<Scheme> {
        let paths = [(Path::Winograd4, 4), (Path::Winograd6, 6), (Path::Winograd8, 8)];
        let schemes = paths
            .into_iter()
            .filter_map(|(path, points)| Some((path, Scheme::new(shapes, points)?)));
        if let Some((_, scheme)) = schemes.clone().find(|(path, _)| self.engine.forces(*path)) {
            return Some(scheme);
        }
        let winners = self.engine.forces(Path::Winners) && !input_gradient;
        if winners || self.engine.forces(Path::Direct) || self.engine.forces(Path::Shared) {
            return None;
        }
        let images = self.goal.batch.div_ceil(self.shards);
        let passes = 1 + usize::from(learns) + usize::from(input_gradient);
        let kernel_passes = if learns { passes } else { 0 };
        let cycles = |scheme: &Scheme| {
            passes * scheme.cost().of(images) + kernel_passes * scheme.kernel_cycles()
        };
        // Eight points lose a digit of precision, which small kernels do not repay.
        let precise = |scheme: &Scheme| scheme.points < 8 || shapes.window.x.kernel > 3;
        let best = schemes.map(|(_, scheme)| scheme).filter(precise).min_by_key(cycles)?;
        (cycles(&best) < passes * Direct::cost(&shapes).of(images)).then_some(best)
    }

    /// Whether visiting max-pooling's winners beats unpooling and the direct weight gradient.
    pub(super) fn prefers_winners(&self, sizes: &Pooled) -> bool {
        let dense = Direct::cost(&sizes.shapes).image + 2 * sizes.shapes.output.slots();
        let cheaper = sizes.cost().image < dense
            && !self.engine.forces(Path::Direct)
            && !self.is_heavy(&sizes.shapes);
        sizes.is_supported() && (cheaper || self.engine.forces(Path::Winners))
    }

    /// Whether a first layer is best given its few channels without padding.
    pub(super) fn reads_compact(&self, node: &Node) -> bool {
        let Operation::Linear(linear) = &node.operation else { return false };
        let (input, output) = (Layout::padded(node.input), Layout::padded(node.output));
        let shapes = Convolution { window: linear.window, input, output, groups: linear.groups };
        !shapes.is_depthwise()
            && self.choose_scheme(shapes, self.learns(linear.weight), false).is_none()
    }

    /// Whether a layer has so many weights for its pixels that threads should divide those, and
    /// not the images.
    pub(super) fn is_heavy(&self, shapes: &Convolution) -> bool {
        let heavy =
            shapes.weight_slots() > CACHE_SLOTS / tune("HV", 2) && shapes.window.outputs() <= 64;
        shapes.groups == 1 && (heavy || self.engine.forces(Path::Shared))
    }

    /// How to spread a forward operation that can work in parts. With fewer images than threads,
    /// one that is large enough is divided between them.
    pub(super) fn forward_spread(&self, cost: Cost) -> Spread {
        let few = self.goal.learning.is_empty() && self.goal.batch < self.shards;
        let large =
            self.engine.forces(Path::Split) || cost.of(self.goal.batch) > tune("SP", SPLIT_CYCLES);
        if few && large { Spread::Parts } else { Spread::Images }
    }
}
