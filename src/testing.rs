//! Helpers for the unit tests. Buffers have their exact size, so that valgrind sees any overrun.

use crate::memory::{Slot, floats};

/// Slots of values from −1 to 1.
pub fn random_slots(random: &mut fastrand::Rng, count: usize) -> Vec<Slot> {
    let slots = vec![Slot::default(); count];
    floats(&slots).iter().for_each(|value| value.set(2.0 * random.f32() - 1.0));
    slots
}

pub fn values(slots: &[Slot]) -> Vec<f64> {
    floats(slots).iter().map(|value| value.get().into()).collect()
}

/// Compares within a share of the largest expected value.
#[track_caller]
pub fn assert_close(got: &[f64], expected: &[f64], tolerance: f64, case: impl std::fmt::Debug) {
    assert_eq!(got.len(), expected.len(), "{case:?}");
    let largest = expected.iter().fold(0.0, |most, value| value.abs().max(most));
    for (at, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!(
            (got - expected).abs() <= tolerance * largest,
            "{got} is not {expected}, at {at} of {case:?}"
        );
    }
}
