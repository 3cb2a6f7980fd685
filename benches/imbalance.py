"""Compares the default recipe with `--no-balance` on unequal classes cut from MNIST.

python benches/imbalance.py MNIST_FOLDER
"""

from __future__ import annotations

import argparse
import warnings

import numpy as np

from cnnrs import Dataset, auto, datasets

# The digits that are easiest to confuse come first.
DIGITS = [4, 9, 7, 3, 5, 8, 2, 0, 6, 1]
# Classes, how their sizes fall, and the size of the largest.
CASES = [
    (2, "one", 1000),
    (3, "one", 600),
    (10, "one", 400),
    (10, "tail", 800),
    (20, "half", 200),
    (100, "tail", 200),
    (100, "half", 200),
]
RATIOS = [2, 20, 200]


def sizes(classes: int, shape: str, largest: int, ratio: int) -> np.ndarray:
    """One class is rare, half of them are, or each is smaller than the last by one factor."""
    steps = np.linspace(0, 1, classes)
    falls = {"one": steps == 1, "half": steps > 0.5, "tail": steps}[shape]
    return np.maximum(np.round(largest / float(ratio) ** falls), 1).astype(int)


def drawn(source: Dataset, counts: np.ndarray, random: np.random.Generator) -> Dataset:
    """Draw so many samples of each class. Over ten classes are pairs of digits, side by side."""

    def digits(number: int, count: int) -> np.ndarray:
        rows = np.flatnonzero(source.labels == DIGITS[number])
        return np.asarray(source.images[random.choice(rows, count, replace=False)])

    images = [
        np.dstack([digits(part, count) for part in (divmod(at, 10) if len(counts) > 10 else [at])])
        for at, count in enumerate(counts)
    ]
    return Dataset(np.concatenate(images), np.repeat(np.arange(len(counts)), counts))


def score(train: Dataset, test: Dataset, seed: int, balance: bool) -> float:
    """Return the balanced accuracy of what `cnnrs train` would choose."""
    recipe = auto.choose(train, seed=seed, threads=1)
    recipe.balance &= balance
    recipe.train(progress=False)
    return float(recipe.cnn.evaluate(test).to_dict()["balanced_accuracy"])


def main() -> None:
    """Print a row for each case: the mean of each side, and the gain with each seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--classes", type=int, nargs="+", help="only the cases with so many")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    train, test = datasets.mnist(arguments.folder)
    for classes, shape, largest in CASES:
        if classes not in (arguments.classes or [classes]):
            continue
        unseen = drawn(test, np.full(classes, min(800, 4000 // classes)), np.random.default_rng(0))
        for ratio in RATIOS:
            scores = np.empty((2, arguments.seeds))
            for seed in range(arguments.seeds):
                counts = sizes(classes, shape, largest, ratio)
                data = drawn(train, counts, np.random.default_rng(seed))
                scores[:, seed] = [100 * score(data, unseen, seed, on) for on in (True, False)]
            print(
                f"{classes:3} classes, {shape:4} {ratio:3}:1  default {scores[0].mean():.1f}  "
                f"no-balance {scores[1].mean():.1f}  gains {(scores[0] - scores[1]).round(1)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
