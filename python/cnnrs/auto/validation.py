"""The choice of validation samples, which must not be copies of training samples."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np

from cnnrs.data import Dataset
from cnnrs.data.duplicates import (
    copied_from,
    first_occurrences,
    warn_of_two_labels,
)
from cnnrs.data.splitting import split_rows

FEW_SAMPLES = 500
_MOST_HELD_OUT = 5000
_LEAST_IMAGES, _MOST_HELD_OUT_PIXELS = 8, 5_000_000


@dataclass(frozen=True)
class Split:
    """Data that is divided for training and validation.

    Attributes:
        data, asked, seed: What was divided, and the arguments `validation` and `seed` of `choose`.
        training, validation: The result.
    """

    data: Dataset
    asked: Dataset | float | None
    seed: int
    training: Dataset
    validation: Dataset | None

    @classmethod
    def of(cls, data: Dataset, asked: Dataset | float | None, classes: int, seed: int) -> Split:
        """Divide the data, unless other data is given. `classes` is 0 for regression and pairs."""
        first = first_occurrences(data)
        if classes:
            warn_of_two_labels(first, np.asarray(data.labels), data.paths)
        if isinstance(asked, Dataset):
            return cls(data, asked, seed, data, _checked(asked, data))
        if data.pairs is not None:
            return cls(data, asked, seed, *_whole_images(data, first, asked, seed))
        return cls(data, asked, seed, *_samples(data, first, asked, classes, seed))


def default_fraction(samples: int, classes: int) -> float:
    """Return the fraction of the samples to hold out."""
    if samples < max(20, 5 * classes):
        return 0
    return 0.2 if samples < FEW_SAMPLES else min(0.1, _MOST_HELD_OUT / samples)


def _samples(
    data: Dataset, first: np.ndarray, fraction: float | None, classes: int, seed: int
) -> tuple[Dataset, Dataset | None]:
    """Split the distinct samples, and put each duplicate on the side of its first occurrence."""
    is_copy = first != np.arange(len(data))
    distinct, copies = np.flatnonzero(~is_copy), np.flatnonzero(is_copy)
    if not (fraction := default_fraction(len(distinct), classes) if fraction is None else fraction):
        return data, None
    labels = np.asarray(data.labels)[distinct] if classes else None
    training, held_out = (
        data[np.r_[distinct[side], copies[np.isin(first[copies], distinct[side])]]]
        for side in split_rows(len(distinct), labels, fraction, None, seed)
    )
    return training, held_out


def _whole_images(
    data: Dataset, first: np.ndarray, fraction: float | None, seed: int
) -> tuple[Dataset, Dataset | None]:
    """The same for images with masks or targets, of which fewer are held out if they are large."""
    distinct = len(set(first))
    if fraction is None and distinct >= _LEAST_IMAGES:
        pixels = sum(image[..., 0].size for image in data.images)
        fraction = max(min(0.1, _MOST_HELD_OUT_PIXELS / pixels), 1 / distinct)
    if not fraction:
        return data, None
    return data.split(fraction, groups=first if distinct < len(data) else None, seed=seed)


def _checked(validation: Dataset, training: Dataset) -> Dataset:
    """Return the user's validation data, read as the training data is, and warn of any leak."""
    if training.preparation is not None:
        validation = validation.prepared_as(training.preparation)
    if count := copied_from(training, validation).sum():
        warnings.warn(
            f"{count:,} of the {len(validation):,} validation samples are copies of training "
            "samples, so the metrics on them are too optimistic",
            stacklevel=5,
        )
    return validation
