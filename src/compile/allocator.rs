//! Lets buffers whose lives do not overlap share their room.

use std::ops::{Range, RangeInclusive};

use crate::memory::PANEL_SLOTS;

/// Between buffers, so that equal sizes do not put them all in the same cache sets.
const GAP: usize = 5 * PANEL_SLOTS;

/// The first and the last step at which a buffer's room is busy.
pub type Life = RangeInclusive<usize>;

pub fn overlap(a: &Life, b: &Life) -> bool {
    a.start() <= b.end() && b.start() <= a.end()
}

/// Hands out the lowest room that is free for the whole of a life. Rooms start on cache lines.
pub struct Allocator {
    start: usize,
    /// The slots that the arena needs.
    pub end: usize,
    /// Room and life, sorted by where the room starts.
    taken: Vec<(Range<usize>, Life)>,
}

impl Allocator {
    /// For an arena whose first `slots` are spoken for.
    pub fn after(slots: usize) -> Self {
        let start = Self::padded(slots);
        Self { start, end: start, taken: Vec::new() }
    }

    fn padded(slots: usize) -> usize {
        slots.next_multiple_of(PANEL_SLOTS) + GAP
    }

    pub fn take(&mut self, slots: usize, life: Life) -> usize {
        let mut offset = self.start;
        for (room, other) in &self.taken {
            if overlap(other, &life) && room.start < offset + Self::padded(slots) {
                offset = offset.max(room.end);
            }
        }
        self.claim(offset, slots, life)
    }

    /// Takes over the room of a buffer that is ending.
    pub fn claim(&mut self, offset: usize, slots: usize, life: Life) -> usize {
        let room = offset..offset + Self::padded(slots);
        self.end = self.end.max(room.end);
        let index = self.taken.partition_point(|(other, _)| other.start < offset);
        self.taken.insert(index, (room, life));
        offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_that_live_together_never_share_a_slot() {
        let random = &mut fastrand::Rng::with_seed(0);
        for _ in 0..200 {
            let reserved = random.usize(..40);
            let (mut allocator, mut given) =
                (Allocator::after(reserved), Vec::<(Range<usize>, Life)>::new());
            for _ in 0..random.usize(1..60) {
                let (slots, first) = (random.usize(..100), random.usize(..30));
                let life = first..=first + random.usize(..8);
                let offset = allocator.take(slots, life.clone());
                assert!(
                    offset >= reserved
                        && offset.is_multiple_of(PANEL_SLOTS)
                        && offset + slots <= allocator.end
                );
                for (room, other) in &given {
                    assert!(
                        !overlap(other, &life)
                            || room.end <= offset
                            || offset + slots <= room.start
                    );
                }
                given.push((offset..offset + slots, life));
            }
        }
    }

    #[test]
    fn a_chain_of_any_length_needs_two_rooms() {
        let mut allocator = Allocator::after(0);
        let offsets: Vec<_> = (0..50).map(|step| allocator.take(64, step..=step + 1)).collect();
        assert!(offsets.chunks(2).all(|pair| pair == &offsets[..2]));
        assert_eq!(allocator.end, GAP + 2 * (64 + GAP));
    }

    #[test]
    fn a_hole_is_used_only_if_it_is_large_enough() {
        let mut allocator = Allocator::after(0);
        let [hole, _] = [0..=0, 0..=9].map(|life| allocator.take(64, life));
        assert!(allocator.take(66, 1..=1) > hole);
        assert_eq!(allocator.take(64, 1..=1), hole);
    }

    #[test]
    fn a_claimed_room_stays_busy() {
        let mut allocator = Allocator::after(0);
        let input = allocator.take(64, 0..=1);
        assert_eq!(allocator.claim(input, 64, 1..=5), input);
        assert_ne!(allocator.take(8, 3..=4), input);
    }
}
