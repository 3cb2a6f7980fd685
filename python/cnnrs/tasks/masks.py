"""One class for each pixel."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from cnnrs._arrays import Shape, shaped
from cnnrs.evaluation import MaskEvaluation
from cnnrs.tasks.task import Pieces, Task


class Masks(Task):
    """Its labels and targets are class numbers, negative where a pixel is not labelled."""

    name, doing, figures = "masks", "segments", ("accuracy", "iou")

    def encode(self, labels: Any, samples: int, output: Shape) -> tuple[np.ndarray, Self]:
        masks = shaped(labels, (*output[:2], 1), "masks", lone=samples == 1)
        if masks.size and not (largest := masks.max()) < self.count:
            raise ValueError(
                f"the masks hold {largest}, but the network's classes run from 0 to "
                f"{self.count - 1}. Give class numbers, and -1 for pixels that are not labelled"
            )
        return masks, self

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        masks: np.ndarray = outputs.argmax(axis=-1).astype(np.min_scalar_type(self.count - 1))
        return masks

    def evaluate(self, pieces: Pieces) -> MaskEvaluation:
        counts = []
        for targets, outputs in pieces:
            for mask, guess in zip(targets[..., 0], self.decode(outputs), strict=True):
                actual, predicted = mask[mask >= 0].astype(np.intp), guess[mask >= 0]
                sides = (actual[actual == predicted], actual, predicted)
                counts.append([np.bincount(side, minlength=self.count) for side in sides])
        return MaskEvaluation(math.nan, list(self.classes), *np.moveaxis(np.array(counts), 1, 0))

    def class_counts(self, targets: np.ndarray) -> np.ndarray:
        each = (
            np.bincount(mask[mask >= 0].astype(np.intp), minlength=self.count) for mask in targets
        )
        return sum(each, np.zeros(self.count, np.int64))

    def pad(self, targets: np.ndarray, borders: list[tuple[int, int]]) -> np.ndarray:
        signed = targets.astype(np.result_type(targets, np.int8), copy=False)
        return np.pad(signed, borders, constant_values=-1)

    def for_function(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return targets[..., 0].astype(np.int64)
