"""Learning curves and the confusion matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cnnrs.evaluation import Evaluation
from cnnrs.plot.drawing import Picture, shortened
from cnnrs.training import History

_MOST_COUNTED = 20
_MOST_CLASSES = 100


def history(record: History) -> Figure:
    """Draw the loss, and a classifier's accuracy, by epoch."""
    if not record:
        raise ValueError("this history has no epochs")
    names = ["loss", "accuracy"] if record.accuracy else ["loss"]
    figure = Picture((10, 3.4), layout="constrained")
    epochs = np.arange(1, len(record) + 1)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        if name == "loss":
            steps = np.linspace(0, len(record), len(record.batch_loss) + 1)[1:]
            axes.plot(steps, record.batch_loss, color="0.85", linewidth=0.6, label="each batch")
        else:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        for side, field in [("training", name), ("validation", f"validation_{name}")]:
            if values := getattr(record, field):
                axes.plot(epochs, values, marker=".", label=side)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlabel="epoch", title=name.capitalize())
        axes.legend(frameon=False)
    return figure


def _most_confused(result: Evaluation) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes to draw, and their part of the matrix, which is never made whole."""
    pairs = np.array([result.actual, result.predicted], np.intp)
    mistakes = np.bincount(pairs[:, result.wrong].ravel(), minlength=len(result.classes))
    shown = np.sort(np.lexsort([-result.support, -mistakes])[:_MOST_CLASSES])
    counts = np.zeros((len(shown), len(shown)), int)
    np.add.at(counts, tuple(shown.searchsorted(pairs[:, np.isin(pairs, shown).all(axis=0)])), 1)
    return shown, counts


def confusion(result: Evaluation) -> Figure:
    """Draw what each class was taken for: right in blue, wrong in red, as shares of the class.

    Of over 100 classes, it draws the 100 that have a part in the most mistakes.
    """
    shown, counts = _most_confused(result)
    size, total = len(shown), len(result.classes)
    shares = counts / np.maximum(result.support[shown], 1)[:, None]
    # The root, so that a few mistakes still show beside a full diagonal.
    shades = np.sqrt(shares) * np.where(np.eye(size, dtype=bool), 1, -1)
    side = min(3.2 + 0.35 * size, 10)
    figure = Picture((side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shades, "RdBu", vmin=-1.1, vmax=1.1, interpolation="none")
    names = [shortened(result.classes[number], 20) for number in shown]
    style: dict[str, Any] = {"parse_math": False, "size": min(10, 560 / size)}
    is_crowded = max(map(len, names)) * size > 30
    axes.set_xticks(range(size), names, rotation=90 * is_crowded, **style)
    axes.set_yticks(range(size), names, **style)
    part = f" of the {size} most confused of {total:,} classes" if size < total else ""
    axes.set(xlabel="predicted", ylabel="actual", title=f"Confusion matrix{part}")
    for row, column in np.argwhere(counts) if size <= _MOST_COUNTED else ():
        colour = "white" if shares[row, column] > 0.45 else "black"
        axes.text(column, row, counts[row, column], color=colour, ha="center", va="center", size=9)
    return figure
