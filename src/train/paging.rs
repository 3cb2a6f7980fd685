//! The first writes to buffers as large as the weights, done where Ctrl-C is still answered.
//!
//! The system supplies each page when it is first written. For a large network that takes tenths
//! of a second, too long to leave to the update, which cannot stop halfway.

use crate::Result;
use crate::memory::{Buffer, LANES};
use crate::runtime::Watch;

/// Floats that take a few milliseconds to write for the first time.
const PIECE: usize = 1 << 19;
const FLOATS_IN_A_PAGE: usize = 4096 / size_of::<f32>();

pub(super) fn copy_of(weights: &Buffer, watch: &Watch) -> Result<Buffer> {
    let mut copy = Buffer::zeroed(weights.values().len() / LANES, "the weights")?;
    for (to, from) in copy.values_mut().chunks_mut(PIECE).zip(weights.values().chunks(PIECE)) {
        watch.tick();
        watch.result()?;
        to.copy_from_slice(from);
    }
    Ok(copy)
}

/// Makes the system supply the pages under values that are all zero.
pub(super) fn touch(zeros: &mut [f32], watch: &Watch) -> Result<()> {
    for piece in zeros.chunks_mut(PIECE) {
        watch.tick();
        watch.result()?;
        for value in piece.iter_mut().step_by(FLOATS_IN_A_PAGE) {
            *value = std::hint::black_box(0.0);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn a_copy_is_whole_unless_it_is_stopped() {
        let mut weights = Buffer::zeroed(2 * PIECE / LANES + 3, "a test").unwrap();
        weights.values_mut().iter_mut().zip(1..).for_each(|(value, at)| *value = at as f32);
        assert!(copy_of(&weights, &Watch::default()).unwrap().values() == weights.values());

        let watch = Watch::new(&|| false);
        while watch.result().is_ok() {
            watch.tick();
        }
        assert!(matches!(copy_of(&weights, &watch), Err(Error::Interrupted)));
        assert!(matches!(touch(&mut [0.0; 8], &watch), Err(Error::Interrupted)));
    }
}
