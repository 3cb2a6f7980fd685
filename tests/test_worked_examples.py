"""Sums small enough to do on paper."""

import numpy as np
import pytest
from descriptions import conv, input_layer, output, samp
from engine import build


def test_a_sigmoid_neuron():
    inputs = [[0.7656, 0.7344, 0.9609], [0.9961, 0.9141, 0.9063], [0.0977, 0.0938, 0.0859]]
    weights = [0.2112, 0.1540, -0.0687, -0.0289, 0.0720, -0.1666, 0.2938, -0.0169, -0.1127]
    cnn = build([input_layer((3, 3)), output(1, "sigmoid")])
    cnn.load_state_dict({"1.weight": np.array([weights]), "1.bias": np.array([-0.1441])})
    assert cnn.forward(np.array([inputs])).item() == pytest.approx(0.49, abs=0.005)


def test_ones_passed_back_through_a_kernel():
    cnn = build([input_layer((5, 5)), conv(1, (3, 3), "linear")])
    cnn.load_state_dict({"1.weight": np.arange(1.0, 10).reshape(1, 1, 3, 3), "1.bias": np.zeros(1)})
    image, convolution = cnn.trace(np.zeros((1, 5, 5, 1)), np.full((1, 3, 3, 1), -1.0))
    np.testing.assert_array_equal(convolution.delta.squeeze(), np.ones((3, 3)))
    expected = [
        [1, 3, 6, 5, 3],
        [5, 12, 21, 16, 9],
        [12, 27, 45, 33, 18],
        [11, 24, 39, 28, 15],
        [7, 15, 24, 17, 9],
    ]
    np.testing.assert_allclose(image.delta.squeeze(), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("mode", "pooled", "delta"),
    [("mean", 3, [[0.75, 0.75, 0], [0.75, 0.75, 0]]), ("max", 4, [[0, 4, 0], [0, 0, 0]])],
)
def test_sampling_drops_the_remainder_and_passes_back_the_true_gradient(mode, pooled, delta):
    cnn = build([input_layer((2, 3)), samp((2, 2), mode), conv(1, (1, 1), "linear")])
    cnn.load_state_dict({"2.weight": np.ones((1, 1, 1, 1)), "2.bias": np.zeros(1)})
    image = np.array([[1.0, 4, 9], [4, 3, 9]]).reshape(1, 2, 3, 1)
    steps = cnn.trace(image, np.zeros((1, 1, 1, 1)))
    assert steps[1].output.item() == pooled
    np.testing.assert_array_equal(steps[0].delta.squeeze(), delta)
