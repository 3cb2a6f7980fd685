"""Labelled samples in the engine's form, and a model's results on them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnrs._checks import wrong_type
from cnnrs._snapshot import Images, Snapshot, image_count, predicted_numbers, probabilities
from cnnrs.data import Dataset
from cnnrs.evaluation import Evaluation, RegressionEvaluation

_OUTPUTS_AT_A_TIME = 1 << 20


@dataclass(frozen=True)
class Labelled:
    """Images with their class numbers or targets."""

    images: Images
    answers: np.ndarray
    entry: int = 0
    """The layer whose outputs the images are."""

    @classmethod
    def read(cls, snapshot: Snapshot, data: Any, check_scale: bool, labels: Any = None) -> Labelled:
        """Read a Dataset with its own labels, or any images with `labels`."""
        images = snapshot.images(data, check=check_scale)
        if check_scale:
            snapshot.native.check_scale(images)
        labels = data.labels if labels is None and isinstance(data, Dataset) else labels
        return cls(images, snapshot.answers(labels, image_count(images))[0])

    def __len__(self) -> int:
        return image_count(self.images)

    def subset(self, rows: np.ndarray) -> Labelled:
        """Return some of the samples, without copying their images."""
        array, own = self.images
        chosen = rows.astype(np.uintp) if own is None else own[rows]
        return Labelled((array, chosen), self.answers[rows], self.entry)

    def features(self, snapshot: Snapshot, layer: int) -> Labelled:
        """Return the same samples as they leave a layer."""
        outputs = snapshot.native.forward(self.images, layer, False)
        shaped = outputs.reshape(-1, *snapshot.structure.sides(layer))
        return Labelled((shaped, None), self.answers, layer)

    def outputs_and_loss(self, snapshot: Snapshot) -> tuple[np.ndarray, float]:
        """Return a model's outputs for the samples, and its mean loss."""
        outputs, losses = snapshot.native.judge(self.images, self.answers, self.entry)
        return outputs, float(losses.mean(dtype=float))


def require_dataset(name: str, data: Any) -> None:
    """Refuse data that cannot hold labels."""
    if not isinstance(data, Dataset):
        raise wrong_type(name, "a Dataset(images, labels) or a Dataset.load(path)", data)


def answers_for(snapshot: Snapshot, images: Images, check_scale: bool) -> np.ndarray:
    """Return labels or values. A classifier's outputs are held only a piece at a time."""
    native, structure, (array, rows) = snapshot.native, snapshot.structure, images
    count = len(array if rows is None else rows)
    if count * (structure.class_count or 0) <= _OUTPUTS_AT_A_TIME:
        return snapshot.decode(native.forward(images, structure.last, check_scale))
    return np.concatenate([*map(snapshot.decode, output_pieces(snapshot, images, check_scale))])


def output_pieces(snapshot: Snapshot, images: Images, check_scale: bool) -> Iterator[np.ndarray]:
    """Yield a classifier's outputs, for as many samples at a time as take little memory."""
    native, structure, (array, rows) = snapshot.native, snapshot.structure, images
    if check_scale:
        native.check_scale(images)
    step = max(1, _OUTPUTS_AT_A_TIME // (structure.class_count or 1))
    for start in range(0, image_count(images), step):
        span = slice(start, start + step)
        piece = (array[span], None) if rows is None else (array, rows[span])
        try:
            yield native.forward(piece, structure.last, False)
        except ValueError as error:
            place = f"counting from sample {start}, " if start else ""
            raise type(error)(f"{place}{error}") from None


def judge(snapshot: Snapshot, data: Labelled) -> Evaluation | RegressionEvaluation:
    """Return a classifier's or a regressor's figures."""
    if (classes := snapshot.structure.class_count) is None:
        outputs, loss = data.outputs_and_loss(snapshot)
        return RegressionEvaluation.of(loss, data.answers, snapshot.decode(outputs))
    # With thousands of classes, all the outputs at once would take more room than the images.
    step = max(1, _OUTPUTS_AT_A_TIME // classes)
    loss, predicted, confidence = 0.0, [], []
    for start in range(0, len(data), step):
        piece = data.subset(np.arange(start, min(start + step, len(data))))
        outputs, mean = piece.outputs_and_loss(snapshot)
        loss += mean * (len(piece) / len(data))
        predicted.append(predicted_numbers(outputs))
        confidence.append(probabilities(outputs).max(axis=1))
    actual = data.answers.astype(np.intp)
    return Evaluation(
        loss, list(snapshot.classes), actual, np.concatenate(predicted), np.concatenate(confidence)
    )
