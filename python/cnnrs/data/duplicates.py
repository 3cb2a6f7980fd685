"""Finds the samples that are exact duplicates of others."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnrs._text import printable, shortened
from cnnrs.data.memory import pieces

if TYPE_CHECKING:
    from cnnrs.data.dataset import Dataset


def first_positions(items: Iterable[Hashable]) -> np.ndarray:
    """Return, for each item, the position of the first that equals it."""
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(item, at) for at, item in enumerate(items)])


def first_occurrences(data: Dataset) -> np.ndarray:
    """Return, for each sample, the row of the first with the same values."""
    return first_positions(_fingerprints(data))


def copied_from(training: Dataset, data: Dataset) -> np.ndarray:
    """Mark the samples of `data` that are also in `training`."""
    dtype = np.result_type(training.stored()[0], data.stored()[0])
    # The network cannot tell apart what is equal in float32.
    dtype = np.dtype(np.float32) if dtype.kind == "f" else dtype
    known = set(_fingerprints(training, dtype))
    return np.array([fingerprint in known for fingerprint in _fingerprints(data, dtype)])


def warn_of_two_labels(first: np.ndarray, labels: np.ndarray, paths: Any) -> None:
    """Warn of samples whose class is not that of their original, which `first` gives."""
    if (first == np.arange(len(first))).all():
        return
    differ = np.flatnonzero((labels != labels[first]).reshape(len(labels), -1).any(axis=1))
    if differ.size == 0:
        return

    def shown(row: int) -> str:
        [label] = labels[row : row + 1].tolist()
        return f"{f'sample {row + 1}' if paths is None else paths[row]} is {label!r}"

    lines = shortened(
        [printable(f"{shown(first[row])}, but {shown(row)}") for row in differ.tolist()], 5
    )
    warnings.warn("\n  ".join(["the same sample has two labels:", *lines]), stacklevel=1)


def _fingerprints(data: Dataset, dtype: np.dtype | None = None) -> Iterator[int]:
    # Python hashes bytes to 64 bits with SipHash, so two samples all but never collide.
    if data.pairs:
        yield from map(_image_fingerprint, data.pairs.images)
        return
    for _, piece in pieces(*data.stored()):
        rows = np.ascontiguousarray(piece, dtype).reshape(len(piece), -1)
        yield from map(hash, map(np.ndarray.tobytes, rows))


def _image_fingerprint(image: np.ndarray) -> int:
    # A grey image has three equal channels if another in its data set is in colour.
    first = image[..., 0]
    is_grey = all(np.array_equal(image[..., at], first) for at in range(1, image.shape[2]))
    return hash((first.shape, (first if is_grey else image).tobytes()))
