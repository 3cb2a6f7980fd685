"""Brings users' images, in any form, to a model's input layer."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from cnnrs._arrays import ENGINE_TYPES, shaped
from cnnrs._model.snapshot import UNSTATED, Snapshot
from cnnrs.data import Dataset, Preparation, is_image_source
from cnnrs.data.depth import check_depth
from cnnrs.data.images import read_all
from cnnrs.data.sources import listed_images

Images = tuple[np.ndarray, np.ndarray | None]
"""An (N, height, width, channels) array, and the rows of it to use."""


def preparation_of(snapshot: Snapshot, style: str | None = None) -> Preparation:
    """Return how image files are read: as in training, or else onto the training's scale."""
    preparation = snapshot.metadata.preparation
    if preparation == UNSTATED and not snapshot.value_range:
        raise _unstated_scale(snapshot)
    if not isinstance(preparation, Preparation):
        preparation = _inferred_preparation(snapshot)
    return preparation if style is None else dataclasses.replace(preparation, style=style)


def _unstated_scale(snapshot: Snapshot) -> ValueError:
    sides = ", ".join(map(str, snapshot.structure.input))
    return ValueError(
        "this imported model cannot read image files, since it does not know how the original's "
        "were scaled. Import it with normalize=(mean, std), as its data pipeline applied them to "
        "values from 0 to 1. If that applied none, say what white was, as in cnn.preparation = "
        f"Preparation({sides}, white=1.0)"
    )


def _inferred_preparation(snapshot: Snapshot) -> Preparation:
    (height, width, channels), native = snapshot.structure.input, snapshot.native
    if native.awaits_fit:
        return Preparation(height, width, channels)
    if snapshot.value_range or tuple(map(max, native.input_scaling)) != (0, 1):
        return Preparation(height, width, channels, **json.loads(native.file_scale))
    raise ValueError(
        "this model does not know the scale of its images. Say what white should be, as "
        f"in cnn.preparation = Preparation({height}, {width}, {channels}, white=1.0)"
    )


def state_preparation(snapshot: Snapshot, preparation: Preparation) -> Snapshot:
    """Return a snapshot with the preparation that a user has stated."""
    if snapshot.metadata.preparation == UNSTATED and not preparation.states_white:
        raise _unstated_scale(snapshot)
    snapshot = snapshot.with_preparation(preparation)
    if snapshot.value_range or snapshot.native.awaits_fit or preparation.keep == "all":
        return snapshot
    # For weights that came without a range, the stated white is the best guide to it.
    return snapshot.with_value_range({"low": 0, "high": preparation.white})


def adopt_preparation(snapshot: Snapshot, data: Dataset) -> Snapshot:
    """Return a snapshot that remembers how its first training images were prepared."""
    if data.preparation is None or snapshot.metadata.preparation or snapshot.value_range:
        return snapshot
    height, width, channels = snapshot.structure.input
    own = dataclasses.replace(data.preparation, height=height, width=width, channels=channels)
    # A normalisation that is already fixed expects a certain white.
    if not snapshot.native.awaits_fit and snapshot.structure.layers[0]["normalize"] is not None:
        expected = _inferred_preparation(snapshot)
        own = dataclasses.replace(own, white=expected.white, keep=expected.keep)
    return snapshot.with_preparation(own)


def read_images(
    snapshot: Snapshot, data: Any, style: str | None = None, check: bool = False
) -> Images:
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


def image_count(images: Images) -> int:
    """Return how many images there are."""
    array, rows = images
    return len(array if rows is None else rows)


def some_of(images: Images, span: slice) -> Images:
    """Return a run of the images, without copying them."""
    array, rows = images
    return (array[span], None) if rows is None else (array, rows[span])
