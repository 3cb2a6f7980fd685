"""Values at which a careless float32 formula fails, though the problem itself is well posed."""

import numpy as np
import pytest
from agreement import assert_close
from descriptions import conv, input_layer, output
from engine import build, load, train
from problems import Problem, float32
from reference.activations import activate

from cnnrs import CNN, Layer, _native

every_level = pytest.mark.parametrize("simd", _native.simd_levels())


@every_level
@pytest.mark.parametrize("name", ["sigmoid", "tanh", "silu", "relu", "leaky_relu"])
def test_activations_keep_their_relative_accuracy_over_the_whole_range(name, simd):
    sizes = np.geomspace(1e-8, 1e15, 500)
    x = float32(np.concatenate([-sizes, [0], sizes])).reshape(-1, 1, 1, 1)
    cnn = build([input_layer((1, 1)), conv(1, (1, 1), name)], simd=simd)
    cnn.load_state_dict({"1.weight": np.ones((1, 1, 1, 1)), "1.bias": np.zeros(1)})
    # The exponential stops at e^-30, which keeps denormal numbers out of the gradients.
    np.testing.assert_allclose(
        cnn.forward(x), activate(name, x)[0], rtol=1e-4, atol=31 * np.exp(-30)
    )


@every_level
def test_cross_entropy_of_logits_far_apart(simd):
    cnn = build([input_layer((1, 1)), output(3, "softmax")], simd=simd)
    cnn.load_state_dict({"1.weight": np.array([[1000.0], [-1000], [0]]), "1.bias": np.zeros(3)})
    loss, gradients = cnn.gradients(np.ones((1, 1, 1, 1)), np.array([1]))
    assert loss == pytest.approx(2000)
    np.testing.assert_allclose(gradients["1.bias"], [1, -1, 0], atol=1e-7)


@every_level
@pytest.mark.parametrize(("size", "count"), [((100, 100), 4), ((1, 1), 300)])
def test_batch_norm_of_values_far_from_zero(size, count, simd):
    """A variance taken as the mean square less the squared mean would lose every digit."""
    layers = [input_layer(size), conv(1, (1, 1), "linear", batch_norm=True)]
    problem = Problem(layers, count)
    problem.images = float32(problem.images + 300)
    problem.state["1.weight"][:] = 1
    outputs = load(problem, simd=simd).trace(problem.images, problem.labels)[1].output
    assert_close({"y": outputs}, {"y": problem.forward(training=True).outputs[1]})


@every_level
def test_sums_over_a_million_pixels_of_one_sign(simd):
    problem = Problem([input_layer((500, 500)), conv(2, (1, 1), "linear")], 4)
    problem.images[:], problem.labels[:] = float32(0.7), 3
    loss, gradients = load(problem, simd=simd).gradients(problem.images, problem.labels)
    run = problem.backward()
    assert_close(gradients | {"loss": loss}, run.gradients | {"loss": run.loss})


@pytest.mark.parametrize("activation", ["linear", "sigmoid", "tanh", "relu", "leaky_relu", "silu"])
@pytest.mark.parametrize("bounds", [(0.1, 0.9), (1000, 1050), (-3e-4, -1e-4)], ids=str)
def test_image_targets_of_any_scale_can_be_reached(activation, bounds):
    images = np.random.default_rng(0).uniform(*bounds, (64, 4, 4))
    layers = [
        input_layer((4, 4), 1, "standard"),
        conv(8, (1, 1), "tanh"),
        conv(1, (1, 1), activation),
    ]
    cnn = build(layers, batch=8)
    train(cnn, images, images, 60)
    assert np.std(cnn.predict(images) - images) < 0.2 * images.std()


def test_a_global_mean_over_a_million_pixels():
    cnn = CNN([Layer.buildInputLayer(1024, normalize=None), Layer.buildGlobalSampLayer()])
    values = np.float32([0.1, 0.3, 0.7])
    means = cnn.forward(np.broadcast_to(values[:, None, None], (3, 1024, 1024)))
    np.testing.assert_allclose(means[:, 0], values, rtol=2e-6)
