"""A tiny problem and tiny networks, for the tests of the API's behaviour."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from cnnrs import CNN, Dataset, Layer


def stripes(count=60, classes=3, seed=0):
    """Noisy 8 × 8 bytes, in which class k has row 2k bright."""
    labels = np.arange(count) % classes
    images = np.random.default_rng(seed).integers(0, 60, (count, 8, 8), np.uint8)
    images[np.arange(count), 2 * labels] += 150
    return images, labels


IMAGES, LABELS = stripes()
DATA = Dataset(IMAGES, LABELS)
UNSEEN = Dataset(*stripes(30, seed=1))


def plain(outputs=3, activation="softmax", normalize="standard", **options):
    layers = [
        Layer.buildInputLayer(8, normalize=normalize),
        Layer.buildConvLayer(4, 3, activation="relu"),
        Layer.buildSampLayer(2),
        Layer.buildOutputLayer(outputs, activation=activation),
    ]
    return CNN(layers, 10, **{"seed": 0, **options})


def modern(**options):
    """Has every kind of state that training carries: statistics, dropout and a nested block."""
    normed = Layer.buildConvLayer(4, 3, activation="relu", padding="same", batch_norm=True)
    layers = [
        Layer.buildInputLayer(8),
        normed,
        Layer.buildResidualLayer([normed]),
        Layer.buildSampLayer(2, mode="max"),
        Layer.buildDropoutLayer(0.2),
        Layer.buildOutputLayer(3, activation="softmax"),
    ]
    return CNN(layers, 16, **{"seed": 0, **options})


def trained(labels=LABELS, *arguments, images=IMAGES, epochs=10, **options):
    cnn = plain(*arguments, **options)
    cnn.train(Dataset(images, labels), epochs)
    return cnn


def bits(cnn):
    """The weights, in a form that `==` compares exactly."""
    return {key: array.tobytes() for key, array in cnn.state_dict().items()}


def start_python(source, *arguments):
    """Start a fresh interpreter on `source`, with this module's names and `sys` imported."""
    script = "import sys\nfrom toys import *\n" + textwrap.dedent(source)
    folders = [str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return subprocess.Popen(
        [sys.executable, "-u", "-c", script, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_python(source, *arguments):
    """Return the lines that `source` prints in a fresh interpreter, which must end well."""
    with start_python(source, *arguments) as process:
        try:
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 0, f"{output}\n{errors}"
    return output.splitlines()
