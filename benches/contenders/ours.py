"""cnnrs, through its public API."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from cases import RECIPE_OPTIONS, RECIPE_SMOOTHING, RECIPE_WARM_UP, Case, Recipe

from cnnrs import CNN, Dataset, LayerBuilder, datasets, optim
from contenders import Work, repeating

# Random labels rightly end with one class predicted for everything.
warnings.filterwarnings("ignore", message=".*class.*")


def training(case: Case) -> list[Work]:
    """One call of `train`, over as many batches as are asked for."""
    cnn, data = case.build(), Dataset(*case.random_data())

    def work(steps: int) -> None:
        cnn.train(data[np.arange(steps * case.batch) % len(data)], 1, progress=False)

    return [work]


def prediction(case: Case, batch: int, onnx: Path) -> list[Work]:
    """`predict` on a trained model, so with its normalisation, scale check and choice of label."""
    cnn = case.build()
    cnn.train(Dataset(*case.random_data(8)), 1, progress=False)
    return [repeating(cnn.predict, case.random_data(batch)[0].astype(np.float32))]


def fit(recipe: Recipe, folder: Path | None, seed: int) -> tuple[float, float]:
    """Seconds of training, and the test accuracy that they bought."""
    train, test = getattr(datasets, recipe.dataset)(folder)
    optimizer = optim.AdamW(optim.OneCycle(recipe.peak_rate, RECIPE_WARM_UP), **RECIPE_OPTIONS)
    cnn = CNN(LayerBuilder(recipe.case.layers), recipe.case.batch, optimizer=optimizer, seed=seed)
    start = time.perf_counter()
    cnn.train(train, recipe.epochs, label_smoothing=RECIPE_SMOOTHING, progress=False)
    return time.perf_counter() - start, cnn.test(test)


def one_epoch(case: Case, folder: Path | None, count: int | None) -> None:
    """Trains on `count` random images, or else on MNIST."""
    data = Dataset(*case.random_data(count)) if count else datasets.mnist(folder)[0]
    case.build().train(data, 1, progress=False)
    assert "torch" not in sys.modules, "PyTorch's memory would count as ours"


def epoch_seconds(case: Case, epochs: int) -> list[float]:
    """Each epoch's time on real digits, where units die and optimiser state decays to nothing."""
    return case.build().train(datasets.mnist_sample()[0], epochs, progress=False).seconds
