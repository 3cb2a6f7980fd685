"""Gives the arrays in a data file the shape that `size` and `channels` ask for."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cnnrs.data.options import height_and_width


def reshaped(pixels: np.ndarray, size: Any, channels: int | None) -> np.ndarray:
    """Give flat rows the size and channels asked for. Arrays are never resized."""
    if size is None:
        is_square = pixels.ndim == 4 and pixels.shape[2] == pixels.shape[3] > 4
        if is_square and pixels.shape[1] <= 4 and channels != pixels.shape[3]:
            raise ValueError(
                f"its shape {pixels.shape} looks like (N, C, H, W). Pass channels_first=True, or "
                f"channels={pixels.shape[3]} if the channels do come last"
            )
        if pixels.ndim == 3 and channels == pixels.shape[2] > 1:
            return pixels[:, None]
        if channels not in (None, pixels.shape[3] if pixels.ndim == 4 else 1):
            raise ValueError(f"its shape is {pixels.shape}, so channels={channels} needs a size")
        return pixels
    height, width = height_and_width(size)
    shape = (height, width, channels or max(1, math.prod(pixels.shape[1:]) // (height * width)))
    sides = [side for side in pixels.shape[1:] if side != 1]
    if sides not in ([side for side in shape if side != 1], [math.prod(shape)]):
        raise ValueError(
            f"a sample's shape is {pixels.shape[1:]}, which is not {shape}. Only image files are "
            "resized. If a column holds labels, pass label_index"
        )
    return pixels.reshape(-1, *shape)


def as_planes(rows: np.ndarray, size: Any, channels: int | None) -> np.ndarray:
    """Return flat rows that hold one channel after another as (N, C, H, W)."""
    count, height, width, channels = reshaped(rows, size, channels).shape
    return rows.reshape(count, channels, height, width)
