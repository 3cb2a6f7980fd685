"""Reads users' images at their own sizes, for a network that keeps its images' size."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cnnrs._arrays import WHITES, shaped
from cnnrs._model.inputs import Stack, read_images, unpacked
from cnnrs._model.patches import FullImage, Patches, top_left
from cnnrs._model.preparation import preparation_of
from cnnrs._model.snapshot import Snapshot
from cnnrs._model.tiling import runs_as_it_is
from cnnrs.data import Dataset, is_image_source
from cnnrs.data.sources import listed_images

_CHECKED_IMAGES, _CHECKED_SIDE = 256, 128


def read_input(
    snapshot: Snapshot, data: Any, style: str | None = None, check: bool = False
) -> Stack | list[FullImage]:
    """Return a stack that the engine takes as it is, or else a list of images to pad or tile.

    `check` does the scale check of a list, and for a stack the part of it that needs the files.
    """
    if not snapshot.structure.keeps_size or style is not None:
        return read_images(snapshot, data, style, check)
    if isinstance(data, Dataset) and data.pairs is not None:
        return full_images(snapshot, data.pairs.images, check, are_files=data.paths is not None)
    if is_image_source(data := unpacked(data)) and not _reads_digits(snapshot):
        from cnnrs.data.threads import in_threads

        arrays = list(in_threads(partial(_read_file, snapshot), listed_images(data)))
        return full_images(snapshot, arrays, check)
    if isinstance(data, list | tuple) and _are_mixed(snapshot, data):
        return full_images(snapshot, [_one_image(snapshot, image) for image in data], check)
    if _is_grey_for_colour(snapshot, data):
        return full_images(snapshot, [data[..., None]], check)
    array, rows = images = read_images(snapshot, data, None, check)
    is_ready = runs_as_it_is(snapshot.structure, array.shape[1:]) and _gain(snapshot, array) == 1
    if is_ready or not array.size:
        return images
    return full_images(snapshot, list(array) if rows is None else [array[at] for at in rows], check)


def full_images(
    snapshot: Snapshot, arrays: Sequence[np.ndarray], check: bool, are_files: bool = False
) -> list[FullImage]:
    """Give each (height, width, channels) array the model's channels, and its own scaling."""
    from cnnrs.data.threads import in_threads

    convert = partial(_full_image, snapshot, are_files)
    is_slow = snapshot.structure.normalizes_each and len(arrays) > 1 and arrays[0].size > 1 << 14
    images = list((in_threads if is_slow else map)(convert, enumerate(arrays)))
    if check and not snapshot.structure.normalizes_each:
        snapshot.native.check_scale(_thumbnails(images))
    return images


def _reads_digits(snapshot: Snapshot) -> bool:
    return getattr(snapshot.metadata.preparation, "style", None) == "digit"


def _are_mixed(snapshot: Snapshot, images: Sequence[Any]) -> bool:
    if not images or not all(isinstance(image, np.ndarray) for image in images):
        return False
    kinds = {(image.shape, image.dtype) for image in images}
    return len(kinds) > 1 or _is_grey_for_colour(snapshot, images[0])


def _is_grey_for_colour(snapshot: Snapshot, data: Any) -> bool:
    height, width, channels = snapshot.structure.input
    is_table = isinstance(data, np.ndarray) and data.ndim == 2
    return is_table and channels == 3 and height > 1 and data.shape[1] != height * width * 3


def _one_image(snapshot: Snapshot, image: np.ndarray) -> np.ndarray:
    if _is_grey_for_colour(snapshot, image) or (image.ndim == 3 and image.shape[2] in (1, 3)):
        return np.atleast_3d(image)
    stack = shaped(image[None], snapshot.structure.input, any_size=True)
    pixels: np.ndarray = stack[0]
    return pixels


def _read_file(snapshot: Snapshot, source: Any) -> np.ndarray:
    from cnnrs.data import fitting
    from cnnrs.data.decoding import decode
    from cnnrs.data.whole import read_whole, reading

    channels = snapshot.structure.input[2]
    if snapshot.metadata.coding is not None or snapshot.structure.normalizes_each:
        return read_whole(source, channels)
    preparation = preparation_of(snapshot)
    with reading(source if isinstance(source, str) else "the image"):
        height, width = (picture := decode(source, channels)).size
        own = dataclasses.replace(preparation, height=height, width=width, crop=None)
        return fitting.fit(picture, own)


def _gain(snapshot: Snapshot, array: np.ndarray, is_file: bool = False) -> float:
    """Return what brings an array to the depth of the training images.

    A model that was trained on plain arrays takes arrays' values as they are.
    """
    if not (is_file or snapshot.metadata.coding) or array.dtype not in WHITES:
        return 1
    if snapshot.structure.normalizes_each:
        return 1
    preparation = preparation_of(snapshot)
    return 1 if preparation.keep in ("all", "masks") else preparation.white / WHITES[array.dtype]


def _full_image(snapshot: Snapshot, is_file: bool, numbered: tuple[int, np.ndarray]) -> FullImage:
    from cnnrs.data.whole import with_channels

    (number, array), channels = numbered, snapshot.structure.input[2]
    pixels = shaped(array[None], array.shape)[0]
    try:
        if not pixels.size:
            raise ValueError("has no pixels")
        if pixels.dtype.kind == "f" and not np.isfinite([pixels.min(), pixels.max()]).all():
            raise ValueError("holds NaN or infinity; replace those values")
        if (pixels.shape[2], channels) == (1, 3):
            pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
        pixels = with_channels(pixels, channels)
    except ValueError as error:
        raise ValueError(f"image {number} {error}") from None
    if (gain := _gain(snapshot, pixels, is_file)) != 1:
        return FullImage.of(pixels, ([0], [1 / gain]))
    return FullImage.of(pixels, snapshot.native.own_scaling((pixels[None], None)))


def _thumbnails(images: list[FullImage]) -> Patches:
    """Return a coarse grid of pixels from each of some of the images."""
    some = images[:: math.ceil(len(images) / _CHECKED_IMAGES)]
    size = tuple(min(_CHECKED_SIDE, *(one.shape[axis] for one in some)) for axis in (0, 1))
    grids = [
        FullImage.of(
            one.pixels[:: one.shape[0] // size[0], :: one.shape[1] // size[1]], one.scaling
        )
        for one in some
    ]
    return Patches(grids, top_left(len(grids)), size)
