"""Decides how a model reads image files: as its user says, as in training, or by its scale."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

import numpy as np

from cnnrs._arrays import WHITES
from cnnrs._model.snapshot import UNSTATED, Snapshot
from cnnrs.data import Dataset, Preparation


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


def adopt_depth(snapshot: Snapshot, arrays: Sequence[np.ndarray]) -> Snapshot:
    """Return a snapshot that remembers the depth of its first training images."""
    if snapshot.metadata.preparation or snapshot.value_range:
        return snapshot
    whites = {WHITES.get(array.dtype, 0) for array in arrays}
    height, width, channels = snapshot.structure.input
    preparation = Preparation(height, width, channels, keep="all")
    if snapshot.structure.normalizes_each or whites == {0}:
        return snapshot.with_preparation(preparation)
    if 0 in whites:
        types = " and ".join(sorted({array.dtype.name for array in arrays}))
        raise ValueError(
            f"the images are {types}, which have no common scale. Save them in one type, or give "
            'the input layer normalize="per_image"'
        )
    return snapshot.with_preparation(dataclasses.replace(preparation, white=max(whites), keep=None))
