"""Notices the ways in which training can go wrong without an error from the engine."""

from __future__ import annotations

import warnings

import numpy as np

from cnnrs._model.labelled import Labelled
from cnnrs._model.snapshot import Snapshot
from cnnrs.data.labels import Label
from cnnrs.tasks import Classes
from cnnrs.training.history import History

# An epoch this far above the commonest class's share has told classes apart.
_CLEAR_MARGIN = 0.3
# After fewer samples than this, one class for everything is no surprise and not worth a look.
_LEAST_SEEN = 512


def warn_of_one_class(snapshot: Snapshot, data: Labelled, history: History, weighted: bool) -> None:
    """Warn the caller of `CNN.train` if a classifier has collapsed onto one class."""
    if len(history) * len(data) < _LEAST_SEEN:
        return
    accuracy = history.accuracy[-1 if history.best_epoch is None else history.best_epoch]
    if (label := _only_class(snapshot, data, accuracy, len(history))) is None:
        return
    counts = np.bincount(data.targets)
    may_balance = not weighted and np.ptp(counts[counts > 0]) > 0
    advice = 'a lower rate, or class_weight="balanced"' if may_balance else "or a lower rate"
    warnings.warn(
        f"training ended with one class, {label!r}, predicted for everything. Try more epochs, "
        f"the default optimiser and normalisation, {advice}",
        stacklevel=4,
    )


def _only_class(snapshot: Snapshot, data: Labelled, accuracy: float, epochs: int) -> Label | None:
    """Return the class that a classifier predicts for images of every class, if there is one."""
    counts = np.bincount(data.targets)
    commonest = counts.max() / len(data)
    if commonest == 1 or accuracy > commonest + _CLEAR_MARGIN:
        return None
    # Each class gets an equal share of the sample, so that a rare one is not missed.
    shares = (1 / np.maximum(counts, 1)).take(data.targets).cumsum()
    predicted: set[int] = set()
    # A few images nearly always settle it, and the rest cost about 1% of the training.
    for size in (4, min(epochs * len(data) // 32, 1024)):
        rows = np.unique(shares.searchsorted((np.arange(size) + 0.5) * (shares[-1] / size)))
        outputs = snapshot.native.forward(
            data.subset(rows).images, data.entry, snapshot.structure.last, False
        )
        predicted.update(Classes.predicted_classes(outputs).tolist())
        if len(predicted) > 1:
            return None
    return snapshot.task.classes[predicted.pop()]


def check_resolution(targets: np.ndarray) -> None:
    """Refuse numbers whose differences would be lost in float32, such as close timestamps."""
    if targets.itemsize < 4 or targets.dtype == np.float32 or targets.shape[1:3] != (1, 1):
        return
    low, high = (np.ravel(end).astype(float) for end in (targets.min(0), targets.max(0)))
    spread, size = high - low, np.maximum(high, -low)
    # Below the first bound, the differences are only the rounding of a constant.
    for at in np.flatnonzero((spread > 1e-13 * size) & (spread < 1e-5 * size))[:1]:
        raise ValueError(
            f"the targets run from {low[at]} to {high[at]}, too close together for float32 to "
            f"tell apart. Subtract {low[at]} from them, and add it to the predictions"
        )
