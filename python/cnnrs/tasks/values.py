"""Numbers or an image for each sample."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cnnrs._arrays import Shape, shaped, without_ones
from cnnrs.evaluation import RegressionEvaluation, Result
from cnnrs.tasks.task import Chunks, Task

if TYPE_CHECKING:
    from cnnrs.data.pairs import Pairs


def r_squared(mse: np.ndarray, variance: np.ndarray) -> float:
    """Return the mean R² of the outputs. A constant target scores 1 if it is matched, or else 0."""
    varies = variance > 0
    return float(np.where(varies, 1 - mse / np.where(varies, variance, 1), mse == 0).mean())


class Values(Task):
    """Its targets are (N, height, width, channels), in the user's units."""

    name, doing = "values", "regresses"

    def encode(self, labels: Any, samples: int, output: Shape) -> tuple[np.ndarray, Self]:
        targets, given = shaped(labels, output, "targets", lone=samples == 1), np.shape(labels)[1:]
        is_first = self.target_shape is None and math.prod(given) == math.prod(output)
        return targets, replace(self, target_shape=given) if is_first else self

    def encode_pairs(self, pairs: Pairs, channels: int) -> tuple[list[np.ndarray], Self]:
        from cnnrs.data.whole import with_channels

        if pairs.targets is None:
            return super().encode_pairs(pairs, channels)
        try:
            targets = [with_channels(target, channels) for target in pairs.targets]
        except ValueError as error:
            raise ValueError(f"each target {error}, which the network gives") from None
        targets = [shaped(target[None], target.shape, "targets")[0] for target in targets]
        coding = pairs.coding | {"channels": channels}
        return targets, self if self.coding else replace(self, coding=coding)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return self.arranged(self.in_own_units(outputs))

    def in_own_units(self, outputs: np.ndarray) -> np.ndarray:
        """Return the outputs in the targets' units."""
        mean, std = self.scaling
        values: np.ndarray = outputs * std + mean
        return values

    def arranged(self, values: np.ndarray) -> np.ndarray:
        """Give a stack of values the axes that the targets had."""
        shape, sides = self.target_shape, values.shape[1:]
        # In any other shape, `predicted - targets` would broadcast without a word.
        if shape is not None and without_ones(shape) in (without_ones(sides), (math.prod(sides),)):
            return values.reshape(len(values), *shape)
        # Otherwise signals lose their height, and then single values their axis.
        axes = 0 if shape is None else 1 + len(shape)
        is_signal = axes < values.ndim == 4 and values.shape[1] == 1 and not self.coding
        values = values[:, 0] if is_signal else values
        return values[..., 0] if axes < values.ndim and values.shape[-1] == 1 else values

    def evaluate(self, chunks: Chunks) -> Result:
        pairs = ((targets, self.decode(outputs)) for targets, outputs in chunks)
        targets, predicted = map(np.concatenate, zip(*pairs, strict=True))
        actual = targets.reshape(-1, targets.shape[-1])
        errors = np.subtract(predicted.reshape(actual.shape), actual, dtype=float)
        mse = np.square(errors).mean(axis=0)
        r2 = r_squared(mse, actual.var(axis=0, dtype=float))
        rmse, mae = math.sqrt(mse.mean()), float(np.abs(errors).mean())
        return RegressionEvaluation(len(targets), math.nan, rmse, mae, r2)

    def in_network_units(self, targets: np.ndarray) -> np.ndarray:
        mean, std = self.scaling
        scaled: np.ndarray = (targets.astype(np.float32) - mean) / std
        return scaled
