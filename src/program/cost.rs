//! Estimates of time, by which the compiler chooses.

/// The second-level cache, in slots, that blocks are sized for: 512 KB.
pub const CACHE_SLOTS: usize = 16_384;

/// An estimate of a step's time, in cycles of a core that does two 8-lane multiply-adds a cycle.
///
/// Plans depend on shapes alone through these, never on timings, so that results repeat.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// For each image.
    pub image: usize,
    /// For each call, however many images it has: mostly moving weights.
    pub call: usize,
}

impl Cost {
    /// A cost with no fixed part.
    pub fn per_image(image: usize) -> Self {
        Self { image, call: 0 }
    }

    /// A cost that does not depend on the images.
    pub fn per_call(call: usize) -> Self {
        Self { image: 0, call }
    }

    /// One call on `images` images.
    pub fn of(self, images: usize) -> usize {
        self.call + self.image * images
    }
}

/// Cycles, beyond the arithmetic, to bring `slots` of weights in from wherever that many live.
pub fn fetch_cycles(slots: usize) -> usize {
    match slots / CACHE_SLOTS {
        0 => slots / 2,
        1..16 => slots * 3 / 2,
        _ => slots * 4,
    }
}
