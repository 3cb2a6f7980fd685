"""Reads users' images, in any form, as one stack that fits a model's input layer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from cnnrs._arrays import ENGINE_TYPES, shaped
from cnnrs._model.preparation import preparation_of
from cnnrs._model.snapshot import Snapshot
from cnnrs.data import Dataset, is_image_source
from cnnrs.data.depth import check_depth
from cnnrs.data.images import read_all
from cnnrs.data.sources import listed_images

Stack = tuple[np.ndarray, np.ndarray | None]
"""An (N, height, width, channels) array, and the rows of it to use."""


def read_images(
    snapshot: Snapshot, data: Any, style: str | None = None, check: bool = False
) -> Stack:
    """Read a Dataset, an array, image paths or PIL images against the input layer.

    `check` does the part of the scale check that needs the files.
    """
    structure = snapshot.structure
    # For one image, the general path would take a good part of the call's time.
    if (
        type(data) is np.ndarray
        and data.shape in structure.lone_shapes
        and data.dtype in ENGINE_TYPES
        and data.flags.aligned
        and style is None
    ):
        return (data if data.ndim == 4 else data.reshape(structure.batch_of_one)), None
    if isinstance(data, Dataset) and data.pairs is not None:
        data = data.paths or data.pairs.images
    if isinstance(data, Dataset):
        if data.preparation is not None:
            data, style = data.prepared_as(preparation_of(snapshot, style)), None
        _refuse_style(style)
        array, rows = data.stored()
        rows = None if rows is None else np.ascontiguousarray(rows).view(np.uintp)
        if check and data.preparation and (files := data._select(data._all.paths)) is not None:
            check_depth(files, (array, rows), data.preparation, snapshot.value_range)
        return shaped(array, structure.input, any_size=structure.takes_any_size), rows
    if is_image_source(data := unpacked(data)):
        sources, preparation = listed_images(data), preparation_of(snapshot, style)
        images = read_all(sources, preparation).images, None
        if check:
            check_depth(sources, images, preparation, snapshot.value_range)
        return images
    _refuse_style(style)
    return shaped(data, structure.input, lone=True, any_size=structure.takes_any_size), None


def unpacked(data: Any) -> Any:
    """Make a list of a generator, such as `Path.glob`'s, or of an array or column of paths."""
    kind = getattr(getattr(data, "dtype", None), "kind", None)
    is_column = kind in ("U", "O", "T") and data.ndim == 1
    return list(data) if is_column or isinstance(data, Iterator) else data


def _refuse_style(style: str | None) -> None:
    if style is not None:
        raise ValueError(f"prepare={style!r} is for image files and PIL images, not for arrays")


def image_count(images: Stack) -> int:
    """Return how many images there are."""
    array, rows = images
    return len(array if rows is None else rows)


def sliced(images: Stack, span: slice) -> Stack:
    """Return a run of the images, without copying them."""
    array, rows = images
    return (array[span], None) if rows is None else (array, rows[span])
