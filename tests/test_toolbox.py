"""Ten steps of the classic network, as DeepLearnToolbox computed them under Octave."""

from pathlib import Path

import numpy as np
import pytest
from agreement import assert_close
from engine import load, train
from problems import Problem
from reference.optimizers import SGD
from strategies import conv, input_layer, output, samp

from cnnrs import _native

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
