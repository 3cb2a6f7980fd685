//! Brings samples and their targets into a plan's buffers.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Layout, Work};
use crate::Result;
use crate::data::{Channels, Samples, Scaling, Targets};
use crate::error::ensure;
use crate::graph::Shape;
use crate::kernels::elementwise::standardize;
use crate::memory::{LANES, Slot, clear, floats, slots_for};
use crate::simd::Level;

const BAND_VALUES: usize = 2048;

/// What a sample's pixels hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Image,
    /// It moves with its image, but keeps its values.
    Target,
    /// The same, and its class numbers are never blended.
    Mask,
}

/// A random change to a training image.
pub trait Distort: Sync {
    /// Writes an unpadded image of these `sides`, changed as `key` decides.
    fn apply(
        &self,
        level: Level,
        key: u64,
        sides: [usize; 3],
        content: Content,
        from: &[Slot],
        to: &[Slot],
    );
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
    pub targets: Option<&'a Targets<'a>>,
    /// How each image is first normalised by its own statistics, if it is.
    own: Option<Channels>,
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
    /// The lowest whose mask holds a number that is no class.
    mislabelled: AtomicUsize,
}

impl<'a> Feed<'a> {
    /// Samples that have been checked against a network, with the scalings of their values.
    pub fn new(
        images: &'a Samples,
        own: Option<Channels>,
        input: &Scaling,
        targets: Option<(&'a Targets, Scaling)>,
    ) -> Self {
        Self {
            images,
            own,
            input_pattern: pattern(input),
            target_pattern: targets.as_ref().map_or(Vec::new(), |(_, scaling)| pattern(scaling)),
            targets: targets.map(|(targets, _)| targets),
            order: None,
            key: 0,
            smoothing: 0.0,
            class_weights: &[],
            distort: None,
            unreadable: AtomicUsize::new(usize::MAX),
            mislabelled: AtomicUsize::new(usize::MAX),
        }
    }

    /// Scratch slots for reading one sample.
    pub fn scratch(layout: Layout) -> usize {
        2 * slots_for(layout.shape.values())
    }

    fn sample(&self, position: usize) -> usize {
        self.order.map_or(position, |order| order[position])
    }

    /// The key of a sample's random draws. It does not depend on the batch or the thread.
    pub fn key(&self, position: usize) -> u64 {
        mix(self.key, self.sample(position) as u64)
    }

    /// What a sample or a pixel of a class counts for.
    pub fn class_weight(&self, class: usize) -> f32 {
        self.class_weights.get(class).copied().unwrap_or(1.0)
    }

    pub fn refuse_mask(&self, position: usize) {
        self.mislabelled.fetch_min(self.sample(position), Ordering::Relaxed);
    }

    /// Fails if a sample read so far was not finite, or its mask was refused.
    pub fn result(&self) -> Result<()> {
        let sample = self.unreadable.load(Ordering::Relaxed);
        ensure!(
            sample == usize::MAX,
            "sample {sample} holds NaN, infinity or values too large for float32; replace or drop them"
        );
        let sample = self.mislabelled.load(Ordering::Relaxed);
        ensure!(
            sample == usize::MAX,
            "the mask of sample {sample} holds a number that is no class"
        );
        Ok(())
    }

    /// Writes an image. One that is neither distorted nor padded may be written in parts.
    pub fn image(&self, work: &Work, position: usize, layout: Layout, into: &[Slot]) {
        self.read(work, position, (self.images, Content::Image), layout, into);
    }

    /// A sample's class, if the targets are classes.
    pub fn class(&self, position: usize) -> Option<u32> {
        match self.targets {
            Some(Targets::Classes(labels)) => Some(labels[self.sample(position)]),
            _ => None,
        }
    }

    /// The layout in which [`Self::target`] writes the mask of outputs of this shape.
    pub fn mask_layout(outputs: Shape) -> Layout {
        Layout::compact(Shape { channels: 1, ..outputs })
    }

    /// Writes a sample's mask, or the values that its outputs should have.
    pub fn target(&self, work: &Work, position: usize, layout: Layout, into: &[Slot]) {
        let source = match self.targets {
            Some(Targets::Values(values)) => (values, Content::Target),
            Some(Targets::Masks(masks)) => (masks, Content::Mask),
            _ => unreachable!("a class has no values"),
        };
        self.read(work, position, source, layout, into);
    }

    /// Reads, distorts, normalises and pads one sample.
    fn read(
        &self,
        work: &Work,
        position: usize,
        (samples, content): (&Samples, Content),
        layout: Layout,
        into: &[Slot],
    ) {
        let is_image = content == Content::Image;
        let own = self.own.filter(|_| is_image);
        let own = own.map(|own| pattern(&Scaling::of_image(samples, self.sample(position), own)));
        let pattern = if is_image { &self.input_pattern } else { &self.target_pattern };
        let (sample, shape) = (self.sample(position), layout.shape);
        let (first, second) =
            work.scratch[..Self::scratch(layout)].split_at(Self::scratch(layout) / 2);
        let unpadded = if layout.pitch == shape.channels { into } else { second };
        let normalize = |slots: &[Slot]| {
            if !standardize(work.level, pattern, slots, slots) {
                self.unreadable.fetch_min(sample, Ordering::Relaxed);
            }
        };
        let read = |lines, into| {
            let slots = samples.read(work.level, sample, lines, into);
            if let Some(own) = &own {
                standardize(work.level, own, slots, slots);
            }
            slots
        };
        if let Some(distort) = self.distort.filter(|_| is_image || !shape.flat) {
            clear(&unpadded[unpadded.len() - 1..]);
            let original = read(0..shape.height, first);
            distort.apply(
                work.level,
                self.key(position),
                shape.sides(),
                content,
                original,
                unpadded,
            );
            normalize(unpadded);
        } else {
            // Bands stay in cache between the two steps. Eight lines fill whole slots.
            let line = shape.width * shape.channels;
            let lines = (BAND_VALUES / line).max(1).next_multiple_of(LANES);
            for top in work.part.range(shape.height.div_ceil(lines)).map(|band| band * lines) {
                let band = top..shape.height.min(top + lines);
                normalize(read(band, &unpadded[top * line / LANES..]));
            }
        }
        if layout.pitch != shape.channels {
            layout.pad(floats(unpadded).iter().map(|value| value.get()), into);
        }
    }
}
