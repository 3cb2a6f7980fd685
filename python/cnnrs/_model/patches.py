"""Images of any sizes, and the patches that the engine cuts from them as it reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnnrs._arrays import Shape

Scaling = tuple[list[float], list[float]]


class FullImage(NamedTuple):
    """An image at its own size, as a stack of one, and any mean and deviation to scale it by."""

    stack: np.ndarray
    scaling: Scaling | None

    @classmethod
    def of(cls, pixels: np.ndarray, scaling: Scaling | None = None) -> FullImage:
        """Hold a (height, width, channels) array, without copying it."""
        # The bindings compare every two borrowed views of one array. This makes each its own.
        return cls(np.lib.stride_tricks.as_strided(pixels[None]), scaling)

    @property
    def pixels(self) -> np.ndarray:
        """The (height, width, channels) array."""
        pixels: np.ndarray = self.stack[0]
        return pixels

    @property
    def shape(self) -> Shape:
        """Its height, width and channels."""
        return self.stack.shape[1:]


class Patches(NamedTuple):
    """Patches of one size, which may reach outside their images.

    Attributes:
        corners: Each one's place in `images`, top and left.
        outside: The value outside an image. None repeats its edge.
    """

    images: list[FullImage]
    corners: np.ndarray
    size: Shape
    outside: float | None = None

    @classmethod
    def of(
        cls,
        images: Sequence[FullImage],
        corners: np.ndarray,
        size: Shape,
        outside: float | None = None,
    ) -> Patches:
        """Take along only the images that the corners name."""
        used, places = np.unique(corners[:, 0], return_inverse=True)
        own = np.column_stack([places, corners[:, 1:]]).astype(np.intp)
        return cls([images[index] for index in used.tolist()], own, size, outside)


def top_left(count: int) -> np.ndarray:
    """Return the corners that take each of so many images from its start."""
    return np.arange(count, dtype=np.intp)[:, None] * np.array([1, 0, 0], np.intp)
