"""Keeps the reference's results for one network of every operator, which every_operator.rs checks
on CPUs that have no Python. Run this file to write them anew."""

import json
from pathlib import Path

import descriptions as layer
import numpy as np
import safetensors.numpy
from problems import Problem
from safetensors import safe_open

FIXTURE = Path(__file__).parent / "data" / "every-operator.safetensors"
SAME = {"padding": "same"}
LAYERS = [
    layer.input_layer((22, 20), 3),
    layer.conv(6, (3, 3), "relu", **SAME),
    layer.samp((2, 2), "max"),
    layer.conv(24, (3, 3), "silu", batch_norm=True, **SAME) | {"name": "skip"},
    layer.conv(24, (5, 5), "hardswish", groups=24, **SAME) | {"name": "gated"},
    layer.global_samp("mean"),
    layer.conv(24, (1, 1), "sigmoid"),
    layer.multiply("gated", -1),
    layer.norm("layer"),
    layer.conv(24, (1, 1), "linear"),
    layer.add("skip", -1, activation="gelu"),
    layer.conv(24, (3, 3), "tanh", stride=(2, 2), groups=24, **SAME),
    layer.shuffle(4),
    layer.conv(12, (3, 3), "elu", groups=2, dilation=(2, 2), **SAME),
    layer.norm("group", "leaky_relu", groups=3),
    layer.transposed_conv(9, (2, 2), "gelu_tanh", stride=(2, 2)),
    layer.pad([(0, -1), (0, 0)]),
    layer.concat("skip", -1),
    layer.scale(bias=True),
    layer.channel_slice(3, 30),
    layer.upsample((1.5, 1.5), "bilinear"),
    layer.samp((3, 3), "mean", (4, 4), (1, 1)),
    layer.dense(20, "tanh"),
    layer.output(5, "softmax"),
]


def reference_results():
    problem = Problem(LAYERS, 3)
    arrays = {"images": problem.images, "labels": problem.labels}
    arrays["outputs"] = problem.forward().outputs[-1]
    arrays |= {f"state {key}": value for key, value in problem.state.items()}
    arrays |= {f"gradient {key}": value for key, value in problem.backward().gradients.items()}
    return {key: np.ascontiguousarray(value, np.float32) for key, value in arrays.items()}


def test_the_fixture_is_what_the_reference_gives():
    with safe_open(FIXTURE, "numpy") as file:
        assert json.loads(file.metadata()["layers"]) == LAYERS
    saved, fresh = safetensors.numpy.load_file(FIXTURE), reference_results()
    assert saved.keys() == fresh.keys()
    for key, value in fresh.items():
        np.testing.assert_allclose(saved[key], value, rtol=1e-6, atol=1e-12, err_msg=key)


if __name__ == "__main__":
    safetensors.numpy.save_file(reference_results(), FIXTURE, {"layers": json.dumps(LAYERS)})
