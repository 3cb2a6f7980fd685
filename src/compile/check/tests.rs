use super::*;
use crate::graph::{Slide, Window};
use crate::program::{Cost, Engine, NONE, Part, Path, Program, Unary};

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
    let force = Vec::from_iter((steps.len() > 5).then_some(Path::Stretches));
    Schedule::new(program, 4, 2, &Engine { force, ..Engine::default() })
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
    let kinds = [MAPS, MAPS, PARTS, (Mode::Serial, Storage::Shared), (Mode::Serial, Storage::Maps)];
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

/// Three steps over twelve rows, of which the second reads a row above and below its own.
fn banded(mode: Mode) -> Schedule {
    let slide = Slide { input: 12, output: 12, kernel: 3, stride: 1, dilation: 1, before: 1 };
    let (mut program, mut from) = (Program::new(), NONE);
    for number in 0..3 {
        let to = program.buffer(Storage::Maps, 12 * 12);
        let label = format!("step {number}");
        let step = program.step(label, Cost::default(), Unary { from, to }, |_, _| {}).mode(mode);
        step.by_outputs(Window { y: slide, x: slide }, if number == 1 { from } else { NONE });
        from = to;
    }
    program.keep(from);
    let engine = Engine { force: vec![Path::Bands], ..Engine::default() };
    let schedule = Schedule::new(program, 1, 2, &engine);
    check(&schedule).unwrap();
    schedule
}

#[test]
fn a_part_may_not_read_rows_that_only_another_writes() {
    let mut schedule = banded(Mode::InParts);
    let first = &mut schedule.phases[0].chains[0].parts[1][0].rows[0];
    *first = Part::band(6..first.range(12).end, 12);
    assert_refused(&schedule, "step 1 lacks rows");
}

#[test]
fn two_parts_may_not_write_the_same_rows() {
    let mut schedule = banded(Mode::InParts);
    let first = &mut schedule.phases[0].chains[0].parts[1][0].rows[2];
    *first = Part::band(5..first.range(12).end, 12);
    assert_refused(&schedule, "step 2 skips or repeats");
}

#[test]
fn a_window_must_keep_the_rows_that_a_later_band_reads() {
    let mut schedule = banded(Mode::ByImage);
    let window = &mut schedule.phases[0].chains[0].parts[0][1].windows[0];
    window.slots.start += 12;
    window.carried -= 12;
    assert_refused(&schedule, "step 1 lacks rows");
}

#[test]
fn a_chain_must_carry_its_rows_and_finish_them() {
    let mut schedule = banded(Mode::ByImage);
    schedule.phases[0].chains[0].parts[0][1].windows[0].carried = 0;
    assert_refused(&schedule, "step 1 lacks rows");
    schedule = banded(Mode::ByImage);
    schedule.phases[0].chains[0].parts[0].pop();
    assert_refused(&schedule, "step 2 leaves rows undone");
}

#[test]
fn maps_that_cross_a_barrier_need_room_for_the_batch() {
    let mut schedule = chain(&[MAPS, MAPS, PARTS]);
    schedule.places[2] = schedule.places[1];
    assert_refused(&schedule, "outlive the block");
}
