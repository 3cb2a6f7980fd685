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
        frame = _small_jpeg_frame(content := start + file.read(_JPEG_BYTES))
        if frame and min(frame[1]) < (below or _JPEG_SIDE):
            with contextlib.suppress(ValueError):
                return _decode_jpeg(content, *frame)
    return None


def fill_plain(paths: list[str], images: np.ndarray) -> list[bool]:
    """Fill in the 8-bit images whose files are plain and of the right shape, and say which."""
    suffix = paths[0].rpartition(".")[2].lower()
    if suffix == "png":
        return _native.read_plain_pngs(paths, images)
    _, height, width, channels = images.shape
    if suffix not in ("jpg", "jpeg") or channels not in _MODES:
        return [False] * len(paths)
    mode, decoded = _MODES[channels], []
    # The first file that does not fit ends the fast path, as its neighbours will be like it.
    with contextlib.suppress(OSError, ValueError):
        for path in paths:
            with io.FileIO(path) as file:
                content = file.read(_JPEG_BYTES)
            if _small_jpeg_frame(content) != (mode, (width, height)):
                break
            decoded.append(_decode_jpeg(content, mode, (width, height)))
    if count := len(decoded):
        # One tall image crosses over to NumPy more cheaply than many small ones.
        strip = Image.new(mode, (width, count * height))
        for at, image in enumerate(decoded):
            strip.paste(image, (0, at * height))
        images[:count] = np.asarray(strip).reshape(images[:count].shape)
    return [at < count for at in range(len(paths))]


def _decode_jpeg(content: bytes, mode: str, size: tuple[int, int]) -> Image.Image:
    return Image.frombytes(mode, size, content, "jpeg", mode, "")


def _small_jpeg_frame(content: bytes) -> tuple[str, tuple[int, int]] | None:
    """Return the mode and size of a plain JPEG, if it is small and `content` is all of it."""
    end = _JPEG_HEADER_END.search(content) if len(content) < _JPEG_BYTES else None
    frame = _plain_jpeg_frame(content[: end.start()]) if end else None
    return frame if frame and max(frame[1]) <= _JPEG_SIDE else None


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
