"""What a file of bare rows does not say: the samples' shape, and where the labels are."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from cnnrs._arrays import Shape
from cnnrs.data import Dataset

_LEAST_SIDE = 6
_VALUES_TO_LOOK_AT = 1 << 19


def _some(data: Dataset) -> np.ndarray:
    values = len(data) * data.stored()[0][0].size
    return data[:: max(1, min(values // _VALUES_TO_LOOK_AT, len(data) // 8))].images


def _image_width(rows: np.ndarray) -> int | None:
    """Find the distance at which values are alike again, as a pixel and the one below it are."""
    length = rows.shape[1]
    rows = (rows - rows.mean(axis=0)).astype(np.float32)

    def unlikeness(distance: int) -> float:
        return float(np.square(rows[:, distance:] - rows[:, :-distance]).mean())

    sides = range(_LEAST_SIDE, length // _LEAST_SIDE + 1)
    dips = {}
    for width in (side for side in sides if length % side == 0):
        # Three either way, so that colour is compared with the same colour.
        if (at := unlikeness(width)) < 0.9 * min(unlikeness(width - 3), unlikeness(width + 3)):
            dips[width] = at
    return min(dips, key=dips.__getitem__, default=None)


def _shows_seams(rows: np.ndarray, shape: Shape) -> bool:
    """Tell an image from a signal that repeats: its lines end in a jump, or in a blank margin."""
    _, width, channels = shape
    pixels = (rows - rows.mean(axis=0)).reshape(len(rows), -1, channels)
    steps = np.square(np.diff(pixels, axis=1)).mean(axis=(0, 2))
    by_column = steps[: len(steps) // width * width].reshape(-1, width).mean(axis=0)
    middle = by_column[width // 3 : width - width // 3]
    return not 0.75 * middle.min() <= by_column[-1] <= 1.3 * middle.max()


def sample_shape(data: Dataset) -> Shape:
    """Infer the shape of one sample, as `choose` does.

    Flat rows are images if their values show the lines of an image, or if they are bytes that
    fill a square. Otherwise they are signals. Samples of (length, channels) are signals if their
    channels were declared, or if there are at most 16 and the length is at least six times that.

    Args:
        data: The samples.

    Returns:
        The height, width and channels. A signal has a height of 1.

    Examples:
        >>> from cnnrs import Dataset, auto, datasets
        >>> digits, _ = datasets.mnist_sample()
        >>> auto.sample_shape(Dataset(digits.images.reshape(-1, 784)))
        (28, 28, 1)
    """
    images = data.stored()[0]
    if images.ndim == 4:
        return images.shape[1:]
    if images.ndim == 3:
        _, height, width = images.shape
        is_signal = data._all.notes.get("has_channels") or (width <= 16 and height >= 6 * width)
        return (1, height, width) if is_signal else (height, width, 1)
    length = images.shape[1]
    if width := _image_width(some := _some(data)):
        height = length // width
        is_colour = width % 3 == 0 and width >= 2.25 * height
        shape = (height, width // 3, 3) if is_colour else (height, width, 1)
        if images.dtype == np.uint8 or _shows_seams(some, shape):
            return shape
    for channels in (1, 3):
        side = math.isqrt(length // channels)
        if side * side * channels == length and images.dtype == np.uint8:
            return side, side, channels
    return 1, length, 1


def check_no_row_numbers(data: Dataset) -> None:
    """Refuse a column of row numbers or ids. In a sorted file, a network would learn from that."""
    rows = data.stored()[0]
    if rows.ndim != 2 or len(rows) < 10:
        return
    for end, at in (("first", 0), ("last", -1)):
        column = rows[:, at].astype(float)
        if (np.diff(column) >= 1).all() and not (column % 1).any():
            raise ValueError(
                f"the {end} column of values counts the rows. Remove it, or call it id in a header"
            )


def _looks_like_labels(column: np.ndarray, neighbour: np.ndarray) -> bool:
    values, counts = np.unique(column, return_counts=True)
    if (values % 1).any() or len(values) > len(column) / 2 or counts.max() > 0.97 * len(column):
        return False
    # A pixel is much like the next one.
    return bool(np.ptp(neighbour) == 0 or abs(np.corrcoef(column, neighbour)[0, 1]) < 0.6)


def label_column(rows: np.ndarray) -> Literal["first", "last"] | None:
    """Find the column of class numbers in a table that has no header.

    Such a column holds whole numbers that repeat, and is not correlated with its neighbour.

    Args:
        rows: An array with one sample a row.

    Returns:
        "first" or "last" if exactly one of those two columns looks like labels, or else None.
    """
    if rows.ndim != 2 or rows.shape[1] < 3:
        return None
    first = _looks_like_labels(rows[:, 0], rows[:, 1])
    last = _looks_like_labels(rows[:, -1], rows[:, -2])
    return None if first == last else "first" if first else "last"
