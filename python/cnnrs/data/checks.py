"""Checks the arrays of images and labels that users give."""

from __future__ import annotations

import contextlib
from collections.abc import Set
from typing import Any

import numpy as np

from cnnrs.data.memory import pieces

_LARGEST = float(np.finfo(np.float32).max)


def checked_images(images: Any) -> np.ndarray:
    """Return `images` as an array of real numbers, without copying one that already is."""
    array = as_array(images, "images")
    if array.dtype == object:
        with contextlib.suppress(TypeError, ValueError):
            array = array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"images must be real numbers, not {array.dtype}. To read files, use Dataset.load"
        )
    if array.size == 0:
        raise ValueError(
            f"the data is empty: its shape is {array.shape}. Check the path or the selection "
            "that it came from"
        )
    if not 2 <= array.ndim <= 4:
        raise ValueError(
            f"images must be (N, H, W), (N, H, W, C) or flat rows (N, values), not {array.shape}"
        )
    _check_finite(array, "images", "Drop such samples, or fill them in with np.nan_to_num")
    return array


def are_tag_lists(labels: Any) -> bool:
    """Tell whether each sample has a collection of labels, and these do not make a table."""
    is_column = getattr(getattr(labels, "dtype", None), "kind", "") == "O" and labels.ndim == 1
    if not is_column and not isinstance(labels, list | tuple):
        return False
    if not len(labels) or not all(isinstance(item, list | tuple | Set) for item in labels):
        return False
    return is_column or isinstance(labels[0], Set) or len(set(map(len, labels))) > 1


def _tag_lists(labels: Any) -> np.ndarray:
    return np.fromiter(map(list, labels), object)


def checked_labels(labels: Any, count: int) -> np.ndarray:
    """Return `labels` as an array with one entry for each of `count` samples."""
    array = _tag_lists(labels) if are_tag_lists(labels) else as_array(labels, "labels")
    if array.ndim == 0 or len(array) != count or array.size == 0:
        raise ValueError(f"there are {count} images, but the labels' shape is {array.shape}")
    if are_tag_lists(array):
        return array
    # NumPy would turn a NaN in a list of names into the name "nan".
    if array.dtype.kind in "OT" or (array.dtype.kind == "U" and array is not labels):
        items = np.array(labels, object).ravel().tolist()
        for at, item in enumerate(items):
            if not isinstance(item, str | bytes | int | float | np.number | np.bool_) or (
                item != item
            ):
                row = at * count // len(items)
                raise ValueError(f"labels[{row}] is {item!r}. Give each sample a number or a name")
        array = np.array(items).reshape(array.shape)
    if array.dtype.kind not in "biufUS":
        raise TypeError(f"labels must be numbers or strings, not {array.dtype}")
    if array.dtype.kind in "US" and array.ndim <= 2:
        # A missing value becomes one of these when it is turned into text.
        missing = np.isin(array, np.array(["nan", "NaN", "<NA>"], array.dtype.kind))
        if missing.any():
            raise ValueError(
                f"labels[{np.argwhere(missing)[0, 0]}] is {array[missing][0].item()!r}, which "
                "marks a missing value. Drop the samples that have no label"
            )
    _check_finite(array, "labels", "Drop the samples that have no label")
    return array


def as_array(values: Any, what: str) -> np.ndarray:
    """Return `values` as a plain array, unless they are ragged or masked."""
    if type(values) is np.ndarray:
        return values
    if np.any(getattr(values, "_mask", False)) and isinstance(values, np.ma.MaskedArray):
        raise ValueError(f"the {what} have masked values. Fill them in with .filled(value)")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"the {what} must all have one shape: {error}") from None


def _check_finite(array: np.ndarray, what: str, advice: str) -> None:
    if array.dtype.kind != "f":
        return
    for start, piece in pieces(array):
        # NaN fails both comparisons. The network computes in float32.
        if not (float(piece.min()) >= -_LARGEST and float(piece.max()) <= _LARGEST):
            first = np.argwhere(~(np.abs(piece) <= np.float32(_LARGEST)))[0]
            where = ", ".join(map(str, [start + first[0], *first[1:]]))
            raise ValueError(
                f"{what}[{where}] is {piece[tuple(first)]}, but NaN and infinite values cannot be "
                f"learned from. {advice}"
            )
