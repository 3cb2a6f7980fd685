"""cnnrs against the reference, on networks drawn at random."""

import numpy as np
import pytest
from agreement import assert_agrees
from descriptions import input_layer
from engine import (
    FORCED,
    MACHINES,
    adopt_masks,
    build,
    check_forward,
    check_gradients,
    check_outputs,
    check_steps,
    check_training,
    key_of,
    load,
    to_layer,
    train,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from problems import Problem, float32, problems
from reference.network import Pass
from reference.optimizers import SGD
from strategies import SEEDS, large_networks, networks

from cnnrs import Dataset

COUNTS = st.integers(1, 9) | st.sampled_from([17, 33])
PROBLEMS = problems(networks(), COUNTS)
fewer = settings(max_examples=settings().max_examples // 3)


@fewer
@given(networks())
def test_a_layer_describes_itself_as_it_was_built(layers):
    assert [to_layer(layer).to_dict() for layer in layers] == layers


@given(PROBLEMS, MACHINES, FORCED)
def test_forward(problem, machine, force):
    check_forward(problem, force=force, **machine)


@fewer
@given(PROBLEMS, MACHINES, FORCED)
def test_forward_to_each_layer(problem, machine, force):
    cnn, indices = load(problem, force=force, **machine), range(len(problem.layers))
    actual = {n: cnn.forward(problem.images, layer=key_of(problem.layers, n)) for n in indices}
    assert_agrees(actual, lambda numbers: dict(enumerate(problem.forward(numbers).outputs)))


@fewer
@given(problems(networks(any_size=True), st.integers(1, 3)), MACHINES, FORCED, st.data())
def test_other_sizes(own, machine, force, data):
    """One model takes images of other sizes, and of its own size in between."""
    cnn = load(own, force=force, **machine)
    for _ in range(2):
        # Whole multiples most often keep the inputs of a join the same size.
        sides = [st.integers(1, 20) | st.sampled_from([n, 2 * n, n + 6]) for n in own.size]
        other = own.resized(size := data.draw(st.tuples(*sides), label="size"))
        # A row or a column of as many pixels as its own size is read as a flattened image.
        assume(list(size) == own.size or 1 not in size or np.prod(size) != np.prod(own.size))
        if other and (other.keeps_size() or not own.keeps_size()):
            check_outputs(cnn, other)
            check_gradients(other, force=force, **machine)
        elif not own.keeps_size():
            with pytest.raises(ValueError, match="do not fit the network"):
                cnn.forward(np.zeros((1, *size, own.images.shape[-1])))
        check_outputs(cnn, own)


@fewer
@given(PROBLEMS, MACHINES, FORCED)
def test_the_loss_in_evaluation(problem, machine, force):
    cnn = load(problem, force=force, **machine)
    loss = cnn.evaluate(Dataset(problem.images, problem.labels)).loss
    assert_agrees({"loss": loss}, lambda numbers: {"loss": problem.backward(numbers, False).loss})


@given(PROBLEMS, MACHINES, FORCED)
def test_gradients(problem, machine, force):
    check_gradients(problem, force=force, **machine)


@fewer
@given(PROBLEMS, MACHINES, FORCED, st.booleans())
def test_trace(problem, machine, force, training):
    def by_name(steps):
        return {
            f"{index}.{part}": values
            for index, step in enumerate(steps)
            for part, values in zip(("output", "delta"), step, strict=True)
        }

    def expected(numbers):
        run = problem.backward(numbers, training)
        return by_name(zip(run.outputs, run.deltas, strict=True))

    adopt_masks(problem)
    if problem.loss == "binary_cross_entropy":
        # The last delta divides by y (1 - y), which float32 loses where a sigmoid saturates.
        assume(np.abs(problem.forward(training=training).outputs[-1] - 0.5).max() < 0.499)
    cnn = load(problem, force=force, **machine)
    assert_agrees(by_name(cnn.trace(problem.images, problem.labels, training=training)), expected)


@given(problems(networks(depth=4), st.integers(1, 20)), MACHINES, FORCED, st.data())
def test_training(problem, machine, force, data):
    batch = data.draw(st.integers(-(-len(problem.images) // 3), 9), label="batch")
    optimizer, options = problem.draw_training(data.draw)
    # Only the first epoch's dropout masks can be seen from outside.
    calls = [1] if problem.masks else data.draw(st.sampled_from([[1], [2], [1, 1]]), label="epochs")
    check_training(problem, batch, optimizer, calls, options, force=force, **machine)


@fewer
@given(problems(networks(depth=4), COUNTS), MACHINES, FORCED, st.data())
def test_step(problem, machine, force, data):
    optimizer, _ = problem.draw_training(data.draw, fixing=st.just(False))
    check_steps(problem, optimizer, 1 if problem.masks else 2, force=force, **machine)


@settings(max_examples=settings().max_examples // 12)
@given(large_networks(), MACHINES, FORCED, st.data())
def test_large_networks(network, machine, force, data):
    problem = data.draw(problems(*map(st.just, network)))
    check_forward(problem, force=force, **machine)
    check_gradients(problem, force=force, **machine)


@fewer
@given(PROBLEMS, MACHINES, FORCED, st.lists(COUNTS, min_size=2, max_size=3))
def test_nothing_stale_is_carried_from_call_to_call(first, machine, force, counts):
    cnn = load(first, batch=5, optimizer=SGD(1e-4), force=force, **machine)
    for count in counts:
        problem = Problem(first.layers, count, first.seed + count, first.loss)
        train(cnn, problem.images, problem.labels, clip_norm=100)
        problem.state = {key: float32(value) for key, value in cnn.state_dict().items()}
        check_outputs(cnn, problem)


def assert_same_bits(first, second):
    assert first.keys() == second.keys()
    for key in first:
        assert first[key].tobytes() == second[key].tobytes(), key


@fewer
@given(problems(networks(), st.just(21)), SEEDS, MACHINES, FORCED)
def test_the_same_seed_and_threads_give_the_same_bits(problem, seed, machine, force):
    def results():
        cnn = build(problem.layers, batch=8, seed=seed, loss=problem.loss, force=force, **machine)
        losses = train(cnn, problem.images, problem.labels, 2, shuffle=True).batch_loss
        return cnn.state_dict() | {"loss": np.array(losses), "y": cnn.forward(problem.images)}

    assert_same_bits(results(), results())


@fewer
@given(problems(networks(), st.just(7)), SEEDS)
def test_looking_at_a_batch_changes_nothing(problem, seed):
    def results(look):
        cnn = build(problem.layers, batch=4, seed=seed, loss=problem.loss)
        if look:
            cnn.gradients(problem.images, problem.labels)
            cnn.trace(problem.images, problem.labels)
            cnn.forward(problem.images)
        train(cnn, problem.images[::-1] + 1, problem.labels, shuffle=True)
        return cnn.state_dict()

    assert_same_bits(results(look=True), results(look=False))


@pytest.mark.parametrize("rule", ["per_image", "per_channel"])
def test_an_images_own_statistics_allow_for_outliers_noise_and_flat_ground(rule):
    # Tall enough for only some lines to be read, and large enough to have outliers.
    images = np.random.default_rng(0).normal(5, 1, (4, 300, 9, 2)).astype(np.float32)
    images[0] += np.linspace(0, 900, 300, dtype=np.float32)[:, None, None]
    images[1:3] = 7
    images[:2, 10, 3, 0] = 1e4
    layers = [input_layer((300, 9), 2, rule), {"kind": "activation", "activation": "linear"}]
    expected = Pass(layers, {}, images.astype(float)).outputs[-1]
    np.testing.assert_allclose(build(layers).forward(images), expected, 1e-5, 1e-5)


@settings(max_examples=settings().max_examples // 6)
@given(PROBLEMS, st.sampled_from(["per_image", "per_channel"]), MACHINES)
def test_images_that_are_normalised_by_their_own_statistics(problem, rule, machine):
    problem.layers = [problem.layers[0] | {"normalize": rule}, *problem.layers[1:]]
    problem.state = {key: array for key, array in problem.state.items() if not key.startswith("0.")}
    check_forward(problem, **machine)
    check_gradients(problem, **machine)
