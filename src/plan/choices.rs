//! The planner's choices. Each compares estimates made from shapes, unless a path is forced.

use super::convolve::Job;
use super::lower::Lowering;
use super::program::Spread;
use super::team::cores;
use super::{Engine, Goal, Path};
use crate::memory::{LANES, slots_for};
use crate::network::{Network, Node, Operation, Window};
use crate::stages::{
    Blocked, CACHE_SLOTS, Convolution, Cost, Direct, Pooled, Rearrangement, Scheme,
};

/// One image is divided between threads only in a network of this many cycles, and then only in
/// stages of this many. Below that, moving maps between cores that share no cache takes longer
/// than the work.
const SPLIT_NETWORK_CYCLES: usize = 300_000;
const SPLIT_CYCLES: usize = 12_000;

/// How many shards to divide a batch into.
///
/// Each shard of a training step clears, finishes and sums a gradient of its own, so beyond some
/// number, and beyond the cores, more of them only add work.
pub(super) fn shards(network: &Network, goal: &Goal, engine: &Engine) -> usize {
    // A forced path is under test, and gets the threads that it asks for.
    let threads =
        if engine.force.is_empty() { engine.threads.min(cores().max(2)) } else { engine.threads };
    if goal.learning.is_empty() || engine.forces(Path::Shards) {
        return threads;
    }
    let weights: usize = network.nodes().iter().map(kernel_weights).sum();
    let cycles = (3 * rough_cycles(network)).saturating_mul(goal.batch);
    threads.min((cycles / (40_000 + 16 * weights)).max(2))
}

/// One image's forward pass, before any choice is made: its arithmetic, and its maps' traffic.
fn rough_cycles(network: &Network) -> usize {
    let slots: usize = network.nodes().iter().map(|node| slots_for(node.output.values())).sum();
    network.operations() as usize / (4 * LANES) + 6 * slots
}

/// The weights of a node's convolutions.
fn kernel_weights(node: &Node) -> usize {
    match &node.operation {
        Operation::Residual(paths, _) => paths.iter().flatten().map(kernel_weights).sum(),
        _ if node.output.pixels() == 1 => 0,
        _ => node.operations() as usize / 2 / node.output.pixels(),
    }
}

/// How to compute a convolution.
pub(super) enum Method {
    Direct,
    /// Direct, two output pixels at a time.
    Paired(Box<Blocked>),
    Winograd(Scheme),
    Blocked(Box<Blocked>, Scheme),
}

impl Method {
    /// Every method that can do a convolution.
    fn all(shapes: Convolution) -> Vec<Self> {
        let schemes =
            |shapes| [4, 6, 8].into_iter().filter_map(move |points| Scheme::new(shapes, points));
        let blocked = [1, 2].into_iter().filter_map(|outputs| Blocked::new(shapes, outputs));
        let blocked = blocked.flat_map(|blocked| {
            schemes(blocked.shapes).map(move |scheme| Self::Blocked(Box::new(blocked), scheme))
        });
        let paired = Blocked::paired(shapes).map(|paired| Self::Paired(Box::new(paired)));
        [Self::Direct]
            .into_iter()
            .chain(paired)
            .chain(schemes(shapes).map(Self::Winograd))
            .chain(blocked)
            .collect()
    }

    fn scheme(&self) -> Option<&Scheme> {
        match self {
            Self::Direct | Self::Paired(_) => None,
            Self::Winograd(scheme) | Self::Blocked(_, scheme) => Some(scheme),
        }
    }

    fn takes(&self, path: Path) -> bool {
        let points = self.scheme().map(|scheme| scheme.points);
        match path {
            Path::Direct | Path::Shared => matches!(self, Self::Direct),
            Path::Pairs => matches!(self, Self::Paired(_)),
            Path::Winograd4 => points == Some(4),
            Path::Winograd6 => points == Some(6),
            Path::Winograd8 => points == Some(8),
            Path::Blocks => {
                matches!(self, Self::Blocked(blocked, _) if blocked.output.pixels() > 1)
            }
            Path::Winners | Path::Streamed | Path::Split | Path::Shards => false,
        }
    }

    /// Cycles for a shard's images in so many passes.
    fn cycles(&self, job: &Job, images: usize, passes: usize) -> usize {
        let kernel_passes = if job.changes { passes } else { 0 };
        let direct = |shapes| Direct::cost(shapes).of(images);
        let winograd = |scheme: &Scheme| {
            passes * scheme.cost().of(images) + kernel_passes * scheme.kernel_cycles()
        };
        let rearranging =
            |blocked: &Blocked| Rearrangement::CYCLES * blocked.copies() * kernel_passes.min(2);
        let input_gradient = usize::from(job.x.tracked.is_some());
        match self {
            Self::Direct => passes * direct(&job.shapes),
            // The input gradient's lanes run over channels, so it only gains work.
            Self::Paired(paired) => {
                (passes + input_gradient) * direct(&paired.shapes) + rearranging(paired)
            }
            Self::Winograd(scheme) => winograd(scheme),
            Self::Blocked(blocked, scheme) => {
                let output_moves = if blocked.output.pixels() > 1 { passes.min(2) } else { 0 };
                let moves = (1 + input_gradient) * blocked.input.cost().of(images)
                    + output_moves * blocked.output.cost().of(images);
                winograd(scheme) + rearranging(blocked) + moves
            }
        }
    }
}

impl Lowering<'_> {
    /// The cheapest method. With max-pooling to follow, also whether its winners alone should give
    /// the weight gradient.
    pub(super) fn choose(&self, job: &Job, pool: Option<Window>) -> (Method, Option<Pooled>) {
        let (learns, input_gradient) = (job.learned.is_some(), job.x.tracked.is_some());
        let winners = pool.map(|pool| Pooled { shapes: job.shapes, pool });
        let winners = winners.filter(|sizes| learns && !input_gradient && sizes.is_supported());
        let images = self.goal.batch.div_ceil(self.shards);
        let cheapest = |passes| {
            let ranked = Method::all(job.shapes).into_iter().map(|method| {
                let ignored = self.engine.force.iter().filter(|path| !method.takes(**path)).count();
                let imprecise = method.scheme().is_some_and(Scheme::wastes_precision);
                ((ignored, imprecise, method.cycles(job, images, passes)), method)
            });
            let ((.., cycles), method) =
                ranked.min_by_key(|(rank, _)| *rank).expect("direct always can");
            (cycles, method)
        };
        let (dense_cycles, dense) = cheapest(1 + usize::from(learns) + usize::from(input_gradient));
        let Some(sizes) = winners else { return (dense, None) };
        let ((forward_cycles, forward), unpooling) = (cheapest(1), 2 * job.shapes.output.slots());
        let cheaper = forward_cycles + sizes.cost().of(images) < dense_cycles + unpooling * images;
        let free = self.engine.force.is_empty() && !self.is_heavy(job);
        if cheaper && free || self.engine.forces(Path::Winners) {
            (forward, winners)
        } else {
            (dense, None)
        }
    }

    /// Whether a layer has so many weights for its pixels that threads should divide those, and
    /// not the images.
    pub(super) fn is_heavy(&self, Job { shapes, rearranged, .. }: &Job) -> bool {
        let heavy = shapes.weight_slots() > CACHE_SLOTS / 2 && shapes.window.outputs() <= 64;
        shapes.groups == 1 && rearranged.is_none() && (heavy || self.engine.forces(Path::Shared))
    }

    /// Whether a heavy layer's gradient is too large for the caches, and can go straight into the
    /// update.
    pub(super) fn streams(&self, shapes: &Convolution, stage: &Direct) -> bool {
        let large = shapes.weight_slots() > 2 * CACHE_SLOTS || self.engine.forces(Path::Streamed);
        large && self.goal.streaming && stage.can_stream(self.goal.batch)
    }

    /// How to spread a forward operation that can work in parts. With fewer images than threads,
    /// one that is large enough is divided between them.
    pub(super) fn forward_spread(&self, cost: Cost) -> Spread {
        let few = self.goal.learning.is_empty() && self.goal.batch < self.shards;
        let large = || {
            cost.of(self.goal.batch) > SPLIT_CYCLES
                && rough_cycles(self.network) > SPLIT_NETWORK_CYCLES
        };
        if few && (large() || self.engine.forces(Path::Split)) {
            Spread::Parts
        } else {
            Spread::Images
        }
    }
}
