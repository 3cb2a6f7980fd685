"""Reads image files at their own resolution."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from cnnrs._text import printable
from cnnrs.errors import OutOfMemoryError

if TYPE_CHECKING:
    from PIL.Image import Image

# ITU-R BT.601, as in Pillow's own conversion to grey.
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_whole(source: str | Image, channels: int | None = None) -> np.ndarray:
    """Return a file or a PIL image as an (H, W, C) array of its own size and type.

    With `channels`, grey becomes colour or colour grey. A `ValueError` names the file.
    """
    from cnnrs.data.decoding import decode

    with reading(source if isinstance(source, str) else "the image"):
        pixels = decode(source, channels).pixels
        if pixels.dtype == bool:
            pixels = pixels * np.uint8(255)
        return pixels if channels is None else with_channels(pixels, channels)


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Make colour of a grey (H, W, C) array, or grey of a colour one."""
    if (pixels.shape[2], channels) == (1, 3):
        return np.dstack([pixels] * 3)
    if (pixels.shape[2], channels) == (3, 1):
        grey = np.empty((*pixels.shape[:2], 1), pixels.dtype)
        for top in range(0, len(pixels), 256):
            rows = pixels[top : top + 256] @ LUMA
            grey[top : top + 256, :, 0] = rows if pixels.dtype.kind == "f" else np.rint(rows)
        return grey
    if pixels.shape[2] != channels:
        raise ValueError(f"has {pixels.shape[2]} channels, not {channels}")
    return pixels


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises on a damaged file into a `ValueError` that names it."""
    try:
        yield
    except MemoryError:
        raise OutOfMemoryError(printable(f"{name} does not fit in memory")) from None
    except ImportError:
        raise
    except Exception as error:
        raise ValueError(printable(f"{name}: {reason_for(error)}")) from None


def reason_for(error: Exception) -> str:
    """Say why a file could not be read, without repeating its path."""
    return getattr(error, "strerror", None) or str(error) or repr(error)
