"""Checks the reference, and the rule by which the engine is held to it."""

from contextlib import nullcontext

import numpy as np
import pytest
from agreement import Deciding, Noisy, assert_agrees
from descriptions import conv, dense, input_layer, output, samp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from problems import Problem, problems
from reference.network import Exact
from strategies import networks


class Repeating(Noisy):
    """Keeps a finite difference on one side of every kink."""

    def round(self, values):
        return values


@settings(max_examples=settings().max_examples // 2)
@given(problems(networks(depth=3), st.integers(1, 3)), st.booleans(), st.data())
def test_gradients_equal_finite_differences(problem, training, data):
    problem.layers, seed = (
        [problem.layers[0] | {"normalize": None}, *problem.layers[1:]],
        problem.seed,
    )
    options = {}
    if problem.classes and data.draw(st.booleans()):
        options = {"label_smoothing": 0.2, "class_weight": np.arange(1, problem.classes + 1)}
    numbers, rng = Deciding(), np.random.default_rng(seed)
    run = problem.backward(numbers, training, **options)
    assert run.gradients

    pairs = [(problem.state[key], gradient) for key, gradient in run.gradients.items()]
    for values, gradient in [*pairs, (problem.images, run.deltas[0])]:
        original, direction, step = values.copy(), rng.normal(size=values.shape), 1e-7
        losses = []
        for multiple in (1, -1, 0):
            values[...] = original + multiple * step * direction
            repeating = Repeating(numbers.decisions, seed)
            losses.append(problem.backward(repeating, training, **options).loss)
        slope = (losses[0] - losses[1]) / (2 * step)
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-6 * run.loss)


def gradients_of(problem):
    return lambda numbers: problem.backward(numbers).gradients


def test_a_small_error_in_any_array_is_caught():
    layers = [
        input_layer((9, 9), 2),
        conv(4, (3, 3), "relu", batch_norm=True),
        samp((2, 2), "max"),
        dense(5, "tanh"),
        output(3, "softmax"),
    ]
    compute = gradients_of(Problem(layers, 6))
    right = compute(None)
    assert_agrees(right, compute)
    for key, gradient in right.items():
        for wrong in (gradient * 1.0002, gradient * np.nan):
            with pytest.raises(AssertionError, match=key):
                assert_agrees(right | {key: wrong}, compute)


@pytest.mark.parametrize(("gap", "in_doubt"), [(1e-7, True), (0, False), (1e-3, False)])
def test_only_a_near_tie_may_fall_either_way(gap, in_doubt):
    problem = Problem([input_layer((1, 2)), samp((1, 2), "max"), output(2, "softmax")], 1)

    def delta_at_input(numbers):
        return {"delta": problem.backward(numbers).deltas[0]}

    problem.images[0, 0, :, 0] = 1, 1 + 1e-7
    second_wins = delta_at_input(None)
    problem.images[0, 0, :, 0] = 1 + gap, 1
    if in_doubt:
        assert_agrees(second_wins, delta_at_input)
    else:
        with pytest.raises(AssertionError):
            assert_agrees(second_wins, delta_at_input)


def test_a_gradient_that_cancels_may_hold_rounding_error_and_no_more():
    layers = [input_layer((2, 2)), dense(3, "linear"), dense(3, "tanh", True), output(2, "softmax")]
    compute = gradients_of(Problem(layers, 8))
    right = compute(None)
    assert np.abs(right["1.bias"]).max() < 1e-15
    assert_agrees(right | {"1.bias": np.full(3, 1e-8)}, compute)
    with pytest.raises(AssertionError, match=r"1\.bias"):
        assert_agrees(right | {"1.bias": np.full(3, 1e-5)}, compute)


def cancelling(gain):
    """A result from which rounding takes more digits the larger `gain` is."""
    values = np.linspace(1, 2, 50)
    return lambda numbers: {"y": numbers.round(values + gain) - gain}


@pytest.mark.parametrize(
    ("gain", "error", "complaint"),
    [
        (0, 5e-4, "^errors"),
        (1e6, 5e-4, None),
        (1e6, 1.1e-3, "undecided"),
        (1e4, 0.5, "^errors"),
    ],
)
def test_the_tolerance_widens_no_further_than_its_cap(gain, error, complaint):
    compute = cancelling(gain)
    actual = {"y": compute(Exact())["y"] * (1 + error)}
    with pytest.raises(AssertionError, match=complaint) if complaint else nullcontext():
        assert_agrees(actual, compute)


def test_a_drawn_problem_beyond_the_cap_is_set_aside_and_not_passed():
    @given(st.sampled_from([0.002, 0.01]))
    def beyond_the_cap(error):
        compute = cancelling(1e6)
        assert_agrees({"y": compute(Exact())["y"] * (1 + error)}, compute)

    with pytest.raises(Unsatisfiable):
        beyond_the_cap()
