//! Brings samples and their targets into a plan's buffers.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Result;
use crate::data::{Samples, Scaling, Targets};
use crate::error::ensure;
use crate::kernels::elementwise::standardize;
use crate::memory::{LANES, Slot, clear, floats, slots_for};
use crate::network::Model;
use crate::stages::{Layout, Target, Work};

const BAND_VALUES: usize = 2048;

/// A random change to a training image.
pub trait Distort: Sync {
    /// Writes an unpadded image of these `sides`, changed as `key` decides. A target image moves
    /// with its input, but keeps its values.
    fn apply(&self, key: u64, sides: [usize; 3], is_target: bool, from: &[Slot], to: &[Slot]);
}

/// Makes a key for a random draw from another key and a number.
pub fn mix(key: u64, number: u64) -> u64 {
    let scramble = |seed| fastrand::Rng::with_seed(seed).u64(..);
    scramble(scramble(key) ^ number)
}

/// Each slot's means and inverse deviations, until they repeat.
type Pattern = Vec<[[f32; LANES]; 2]>;

fn pattern(Scaling { mean, std }: &Scaling) -> Pattern {
    let channels = mean.len();
    let slot = |first: usize| {
        let channel: [usize; LANES] = std::array::from_fn(|lane| (first + lane) % channels);
        [channel.map(|at| mean[at]), channel.map(|at| std[at].recip())]
    };
    (0..channels).map(|index| slot(index * LANES)).collect()
}

/// Samples in an order, with all that turns them into a network's inputs and targets.
pub struct Feed<'a> {
    images: &'a Samples<'a>,
    targets: Option<&'a Targets<'a>>,
    input_pattern: Pattern,
    target_pattern: Pattern,
    /// The sample at each position; `None` takes them as they come.
    pub order: Option<&'a [usize]>,
    /// The root of every random draw.
    pub key: u64,
    /// The share of each target that is spread over all the classes.
    pub smoothing: f32,
    /// One weight a class, or empty.
    pub class_weights: &'a [f32],
    pub distort: Option<&'a dyn Distort>,
    /// The lowest sample found to hold NaN or infinity.
    unreadable: AtomicUsize,
}

impl<'a> Feed<'a> {
    /// Checks samples against a model. They enter as the output of layer `entry`: images at 0.
    pub fn new(
        model: &Model,
        entry: usize,
        images: &'a Samples,
        targets: Option<&'a Targets>,
    ) -> Result<Self> {
        let network = model.network();
        network.nodes()[entry].output.check("images", images)?;
        let count = match (targets, network.classes()) {
            (None, _) => images.len(),
            (Some(Targets::Classes(labels)), Some(classes)) => {
                ensure!(
                    labels.iter().all(|&label| (label as usize) < classes),
                    "a label is not below {classes}"
                );
                labels.len()
            }
            (Some(Targets::Values(values)), None) => {
                network.output().check("targets", values)?;
                values.len()
            }
            _ => {
                return Err(crate::error::invalid!(
                    "classifiers take class labels, and other networks take values"
                ));
            }
        };
        ensure!(count == images.len(), "there are {} images but {count} labels", images.len());
        let scaling = if entry == 0 { model.input_scaling() } else { Scaling::identity(1) };
        let regresses = matches!(targets, Some(Targets::Values(_)));
        Ok(Self {
            images,
            targets,
            input_pattern: pattern(&scaling),
            target_pattern: if regresses { pattern(&model.target_scaling()) } else { Vec::new() },
            order: None,
            key: 0,
            smoothing: 0.0,
            class_weights: &[],
            distort: None,
            unreadable: AtomicUsize::new(usize::MAX),
        })
    }

    /// Scratch slots for reading one sample.
    pub(super) fn scratch(layout: Layout) -> usize {
        2 * slots_for(layout.shape.values())
    }

    fn sample(&self, position: usize) -> usize {
        self.order.map_or(position, |order| order[position])
    }

    /// The key of a sample's random draws. It does not depend on the batch or the thread.
    pub(super) fn key(&self, position: usize) -> u64 {
        mix(self.key, self.sample(position) as u64)
    }

    /// What a sample counts for in its batch.
    pub fn weight(&self, position: usize) -> f32 {
        match self.targets {
            Some(Targets::Classes(labels)) => {
                self.class_weight(labels[self.sample(position)] as usize)
            }
            _ => 1.0,
        }
    }

    fn class_weight(&self, class: usize) -> f32 {
        self.class_weights.get(class).copied().unwrap_or(1.0)
    }

    pub(super) fn has_targets(&self) -> bool {
        self.targets.is_some()
    }

    /// Fails if a sample read so far was not finite.
    pub(super) fn result(&self) -> Result<()> {
        let sample = self.unreadable.load(Ordering::Relaxed);
        ensure!(
            sample == usize::MAX,
            "sample {sample} holds NaN, infinity or values too large for float32; replace or drop them"
        );
        Ok(())
    }

    /// Writes an image. One that is neither distorted nor padded may be written in parts.
    pub(super) fn image(&self, work: &Work, position: usize, layout: Layout, into: &[Slot]) {
        self.read(work, position, None, layout, into);
    }

    /// Writes the values that the outputs should have.
    pub(super) fn target(
        &self,
        work: &Work,
        position: usize,
        layout: Layout,
        into: &[Slot],
    ) -> Target {
        let class = match self.targets.expect("a loss needs targets") {
            Targets::Classes(labels) => labels[self.sample(position)] as usize,
            Targets::Values(values) => {
                self.read(work, position, Some(values), layout, into);
                return Target { weight: 1.0, class: None };
            }
        };
        clear(into);
        let outputs = &floats(into)[..layout.shape.channels];
        let spread = self.smoothing / outputs.len().max(2) as f32;
        if spread > 0.0 {
            outputs.iter().for_each(|output| output.set(spread));
        }
        // A single output stands for class 1.
        if let Some(own) = class.checked_sub(usize::from(outputs.len() == 1)) {
            outputs[own].set(1.0 - self.smoothing + spread);
        }
        // PyTorch weighs each smoothed term by that term's class, which pulls every sample
        // towards the rarest one.
        Target { weight: self.class_weight(class), class: Some(class) }
    }

    /// Reads, distorts, normalises and pads an image, or one of `targets`.
    fn read(
        &self,
        work: &Work,
        position: usize,
        targets: Option<&Samples>,
        layout: Layout,
        into: &[Slot],
    ) {
        let (samples, pattern) = match targets {
            Some(targets) => (targets, &self.target_pattern),
            None => (self.images, &self.input_pattern),
        };
        let (sample, shape) = (self.sample(position), layout.shape);
        let (first, second) =
            work.scratch[..Self::scratch(layout)].split_at(Self::scratch(layout) / 2);
        let unpadded = if layout.pitch == shape.channels { into } else { second };
        let normalize = |slots: &[Slot]| {
            if !standardize(work.level, pattern, slots, slots) {
                self.unreadable.fetch_min(sample, Ordering::Relaxed);
            }
        };
        if let Some(distort) = self.distort.filter(|_| targets.is_none() || !shape.flat) {
            clear(&unpadded[unpadded.len() - 1..]);
            let original = samples.read(work.level, sample, 0..shape.height, first);
            distort.apply(self.key(position), shape.sides(), targets.is_some(), original, unpadded);
            normalize(unpadded);
        } else {
            // Bands stay in cache between the two steps. Eight lines fill whole slots.
            let line = shape.width * shape.channels;
            let lines = (BAND_VALUES / line).max(1).next_multiple_of(LANES);
            for top in work.part.range(shape.height.div_ceil(lines)).map(|band| band * lines) {
                let band = top..shape.height.min(top + lines);
                normalize(samples.read(work.level, sample, band, &unpadded[top * line / LANES..]));
            }
        }
        if layout.pitch != shape.channels {
            clear(into);
            let pixels = floats(unpadded).chunks(shape.channels);
            for (to, from) in floats(into).chunks(layout.pitch).zip(pixels) {
                to.iter().zip(from).for_each(|(to, from)| to.set(from.get()));
            }
        }
    }
}
