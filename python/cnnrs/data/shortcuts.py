"""Quicker ways to the same pixels, for files with no rotation, transparency or unusual colours.

On a small image, `Image.open` spends several times longer on the header than on decoding.
"""

from __future__ import annotations

import struct
from typing import BinaryIO

from PIL import Image

from cnnrs import _native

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
    elif start.startswith(b"\xff\xd8"):
        content = start + file.read(_JPEG_BYTES)
        try:
            mode, size = _plain_jpeg_frame(content)
            is_small = max(size) <= _JPEG_SIDE and min(size) < (below or _JPEG_SIDE)
            if is_small and min(size) > 0 and len(content) < _JPEG_BYTES:
                return Image.frombytes(mode, size, content, "jpeg", mode, "")
        except (ValueError, KeyError, struct.error):
            pass
    return None


def _plain_jpeg_frame(content: bytes) -> tuple[str, tuple[int, int]]:
    at, frames = 2, []
    while True:
        marker, length = struct.unpack_from(">HH", content, at)
        if marker in _JPEG_FRAMES:
            frames.append(struct.unpack_from(">BHHB", content, at + 4))
        elif marker == _JPEG_SCAN:
            [(bits, height, width, channels)] = frames
            return {(8, 1): "L", (8, 3): "RGB"}[bits, channels], (width, height)
        elif marker not in _JPEG_HARMLESS:
            raise ValueError("not plain")
        at += 2 + length
