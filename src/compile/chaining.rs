//! Chooses which steps go band by band together, and how tall their bands are.

use std::ops::Range;

use super::allocator::Life;
use super::bands::RowDependencies;
use super::chain::Chain;
use crate::program::{BufferSpec, CACHE_SLOTS, Step, Storage};

/// The most steps in a chain.
const LONGEST: usize = 12;
/// What it costs threads to meet, and to fetch what the others have written.
const BARRIER_CYCLES: usize = 6_000;
/// What it costs to start a step, beyond its own estimate.
const CALL_CYCLES: usize = 150;

pub(super) struct Chaining<'a> {
    pub steps: &'a [Step],
    pub buffers: &'a [BufferSpec],
    pub lives: &'a [Option<Life>],
    /// Whether to make the longest chains, of thin bands, whatever they cost.
    pub forced: bool,
}

/// A chain that could be made, and the cycles that an image then takes.
struct Candidate {
    cycles: usize,
    dependencies: RowDependencies,
    row_groups: usize,
}

impl Chaining<'_> {
    /// The cheapest chains among some `steps`, for so many `parts` of each image.
    pub fn chains(&self, steps: Range<usize>, parts: usize) -> Vec<Chain> {
        let steps: Vec<_> = steps.filter(|&index| self.steps[index].works_on_maps()).collect();
        // For each prefix of the steps: its least cycles, and the chain that it then ends with.
        let mut best: Vec<(usize, Option<(usize, Candidate)>)> = vec![(0, None)];
        for end in 1..=steps.len() {
            let mut choice = (best[end - 1].0 + self.alone(steps[end - 1], parts), None);
            for start in (end.saturating_sub(LONGEST)..end - 1).rev() {
                let Some(dependencies) =
                    RowDependencies::new(self.steps, self.buffers, self.lives, &steps[start..end])
                else {
                    break;
                };
                if let Some(candidate) = self.candidate(dependencies, &steps[start..end], parts)
                    && best[start].0 + candidate.cycles < choice.0
                {
                    choice = (best[start].0 + candidate.cycles, Some((start, candidate)));
                }
            }
            best.push(choice);
        }
        let (mut chains, mut end) = (Vec::new(), steps.len());
        while end > 0 {
            let ending = best[end].1.as_ref();
            chains.extend(
                ending.map(|(_, chosen)| chosen.dependencies.chain(parts, chosen.row_groups)),
            );
            end = ending.map_or(end - 1, |(start, _)| *start);
        }
        chains.reverse();
        chains
    }

    /// A step's cycles outside any chain. Maps that outgrow the cache cost a cycle a slot.
    fn alone(&self, step: usize, parts: usize) -> usize {
        if self.forced {
            return 1;
        }
        let specs = self.steps[step].buffers().map(|id| &self.buffers[id.0]);
        let maps = specs.filter(|spec| spec.storage == Storage::Maps);
        let slots = maps.map(|spec| spec.slots).sum::<usize>() / parts;
        let spilled = if slots > CACHE_SLOTS { slots } else { 0 };
        self.steps[step].cost.image / parts + spilled + if parts > 1 { BARRIER_CYCLES } else { 0 }
    }

    fn candidate(
        &self,
        dependencies: RowDependencies,
        steps: &[usize],
        parts: usize,
    ) -> Option<Candidate> {
        let (work, share) =
            (dependencies.slowest(self.steps, parts)?, dependencies.row_groups.div_ceil(parts));
        if self.forced {
            return Some(Candidate { cycles: 1, row_groups: share.div_ceil(4), dependencies });
        }
        let mut row_groups = share;
        let (mut slots, mut carried) = dependencies.footprint(row_groups).into();
        while slots > CACHE_SLOTS && row_groups > 1 {
            row_groups = (row_groups * CACHE_SLOTS / slots).clamp(1, row_groups - 1);
            (slots, carried) = dependencies.footprint(row_groups).into();
        }
        let bands = share.div_ceil(row_groups);
        if bands == 1 && parts == 1 || slots > 4 * CACHE_SLOTS {
            return None;
        }
        let spills = |is_sliding: bool| slots > 2 * CACHE_SLOTS || bands > 1 && !is_sliding;
        let spilled = dependencies.maps.iter().filter(|maps| spills(maps.is_sliding));
        let calls: usize = steps.iter().map(|&step| self.steps[step].cost.call + CALL_CYCLES).sum();
        let cycles = work
            + spilled.map(|maps| maps.slots).sum::<usize>() / parts
            + (bands - 1) * (calls + carried)
            + if parts > 1 { BARRIER_CYCLES } else { 0 };
        Some(Candidate { cycles, dependencies, row_groups })
    }
}
