"""How well a model does on labelled data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cnnrs._tables import Printable, Table
from cnnrs.data.labels import Label


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    shares: np.ndarray = np.divide(part, whole, out=np.zeros(part.shape), where=whole > 0)
    return shares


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
        return self._columns()["recall"]

    @property
    def precision(self) -> np.ndarray:
        """The share of each class's predictions that were right; 0 if it has none."""
        return self._columns()["precision"]

    @property
    def f1(self) -> np.ndarray:
        """The harmonic mean of precision and recall."""
        return self._columns()["f1"]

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

    def _columns(self) -> dict[str, np.ndarray]:
        return _scores(self._hits, self.support, self._count(self.predicted))

    def to_dict(self) -> dict[str, Any]:
        """Return the overall and per-class figures as plain JSON values."""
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
    """The results of a model of tags. Per-tag arrays are in the order of `classes`.

    Attributes:
        loss: The mean loss.
        classes: The model's tags.
        actual: For each sample and tag, whether it has the tag.
        chances: For each sample and tag, the model's chance that it has.
    """

    loss: float
    classes: list[Label]
    actual: np.ndarray
    chances: np.ndarray

    @property
    def predicted(self) -> np.ndarray:
        """For each sample and tag, whether the chance is over a half."""
        return self.chances > 0.5

    @property
    def wrong(self) -> np.ndarray:
        """The row numbers of the samples that have a tag too many or too few."""
        return np.flatnonzero((self.actual != self.predicted).any(axis=1))

    @property
    def accuracy(self) -> float:
        """The share of samples whose tags are all right."""
        return 1 - len(self.wrong) / len(self.actual)

    @property
    def f1(self) -> float:
        """The mean F1 score of the tags that some sample has."""
        scores = [row["f1"] for row in self.by_tag() if row["support"]]
        return float(np.mean(scores or 0))

    def by_tag(self) -> list[dict[str, Any]]:
        """Return each tag's label, support, precision, recall and F1 score."""
        sides = (self.actual & self.predicted, self.actual, self.predicted)
        return _rows(self.classes, _scores(*(side.sum(axis=0) for side in sides)))

    def to_dict(self) -> dict[str, Any]:
        """Return the overall and per-tag figures as plain JSON values."""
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
    """The results of a model that segments, over the labelled pixels.

    Attributes:
        loss: The mean loss, without label smoothing or class weights.
        classes: The model's labels, of which the first is taken for the background.
        hits, actual, predicted: For each image and class: the pixels that were found, those that
            it has, and those that it was given.
    """

    loss: float
    classes: list[Label]
    hits: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray

    @property
    def accuracy(self) -> float:
        """The share of pixels classified rightly."""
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
        """Return each class's label and pixels, and its IoU and Dice, pooled and by image."""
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
        """Return the overall and per-class figures as plain JSON values."""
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
            f"mean foreground IoU {self.iou:.3f} over {len(self.actual):,} images, "
            f"pixel accuracy {self.accuracy:.2%}, loss {self.loss:.4f}",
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


@dataclass(frozen=True, repr=False, eq=False)
class ImageEvaluation(RegressionEvaluation):
    """The results of a network that makes an image of each image, such as a denoiser.

    Attributes:
        peak: The white of 8-bit or 16-bit targets, 1 for fractions, and otherwise their range.
        image_mse: Each image's mean squared error.
        input_psnr: The PSNR that the images had before the network, if that is known.
    """

    peak: float
    image_mse: np.ndarray
    input_psnr: float | None = None

    def decibels(self, mse: np.ndarray) -> np.ndarray:
        """Return the PSNR of mean squared errors. That of no error at all is 140."""
        psnr: np.ndarray = -10 * np.log10(np.maximum(mse / self.peak**2, 1e-14))
        return psnr

    @property
    def image_psnr(self) -> np.ndarray:
        """Each image's peak signal-to-noise ratio, in decibels."""
        return self.decibels(self.image_mse)

    @property
    def psnr(self) -> float:
        """The mean over the images of `image_psnr`."""
        return float(self.image_psnr.mean())

    def to_dict(self) -> dict[str, Any]:
        """Return the overall figures as plain JSON values."""
        names = ("samples", "loss", "rmse", "mae", "r2", "psnr", "input_psnr", "peak")
        return {name: getattr(self, name) for name in names}

    def _table(self) -> Table:
        names = ["samples", "loss", "rmse", "mae", "r2"]
        row = [f"{self.samples:,}", *(f"{getattr(self, name):.6g}" for name in names[1:])]
        before = "" if self.input_psnr is None else f", from {self.input_psnr:.2f} dB in the input"
        return Table(names, [row], f"PSNR {self.psnr:.2f} dB{before}, for a peak of {self.peak:g}")


Result = Evaluation | TagEvaluation | MaskEvaluation | RegressionEvaluation
