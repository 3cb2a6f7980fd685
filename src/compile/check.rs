//! Checks a schedule for races, from what each step declares that it reads and writes.
//!
//! The executor shares memory between threads on the strength of this check, so it runs on every
//! plan. It trusts only that a step keeps to its own images or its own part of what it writes.

use std::collections::BTreeMap;
use std::ops::Range;

use super::allocator::{Life, overlap};
use super::chain::Chain;
use super::schedule::{Arena, Place, Schedule};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::program::{Access, BufferId, Mode, Operand, Reach, Step, Storage};

pub fn check(schedule: &Schedule) -> Result<()> {
    let checked =
        [check_accesses, check_places, check_bands].iter().try_for_each(|check| check(schedule));
    checked.map_err(|fault| invalid!("cnnrs made a faulty plan, which is a bug to report: {fault}"))
}

/// Whether a step of this mode may treat such memory so.
fn is_allowed(mode: Mode, storage: Storage, access: Access) -> bool {
    let is_sharded = matches!(mode, Mode::BeforeImages | Mode::ByImage | Mode::AfterImages);
    match (storage, access) {
        (Storage::Sums, Access::Reduce) => mode == Mode::Serial,
        (_, Access::Reduce) => false,
        (Storage::Sums, Access::Update) => is_sharded || mode == Mode::InParts,
        (Storage::Own | Storage::Sums, _) => is_sharded,
        (Storage::Maps, _) => matches!(mode, Mode::ByImage | Mode::InParts | Mode::Serial),
        (Storage::Parameters(_) | Storage::Derived, Access::Read) => true,
        (Storage::Parameters(_), _) => false,
        (Storage::Derived, _) => mode == Mode::Setup,
        (_, Access::Read) => mode != Mode::Setup,
        // Every shard would write the same place.
        (Storage::Shared | Storage::Gradients(_), _) => !is_sharded && mode != Mode::Setup,
    }
}

fn check_accesses(schedule: &Schedule) -> Result<()> {
    // For each buffer, the phase that wrote it last.
    let mut written = vec![None; schedule.buffers.len()];
    for (number, phase) in schedule.phases.iter().enumerate() {
        for step in &schedule.steps[phase.steps.clone()] {
            for &Operand { name, access, buffer } in &step.operands {
                let (storage, label) = (schedule.buffers[buffer.0].storage, &step.label);
                ensure!(
                    is_allowed(step.mode, storage, access),
                    "{label} ({:?}) may not {access:?} its {name} ({storage:?})",
                    step.mode
                );
                let has_content =
                    written[buffer.0].is_some() || matches!(storage, Storage::Parameters(_));
                ensure!(
                    access != Access::Read || has_content,
                    "{label} reads its {name} before any step writes it"
                );
                ensure!(
                    phase.mode == Mode::ByImage
                        || !phase.chains.is_empty()
                        || written[buffer.0] != Some(number),
                    "{label} has no barrier before it, and another thread may still be writing its {name}"
                );
            }
            for operand in step.operands.iter().filter(|operand| operand.access != Access::Read) {
                written[operand.buffer.0] = Some(number);
            }
        }
    }
    Ok(())
}

/// A buffer in its place.
struct Tenant {
    id: BufferId,
    place: Place,
    end: usize,
    steps: Life,
    /// For a shard's maps, the steps while any block's are in use.
    busy: Life,
    phases: Life,
}

fn check_places(schedule: &Schedule) -> Result<()> {
    let mut tenants = Vec::new();
    for (id, steps) in schedule.lives().into_iter().enumerate() {
        let (Some(mut steps), place) = (steps, schedule.places[id]) else { continue };
        let mut phases = schedule.phase_at(*steps.start())..=schedule.phase_at(*steps.end());
        let (spec, phase) = (&schedule.buffers[id], &schedule.phases[*phases.start()]);
        let is_local = phases.start() == phases.end() && phase.mode == Mode::ByImage && !spec.kept;
        let (room, busy) = match is_local && place.window.is_none() {
            true => phase.local_room(&steps),
            false => (phase.block, steps.clone()),
        };
        let (start, images, size) = match place.arena {
            Arena::Parameters | Arena::Gradients => continue,
            Arena::Derived => (0, 1, schedule.derived_slots),
            Arena::Batch => (0, schedule.batch, schedule.batch_slots),
            Arena::Shard => (schedule.scratch, room, schedule.shard_slots),
        };
        let slots = place.slots * if place.per_image { images } else { 1 };
        let end = place.offset + place.window.map_or(slots, |(_, room)| room);
        let label = &schedule.steps[*steps.start()].label;
        ensure!(start <= place.offset && end <= size, "a buffer of {label} lies outside its arena");
        ensure!(
            !(place.per_image && place.arena == Arena::Shard)
                || place.window.is_some()
                || is_local && place.is_inner == (room < phase.block),
            "maps of {label} outlive the block that they have room for"
        );
        if matches!(spec.storage, Storage::Derived | Storage::Shared) {
            (steps, phases) = (0..=usize::MAX, 0..=usize::MAX);
        } else if spec.kept {
            (steps, phases) = (*steps.start()..=usize::MAX, *phases.start()..=usize::MAX);
        }
        tenants.push(Tenant { id: BufferId(id), place, end, steps, busy, phases });
    }
    tenants.sort_by_key(|tenant| (tenant.place.arena, tenant.place.offset));
    for (index, a) in tenants.iter().enumerate() {
        let neighbours = tenants[index + 1..]
            .iter()
            .take_while(|b| b.place.arena == a.place.arena && b.place.offset < a.end);
        if let Some(b) = neighbours.into_iter().find(|b| clash(&schedule.steps, a, b)) {
            let [a, b] = [a, b].map(|tenant| &schedule.steps[*tenant.steps.start()].label);
            return Err(invalid!("buffers of {a} and of {b} are in one place at one time"));
        }
    }
    Ok(())
}

/// Whether two buffers that share room may both be in use.
fn clash(steps: &[Step], a: &Tenant, b: &Tenant) -> bool {
    if !overlap(&a.phases, &b.phases) {
        return false;
    }
    // Within a phase, shards go at their own pace and repeat its steps for each block. The steps'
    // order holds only for one block's maps, or for maps that line up image by image.
    let are_maps = a.place.per_image && b.place.per_image;
    let line_up = (a.place.offset, a.place.slots, a.place.is_inner)
        == (b.place.offset, b.place.slots, b.place.is_inner);
    if !are_maps || !line_up || a.place.window.or(b.place.window).is_some() {
        return !are_maps || a.place.arena != Arena::Shard || overlap(&a.busy, &b.busy);
    }
    let replaces = |input: &Tenant, output: &Tenant| {
        input.steps.end() == output.steps.start()
            && steps[*output.steps.start()].in_place == Some([input.id, output.id])
    };
    overlap(&a.steps, &b.steps) && !replaces(a, b) && !replaces(b, a)
}

fn check_bands(schedule: &Schedule) -> Result<()> {
    let mut chains = schedule.phases.iter().flat_map(|phase| &phase.chains);
    chains.try_for_each(|chain| check_chain(schedule, chain))
}

/// Each part of a chain may read only those of its results that it has written itself, and that
/// any window still holds. What leaves the chain must be written exactly once.
fn check_chain(schedule: &Schedule, chain: &Chain) -> Result<()> {
    let steps = || chain.steps.iter().map(|&index| &schedule.steps[index]);
    let writes = |step: &Step, id| {
        step.operands.iter().any(|operand| operand.buffer == id && operand.access != Access::Read)
    };
    let leaves =
        |step: &Step| step.buffers().any(|id| writes(step, id) && !chain.sliding.contains(&id));
    let is_maps = |operand: &&Operand| schedule.places[operand.buffer.0].per_image;
    let mut finished = vec![0; chain.steps.len()];
    for bands in &chain.parts {
        let mut written = BTreeMap::<BufferId, Range<usize>>::new();
        for (index, band) in bands.iter().enumerate() {
            let before = index.checked_sub(1).map(|index| &bands[index].windows);
            for (window, (id, held)) in chain.sliding.iter().zip(&band.windows).enumerate() {
                // Rows that a window has not carried over are gone.
                let (Some(before), Some(there)) = (before, written.get_mut(id)) else { continue };
                let end = held.slots.start + held.carried;
                ensure!(
                    held.carried == 0 || end == before[window].slots.end,
                    "a window carries the wrong rows"
                );
                there.start =
                    there.start.max(if held.carried == 0 { there.end } else { held.slots.start });
            }
            for ((step, part), finished) in steps().zip(&band.rows).zip(&mut finished) {
                let (label, rows) = (&step.label, part.rows());
                let promise = step.rows.ok_or_else(|| invalid!("{label} cannot go by rows"))?;
                if rows.is_empty() {
                    continue;
                } else if leaves(step) {
                    ensure!(*finished == rows.start, "{label} skips or repeats rows");
                    *finished = rows.end;
                }
                for &Operand { name, access, buffer } in step.operands.iter().filter(is_maps) {
                    let (reach, place) = (promise.reach(buffer), schedule.places[buffer.0]);
                    let (rows, row) =
                        (promise.touched(buffer, &rows), place.slots / reach.height(part.count));
                    let slots = rows.start * row..rows.end * row;
                    if matches!(reach, Reach::Whole) {
                        let is_safe = chain.parts.len() == 1 || access == Access::Read;
                        ensure!(is_safe, "every part of {label} writes all of its {name}");
                        continue;
                    } else if slots.is_empty() || !steps().any(|step| writes(step, buffer)) {
                        continue;
                    }
                    let there = written.entry(buffer).or_insert(slots.start..slots.start);
                    if access != Access::Read {
                        there.end = there.end.max(slots.end);
                    }
                    let held = place.window.map(|(window, _)| &band.windows[window].slots);
                    let has =
                        |range: &Range<usize>| range.start <= slots.start && slots.end <= range.end;
                    ensure!(has(there) && held.is_none_or(has), "{label} lacks rows of its {name}");
                }
            }
        }
    }
    let heights = chain.parts.iter().flatten().take(1).flat_map(|band| &band.rows);
    for ((step, part), finished) in steps().zip(heights).zip(finished) {
        ensure!(!leaves(step) || finished == part.count, "{} leaves rows undone", step.label);
    }
    Ok(())
}

#[cfg(test)]
mod tests;
