"""The choice of validation samples, which must not be copies of training samples."""

from __future__ import annotations

import warnings
import zlib

import numpy as np

from cnnrs.data import Dataset
from cnnrs.data.duplicates import (
    copied_from,
    first_occurrences,
    first_positions,
    warn_of_two_labels,
)
from cnnrs.data.splitting import split_rows

FEW_SAMPLES = 500
_MOST_HELD_OUT = 5000
_LEAST_IMAGES, _MOST_HELD_OUT_PIXELS = 8, 5_000_000


def sides(
    data: Dataset, validation: Dataset | float | None, classes: int, seed: int
) -> tuple[Dataset, Dataset | None]:
    """Return the samples to train and to validate on. `classes` is 0 for measurements."""
    first, labels = first_occurrences(data), np.asarray(data.labels)
    is_copy = first != np.arange(len(data))
    if classes and is_copy.any():
        warn_of_two_labels(first, labels, data.paths)
    if isinstance(validation, Dataset):
        _warn_of_copies(data, validation)
        return data, validation
    distinct, copies = np.flatnonzero(~is_copy), np.flatnonzero(is_copy)
    share = _share_to_hold_out(len(distinct), classes) if validation is None else validation
    if not share:
        return data, None
    split = split_rows(len(distinct), labels[distinct] if classes else None, share, None, seed)
    training, held_out = (
        data[np.r_[distinct[side], copies[np.isin(first[copies], distinct[side])]]]
        for side in split
    )
    return training, held_out


def image_sides(
    data: Dataset, validation: Dataset | float | None, seed: int
) -> tuple[Dataset, Dataset | None]:
    """The same for images with masks or targets, which are held out whole."""
    if isinstance(validation, Dataset):
        _warn_of_copies(data, validation)
        return data, validation
    first = first_positions((image.shape, zlib.crc32(image.tobytes())) for image in data.images)
    if validation is None and (distinct := len(set(first))) >= _LEAST_IMAGES:
        pixels = sum(image[..., 0].size for image in data.images)
        validation = max(min(0.1, _MOST_HELD_OUT_PIXELS / pixels), 1 / distinct)
    if not validation:
        return data, None
    has_copies = (first != np.arange(len(data))).any()
    return data.split(validation, groups=first if has_copies else None, seed=seed)


def _warn_of_copies(data: Dataset, validation: Dataset) -> None:
    if count := copied_from(data, validation).sum():
        warnings.warn(
            f"{count:,} of the {len(validation):,} validation samples are copies of training "
            "samples, so the figures on them flatter the model",
            stacklevel=4,
        )


def _share_to_hold_out(samples: int, classes: int) -> float:
    if samples < max(20, 5 * classes):
        return 0
    return 0.2 if samples < FEW_SAMPLES else min(0.1, _MOST_HELD_OUT / samples)
