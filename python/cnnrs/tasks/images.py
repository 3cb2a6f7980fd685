"""An image of its own size for each image."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Self

import numpy as np

from cnnrs._arrays import WHITES
from cnnrs.evaluation import ImageEvaluation
from cnnrs.tasks.task import PixelTask
from cnnrs.tasks.values import Values, r_squared

if TYPE_CHECKING:
    from cnnrs.data.pairs import Pairs


class Images(PixelTask, Values):
    """The values of a network that keeps its images' size, such as a denoiser."""

    metrics = ("psnr",)

    def encode_pairs(self, pairs: Pairs, channels: int) -> tuple[list[np.ndarray], Self]:
        targets, task = super().encode_pairs(pairs, channels)
        own, given = (
            WHITES.get(np.dtype(one["dtype"])) for one in (task.coding or {}, pairs.coding)
        )
        if own and given and own != given:
            dtype = np.min_scalar_type(own)
            targets = [np.rint(one * np.float32(own / given)).astype(dtype) for one in targets]
        return targets, task

    def partial_sums(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return, for each channel: pixels, sums of errors and of targets, and their range."""
        # With channels before pixels, the sums run along memory.
        actual, predicted = (
            np.moveaxis(side, 3, 1).astype(np.float64, order="C").reshape(*side.shape[::3], -1)
            for side in (targets, self.in_own_units(outputs))
        )
        errors, low, high = np.abs(predicted - actual), actual.min(axis=2), actual.max(axis=2)
        # About the training mean, so that a large offset does not swamp the variance.
        actual -= self.scaling[0][:, None]
        sums = [
            total
            for side in (errors, actual)
            for total in (np.einsum("ncp,ncp->nc", side, side), side.sum(axis=2))
        ]
        return np.stack([np.full_like(low, errors.shape[2]), *sums, low, high], axis=1)

    def result(self, partials: np.ndarray, owners: np.ndarray, dtype: np.dtype) -> ImageEvaluation:
        by_image = self.by_image(partials[:, :5], owners)
        _, squares, errors, target_squares, mean = by_image.sum(axis=0) / by_image[:, 0].sum(axis=0)
        low, high, variance = partials[:, 5].min(0), partials[:, 6].max(0), target_squares - mean**2
        r2 = r_squared(squares, np.where(low < high, variance, 0))
        are_fractions = low.min() >= 0 and high.max() <= 1
        peak = WHITES.get(dtype) or (1 if are_fractions else high.max() - low.min() or 1)
        rmse, mae = math.sqrt(squares.mean()), float(errors.mean())
        image_mse = by_image[:, 1].sum(axis=1) / by_image[:, 0].sum(axis=1)
        return ImageEvaluation(len(by_image), math.nan, rmse, mae, r2, float(peak), image_mse)
