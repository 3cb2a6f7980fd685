"""Checkpoints of the recipes of cnnrs 0.1, which chose other networks, splits and weights.

Version 0.1 wrote each fixture after two epochs of `auto.choose(DATA[kind], epochs=4)`.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from cnnrs import Dataset, auto

FIXTURES = Path(__file__).with_name("data")
ROWS = np.arange(300)
VALUES = np.sin(ROWS[:, None] * np.arange(1, 10) ** 1.5).astype(np.float32)
DATA = {
    # Duplicates, and over 20 classes of unequal sizes.
    "classes": Dataset(VALUES[ROWS % 280].reshape(-1, 3, 3), np.minimum(ROWS % 280 % 30, 21)),
    # Whole numbers that are now taken for measurements, on what is now another network.
    "signals": Dataset(VALUES[:100, :4], 2 * (ROWS[:100] % 50)),
}
# The losses of 0.1's unbroken runs. Its class weights differed, so only two hold with them.
LOSSES = {"classes": [3.23359, 3.1038], "signals": [3.96034, 3.81393, 3.71527, 3.66119]}


def interrupt(_, history):
    if len(history) == 3:
        raise KeyboardInterrupt


@pytest.fixture
def options(tmp_path, kind):
    checkpoint = shutil.copy(FIXTURES / f"format-1-recipe-{kind}.cnn", tmp_path)
    return {"checkpoint": checkpoint, "resume": True}


@pytest.mark.parametrize("kind", DATA)
def test_the_same_script_finishes_the_run_even_if_it_is_stopped_again(kind, options):
    with pytest.raises(KeyboardInterrupt):
        auto.choose(DATA[kind], epochs=4).train(callback=interrupt, **options)
    recipe = auto.choose(DATA[kind], epochs=4)
    cnn = recipe.cnn
    losses = recipe.train(**options).loss
    assert losses[: len(LOSSES[kind])] == pytest.approx(LOSSES[kind], rel=1e-4)
    assert len(losses) == len(cnn.history) == 4
    assert len(recipe.validation or ()) == {"classes": 60, "signals": 0}[kind]


@pytest.mark.parametrize("kind", ["signals"])
def test_other_data_is_refused_and_leaves_the_recipe_as_it_was(kind, options):
    recipe = auto.choose(Dataset(DATA[kind].images[::-1], DATA[kind].labels), epochs=4)
    before = repr(recipe), repr(recipe.cnn)
    with pytest.raises(ValueError, match="differs in: data"):
        recipe.train(**options)
    assert (repr(recipe), repr(recipe.cnn)) == before
