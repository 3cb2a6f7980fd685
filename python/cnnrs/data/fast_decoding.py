"""Faster decoding to the same pixels, for files with no rotation, transparency or unusual colours.

On a small image, `Image.open` spends longer on the header than on the pixels.
"""

from __future__ import annotations

import contextlib
import functools
import io
import re
from typing import BinaryIO

import numpy as np
from PIL import Image

from cnnrs import _native
from cnnrs.data.picture import orientation_of

_MODES = {1: "L", 3: "RGB"}
_JPEG_MAGIC = b"\xff\xd8"
_JPEG_BYTES = 1 << 15
_JPEG_SIDE = 512
_JPEG_SCAN = b"\xff\xda"
# The marker of a Huffman table or of the scan. All that describes the image comes before both.
_JPEG_HEADER_END = re.compile(rb"\xff[\xc4\xda]")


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
    # The first file that does not fit ends the fast path, as its neighbours will be like it.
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
    end = _JPEG_HEADER_END.search(content) if len(content) < _JPEG_BYTES else None
    if end is None or (frame := _plain_jpeg_frame(content[: end.start()])) is None:
        return None
    mode, size = frame
    if max(size) <= _JPEG_SIDE and min(size) < (below or _JPEG_SIDE):
        with contextlib.suppress(ValueError):
            return Image.frombytes(mode, size, content, "jpeg", mode, "")
    return None


@functools.lru_cache(16)
def _plain_jpeg_frame(header: bytes) -> tuple[str, tuple[int, int]] | None:
    """Return an upright JPEG's mode and size. The files of a data set mostly share one header."""
    from PIL.JpegImagePlugin import JpegImageFile

    try:
        # Pillow stops reading at the scan, so an empty one does.
        image = JpegImageFile(io.BytesIO(header + _JPEG_SCAN + b"\0\2"))
    except Exception:  # The usual path reports what is wrong.
        return None
    is_plain = image.mode in _MODES.values() and orientation_of(image) == 1
    return (image.mode, image.size) if is_plain else None
