"""Runs the tutorial's notebook, and checks what its text says about the results."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

from cnnrs import CNN

NOTEBOOK = Path(__file__).parent.parent / "docs" / "tutorial.ipynb"
CELLS = json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"]


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The notebook's variables, after its last cell."""
    variables = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("tutorial"))
        patch.setattr(plt, "show", plt.close)
        plt.switch_backend("agg")
        with np.printoptions():
            for cell in CELLS:
                if cell["cell_type"] == "code":
                    exec(compile("".join(cell["source"]), cell["id"], "exec"), variables)
    return variables


def test_the_notebook_holds_no_outputs_that_could_go_stale():
    assert not any(cell.get("outputs") for cell in CELLS)


def test_the_classic_network_does_not_overfit(tutorial):
    last = tutorial["history"][-1]
    assert last["accuracy"] > 0.93
    assert abs(last["accuracy"] - last["validation_accuracy"]) < 0.03


def test_only_the_classic_deltas_vanish(tutorial):
    def kept(builder):
        layers = CNN(builder, seed=0).trace(tutorial["train"][:50])
        return np.linalg.norm(layers[1].delta) / np.linalg.norm(layers[-2].delta)

    assert kept(tutorial["builder"]) < 0.1
    assert 0.5 < kept(tutorial["deeper"]) < 2


def test_the_modern_network_makes_under_half_the_mistakes(tutorial):
    classic, modern = (1 - tutorial[name].test(tutorial["test"]) for name in ("classic", "modern"))
    assert modern < classic / 2
