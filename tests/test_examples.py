"""Runs the examples that need no download, and a CPU without AVX."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cnnrs import CNN, datasets

EXAMPLES = Path(__file__).parent.parent / "examples"


def printed_by(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("command", "least", "most"),
    [
        (["backprop.py"], 0.97, 1),
        (["signals.py", "--seeds", "1"], 0.97, 1),
        (["denoise.py", "--seeds", "1"], 0, 0.5),
    ],
    ids=["backprop", "signals", "denoise"],
)
def test_an_example_reaches_its_figure(command, least, most):
    printed = printed_by(sys.executable, EXAMPLES / command[0], *command[1:])
    assert least <= float(re.search(r"\d\.\d{4}", printed)[0]) <= most


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
@pytest.mark.skipif(
    "OPENBLAS_CORETYPE" in os.environ, reason="NumPy's BLAS is set to a CPU that is not emulated"
)
def test_a_cpu_without_avx_predicts_the_same(sample_files, tmp_path):
    model, result = sample_files / "model.cnn", tmp_path / "outputs.npy"
    program = (
        "import sys, numpy, cnnrs; print(*cnnrs._native.simd_levels());"
        "digits = cnnrs.datasets.mnist_sample()[1][:20];"
        "numpy.save(sys.argv[2], cnnrs.CNN.loadModel(sys.argv[1]).forward(digits))"
    )
    levels = printed_by(
        "qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", program, model, result
    )
    assert levels.split() == ["sse2"]
    expected = CNN.loadModel(model).forward(datasets.mnist_sample()[1][:20])
    np.testing.assert_allclose(np.load(result), expected, atol=1e-5)
