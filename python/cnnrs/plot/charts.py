"""Learning curves and the confusion matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cnnrs._checks import wrong_type
from cnnrs.evaluation import Evaluation, TagEvaluation
from cnnrs.plot.drawing import Picture, shortened
from cnnrs.training import History

_MOST_COUNTED = 20
_MOST_CLASSES = 100
_TITLES = {
    "loss": "Loss",
    "accuracy": "Accuracy",
    "f1": "Mean F1",
    "iou": "Mean IoU",
    "psnr": "PSNR in dB",
}


def history(record: History) -> Figure:
    """Draw the learning curves: the loss, and any accuracy, F1 score, IoU or PSNR, by epoch.

    The training loss includes label smoothing and class weights, and the validation loss does not.

    Args:
        record: What `CNN.train` returned, or `cnn.history`.

    Returns:
        The figure.

    Raises:
        ValueError: If the history has no epochs.
    """
    if not record:
        raise ValueError("this history has no epochs")
    measured = record[0].keys()
    names = [name for name in _TITLES if {name, f"validation_{name}"} & measured]
    figure = Picture((10, 3.4), layout="constrained")
    epochs = np.arange(1, len(record) + 1)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        if name == "loss" and record.batch_loss:
            steps = np.linspace(0, len(record), len(record.batch_loss) + 1)[1:]
            axes.plot(steps, record.batch_loss, color="0.85", linewidth=0.6, label="each batch")
        elif name in ("accuracy", "f1"):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        for side, field, colour in [
            ("training", name, "C0"),
            ("validation", f"validation_{name}", "C1"),
        ]:
            if field in measured:
                axes.plot(epochs, getattr(record, field), colour, marker=".", label=side)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlabel="epoch", title=_TITLES[name])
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


def _tag_bars(result: TagEvaluation) -> Figure:
    actual, predicted = result.actual, result.predicted
    shown = np.sort(np.argsort(-(actual != predicted).sum(axis=0), kind="stable")[:_MOST_CLASSES])
    figure = Picture((10, 1.3 + 0.22 * len(shown)), layout="constrained")
    axes, left = figure.subplots(), np.zeros(len(shown))
    for name, colour, cells in [
        ("found", "#4393c3", actual & predicted),
        ("missed", "#b2182b", actual & ~predicted),
        ("given wrongly", "#f4a582", predicted & ~actual),
    ]:
        counts = cells.sum(axis=0)[shown]
        axes.barh(range(len(shown)), counts, left=left, color=colour, label=name)
        left = left + counts
    names = [shortened(result.classes[number], 30) for number in shown]
    axes.set_yticks(range(len(shown)), names, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="samples", ylim=(len(shown) - 0.5, -0.5), xlim=(0, 1.02 * left.max() or 1))
    figure.legend(frameon=False, ncols=3, loc="outside upper center")
    return figure


def confusion(result: Evaluation | TagEvaluation) -> Figure:
    """Draw the confusion matrix, with correct predictions in blue and mistakes in red.

    Cells are shaded by their share of the true class, and show their counts for up to 20 classes.
    Of over 100 classes, the 100 that have a part in the most mistakes are drawn. For tags, bars
    show how often each was found, missed and given wrongly.

    Args:
        result: What `CNN.evaluate` returned for a model of classes or tags.

    Returns:
        The figure.

    Raises:
        TypeError: If the result is that of another kind of model.
    """
    if isinstance(result, TagEvaluation):
        return _tag_bars(result)
    if not isinstance(result, Evaluation):
        raise wrong_type("result", "the evaluation of a model of classes or tags", result)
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
