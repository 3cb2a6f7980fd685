"""cnnrs against the reference, on networks drawn at random."""

import numpy as np
from agreement import assert_agrees
from engine import (
    MACHINES,
    adopt_masks,
    build,
    check_forward,
    check_gradients,
    check_training,
    load,
    to_layer,
    train,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import Problem, float32
from reference.optimizers import SGD
from strategies import SEEDS, large_networks, networks

COUNTS = st.integers(1, 9) | st.sampled_from([17, 33])
FORCED = st.builds(
    lambda paths, convolution: [*paths, *convolution] or None,
    st.lists(st.sampled_from(["shards", "shared", "split", "winners"]), unique=True),
    st.sampled_from([[], ["direct"], ["winograd4"], ["winograd6"], ["winograd8"]]),
)
fewer = settings(max_examples=settings().max_examples // 3)


@fewer
@given(networks())
def test_a_layer_describes_itself_as_it_was_built(layers):
    assert [to_layer(layer).to_dict() for layer in layers] == layers


@given(networks(), COUNTS, SEEDS, MACHINES, FORCED)
def test_forward(layers, count, seed, machine, force):
    check_forward(Problem(layers, count, seed), force=force, **machine)


@fewer
@given(networks(), COUNTS, SEEDS, MACHINES)
def test_forward_to_each_layer(layers, count, seed, machine):
    problem = Problem(layers, count, seed)
    cnn = load(problem, **machine)
    actual = {index: cnn.forward(problem.images, layer=index) for index in range(len(layers))}
    assert_agrees(actual, lambda numbers: dict(enumerate(problem.forward(numbers).outputs)))


@given(networks(), COUNTS, SEEDS, MACHINES, FORCED, st.data())
def test_gradients(layers, count, seed, machine, force, data):
    problem = Problem(layers, count, seed)
    problem.draw_frozen(data.draw)
    check_gradients(problem, force=force, **machine)


@fewer
@given(networks(), COUNTS, SEEDS, MACHINES, st.booleans())
def test_trace(layers, count, seed, machine, training):
    def by_name(steps):
        return {
            f"{index}.{part}": values
            for index, step in enumerate(steps)
            for part, values in zip(("output", "delta"), step, strict=True)
        }

    def expected(numbers):
        run = problem.backward(numbers, training)
        return by_name(zip(run.outputs, run.deltas, strict=True))

    problem = Problem(layers, count, seed)
    adopt_masks(problem)
    steps = load(problem, **machine).trace(problem.images, problem.labels, training=training)
    assert_agrees(by_name(steps), expected)


@given(networks(depth=4), st.integers(1, 9), SEEDS, MACHINES, FORCED, st.data())
def test_training(layers, batch, seed, machine, force, data):
    problem = Problem(layers, data.draw(st.integers(1, 3 * batch), label="images"), seed)
    problem.draw_frozen(data.draw)
    optimizer, options = problem.draw_training(data.draw)
    # Only the first epoch's dropout masks can be seen from outside.
    calls = [1] if problem.masks else data.draw(st.sampled_from([[1], [2], [1, 1]]), label="epochs")
    check_training(problem, batch, optimizer, calls, options, force=force, **machine)


@settings(max_examples=settings().max_examples // 12)
@given(large_networks(), SEEDS, MACHINES, FORCED)
def test_large_networks(network, seed, machine, force):
    problem = Problem(*network, seed)
    check_forward(problem, force=force, **machine)
    check_gradients(problem, force=force, **machine)


@fewer
@given(networks(), SEEDS, MACHINES, FORCED, st.lists(COUNTS, min_size=2, max_size=3))
def test_nothing_stale_is_carried_from_call_to_call(layers, seed, machine, force, counts):
    cnn = load(Problem(layers, 1, seed), batch=5, optimizer=SGD(1e-4), force=force, **machine)
    for count in counts:
        problem = Problem(layers, count, seed + count)
        train(cnn, problem.images, problem.labels)
        problem.state = {key: float32(value) for key, value in cnn.state_dict().items()}
        assert_agrees(
            {"y": cnn.forward(problem.images)},
            lambda numbers, problem=problem: {"y": problem.forward(numbers).outputs[-1]},
        )


def assert_same_bits(first, second):
    assert first.keys() == second.keys()
    for key in first:
        assert first[key].tobytes() == second[key].tobytes(), key


@fewer
@given(networks(), SEEDS, MACHINES, FORCED)
def test_the_same_seed_and_threads_give_the_same_bits(layers, seed, machine, force):
    def results():
        cnn = build(layers, batch=8, seed=seed, force=force, **machine)
        losses = train(cnn, problem.images, problem.labels, 2, shuffle=True).batch_loss
        return cnn.state_dict() | {"loss": np.array(losses), "y": cnn.forward(problem.images)}

    problem = Problem(layers, 21, seed)
    assert_same_bits(results(), results())


@fewer
@given(networks(), SEEDS)
def test_looking_at_a_batch_changes_nothing(layers, seed):
    def results(look):
        cnn = build(layers, batch=4, seed=seed)
        if look:
            cnn.gradients(problem.images, problem.labels)
            cnn.trace(problem.images, problem.labels)
            cnn.forward(problem.images)
        train(cnn, problem.images[::-1] + 1, problem.labels, shuffle=True)
        return cnn.state_dict()

    problem = Problem(layers, 7, seed)
    assert_same_bits(results(look=True), results(look=False))
