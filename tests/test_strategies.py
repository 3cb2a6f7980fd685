"""Shows that the drawn problems reach all that they are meant to, and can be judged."""

from collections import Counter
from functools import cache
from typing import get_args

import numpy as np
import pytest
from agreement import Deciding, rounding_errors, widest
from engine import FORCED, factory_name
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import problems
from reference.wiring import sources
from strategies import networks

from cnnrs import Layer, _native, layers


@cache
def sample(strategy, count=800):
    """The default is fewer than the tests of gradients, traces, steps and training draw in all."""
    drawn = []

    @settings(max_examples=count, derandomize=True)
    @given(strategy)
    def collect(example):
        drawn.append(example)

    collect()
    return drawn


@pytest.fixture(scope="module")
def drawn():
    return sample(problems(networks(), st.integers(1, 9)))


def values(drawn, kind, key):
    return [layer[key] for each in drawn for layer in each.layers if layer["kind"] == kind]


def wired(drawn):
    """Each layer, with its problem and the indices that it reads."""
    for problem in drawn:
        for layer, read in zip(problem.layers, sources(problem.layers), strict=True):
            yield problem, layer, read


def test_most_networks_are_unlike_any_other(drawn):
    outlines = {tuple(layer["kind"] for layer in problem.layers) for problem in drawn}
    assert len(outlines) > len(drawn) / 2


def test_every_kind_of_layer(drawn):
    kinds = Counter(layer["kind"] for _, layer, _ in wired(drawn))
    factories = {name for name in vars(Layer) if name.startswith("build")}
    assert {factory_name(kind) for kind, count in kinds.items() if count >= 5} == factories


@pytest.mark.parametrize(
    ("kind", "key", "choices"),
    [
        ("conv", "activation", layers.Activation),
        ("activation", "activation", layers.LoneActivation),
        ("output", "activation", layers.OutputActivation),
        ("samp", "mode", layers.Mode),
        ("global_samp", "mode", layers.Mode),
        ("upsample", "mode", layers.Interpolation),
        ("pad", "mode", layers.PadMode),
        ("norm", "norm", layers.NormKind),
        ("dropout", "per", layers.DropoutUnit),
    ],
)
def test_every_choice(drawn, kind, key, choices):
    assert set(values(drawn, kind, key)) == set(get_args(choices))


def test_every_option_varies(drawn):
    options = {(layer["kind"], key) for _, layer, _ in wired(drawn) for key in layer}
    options = {(kind, key) for kind, key in options if key not in ("kind", "name", "inputs")}
    fixed = {option for option in options if len(set(map(str, values(drawn, *option)))) == 1}
    assert fixed == {("output", "initial_bias")}  # loaded weights replace it


@pytest.mark.parametrize("kind", ["conv", "transposed_conv", "samp"])
def test_every_form_of_padding(drawn, kind):
    assert {np.shape(each) for each in values(drawn, kind, "padding")} == {(), (2,), (2, 2)}


def test_every_loss_for_every_task():
    # A classifier with binary cross-entropy is too rare for the usual sample to be sure of one.
    # Only the last layer bears on the loss, so this one is of networks that have no others.
    drawn = sample(problems(networks(depth=0), st.just(1)), 1500)
    anywhere = {None, "a function"}
    elementwise = {"squared_error", "absolute_error", "huber", "binary_cross_entropy"}
    found = {problem.task: set() for problem in drawn}
    for problem in drawn:
        found[problem.task].add("a function" if callable(problem.loss) else problem.loss)
    assert found == {
        "classes": anywhere | elementwise | {"cross_entropy"},
        "tags": {"binary_cross_entropy"},
        "masks": anywhere | {"cross_entropy", "cross_entropy+dice"},
        "values": anywhere | elementwise,
    }


def test_masks_with_no_pixel_ignored_and_some_and_all(drawn):
    masks = [mask < 0 for problem in drawn if problem.task == "masks" for mask in problem.labels]
    assert {int(mask.any()) + int(mask.all()) for mask in masks} == {0, 1, 2}


def test_every_way_to_name_an_input(drawn):
    keys = [key for _, layer, _ in wired(drawn) for key in layer.get("inputs", [])]
    forms = {"name" if isinstance(key, str) else "back" if key < 0 else "index" for key in keys}
    assert forms == {"name", "back", "index"}


def test_every_join_reads_one_value_twice(drawn):
    twice = {layer["kind"] for _, layer, read in wired(drawn) if len(set(read)) < len(read)}
    assert twice == {"add", "multiply", "concat"}


@pytest.mark.parametrize("kind", ["add", "multiply"])
def test_every_side_is_broadcast(drawn, kind):
    broadcast = set()
    for problem, layer, read in wired(drawn):
        if layer["kind"] == kind:
            shapes = [(1, 1, *problem.shapes[source][1:])[-3:] for source in read]
            broadcast |= set(np.flatnonzero(np.ptp(shapes, axis=0)))
    assert broadcast == {0, 1, 2}


def test_fusible_neighbours_with_and_without_a_second_reader(drawn):
    fusible, found = ["norm", "activation", "samp"], set()
    for problem, layer, read in wired(drawn):
        readers = sum(read[0] in others for others in sources(problem.layers))
        found.add((problem.layers[read[0]]["kind"], layer["kind"], readers > 1))
    pairs = [(a, b) for a in ["conv", *fusible] for b in fusible if a != b]
    assert {(*pair, shared) for pair in pairs for shared in (False, True)} - found == set()


def test_every_kind_with_a_state_is_frozen(drawn):
    frozen = {problem.layers[index]["kind"] for problem in drawn for index in problem.frozen}
    assert frozen >= {"conv", "transposed_conv", "dense", "norm", "scale", "residual"}


def test_every_path_is_forced():
    assert {path for paths in sample(FORCED) for path in paths} == set(_native.paths())


def test_few_problems_are_too_ill_conditioned_to_judge(drawn):
    def is_beyond_the_cap(problem):
        def compute(numbers):
            run = problem.backward(numbers)
            return run.gradients | {"loss": run.loss}

        expected = compute(numbers := Deciding())
        noise, cap = rounding_errors(compute, expected, numbers.decisions), widest(expected)
        return any(noise[key] > cap[key] for key in expected)

    assert np.mean([is_beyond_the_cap(problem) for problem in drawn[::4]]) < 0.05
