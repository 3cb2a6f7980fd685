"""Divides images into overlapping tiles, whose cores have the outputs of the whole image.

A tile's core is the part of it that is far enough from a cut for its receptive field to be whole.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cnnrs._arrays import Shape
from cnnrs._model.structure import Structure

TILE_BYTES = 160 << 20
# Tiles change the outputs of a network that looks at the whole image, so they are a last resort.
WHOLE_BYTES = 2 << 30
# Small images go through the engine together, up to this many pixels.
_PIXELS_AT_A_TIME = 1 << 18


class Span(NamedTuple):
    """Along one axis: where a tile starts, and the part of the image that is its core."""

    start: int
    core: slice

    @property
    def inside(self) -> slice:
        """The same part, counted from the tile's start."""
        return slice(self.core.start - self.start, self.core.stop - self.start)


class Tile(NamedTuple):
    """A part of the image of that index."""

    image: int
    rows: Span
    columns: Span

    @property
    def core(self) -> tuple[slice, slice]:
        """Its core, as a part of the image."""
        return self.rows.core, self.columns.core

    @property
    def inside(self) -> tuple[slice, slice]:
        """Its core, as a part of the tile."""
        return self.rows.inside, self.columns.inside


def corners_of(tiles: Sequence[Tile]) -> np.ndarray:
    """Return each tile's image, top and left."""
    return np.array([(tile.image, tile.rows.start, tile.columns.start) for tile in tiles], np.intp)


def runs_as_it_is(structure: Structure, shape: Shape) -> bool:
    """Tell whether images of this shape need neither padding nor tiles."""
    if not structure.keeps_size or shape == structure.input:
        return True
    return structure.fitting_size(shape) == shape[:2] and _fits_in_one(structure, shape[:2])


def batches(structure: Structure, shapes: Sequence[Shape]) -> Iterator[tuple[Shape, list[Tile]]]:
    """Yield a size, and as many tiles of it as go through the engine at once."""
    # The engine makes a plan for each size.
    by_size = sorted(range(len(shapes)), key=shapes.__getitem__)
    for shape, images in itertools.groupby(by_size, shapes.__getitem__):
        size, rows, columns = _division(structure, shape)
        tiles = itertools.starmap(Tile, itertools.product(images, rows, columns))
        while batch := list(itertools.islice(tiles, _PIXELS_AT_A_TIME // math.prod(size) or 1)):
            yield size, batch


def _fits_in_one(structure: Structure, size: Shape) -> bool:
    geometry = structure.geometry
    most = WHOLE_BYTES if geometry.global_layer else TILE_BYTES
    return size[0] * size[1] * geometry.bytes_per_pixel <= most


def _division(structure: Structure, shape: Shape) -> tuple[Shape, list[Span], list[Span]]:
    """Return the size of an image's tiles, their rows and their columns."""
    geometry, size = structure.geometry, structure.fitting_size(shape)
    if _fits_in_one(structure, size):
        return size, [Span(0, slice(0, shape[0]))], [Span(0, slice(0, shape[1]))]
    if geometry.global_layer:
        warnings.warn(
            f"an image of {shape[0]} × {shape[1]} is predicted in tiles, and seams may show, since "
            f"this network has {geometry.global_layer}",
            stacklevel=1,
        )
    pixels = TILE_BYTES / geometry.bytes_per_pixel
    height, rows = _spans(structure, 0, shape, max(math.sqrt(pixels), pixels / size[1]))
    width, columns = _spans(structure, 1, shape, pixels / height)
    return (height, width), rows, columns


def _spans(structure: Structure, axis: int, shape: Shape, most: float) -> tuple[int, list[Span]]:
    """Return a length of about `most` or less, and the fewest tiles of it that cover one axis."""
    whole, step = structure.fitting_size(shape)[axis], structure.geometry.alignment[axis]
    overlap = 2 * structure.geometry.margin[axis] + step
    count = max(math.ceil((whole - overlap) / max(most - overlap, overlap)), 1)
    # A tile is shorter than the image by whole steps, so that each window falls on the same pixels.
    steps = (count - 1) * (whole - overlap) // (count * step)
    length = whole - steps * step
    if steps == 0:
        return whole, [Span(0, slice(0, shape[axis]))]
    starts = [step * (steps * number // (count - 1)) for number in range(count)]
    middles = ((start + length + after) // 2 for start, after in itertools.pairwise(starts))
    cuts = [min(cut, shape[axis]) for cut in (0, *middles, whole)]
    cores = itertools.starmap(slice, itertools.pairwise(cuts))
    return length, [span for span in map(Span, starts, cores) if span.core.start < span.core.stop]
