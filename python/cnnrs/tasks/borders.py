"""Masks whose objects have borders, so that those that touch can be told apart."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from cnnrs._arrays import Shape
from cnnrs.tasks.masks import Masks

# The pixels of an object that count as its border: beside the background, and beside another.
_AT_BACKGROUND, _AT_OBJECT = 1, 2


class BorderedMasks(Masks):
    """Its outputs are the classes, and then the borders of each class but the background."""

    def encode(self, labels: Any, samples: int, output: Shape) -> tuple[np.ndarray, Self]:
        masks, task = super().encode(labels, samples, output)
        numbers = masks[..., 0].astype(np.int32)
        return np.array([self.target(mask, None) for mask in numbers])[..., None], task

    def target(self, mask: np.ndarray, instances: np.ndarray | None) -> np.ndarray:
        objects = mask.clip(min=0) if instances is None else instances
        others = np.where(objects > 0, objects, np.iinfo(objects.dtype).max)
        is_border = _spread(mask == 0, np.maximum, _AT_BACKGROUND)
        is_border |= _spread(objects, np.maximum, _AT_OBJECT) > objects
        is_border |= _spread(others, np.minimum, _AT_OBJECT) < objects
        is_border &= mask > 0
        kind = np.min_scalar_type(-2 * self.count)
        target: np.ndarray = mask.astype(kind) + is_border * kind.type(self.count - 1)
        return target

    def classes_of(self, targets: np.ndarray) -> np.ndarray:
        return np.where(targets < self.count, targets, targets - (self.count - 1))

    def for_outputs(self, weights: list[float]) -> list[float]:
        return weights + weights[1:]

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        probabilities = outputs[..., : self.count].copy()
        probabilities[..., 1:] += outputs[..., self.count :]
        return probabilities

    def seeds(self, outputs: np.ndarray) -> np.ndarray:
        seeds: np.ndarray = (255 * outputs[..., 1 : self.count].sum(axis=-1)).astype(np.uint8)
        return seeds


def _spread(values: np.ndarray, pick: Callable[..., Any], reach: int) -> np.ndarray:
    """Return the largest or the least of the values within a square round each."""
    values = values.copy()
    for lines in reach * [values, values.T]:
        before = lines.copy(order="K")
        pick(lines[1:], before[:-1], out=lines[1:])
        pick(lines[:-1], before[1:], out=lines[:-1])
    return values
