//! Chooses how to compute a convolution, from estimates made from shapes, unless a path is forced.

use super::direct::Direct;
use super::repacking::Repacking;
use super::space_to_depth::SpaceToDepth;
use super::winners::Pooled;
use super::winograd::Scheme;
use super::{Convolution, Job};
use crate::graph::Window;
use crate::program::{Builder, CACHE_SLOTS, Path};

/// How to compute a convolution.
pub(super) enum Method {
    Direct,
    Depthwise,
    /// Direct, two output pixels at a time.
    Paired(Box<SpaceToDepth>),
    Winograd(Scheme),
    SpaceToDepth(Box<SpaceToDepth>, Scheme),
}

impl Method {
    /// Every method that can do a convolution.
    fn all(shapes: Convolution) -> Vec<Self> {
        let schemes =
            |shapes| [4, 6, 7, 8].into_iter().filter_map(move |points| Scheme::new(shapes, points));
        let blocked = [1, 2].into_iter().filter_map(|outputs| SpaceToDepth::new(shapes, outputs));
        let blocked = blocked.flat_map(|blocked| {
            schemes(blocked.shapes).map(move |scheme| Self::SpaceToDepth(Box::new(blocked), scheme))
        });
        let paired = SpaceToDepth::paired(shapes).map(|paired| Self::Paired(Box::new(paired)));
        let slides = shapes.is_depthwise() && crate::kernels::depthwise::slides(&shapes.window);
        slides
            .then_some(Self::Depthwise)
            .into_iter()
            .chain([Self::Direct])
            .chain(paired)
            .chain(schemes(shapes).map(Self::Winograd))
            .chain(blocked)
            .collect()
    }

    fn scheme(&self) -> Option<&Scheme> {
        match self {
            Self::Direct | Self::Depthwise | Self::Paired(_) => None,
            Self::Winograd(scheme) | Self::SpaceToDepth(_, scheme) => Some(scheme),
        }
    }

    /// Whether it can apply any activation to runs of its results, while those are in cache.
    pub fn can_finish(&self, shapes: &Convolution) -> bool {
        match self {
            Self::Depthwise => true,
            Self::Direct => shapes.groups == 1 && shapes.is_unpadded(),
            _ => false,
        }
    }

    fn takes(&self, path: Path) -> bool {
        let points = self.scheme().map(|scheme| scheme.points);
        match path {
            Path::Direct | Path::Shared => matches!(self, Self::Direct),
            Path::Pairs => matches!(self, Self::Paired(_)),
            Path::Winograd4 => points == Some(4),
            Path::Winograd6 => points == Some(6),
            Path::Winograd7 => points == Some(7),
            Path::Winograd8 => points == Some(8),
            Path::Blocks => {
                matches!(self, Self::SpaceToDepth(blocked, _) if blocked.output.pixels() > 1)
            }
            Path::Lazy
            | Path::Winners
            | Path::Streamed
            | Path::Split
            | Path::Stretches
            | Path::Bands
            | Path::Rematerialized
            | Path::Shards => false,
        }
    }

    /// Cycles for a shard's images in so many passes.
    fn cycles(&self, job: &Job, images: usize, passes: usize) -> usize {
        let kernel_passes = if job.changes { passes } else { 0 };
        let direct = |shapes| Direct::cost(shapes).of(images);
        let winograd = |scheme: &Scheme| {
            passes * scheme.cost().of(images) + kernel_passes * scheme.kernel_cycles()
        };
        let repacking =
            |blocked: &SpaceToDepth| Repacking::CYCLES * blocked.copies() * kernel_passes.min(2);
        let input_gradient = usize::from(job.x.needs_gradient());
        match self {
            // It loads less than any other method, wherever it applies.
            Self::Depthwise => 0,
            Self::Direct => passes * direct(&job.shapes),
            // The input gradient's lanes run over channels, so it only gains work.
            Self::Paired(paired) => {
                (passes + input_gradient) * direct(&paired.shapes) + repacking(paired)
            }
            Self::Winograd(scheme) => winograd(scheme),
            Self::SpaceToDepth(blocked, scheme) => {
                let output_moves = if blocked.output.pixels() > 1 { passes.min(2) } else { 0 };
                let moves = (1 + input_gradient) * blocked.input.cost().of(images)
                    + output_moves * blocked.output.cost().of(images);
                // One image cannot share the cost of the larger kernel, nor hide that of the moves.
                let quarters = if images == 1 { 5 } else { 4 };
                (winograd(scheme) + repacking(blocked) + moves) * quarters / 4
            }
        }
    }

    /// The cheapest method. With max-pooling to follow, also whether its winners alone should give
    /// the weight gradient.
    pub fn choose(b: &Builder, job: &Job, pool: Option<Window>) -> (Self, Option<Pooled>) {
        let (learns, input_gradient) = (job.learned.is_some(), job.x.needs_gradient());
        let winners = pool.map(|pool| Pooled { shapes: job.shapes, pool });
        let winners = winners.filter(|sizes| learns && !input_gradient && sizes.is_supported());
        let images = b.options.batch.div_ceil(b.shards);
        // Most of such a window is padding, which a direct sum skips.
        let is_narrow = job.shapes.window.x.input < job.shapes.window.x.kernel;
        let cheapest = |passes| {
            let ranked = Method::all(job.shapes).into_iter().map(|method| {
                let ignored = b.engine.force.iter().filter(|path| !method.takes(**path)).count();
                let imprecise =
                    method.scheme().is_some_and(|scheme| is_narrow || scheme.wastes_precision());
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
        let free = b.engine.force.is_empty() && !job.is_heavy(b);
        if cheaper && free || b.engine.forces(Path::Winners) {
            (forward, winners)
        } else {
            (dense, None)
        }
    }
}

impl Job<'_> {
    /// Whether it has so many weights for its pixels that threads should divide those, and not
    /// the images.
    pub(super) fn is_heavy(&self, b: &Builder) -> bool {
        let heavy =
            self.shapes.weight_slots() > CACHE_SLOTS / 2 && self.shapes.window.outputs() <= 64;
        self.shapes.groups == 1
            && self.repacked.is_none()
            && !(self.is_folded && self.changes)
            && (heavy || b.engine.forces(Path::Shared))
    }
}
