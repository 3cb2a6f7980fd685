"""Chooses the samples that a plot shows, and names them."""

from __future__ import annotations

from pathlib import PurePath
from typing import Any

import numpy as np

from cnnrs._arrays import shaped
from cnnrs._checks import count as checked
from cnnrs.cnn import CNN
from cnnrs.data import Dataset, is_image_source
from cnnrs.data.labels import class_numbers
from cnnrs.data.tags import rarest_tags
from cnnrs.data.whole import with_channels

_LARGEST_CORNER = 256


def as_seen(cnn: CNN, data: Any, count: int) -> np.ndarray:
    """Return the first samples as the network takes them, before normalisation."""
    count = checked("count", count, 1)
    if isinstance(data, Dataset) and data.pairs:
        corner = data.pairs.images[0][:_LARGEST_CORNER, :_LARGEST_CORNER]
        return with_channels(corner, cnn.input_shape[2])[None]
    if isinstance(data, Dataset):
        first = data[:count]
        data = (first.prepared_as(cnn.preparation) if first.preparation else first).images
    elif is_image_source(data):
        data = cnn.prepare(data)
    return shaped(data, cnn.input_shape, lone=True)[:count]


def source(data: Dataset, row: int) -> PurePath:
    """Return a sample's file, or its row in the data as loaded, counted from 1."""
    if paths := data[row].paths:
        return paths[0]
    rows = data.stored()[1]
    return PurePath(f"row {(row if rows is None else rows[row]) + 1}")


def varied_rows(data: Dataset, count: int) -> np.ndarray:
    """Return rows that take the classes or tags in turn."""
    if (found := class_numbers(rarest_tags(data._tags[1]) if data._tags else data.labels)) is None:
        return np.arange(min(count, len(data)))
    by_class = np.argsort(found[1], kind="stable")
    ordered = found[1][by_class]
    turn = np.arange(len(data)) - np.searchsorted(ordered, ordered)
    return by_class[np.sort(np.argsort(turn, kind="stable")[:count])]
