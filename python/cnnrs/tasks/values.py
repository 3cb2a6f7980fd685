"""Numbers or an image for each sample."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from cnnrs._arrays import Shape, shaped, without_ones
from cnnrs.evaluation import RegressionEvaluation
from cnnrs.tasks.task import Pieces, Task


class Values(Task):
    """Its targets are (N, height, width, channels), in the user's units."""

    name, doing = "values", "regresses"

    def encode(self, labels: Any, samples: int, output: Shape) -> tuple[np.ndarray, Self]:
        targets, given = shaped(labels, output, "targets", lone=samples == 1), np.shape(labels)[1:]
        is_first = self.target_shape is None and math.prod(given) == math.prod(output)
        return targets, replace(self, target_shape=given) if is_first else self

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        mean, std = self.scaling
        values: np.ndarray = outputs * std + mean
        shape, sides = self.target_shape, values.shape[1:]
        # In any other shape, `predicted - targets` would broadcast without a word.
        if shape is not None and without_ones(shape) in (without_ones(sides), (math.prod(sides),)):
            return values.reshape(len(values), *shape)
        # Otherwise signals lose their height, and then single values their axis.
        axes = 0 if shape is None else 1 + len(shape)
        values = values[:, 0] if axes < values.ndim == 4 and values.shape[1] == 1 else values
        return values[..., 0] if axes < values.ndim and values.shape[-1] == 1 else values

    def evaluate(self, pieces: Pieces) -> RegressionEvaluation:
        pairs = ((targets, self.decode(outputs)) for targets, outputs in pieces)
        return RegressionEvaluation.of(math.nan, *map(np.concatenate, zip(*pairs, strict=True)))

    def in_network_units(self, targets: np.ndarray) -> np.ndarray:
        mean, std = self.scaling
        scaled: np.ndarray = (targets.astype(np.float32) - mean) / std
        return scaled
