"""How well a model does on labelled data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cnnrs._tables import Printable, Table
from cnnrs.data.labels import Label


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    shares: np.ndarray = np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
    return shares


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Printable):
    """A classifier's results. Per-class arrays are in the order of `classes`.

    Attributes:
        loss: The mean loss, without label smoothing or class weights.
        classes: The model's labels.
        actual, predicted: For each sample, a position in `classes`.
        confidence: For each sample, the probability of its predicted class.
    """

    loss: float
    classes: list[Label]
    actual: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray

    def _count(self, numbers: np.ndarray) -> np.ndarray:
        return np.bincount(numbers, minlength=len(self.classes))

    @cached_property
    def _hits(self) -> np.ndarray:
        return self._count(self.actual[self.actual == self.predicted])

    @property
    def accuracy(self) -> float:
        """The share of samples classified rightly."""
        return float(self._hits.sum() / len(self.actual))

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have samples."""
        return float(self.recall[self.support > 0].mean())

    @property
    def support(self) -> np.ndarray:
        """The samples of each class."""
        return self._count(self.actual)

    @property
    def recall(self) -> np.ndarray:
        """The share of each class that was found; 0 if it has no samples."""
        return _ratio(self._hits, self.support)

    @property
    def precision(self) -> np.ndarray:
        """The share of each class's predictions that were right; 0 if it has none."""
        return _ratio(self._hits, self._count(self.predicted))

    @property
    def f1(self) -> np.ndarray:
        """The harmonic mean of precision and recall."""
        return _ratio(2 * self._hits, self.support + self._count(self.predicted))

    @cached_property
    def confusion(self) -> np.ndarray:
        """Counts, with a row for each actual class and a column for each predicted one."""
        size = len(self.classes)
        cells = self.actual.astype(np.intp) * size + self.predicted
        return np.bincount(cells, minlength=size * size).reshape(size, size)

    @property
    def wrong(self) -> np.ndarray:
        """The row numbers of the samples classified wrongly."""
        return np.flatnonzero(self.actual != self.predicted)

    def _class_rows(self) -> list[tuple[Label, int, float, float, float]]:
        columns = [self.support, self.precision, self.recall, self.f1]
        return list(zip(self.classes, *(column.tolist() for column in columns), strict=True))

    def to_dict(self) -> dict[str, Any]:
        """Return the overall and per-class figures as plain JSON values."""
        keys = ("label", "support", "precision", "recall", "f1")
        return {
            "samples": len(self.actual),
            "loss": self.loss,
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "classes": [dict(zip(keys, row, strict=True)) for row in self._class_rows()],
        }

    def _table(self) -> Table:
        rows = [
            [str(label), f"{support:,}", *(f"{share:.1%}" for share in shares)]
            for label, support, *shares in self._class_rows()
        ]
        return Table(
            ["class", "samples", "precision", "recall", "f1"],
            rows,
            f"accuracy {self.accuracy:.2%} ({len(self.wrong):,} of {len(self.actual):,} wrong), "
            f"balanced accuracy {self.balanced_accuracy:.2%}, loss {self.loss:.4f}",
        )


@dataclass(frozen=True, repr=False)
class RegressionEvaluation(Printable):
    """The results of a network that predicts numbers or images.

    Attributes:
        samples: How many there were.
        loss: The mean training loss, in the network's own units.
        rmse, mae: The root mean square and the mean absolute error, in the targets' units.
        r2: The share of the targets' variance explained, averaged over outputs or channels.
    """

    samples: int
    loss: float
    rmse: float
    mae: float
    r2: float

    @classmethod
    def of(cls, loss: float, targets: np.ndarray, predicted: np.ndarray) -> RegressionEvaluation:
        """Compare predictions with (N, height, width, channels) targets."""
        actual = targets.reshape(-1, targets.shape[-1])
        errors = np.subtract(predicted.reshape(actual.shape), actual, dtype=float)
        squares = np.square(errors).mean(axis=0)
        variance = actual.var(axis=0, dtype=float)
        r2 = np.where(variance > 0, 1 - _ratio(squares, variance), squares == 0)
        figures = np.sqrt(squares.mean()), np.abs(errors).mean(), r2.mean()
        return cls(len(targets), loss, *map(float, figures))

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain JSON values."""
        return dict(vars(self))

    def _table(self) -> Table:
        samples, *figures = vars(self).values()
        return Table(list(vars(self)), [[f"{samples:,}", *(f"{one:.6g}" for one in figures)]])
