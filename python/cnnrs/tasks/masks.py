"""One class for each pixel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cnnrs._arrays import Shape, shaped
from cnnrs.evaluation import MaskEvaluation
from cnnrs.tasks.task import PixelTask

if TYPE_CHECKING:
    from cnnrs.data.pairs import Pairs

_FEW_CLASSES = 8


class Masks(PixelTask):
    """Its labels are `mask_values`, and its targets their positions. Both may be negative, where a
    pixel is not labelled.
    """

    name, doing, metrics, outside = "masks", "segments", ("accuracy", "iou"), -1

    def encode(self, labels: Any, samples: int, output: Shape) -> tuple[np.ndarray, Self]:
        masks = shaped(labels, (*output[:2], 1), "masks", lone=samples == 1)
        if self.coding and self.mask_values.tolist() != [*range(self.count)]:
            return self._encode_values(masks), self
        if masks.size and not (largest := masks.max()) < self.count:
            raise ValueError(
                f"the masks hold {largest}, but the network's classes run from 0 to "
                f"{self.count - 1}. Give class numbers, and -1 for pixels that are not labelled"
            )
        return masks, self

    def _encode_values(self, masks: np.ndarray) -> np.ndarray:
        """Return the positions of values that are not class numbers, such as 0 and 255."""
        values = self.mask_values.tolist()
        if len(values) == 2 and values[0] == 0:
            # As in files, 1 is the foreground however that was coded.
            masks = np.where(masks == 1, self.mask_values[1], masks)
        is_known = np.isin(masks, values)
        if (unknown := masks[~(is_known | (masks < 0))]).size:
            raise ValueError(
                f"the masks hold {unknown[0]}, but the model's masks have the values {values}. "
                "Give those, and -1 for pixels that are not labelled"
            )
        return np.where(is_known, self.positions(masks), np.int16(-1))

    def encode_pairs(self, pairs: Pairs, channels: int) -> tuple[list[np.ndarray], Self]:
        if pairs.masks is None:
            return super().encode_pairs(pairs, channels)
        pairs = pairs.matched(self.coding, self.count)
        assert pairs.masks is not None
        instances: Sequence[np.ndarray | None] = [None] * len(pairs)
        instances = pairs.instances or instances
        targets = [self.target(*one)[..., None] for one in zip(pairs.masks, instances, strict=True)]
        if self.coding is not None:
            return targets, self
        labels = self.labels or pairs.coding["classes"]
        return targets, replace(self, labels=labels, coding=pairs.coding)

    def target(self, mask: np.ndarray, instances: np.ndarray | None) -> np.ndarray:
        """Return the output that each pixel of one mask should have."""
        return mask

    def classes_of(self, targets: np.ndarray) -> np.ndarray:
        """Return the class of each output's number."""
        return targets

    def predicted_classes(self, outputs: np.ndarray) -> np.ndarray:
        """Return each pixel's position in `classes`."""
        probabilities, kind = self.probabilities(outputs), np.min_scalar_type(self.count - 1)
        if self.count == 2:
            # Many times faster than argmax.
            return np.asarray(probabilities[..., 1] > probabilities[..., 0], kind)
        return np.asarray(probabilities.argmax(axis=-1), kind)

    @cached_property
    def mask_values(self) -> np.ndarray:
        """Each class's number in the training masks, or for colours its position."""
        values = (self.coding or {}).get("classes")
        if not values or not all(isinstance(value, int) for value in values):
            values = range(self.count)
        return np.array(values, np.result_type(*map(np.min_scalar_type, values)))

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        predicted_classes = self.predicted_classes(outputs)
        return predicted_classes if self.coding is None else self.mask_values[predicted_classes]

    def positions(self, mask: np.ndarray) -> np.ndarray:
        """Return the position in `classes` of each value that `decode` gave."""
        positions = np.zeros(mask.shape, np.min_scalar_type(self.count - 1))
        for position, value in enumerate(self.mask_values[1:], 1):
            positions[mask == value] = position
        return positions

    def partial_sums(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return each class's pixels that were found, those that it has, and those it was given."""
        counts = []
        for mask, guess in zip(
            self.classes_of(targets[..., 0]), self.predicted_classes(outputs), strict=True
        ):
            actual, predicted = mask[labelled := mask >= 0], guess[labelled]
            counts.append([*map(self._counts, (actual[actual == predicted], actual, predicted))])
        return np.array(counts)

    def result(self, partials: np.ndarray, owners: np.ndarray, dtype: np.dtype) -> MaskEvaluation:
        counts = np.moveaxis(self.by_image(partials, owners), 1, 0)
        return MaskEvaluation(math.nan, list(self.classes), *counts)

    def _counts(self, numbers: np.ndarray) -> np.ndarray:
        if self.count <= _FEW_CLASSES:
            return np.array([np.count_nonzero(numbers == one) for one in range(self.count)])
        return np.bincount(numbers.astype(np.intp), minlength=self.count)

    def class_counts(self, targets: Any) -> np.ndarray:
        each = (self._counts(self.classes_of(mask[mask >= 0])) for mask in targets)
        return sum(each, np.zeros(self.count, np.int64))

    def for_function(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return targets[..., 0].astype(np.int64)

    def seeds(self, outputs: np.ndarray) -> np.ndarray:
        """Return how surely each pixel lies inside an object, away from its border, to 255."""
        return np.full(outputs.shape[:-1], 255, np.uint8)
