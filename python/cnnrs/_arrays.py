"""Reads arrays against a layer's shape, without copying them where that can be helped."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from cnnrs.data.checks import as_array

Shape = tuple[int, ...]

ENGINE_TYPES = frozenset(map(np.dtype, "u1 i1 u2 i2 u4 i4 u8 i8 f4 f8".split()))  # noqa: SIM905
WHITES = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}


def without_ones(shape: Shape) -> Shape:
    """Return the sides that are not 1."""
    return tuple(side for side in shape if side != 1)


def lone_shapes(shape: Shape) -> frozenset[Shape]:
    """Return the usual shapes of an array that holds one sample."""
    bare = (shape, without_ones(shape), (math.prod(shape),))
    return frozenset([*bare, *((1, *sides) for sides in bare)])


def shaped(
    values: Any, shape: Shape, what: str = "images", *, lone: bool = False, any_size: bool = False
) -> np.ndarray:
    """Return (N, height, width, channels) values in a type that the engine reads.

    Samples may leave out axes of length 1, or be flat rows. With `lone`, the array may also be
    a single sample. With `any_size`, samples that are not flat may have another height and width.
    """
    array = as_array(values, what)
    if array.dtype not in ENGINE_TYPES or not array.flags.aligned:
        if array.dtype == object and array.ndim > 0:
            with contextlib.suppress(TypeError, ValueError):
                array = array.astype(np.float32)
        if array.dtype.kind not in "biuf":
            kind = array.dtype if array.ndim > 0 else type(values).__name__
            raise TypeError(f"the {what} must be real numbers, not {kind}")
        array = array.view(np.uint8) if array.dtype.kind == "b" else array.astype(np.float32)
    if array.shape[1:] == shape:
        return array
    if array.shape[1:] == shape[:2] and shape[2] == 1:
        return array[..., None]
    if any_size and array.ndim == 4 and array.shape[3] == shape[2]:
        return array
    accepted = (without_ones(shape), (math.prod(shape),))
    if array.ndim > 0 and without_ones(array.shape[1:]) in accepted:
        return array.reshape(len(array), *shape)
    if array.shape == (0,):
        return array.reshape(0, *shape)
    if lone and without_ones(array.shape) in accepted:
        return array.reshape(1, *shape)
    if any_size and (maps := _of_any_size(array, shape, lone)) is not None:
        return maps
    raise ValueError(
        f"the {what} have shape {array.shape}, but the network needs "
        f"(N, {', '.join(map(str, shape))}){_advice(array.shape, shape, what)}"
    )


def _of_any_size(array: np.ndarray, shape: Shape, lone: bool) -> np.ndarray | None:
    height, _, channels = shape
    if array.ndim == 4:
        return None
    if channels == 1 and array.shape[-1:] != (1,):
        array = array[..., None]
    if height == 1 and array.ndim in (2, 3):
        array = array[..., None, :, :]
    if lone and array.ndim == 3:
        array = array[None]
    return array if array.ndim == 4 and array.shape[3] == channels else None


def _advice(given: Shape, shape: Shape, what: str) -> str:
    height, width, channels = shape
    planes = without_ones((channels, height, width))
    if channels > 1 and planes in (without_ones(given[1:]), without_ones(given)):
        if what != "images":
            return ". Their channels come first: move them last with np.moveaxis(array, 1, -1)"
        return ". Their channels come first: use Dataset(images, channels_first=True)"
    if what == "images" and given[1:] == (math.prod(shape) + 1,):
        return (
            ". Each row has one value too many. If that is the label, load the file with "
            'label_index="first" or "last", or with the number or name of its column'
        )
    if what == "images" and given[1:] == (math.prod(shape) - 1,):
        return ". Each row has one value too few. If the file has no labels, use label_index=-1"
    return ""
