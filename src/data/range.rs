//! The scale of values: what a model learns of it, which images are plainly on another, and how
//! image files are brought to it.
//!
//! Each image is compared with the typical training image, and may be a [`Misfit`]. A batch is
//! refused if most of its images are misfits of one kind that the training set does not explain.
//! Training images go through the same comparison, so they always are explained.

use serde::{Deserialize, Serialize};

use super::summary::{RARE, Summary, Test, hot_pixels};
use super::{Samples, Scaling};
use crate::Result;
use crate::error::{ensure, invalid};

/// Images that a refusal rests on. A glance at a few decides whether one is needed.
const SURVEYED: usize = 256;
const GLANCED_VALUES: usize = 8192;
/// Ranking values is slow, so fewer large images are.
const RANKED_VALUES: usize = 1 << 24;
/// Exposure varies by up to this factor.
const EXPOSURE: f32 = 8.0;
/// This factor suggests another scale. The closest common pair, 8 and 12 bits, differs by 16.
const OTHER_SCALE: f32 = 10.0;
/// So many misfits may come together by chance.
const CHANCE: usize = 16;

/// The scale of a training set.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ValueRange {
    /// The lowest value, odd images aside.
    pub low: f32,
    /// The highest value, odd images aside.
    pub high: f32,
    /// Whether the values are known to be whole numbers.
    #[serde(default)]
    pub counts: bool,
    /// Absent from a range that was only stated, and from format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    profile: Option<Profile>,
}

/// How bright the training images were. Brightness is distance from zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Profile {
    /// The largest value of the images' type, if that was 8-bit or 16-bit unsigned.
    white: Option<f32>,
    /// The median image's brightest value, hot pixels aside.
    typical: f32,
    /// The peaks of the dimmest and the brightest image, and the lowest value of all.
    dimmest: f32,
    brightest: f32,
    lowest: f32,
    /// How many misfits of each kind a batch may hold.
    tolerated: [usize; 4],
}

/// The ways in which an image can differ from the typical one.
#[derive(Clone, Copy)]
enum Misfit {
    Dim,
    Bright,
    /// Much of it is well below zero, as after standardising.
    Negative,
    /// None of it is below zero, as before standardising.
    Unsigned,
}

const MISFITS: [Misfit; 4] = [Misfit::Dim, Misfit::Bright, Misfit::Negative, Misfit::Unsigned];

/// How image files are brought to a scale. These are fields of Python's `Preparation`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct FileScale {
    /// What a file's full brightness becomes.
    pub white: f32,
    /// The files that keep their stored values instead: "floats", "masks" or "all".
    pub keep: Option<&'static str>,
}

impl ValueRange {
    /// Finds the scale of a training set.
    pub fn survey(samples: &Samples) -> Result<Self> {
        ensure!(samples.values() > 0, "the images have no pixels");
        let (mut lows, mut highs, mut levels) = (Vec::new(), Vec::new(), Vec::new());
        samples.survey(SURVEYED.min(RANKED_VALUES / samples.values()).max(4), |values| {
            let floats = &*values;
            let image = Summary::new(&floats, samples.sides()[2]);
            lows.push(image.low);
            highs.push(image.high);
            if !image.is_blank() {
                let hot = hot_pixels(image.nonzero);
                let ranked = values.select_nth_unstable_by(hot, |a, b| b.abs().total_cmp(&a.abs()));
                levels.push(ranked.1.abs());
            }
        })?;
        for figures in [&mut lows, &mut highs, &mut levels] {
            figures.sort_by(f32::total_cmp);
        }
        ensure!(!lows.is_empty(), "there are no images to train on");
        let (last, odd) = (lows.len() - 1, levels.len() / RARE);
        ensure!(
            lows[0].is_finite() && highs[last].is_finite(),
            "the images hold NaN or infinity; replace or drop those values"
        );
        let (low, high) = (lows[odd], highs[last - odd]);
        let peak = high.max(-low);
        let profile = Profile {
            white: samples.white(),
            typical: levels.get(levels.len() / 2).copied().unwrap_or(0.0),
            dimmest: peak,
            brightest: peak,
            lowest: low,
            tolerated: [CHANCE; 4],
        };
        Self { low, high, counts: true, profile: Some(profile) }.widened(samples)
    }

    /// The scale that a normalisation suggests, for weights that came without their range.
    pub fn implied_by(scaling: &Scaling) -> Self {
        let reach = |deviations: f32| {
            (scaling.mean.iter().zip(&scaling.std)).map(move |(mean, std)| mean + deviations * std)
        };
        let typical = reach(2.0).chain(reach(-2.0)).map(f32::abs).fold(0.0, f32::max);
        Self {
            low: reach(-1.0).fold(f32::MAX, f32::min),
            high: reach(1.0).fold(f32::MIN, f32::max),
            counts: false,
            profile: Some(Profile::assumed(typical, -typical)),
        }
    }

    /// The range after more training. One that was not measured gives way to one that is.
    pub fn including(self, samples: &Samples) -> Result<Self> {
        match self.profile {
            Some(profile) if profile.typical > 0.0 && samples.values() > 0 => self.widened(samples),
            _ => Self::survey(samples),
        }
    }

    /// Widens the range until no selection of these training images is refused.
    fn widened(mut self, samples: &Samples) -> Result<Self> {
        let mut profile = self.profile();
        let (mut misfits, mut varied) = ([0; 4], 0);
        samples.summarize_all(|image| {
            self.counts &= !image.fractional;
            if image.is_blank() || !image.peak().is_finite() {
                return;
            }
            varied += 1;
            for kind in MISFITS {
                misfits[kind as usize] += usize::from(self.is(kind, image));
            }
            if self.is(Misfit::Bright, image) {
                profile.brightest = profile.brightest.max(image.peak());
            }
            profile.dimmest = profile.dimmest.min(image.peak());
            profile.lowest = profile.lowest.min(image.low);
        })?;
        for (tolerated, count) in profile.tolerated.iter_mut().zip(misfits) {
            let allowed = if count * RARE > varied { SURVEYED } else { count + CHANCE };
            *tolerated = allowed.min(SURVEYED).max(*tolerated);
        }
        Ok(Self { profile: Some(profile), ..self })
    }

    /// Refuses images on a plainly different scale.
    pub fn check(&self, samples: &Samples) -> Result<()> {
        // Images with no pixels have no scale, and are refused for their shape.
        if self.profile().typical == 0.0 || samples.values() == 0 {
            return Ok(());
        }
        let step = samples.values().div_ceil(GLANCED_VALUES);
        let glance = self.tally(samples, (samples.len() / 16).clamp(2, 13), step)?;
        if glance.varied > 0 && glance.misfits == [0; 4] {
            return Ok(());
        }
        let Tally { low, high, varied, misfits, unexplained } = self.tally(samples, SURVEYED, 1)?;
        let profile = self.profile();
        // One image of the usual brightness shows that the others are only dark.
        let is_lit = high.max(-low) * EXPOSURE >= self.peak().max(profile.typical);
        let is_refused = |kind| {
            let at = kind as usize;
            let is_too_many = 2 * misfits[at] > varied && misfits[at] > profile.tolerated[at];
            (is_too_many || 2 * unexplained[at] > varied)
                && !(is_lit && matches!(kind, Misfit::Dim))
        };
        if !MISFITS.into_iter().any(is_refused) {
            return Ok(());
        }
        Err(invalid!(
            "these images have values from {low} to {high}, but the model was trained on values \
             from {} to {}. Give it images on that scale (it normalises them itself), or pass \
             check_scale=False",
            self.low,
            self.high
        ))
    }

    /// Whether values run from 0 to 1, but for the overshoot of noise and resampling.
    pub fn are_fractions(low: f32, high: f32) -> bool {
        low >= -0.25 && high <= 1.5
    }

    /// How to read image files, so that one that holds a training array gives that array.
    ///
    /// Files of other depths are converted only if the training values plainly fill a depth.
    pub fn file_scale(&self) -> FileScale {
        let Profile { white: own, typical, tolerated, .. } = self.profile();
        let is_signed = tolerated[Misfit::Negative as usize] == SURVEYED;
        let are_noisy_fractions = !self.counts && !is_signed && Self::are_fractions(0.0, typical);
        if Self::are_fractions(self.low, self.high) || are_noisy_fractions {
            return FileScale { white: 1.0, keep: self.counts.then_some("masks") };
        }
        let is_filled = |&white: &f32| {
            own.unwrap_or(white) == white && (0.5 * white..=1.2 * white).contains(&self.high)
        };
        match [255.0, 65535.0].into_iter().find(is_filled) {
            Some(white) => {
                let is_unsigned = own.is_some() || self.counts && self.profile.is_none();
                FileScale { white, keep: (!is_unsigned).then_some("floats") }
            }
            None => FileScale { white: 255.0, keep: Some("all") },
        }
    }

    fn peak(&self) -> f32 {
        self.high.max(-self.low)
    }

    fn profile(&self) -> Profile {
        self.profile.unwrap_or_else(|| Profile::assumed(0.7 * self.peak(), self.low))
    }

    fn is(&self, kind: Misfit, image: &Summary) -> bool {
        let Profile { white, typical, .. } = self.profile();
        match kind {
            Misfit::Dim => !image
                .has_more_than(hot_pixels(image.nonzero), Test::Reaches(typical / OTHER_SCALE)),
            Misfit::Bright => {
                let bound = (typical * OTHER_SCALE).min(2.0 * white.unwrap_or(f32::INFINITY));
                // In a sparse image, such as of stars, the few bright pixels are the signal.
                let hot = hot_pixels(image.len).min((image.nonzero / 2).max(2));
                image.peak() > bound.max(2.0 * self.peak())
                    && image.has_more_than(hot, Test::Exceeds(bound))
            }
            Misfit::Negative => {
                let bound = -typical / 4.0;
                image.low < bound && image.has_more_than(image.len / 4, Test::Below(bound))
            }
            Misfit::Unsigned => image.low >= 0.0,
        }
    }

    /// Whether a misfit is far beyond even the most extreme training image.
    fn is_unexplained(&self, kind: Misfit, image: &Summary) -> bool {
        let Profile { typical, dimmest, brightest, lowest, .. } = self.profile();
        match kind {
            Misfit::Dim => {
                let is_divided = self.counts && image.fractional;
                image.peak() * EXPOSURE < dimmest
                    || is_divided && image.peak() * EXPOSURE * EXPOSURE < typical
            }
            Misfit::Bright => image.peak() > brightest * EXPOSURE,
            Misfit::Negative => image.low < lowest.min(0.0) * EXPOSURE,
            Misfit::Unsigned => false,
        }
    }

    /// Looks at one line in every `step` of at most `limit` images.
    fn tally(&self, samples: &Samples, limit: usize, step: usize) -> Result<Tally> {
        let tolerated = self.profile().tolerated;
        let mut tally = Tally { low: f32::MAX, high: f32::MIN, ..Tally::default() };
        samples.survey_lines(limit, step, |values| {
            let floats = &*values;
            let image = Summary::new(&floats, samples.sides()[2]);
            if image.is_blank() {
                return;
            }
            tally.varied += 1;
            (tally.low, tally.high) = (tally.low.min(image.low), tally.high.max(image.high));
            for kind in MISFITS.into_iter().filter(|&kind| self.is(kind, &image)) {
                let (at, is_unexplained) = (kind as usize, self.is_unexplained(kind, &image));
                tally.unexplained[at] += usize::from(is_unexplained);
                tally.misfits[at] += usize::from(is_unexplained || tolerated[at] < SURVEYED);
            }
        })?;
        Ok(tally)
    }
}

impl Profile {
    /// A generous profile, for training images that were never seen.
    fn assumed(typical: f32, lowest: f32) -> Self {
        Self {
            white: None,
            typical,
            dimmest: typical / EXPOSURE,
            brightest: typical * EXPOSURE,
            lowest,
            tolerated: [CHANCE, CHANCE, if lowest < 0.0 { SURVEYED } else { CHANCE }, SURVEYED],
        }
    }
}

/// The images of a batch that are not blank: their range, and counts by the kind of misfit.
#[derive(Default)]
struct Tally {
    low: f32,
    high: f32,
    varied: usize,
    misfits: [usize; 4],
    unexplained: [usize; 4],
}
