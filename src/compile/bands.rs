//! Works out which rows each step of a chain needs of the others, and so what each band does.

use std::ops::Range;

use super::allocator::Life;
use super::chain::{Band, Chain, WindowContents};
use crate::memory::PANEL_SLOTS;
use crate::program::{Access, BufferId, BufferSpec, Part, Reach, Rows, Step, Storage, pieces};

/// One step of a [`RowDependencies`].
struct ChainStep {
    step: usize,
    height: usize,
    rows: Rows,
    /// Whether it leaves something outside the chain, and so must do each row exactly once.
    is_exact: bool,
    /// Numbers of maps.
    reads: Vec<usize>,
    writes: Vec<usize>,
}

/// Maps that a [`RowDependencies`] touches.
pub(super) struct Maps {
    id: BufferId,
    height: usize,
    pub slots: usize,
    is_whole: bool,
    pub is_sliding: bool,
}

/// Which rows each of some steps needs of the others.
pub(super) struct RowDependencies {
    links: Vec<ChainStep>,
    pub maps: Vec<Maps>,
    /// The most bands that it can have. A band is a run of these groups of rows.
    pub row_groups: usize,
}

fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b.clone(),
        (_, true) => a.clone(),
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

impl ChainStep {
    fn own(&self, share: Part) -> Range<usize> {
        let Range { start, end } = share.range(self.height);
        let edge = |row: usize| row.next_multiple_of(self.rows.unit).min(self.height);
        edge(start)..edge(end)
    }
}

impl RowDependencies {
    /// For the `chosen` steps, if they can go band by band.
    pub fn new(
        steps: &[Step],
        buffers: &[BufferSpec],
        lives: &[Option<Life>],
        chosen: &[usize],
    ) -> Option<Self> {
        let span = chosen[0]..=chosen[chosen.len() - 1];
        let mut all_rows = chosen.iter().map(|&index| steps[index].rows);
        let pointwise = all_rows.try_fold(true, |all, rows| Some(rows?.is_pointwise() && all))?;
        let (mut links, mut maps) = (Vec::<ChainStep>::new(), Vec::<Maps>::new());
        for &index in chosen {
            let (step, rows) = (&steps[index], steps[index].rows?);
            let height = rows.size[0] * if pointwise { rows.size[1] } else { 1 };
            let (reads, writes) = Default::default();
            let mut link = ChainStep { step: index, height, rows, is_exact: false, reads, writes };
            for operand in &step.operands {
                let (id, is_read) = (operand.buffer, operand.access == Access::Read);
                let BufferSpec { storage, slots, kept } = buffers[id.0];
                if storage != Storage::Maps {
                    link.is_exact |= !is_read;
                    continue;
                }
                let (reach, life) = (rows.reach(id), lives[id.0].as_ref()?);
                let is_whole = matches!(reach, Reach::Whole);
                let at = maps.iter().position(|maps| maps.id == id).unwrap_or_else(|| {
                    let inside = span.contains(life.start()) && span.contains(life.end());
                    let (height, is_sliding) = (reach.height(height), inside && !kept && !is_whole);
                    maps.push(Maps { id, height, slots, is_whole, is_sliding });
                    maps.len() - 1
                });
                let written = links.iter().any(|link| link.writes.contains(&at));
                let read = links.iter().any(|link| link.reads.contains(&at));
                let lines_up =
                    maps[at].height == reach.height(height) && !is_whole && !maps[at].is_whole;
                if written && !lines_up || read && !is_read {
                    return None;
                }
                if is_read {
                    link.reads.push(at);
                } else {
                    link.is_exact |= !maps[at].is_sliding;
                    link.writes.push(at);
                }
            }
            links.push(link);
        }
        let row_groups = links.iter().map(|link| link.height.div_ceil(link.rows.unit)).min()?;
        Some(Self { links, maps, row_groups })
    }

    /// The rows that each step must do, and those touched of each of the maps, for the chain to
    /// finish some groups of rows.
    fn needed(&self, row_groups: Range<usize>) -> [Vec<Range<usize>>; 2] {
        let share = Part::band(row_groups, self.row_groups);
        let [mut done, mut touched] = [self.links.len(), self.maps.len()].map(|n| vec![0..0; n]);
        for (link, rows) in self.links.iter().zip(&mut done).rev() {
            let own = if link.is_exact { link.own(share) } else { 0..0 };
            let wanted = link.writes.iter().fold(own, |rows, &at| hull(&rows, &touched[at]));
            if !wanted.is_empty() {
                let end = wanted.end.next_multiple_of(link.rows.unit).min(link.height);
                *rows = wanted.start / link.rows.unit * link.rows.unit..end;
            }
            link.writes.iter().for_each(|&at| touched[at] = hull(&touched[at], rows));
            for &at in &link.reads {
                touched[at] = hull(&touched[at], &link.rows.touched(self.maps[at].id, rows));
            }
        }
        [done, touched]
    }

    /// The slots that a band of so many groups of rows touches, and how many of them it carries over.
    pub fn footprint(&self, row_groups: usize) -> [usize; 2] {
        let first = (self.row_groups - row_groups) / 2;
        let [_, touched] = self.needed(first..first + row_groups);
        let mut totals = [0; 2];
        for (maps, rows) in self.maps.iter().zip(touched) {
            let slots = maps.slots * rows.len().min(maps.height) / maps.height;
            let extra = slots.saturating_sub(maps.slots * row_groups / self.row_groups);
            totals = [totals[0] + slots, totals[1] + if maps.is_sliding { extra } else { 0 }];
        }
        totals
    }

    /// The cycles of the slowest of so many `parts` of an image, if they can do without meeting.
    pub fn slowest(&self, steps: &[Step], parts: usize) -> Option<usize> {
        let cycles = |index| {
            let row_groups = Part::nth(index, parts).range(self.row_groups);
            let ([done, _], share) =
                (self.needed(row_groups.clone()), Part::band(row_groups, self.row_groups));
            self.links.iter().zip(done).try_fold(0, |total, (link, rows)| {
                let is_own = rows.is_empty() || rows == link.own(share) || parts == 1;
                let cycles = steps[link.step].cost.image * rows.len() / link.height;
                (is_own || !link.is_exact).then_some(total + cycles)
            })
        };
        (0..parts).try_fold(0, |most, index| Some(cycles(index)?.max(most)))
    }

    /// The chain whose bands have at most so many `row_groups`.
    pub fn chain(&self, parts: usize, row_groups: usize) -> Chain {
        let sliding = self.maps.iter().filter(|maps| maps.is_sliding).map(|maps| maps.id).collect();
        let part = |index| self.bands(Part::nth(index, parts).range(self.row_groups), row_groups);
        let steps = self.links.iter().map(|link| link.step).collect();
        Chain { steps, sliding, parts: (0..parts).map(part).collect() }
    }

    fn bands(&self, share: Range<usize>, row_groups: usize) -> Vec<Band> {
        let [all, _] = self.needed(share.clone());
        let mut next: Vec<_> = all.iter().map(|rows| rows.start).collect();
        let mut bands = Vec::<Band>::new();
        for piece in pieces(share.clone(), row_groups) {
            let [so_far, _] = self.needed(share.start..piece.end);
            let rows: Vec<_> =
                next.iter().zip(so_far).map(|(&next, rows)| next..rows.end.max(next)).collect();
            let sliding = (0..self.maps.len()).filter(|&at| self.maps[at].is_sliding);
            let windows = sliding.enumerate().map(|(window, at)| {
                self.held(at, &rows, &all, bands.last().map(|band| &band.windows[window]))
            });
            let windows = windows.collect();
            next = rows.iter().map(|rows| rows.end).collect();
            let parts =
                self.links.iter().zip(rows).map(|(link, rows)| Part::band(rows, link.height));
            bands.push(Band { rows: parts.collect(), windows });
        }
        bands
    }

    /// What the window of some maps must hold while the steps do these `rows`, out of `all`.
    fn held(
        &self,
        at: usize,
        rows: &[Range<usize>],
        all: &[Range<usize>],
        before: Option<&WindowContents>,
    ) -> WindowContents {
        let (mut first, mut end) = (usize::MAX, 0);
        for ((link, rows), all) in self.links.iter().zip(rows).zip(all) {
            if link.writes.contains(&at) {
                (first, end) = (first.min(rows.start), end.max(rows.end));
            }
            if link.reads.contains(&at) {
                let to_come = link.rows.touched(self.maps[at].id, &(rows.start..all.end));
                first = if to_come.is_empty() { first } else { first.min(to_come.start) };
            }
        }
        let row = self.maps[at].slots / self.maps[at].height;
        // A window keeps its maps' place within a cache line.
        let start = first * row / PANEL_SLOTS * PANEL_SLOTS;
        let carried = before.map_or(0, |before| before.slots.end.saturating_sub(first * row));
        let carried = if carried > 0 { carried + first * row - start } else { 0 };
        WindowContents { slots: start..end * row, carried }
    }
}
