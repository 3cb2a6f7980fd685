"""The metrics that `CNN.evaluate` returns, with one class for each kind of task."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cnnrs._tables import Printable, Table
from cnnrs._text import counted
from cnnrs.data.labels import Label


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    shares: np.ndarray = np.divide(part, whole, out=np.zeros(part.shape), where=whole > 0)
    return shares


def decibels(mse: np.ndarray, peak: float) -> np.ndarray:
    """Return the PSNR of mean squared errors. That of no error at all is 140."""
    psnr: np.ndarray = -10 * np.log10(np.maximum(mse / peak**2, 1e-14))
    return psnr


def _scores(hits: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "support": actual,
        "precision": _ratio(hits, predicted),
        "recall": _ratio(hits, actual),
        "f1": _ratio(2 * hits, actual + predicted),
    }


def _rows(labels: list[Label], columns: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    values = zip(labels, *(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(["label", *columns], row, strict=True)) for row in values]


def _score_table(heading: str, scores: list[dict[str, Any]], footer: str) -> Table:
    rows = [
        [str(label), f"{support:,}", *(f"{share:.1%}" for share in shares)]
        for label, support, *shares in map(dict.values, scores)
    ]
    return Table([heading, "samples", "precision", "recall", "f1"], rows, footer)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Printable):
    """A classifier's metrics on labelled data. It prints as a table.

    Arrays with one entry for each class are in the order of `classes`.

    Attributes:
        loss: The mean loss, without label smoothing or class weights.
        classes: The model's labels.
        actual: Each sample's true class, as a position in `classes`.
        predicted: Each sample's predicted class, as a position in `classes`.
        confidence: The probability of each sample's predicted class.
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
        """The share of the samples that were classified correctly."""
        return float(self._hits.sum() / len(self.actual))

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have samples."""
        return float(self.recall[self.support > 0].mean())

    @property
    def support(self) -> np.ndarray:
        """The number of samples in each class."""
        return self._count(self.actual)

    @property
    def recall(self) -> np.ndarray:
        """The share of each class's samples that were found, or 0 if it has none."""
        return self._columns()["recall"]

    @property
    def precision(self) -> np.ndarray:
        """The share of each class's predictions that were correct, or 0 if it has none."""
        return self._columns()["precision"]

    @property
    def f1(self) -> np.ndarray:
        """Each class's F1 score, the harmonic mean of its precision and recall."""
        return self._columns()["f1"]

    @cached_property
    def confusion(self) -> np.ndarray:
        """The confusion matrix, with true classes as rows and predicted classes as columns."""
        size = len(self.classes)
        cells = self.actual.astype(np.intp) * size + self.predicted
        return np.bincount(cells, minlength=size * size).reshape(size, size)

    @property
    def wrong(self) -> np.ndarray:
        """The indices of the samples that were misclassified."""
        return np.flatnonzero(self.actual != self.predicted)

    def _columns(self) -> dict[str, np.ndarray]:
        return _scores(self._hits, self.support, self._count(self.predicted))

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics as plain JSON values.

        Returns:
            A dict of `samples`, `loss`, `accuracy`, `balanced_accuracy` and `classes`. The last is
            a list with each class's `label`, `support`, `precision`, `recall` and `f1`.
        """
        overall = {name: getattr(self, name) for name in ("loss", "accuracy", "balanced_accuracy")}
        return {
            "samples": len(self.actual),
            **overall,
            "classes": _rows(self.classes, self._columns()),
        }

    def _table(self) -> Table:
        footer = (
            f"accuracy {self.accuracy:.2%} ({len(self.wrong):,} of {len(self.actual):,} wrong), "
            f"balanced accuracy {self.balanced_accuracy:.2%}, loss {self.loss:.4f}"
        )
        return _score_table("class", _rows(self.classes, self._columns()), footer)


@dataclass(frozen=True, repr=False, eq=False)
class TagEvaluation(Printable):
    """The metrics of a model of tags (multi-label classification). It prints as a table.

    Attributes:
        loss: The mean loss.
        classes: The model's tags.
        actual: Whether each sample has each tag, as an array of shape (samples, tags).
        probabilities: The predicted probabilities, in the same shape.
    """

    loss: float
    classes: list[Label]
    actual: np.ndarray
    probabilities: np.ndarray

    @property
    def predicted(self) -> np.ndarray:
        """Whether each sample was given each tag, which takes a probability over a half."""
        return self.probabilities > 0.5

    @property
    def wrong(self) -> np.ndarray:
        """The indices of the samples that were given a wrong tag, or that lack a right one."""
        return np.flatnonzero((self.actual != self.predicted).any(axis=1))

    @property
    def accuracy(self) -> float:
        """The share of the samples whose tags are all correct (the subset accuracy)."""
        return 1 - len(self.wrong) / len(self.actual)

    @property
    def f1(self) -> float:
        """The mean F1 score of the tags that some sample has."""
        scores = [row["f1"] for row in self.by_tag() if row["support"]]
        return float(np.mean(scores or 0))

    def by_tag(self) -> list[dict[str, Any]]:
        """Return the metrics of each tag.

        Returns:
            A dict for each tag, with its `label`, `support`, `precision`, `recall` and `f1`.
        """
        sides = (self.actual & self.predicted, self.actual, self.predicted)
        return _rows(self.classes, _scores(*(side.sum(axis=0) for side in sides)))

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics as plain JSON values.

        Returns:
            A dict of `samples`, `loss`, `accuracy` and `f1`, with `by_tag()` as `classes`.
        """
        overall = {name: getattr(self, name) for name in ("loss", "accuracy", "f1")}
        return {"samples": len(self.actual), **overall, "classes": self.by_tag()}

    def _table(self) -> Table:
        footer = (
            f"all tags right {self.accuracy:.2%} ({len(self.wrong):,} of {len(self.actual):,} "
            f"wrong), mean f1 {self.f1:.2%}, loss {self.loss:.4f}"
        )
        return _score_table("tag", self.by_tag(), footer)


@dataclass(frozen=True, repr=False, eq=False)
class MaskEvaluation(Printable):
    """A segmenting model's metrics, over the labelled pixels. It prints as a table.

    Attributes:
        loss: The mean loss, without label smoothing or class weights.
        classes: The model's labels. The first is taken for the background.
        hits: The number of correctly classified pixels, as an array of shape (images, classes).
        actual: The number of pixels that each class truly has, in the same shape.
        predicted: The number of pixels that were predicted as each class, in the same shape.
    """

    loss: float
    classes: list[Label]
    hits: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray

    @property
    def accuracy(self) -> float:
        """The share of the labelled pixels that were classified correctly."""
        return float(self.hits.sum() / max(self.actual.sum(), 1))

    @property
    def iou(self) -> float:
        """The mean over the images of `image_iou`."""
        return float(self.image_iou.mean())

    @property
    def image_iou(self) -> np.ndarray:
        """Each image's mean intersection over union, over its classes besides the background.

        A class counts if it is there or was predicted. An image with none scores 1.
        """
        union = (self.actual + self.predicted - self.hits)[:, 1:]
        classes = np.count_nonzero(union, axis=1)
        return np.where(
            classes > 0, _ratio(_ratio(self.hits[:, 1:], union).sum(axis=1), classes), 1
        )

    def by_class(self) -> list[dict[str, Any]]:
        """Return the metrics of each class.

        Returns:
            A dict for each class, with its `label` and `pixels`, its `iou` and `dice` over all the
            pixels together, and `iou_by_image` and `dice_by_image`. Those are means over the images
            in which the class is present or predicted.
        """
        sizes = self.actual + self.predicted
        columns = {"pixels": self.actual.sum(axis=0)}
        for name, part, whole in [
            ("iou", self.hits, sizes - self.hits),
            ("dice", 2 * self.hits, sizes),
        ]:
            columns[name] = _ratio(part.sum(axis=0), whole.sum(axis=0))
            columns[f"{name}_by_image"] = _ratio(
                _ratio(part, whole).sum(axis=0), (whole > 0).sum(axis=0)
            )
        return _rows(self.classes, columns)

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics as plain JSON values.

        Returns:
            A dict of `samples`, `loss`, `accuracy` and `iou`, with `by_class()` as `classes`.
        """
        overall = {name: getattr(self, name) for name in ("loss", "accuracy", "iou")}
        return {"samples": len(self.actual), **overall, "classes": self.by_class()}

    def _table(self) -> Table:
        rows = [
            [str(label), f"{pixels:,}", *(f"{score:.3f}" for score in scores)]
            for label, pixels, *scores in map(dict.values, self.by_class())
        ]
        return Table(
            ["class", "pixels", "IoU", "by image", "Dice", "by image"],
            rows,
            f"mean foreground IoU {self.iou:.3f} over {counted(len(self.actual), 'image')}, "
            f"pixel accuracy {self.accuracy:.2%}, loss {self.loss:.4f}",
        )


@dataclass(frozen=True, repr=False)
class RegressionEvaluation(Printable):
    """A regressor's metrics on labelled data. It prints as a table.

    Attributes:
        samples: The number of samples.
        loss: The mean loss, in the network's own units.
        rmse: The root mean squared error, in the targets' units.
        mae: The mean absolute error, in the targets' units.
        r2: The share of the targets' variance that is explained (R²), averaged over the outputs.
    """

    samples: int
    loss: float
    rmse: float
    mae: float
    r2: float

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics as plain JSON values.

        Returns:
            A dict of `samples`, `loss`, `rmse`, `mae` and `r2`.
        """
        return dict(vars(self))

    def _table(self) -> Table:
        samples, *figures = vars(self).values()
        return Table(list(vars(self)), [[f"{samples:,}", *(f"{one:.6g}" for one in figures)]])


@dataclass(frozen=True, repr=False, eq=False)
class ImageEvaluation(RegressionEvaluation):
    """The metrics of a model that restores images, such as a denoiser. It prints as a table.

    It also has the attributes of `RegressionEvaluation`, where R² is averaged over the channels.

    Attributes:
        peak: The peak value for PSNR. It is 255 or 65535 for 8-bit or 16-bit targets, 1 for
            fractions, and otherwise the targets' range.
        image_mse: Each image's mean squared error.
        input_psnr: The mean PSNR of the inputs themselves, or None if they cannot be compared with
            the targets.
    """

    peak: float
    image_mse: np.ndarray
    input_psnr: float | None = None

    @property
    def image_psnr(self) -> np.ndarray:
        """Each image's peak signal-to-noise ratio in decibels, which is 140 for no error at all."""
        return decibels(self.image_mse, self.peak)

    @property
    def psnr(self) -> float:
        """The mean over the images of `image_psnr`."""
        return float(self.image_psnr.mean())

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics as plain JSON values.

        Returns:
            A dict of `samples`, `loss`, `rmse`, `mae`, `r2`, `psnr`, `input_psnr` and `peak`.
        """
        names = ("samples", "loss", "rmse", "mae", "r2", "psnr", "input_psnr", "peak")
        return {name: getattr(self, name) for name in names}

    def _table(self) -> Table:
        names = ["samples", "loss", "rmse", "mae", "r2"]
        row = [f"{self.samples:,}", *(f"{getattr(self, name):.6g}" for name in names[1:])]
        before = "" if self.input_psnr is None else f", from {self.input_psnr:.2f} dB in the input"
        return Table(names, [row], f"PSNR {self.psnr:.2f} dB{before}, for a peak of {self.peak:g}")


Result = Evaluation | TagEvaluation | MaskEvaluation | RegressionEvaluation
