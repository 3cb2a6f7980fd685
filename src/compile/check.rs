//! Checks a schedule for races, from what each step declares that it reads and writes.
//!
//! The executor shares memory between threads on the strength of this check, so it runs on every
//! plan. It trusts only that a step keeps to its own images or its own part of what it writes.

use super::allocator::{Life, overlap};
use super::schedule::{Arena, Place, Schedule};
use crate::Result;
use crate::error::{ensure, invalid};
use crate::program::{Access, BufferId, Mode, Operand, Step, Storage};

pub fn check(schedule: &Schedule) -> Result<()> {
    let checked = check_accesses(schedule).and_then(|()| check_places(schedule));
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
                    phase.mode == Mode::ByImage || written[buffer.0] != Some(number),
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
        let (room, busy) =
            if is_local { phase.local_room(&steps) } else { (phase.block, steps.clone()) };
        let (start, images, size) = match place.arena {
            Arena::Parameters | Arena::Gradients => continue,
            Arena::Derived => (0, 1, schedule.derived_slots),
            Arena::Batch => (0, schedule.batch, schedule.batch_slots),
            Arena::Shard => (schedule.scratch, room, schedule.shard_slots),
        };
        let (end, label) = (
            place.offset + place.slots * if place.per_image { images } else { 1 },
            &schedule.steps[*steps.start()].label,
        );
        ensure!(start <= place.offset && end <= size, "a buffer of {label} lies outside its arena");
        ensure!(
            !(place.per_image && place.arena == Arena::Shard)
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
    if !are_maps || !line_up {
        return !are_maps || a.place.arena != Arena::Shard || overlap(&a.busy, &b.busy);
    }
    let replaces = |input: &Tenant, output: &Tenant| {
        input.steps.end() == output.steps.start()
            && steps[*output.steps.start()].in_place == Some([input.id, output.id])
    };
    overlap(&a.steps, &b.steps) && !replaces(a, b) && !replaces(b, a)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::{Cost, NONE, Program, Unary};

    /// A chain of steps, each from the last one's buffer to a new one.
    fn chain(steps: &[(Mode, Storage)]) -> Schedule {
        let (mut program, mut from) = (Program::new(), NONE);
        for (number, &(mode, storage)) in steps.iter().enumerate() {
            let to = program.buffer(storage, 8 + 8 * number);
            program
                .step(format!("step {number}"), Cost::default(), Unary { from, to }, |_, _| {})
                .mode(mode);
            from = to;
        }
        Schedule::new(program, 4, 2, steps.len() > 5)
    }

    #[track_caller]
    fn assert_refused(schedule: &Schedule, fault: &str) {
        let message = check(schedule).unwrap_err().to_string();
        assert!(message.contains(fault), "{message}");
    }

    const MAPS: (Mode, Storage) = (Mode::ByImage, Storage::Maps);
    const PARTS: (Mode, Storage) = (Mode::InParts, Storage::Maps);

    #[test]
    fn every_chain_that_the_scheduler_places_passes() {
        let random = &mut fastrand::Rng::with_seed(0);
        let kinds =
            [MAPS, MAPS, PARTS, (Mode::Serial, Storage::Shared), (Mode::Serial, Storage::Maps)];
        for _ in 0..200 {
            let steps: Vec<_> =
                (0..random.usize(1..12)).map(|_| random.choice(kinds).unwrap()).collect();
            check(&chain(&steps)).unwrap();
        }
    }

    #[test]
    fn shards_may_not_write_what_they_share() {
        for storage in
            [Storage::Shared, Storage::Gradients(0), Storage::Parameters(0), Storage::Derived]
        {
            assert_refused(
                &chain(&[MAPS, (Mode::ByImage, storage)]),
                "step 1 (ByImage) may not Write its to",
            );
        }
    }

    #[test]
    fn a_step_in_parts_may_not_read_one_shard_s_sums() {
        assert_refused(&chain(&[(Mode::ByImage, Storage::Sums), PARTS]), "may not Read its from");
    }

    #[test]
    fn steps_that_share_a_phase_in_parts_may_not_depend_on_each_other() {
        assert_refused(&chain(&[(Mode::Prepare(0), Storage::Shared); 2]), "no barrier");
    }

    #[test]
    fn a_step_may_not_be_moved_before_its_input() {
        assert_refused(
            &chain(&[(Mode::Serial, Storage::Shared), (Mode::Prepare(0), Storage::Shared)]),
            "before any step writes",
        );
    }

    #[test]
    fn an_output_takes_its_input_s_place_only_if_the_step_says_so() {
        let mut schedule = chain(&[MAPS; 2]);
        schedule.places[2] = schedule.places[1];
        assert_refused(&schedule, "in one place");
        schedule.steps[1].in_place(BufferId(1), BufferId(2));
        check(&schedule).unwrap();
    }

    #[test]
    fn a_fast_shard_may_not_overwrite_what_a_slow_one_has_yet_to_read() {
        // The first and the last buffer are never used by one step, but are in one phase.
        let mut schedule = chain(&[PARTS, MAPS, MAPS, PARTS]);
        schedule.places[3].offset = schedule.places[1].offset;
        assert_refused(&schedule, "buffers of step 0 and of step 2");
    }

    #[test]
    fn maps_that_cross_a_barrier_need_room_for_the_batch() {
        let mut schedule = chain(&[MAPS, MAPS, PARTS]);
        schedule.places[2] = schedule.places[1];
        assert_refused(&schedule, "outlive the block");
    }
}
