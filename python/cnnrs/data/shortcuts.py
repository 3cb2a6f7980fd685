"""Quicker ways to the same pixels, for files with no rotation, transparency or unusual colours.

On a small image, `Image.open` spends several times longer on the header than on decoding.
"""

from __future__ import annotations

import contextlib
import io
import struct
from typing import BinaryIO

import numpy as np
from PIL import Image

from cnnrs import _native

_MODES = {1: "L", 3: "RGB"}
_JPEG_MAGIC = b"\xff\xd8"
_JPEG_BYTES = 1 << 15
_JPEG_SIDE = 512
_JPEG_FRAMES = (0xFFC0, 0xFFC2)
_JPEG_SCAN = 0xFFDA
# JFIF, the tables, the restart interval and a comment. None changes what the pixels mean.
_JPEG_HARMLESS = (0xFFE0, 0xFFDB, 0xFFC4, 0xFFDD, 0xFFFE)


def decode_plain(path: str, file: BinaryIO, start: bytes, below: int | None) -> Image.Image | None:
    """Decode a plain PNG, or a plain small JPEG with a side `below` that length. Else give None."""
    if start.startswith(b"\x89PNG"):
        pixels = _native.read_plain_png(path)
        if pixels is not None:
            return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    elif start.startswith(_JPEG_MAGIC):
        return _decode_jpeg(start + file.read(_JPEG_BYTES), below)
    return None


def fill_plain(paths: list[str], images: np.ndarray) -> list[bool]:
    """Fill in the 8-bit images whose files are plain and of the right shape, and say which."""
    suffix = paths[0].rpartition(".")[2].lower()
    if suffix == "png":
        return _native.read_plain_pngs(paths, images)
    done = [False] * len(paths)
    count, height, width, channels = images.shape
    if suffix not in ("jpg", "jpeg") or channels not in _MODES:
        return done
    # One tall image crosses over to NumPy more cheaply than many small ones.
    strip = Image.new(_MODES[channels], (width, count * height))
    # The first file that does not fit ends the short cut, as its neighbours will be like it.
    with contextlib.suppress(OSError):
        for at, path in enumerate(paths):
            with io.FileIO(path) as file:
                image = _decode_jpeg(file.read(_JPEG_BYTES), min(height, width) + 1)
            if image is None or (image.mode, image.size) != (strip.mode, (width, height)):
                break
            strip.paste(image, (0, at * height))
            done[at] = True
    if done[0]:
        images[:] = np.asarray(strip).reshape(images.shape)
    return done


def _decode_jpeg(content: bytes, below: int | None) -> Image.Image | None:
    try:
        mode, size = _plain_jpeg_frame(content)
        is_small = max(size) <= _JPEG_SIDE and 0 < min(size) < (below or _JPEG_SIDE)
        if is_small and len(content) < _JPEG_BYTES and content.startswith(_JPEG_MAGIC):
            return Image.frombytes(mode, size, content, "jpeg", mode, "")
    except (ValueError, KeyError, struct.error):
        pass
    return None


def _plain_jpeg_frame(content: bytes) -> tuple[str, tuple[int, int]]:
    at, frames = 2, []
    while True:
        marker, length = struct.unpack_from(">HH", content, at)
        if marker in _JPEG_FRAMES and content[at + 4 : at + 5] == b"\x08":
            frames.append(struct.unpack_from(">HHB", content, at + 5))
        elif marker == _JPEG_SCAN:
            [(height, width, channels)] = frames
            return _MODES[channels], (width, height)
        elif marker not in _JPEG_HARMLESS:
            raise ValueError("not plain")
        at += 2 + length
