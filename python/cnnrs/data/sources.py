"""Turns the paths, folders and PIL images that users pass into lists of images."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from cnnrs._progress import counting
from cnnrs.data.folders import image_paths

if TYPE_CHECKING:
    from PIL.Image import Image

Source = TypeVar("Source")

_VALUES_IN_A_PIECE = 1 << 25


def is_image_source(value: object) -> bool:
    """Tell whether a value stands for image files or PIL images, as opposed to an array.

    Args:
        value: Any object. No file is opened.

    Returns:
        True for a path, a PIL image, or a non-empty list or tuple of them.
    """
    # Nothing can be a PIL image while Pillow is not imported.
    pillow = sys.modules.get("PIL.Image")
    kinds = (str, os.PathLike, getattr(pillow, "Image", str))
    items = value if isinstance(value, list | tuple) else [value]
    return len(items) > 0 and all(isinstance(item, kinds) for item in items)


def listed_images(sources: Any) -> list[str | Image]:
    """Return a path or a PIL image for each image, with folders opened."""
    if not is_image_source(sources):
        raise TypeError(f"expected paths or PIL images, not {type(sources).__name__}")
    items: list[str | Image] = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if not isinstance(source, str | os.PathLike):
            # Lazy loading is not safe once several threads share an image.
            source.load()
            items.append(source)
        elif not Path(source).is_dir():
            Path(source).stat()
            items.append(os.fspath(source))
        elif inside := image_paths(os.fspath(source)):
            items += inside
        else:
            raise ValueError(f"{source}: there are no images in this folder")
    return items


def in_pieces(sources: list[Source], shape: tuple[int, ...]) -> Iterator[list[Source]]:
    """Split the sources into equal pieces, each small enough to decode at that shape at once."""
    count = len(sources)
    step = math.ceil(count / math.ceil(count * math.prod(shape) / _VALUES_IN_A_PIECE))
    if step == count:
        yield sources
        return
    with counting("predicting", count) as finished:
        for start in range(0, count, step):
            yield sources[start : start + step]
            finished(min(step, count - start))
