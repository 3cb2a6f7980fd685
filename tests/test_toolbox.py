"""Ten steps of the classic network, as DeepLearnToolbox computed them under Octave."""

from pathlib import Path

import numpy as np
import pytest
from agreement import assert_close
from descriptions import conv, input_layer, output, samp
from engine import load, train
from problems import Problem
from reference.optimizers import SGD

from cnnrs import CNN, Dataset, Layer, _native

TOOLBOX = dict(np.load(Path(__file__).parent / "data" / "toolbox-classic.npz"))
BATCH, OPTIMIZER = int(TOOLBOX["batch_size"]), SGD(float(TOOLBOX["rate"]))
CLASSIC = [
    input_layer((28, 28), normalize=255),
    conv(6, (5, 5), "sigmoid"),
    samp((2, 2), "mean"),
    conv(12, (5, 5), "sigmoid"),
    samp((2, 2), "mean"),
    output(10, "sigmoid"),
]


def stored(prefix):
    return {key.removeprefix(prefix): TOOLBOX[key] for key in TOOLBOX if key.startswith(prefix)}


FIRST_BATCH = stored("gradient/") | {"outputs": TOOLBOX["outputs"], "loss": TOOLBOX["losses"][0]}
TEN_STEPS = stored("end/") | {"losses": TOOLBOX["losses"]}


def toolbox_problem(count=None):
    problem = Problem(CLASSIC, 1)
    problem.state = stored("start/")
    problem.images, problem.labels = TOOLBOX["images"][:count, ..., None], TOOLBOX["labels"][:count]
    return problem


def test_the_reference_agrees_to_rounding():
    run = toolbox_problem(BATCH).backward()
    assert_close(run.gradients | {"outputs": run.outputs[-1], "loss": run.loss}, FIRST_BATCH, 1e-12)
    assert_close(toolbox_problem().train(BATCH, OPTIMIZER, [1]), TEN_STEPS, 1e-12)


@pytest.mark.parametrize("simd", _native.simd_levels())
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_cnnrs_agrees(simd, threads):
    problem = toolbox_problem()
    cnn = load(problem, batch=BATCH, optimizer=OPTIMIZER, simd=simd, threads=threads)
    loss, gradients = cnn.gradients(problem.images[:BATCH], problem.labels[:BATCH])
    outputs = cnn.forward(problem.images[:BATCH])
    assert_close(gradients | {"outputs": outputs, "loss": loss}, FIRST_BATCH)

    losses = train(cnn, problem.images, problem.labels).batch_loss
    assert_close(cnn.state_dict() | {"losses": losses}, TEN_STEPS)


def test_the_documented_way_to_bring_weights_over(tmp_path):
    """Against the toolbox's forward pass, in its own layouts, on rows as in mnist_uint8."""
    io, signal = pytest.importorskip("scipy.io"), pytest.importorskip("scipy.signal")
    random, row = np.random.default_rng(0), TOOLBOX["images"][0].reshape(1, 784)
    maps, state = [row.reshape(28, 28, order="F") / 255], {}
    for layer, count in [(1, 6), (3, 12)]:
        k, b = random.normal(0, 0.3, (len(maps), count, 5, 5)), random.normal(size=count)
        sums = [
            b[j] + sum(signal.convolve2d(a, k[i][j], "valid") for i, a in enumerate(maps))
            for j in range(count)
        ]
        maps = [
            signal.convolve2d(1 / (1 + np.exp(-z)), np.ones((2, 2)) / 4, "valid")[::2, ::2]
            for z in sums
        ]
        kernels = [[np.rot90(k[i][j], 2).T for i in range(len(k))] for j in range(count)]
        state |= {f"{layer}.weight": np.array(kernels), f"{layer}.bias": b}
    ff_w, ff_b = random.normal(0, 0.3, (10, 192)), random.normal(size=10)
    features = np.concatenate([a.ravel(order="F") for a in maps])

    io.savemat(tmp_path / "mnist_uint8.mat", {"train_x": row})
    cnn = CNN(map(Layer, CLASSIC))
    cnn.load_state_dict(state | {"5.weight": ff_w, "5.bias": ff_b})
    outputs = cnn.forward(Dataset.load(tmp_path / "mnist_uint8.mat", part="train"))
    np.testing.assert_allclose(outputs[0], 1 / (1 + np.exp(-ff_w @ features - ff_b)), atol=1e-5)
