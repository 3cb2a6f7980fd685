"""Cases of single operators that drawn networks meet too seldom, against the reference."""

from itertools import permutations

import descriptions as layer
import numpy as np
import pytest
from agreement import assert_close
from drawing import ACTIVATIONS
from engine import build, check_forward, check_gradients, check_training, load
from problems import Problem, float32
from reference.optimizers import SGD

from cnnrs import _native

every_level = pytest.mark.parametrize("simd", _native.simd_levels())


@every_level
@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("place", ["conv", "norm", "add", "alone", "before pooling"])
def test_every_activation_on_both_sides_of_its_corners(place, name, simd):
    plain = layer.conv(11, (3, 3), "linear")
    middle = {
        "conv": [plain | {"activation": name}],
        "norm": [plain, layer.norm("batch", name)],
        "add": [plain, layer.shuffle(11), layer.add(1, 2, activation=name)],
        "alone": [plain, layer.samp((1, 1), "mean"), layer.activation(name)],
        "before pooling": [plain | {"activation": name}, layer.samp((2, 2), "max")],
    }[place]
    problem = Problem([layer.input_layer((8, 8), 2), *middle, layer.output(2, "linear")], 3)
    problem.state["2.weight" if place == "norm" else "1.weight"] *= 4
    check_forward(problem, simd=simd)
    check_gradients(problem, simd=simd, force=["winners"])


@every_level
@pytest.mark.parametrize("name", ["relu", "leaky_relu", "relu6", "hardsigmoid", "hardswish"])
def test_the_slope_exactly_at_a_corner(name, simd):
    layers = [layer.input_layer((1, 4)), layer.activation(name), layer.output(2, "linear")]
    problem = Problem(layers, 1)
    problem.images[0, 0, :, 0] = -3, 0, 3, 6
    delta = load(problem, simd=simd).trace(problem.images, problem.labels)[0].delta
    assert_close({"delta": delta}, {"delta": problem.backward().deltas[0]})


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
@pytest.mark.parametrize("activation", ["relu", "hardswish"])
@pytest.mark.parametrize("read_twice", [None, 1, 2, 3])
def test_a_convolutions_followers_in_any_order(order, activation, read_twice):
    followers = [layer.norm("batch"), layer.activation(activation), layer.samp((2, 2), "max")]
    layers = [layer.input_layer((8, 8), 2), layer.conv(11, (3, 3), "linear")]
    layers += [followers[index] for index in order]
    if read_twice:
        layers += [layer.global_samp("mean") | {"inputs": [read_twice]}, layer.multiply(-2, -1)]
    problem = Problem([*layers, layer.output(2, "linear")], 4)
    check_forward(problem)
    check_training(problem, 2, SGD(0.05), force=["winners"])


@pytest.mark.parametrize("join", [layer.add, layer.multiply])
@pytest.mark.parametrize("first", range(8))
def test_every_pair_of_broadcast_shapes(join, first):
    def collapsing(sides):
        """A convolution of the input with a 1 for each side whose bit is set."""
        kernel = [4 if sides & 1 else 1, 5 if sides & 2 else 1]
        return layer.conv(1 if sides & 4 else 19, kernel, "tanh") | {"inputs": [0]}

    for second in range(8):
        layers = [layer.input_layer((4, 5), 2), collapsing(first), collapsing(second), join(1, 2)]
        problem = Problem([*layers, layer.conv(3, (1, 1), "linear")], 3)
        check_forward(problem)
        check_gradients(problem)


@pytest.mark.parametrize("loss", ["cross_entropy", "cross_entropy+dice"])
def test_a_batch_with_no_labelled_pixel_has_no_loss(loss):
    problem = Problem([layer.input_layer((3, 4)), layer.pixel_output(3)], 6, loss=loss)
    problem.labels[:2], problem.labels[2:4] = 1, -1
    value, gradients = load(problem).gradients(problem.images[2:4], problem.labels[2:4])
    assert value == 0
    assert not any(gradient.any() for gradient in gradients.values())
    check_training(problem, 2, SGD(0.1, momentum=0.9))


def test_hubers_loss_on_both_sides_of_its_bend():
    problem = Problem([layer.input_layer((3, 3)), layer.conv(5, (1, 1), "linear")], 4, loss="huber")
    problem.labels = float32(problem.labels * 8 - 4)
    check_gradients(problem)


@every_level
def test_binary_cross_entropy_of_logits_far_from_zero(simd):
    layers = [layer.input_layer((2, 2)), layer.output(9, "sigmoid")]
    problem = Problem(layers, 5, loss="binary_cross_entropy")
    problem.state["1.weight"] *= 64
    check_gradients(problem, simd=simd)


@pytest.mark.parametrize(("per", "shared"), [("channel", (1, 2)), ("sample", (1, 2, 3))])
def test_dropout_of_whole_channels_or_samples(per, shared):
    def kept(seed, threads):
        cnn = build(layers, seed=seed, threads=threads, force=["shards"])
        outputs = cnn.trace(np.ones((count, 2, 3, 5)), np.zeros(count, int))[1].output
        np.testing.assert_allclose(np.unique(outputs), [0, 1 / 0.75], rtol=1e-6)
        assert not np.ptp(outputs, axis=shared).any()
        return outputs.any(shared)

    layers = [layer.input_layer((2, 3), 5), layer.dropout(0.25, per), layer.output(2, "softmax")]
    count = 8000
    mask = kept(seed=0, threads=1)
    np.testing.assert_array_equal(kept(seed=0, threads=3), mask)
    assert mask.mean() == pytest.approx(0.75, abs=0.02)
    for other in (kept(seed=1, threads=1), *(np.roll(mask, 1, axis) for axis in range(mask.ndim))):
        assert (mask & other).mean() == pytest.approx(0.75**2, abs=0.025)


def test_stochastic_depth():
    body = [layer.conv(3, (3, 3), "sigmoid", padding="same"), layer.dropout(0.5, "sample")]
    block = layer.residual(body, [], "linear")
    problem = Problem([layer.input_layer((5, 5), 3), block, layer.output(2, "softmax")], 12)
    cnn = load(problem)
    steps = cnn.trace(problem.images, problem.labels)
    kept = (steps[1].output != steps[0].output).any((1, 2, 3), keepdims=True)
    assert 0 < kept.sum() < len(kept)
    problem.masks = {"1.body.1": kept}
    assert_close(cnn.gradients(problem.images, problem.labels)[1], problem.backward().gradients)
