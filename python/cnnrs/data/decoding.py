"""Decodes one image file as it looks on a white page: upright, opaque, at its full depth."""

from __future__ import annotations

import re
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from cnnrs._extras import require
from cnnrs.data.fast_decoding import decode_plain
from cnnrs.data.picture import Picture, check_size, on_white, orientation_of

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIC_MAGIC = re.compile(rb"....ftyp(hei[cmsx]|hev[cmsx]|mif1|msf1)", re.DOTALL)
_JPEG_2000_SIZES = b"\xff\x4f\xff\x51"
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(
    source: str | Image.Image, channels: int | None = None, enough: int | None = None
) -> Picture:
    """Decode a file or a PIL image. The result's `pixels` have the file's own size and type.

    Args:
        channels: How many are expected, which settles what a file leaves open. With 2 or 4,
            transparency is kept as a channel.
        enough: Lets a JPEG shrink while it is decoded, as far as leaves this many pixels a side.
    """
    if not isinstance(source, str):
        return _from_pillow(source, source.size, channels)
    with open(source, "rb") as file:  # noqa: PTH123 - making a Path costs a tenth of a small image
        start = file.read(26)
        if start.startswith(_TIFF_MAGIC):
            from cnnrs.data.tiff import decode_tiff

            file.seek(0)
            return decode_tiff(file, channels)
        if plain := decode_plain(source, file, start, enough and 2 * enough):
            return Picture(plain, 255, (plain.height, plain.width))
        image = _opened(file, start)
        check_size(image.height, image.width)
        _check_format(image)
        if deep := _beyond_pillow(image, file, start):
            pixels, white = np.atleast_3d(deep[0]), deep[1]
            if pixels.shape[2] in (2, 4) and channels != pixels.shape[2]:
                pixels = on_white(pixels, white)
            return Picture.of(pixels, white, orientation_of(image))
        stored_size = image.size
        if enough and min(stored_size) >= 2 * enough:
            image.draft(None, (enough, enough))
        return _from_pillow(image, stored_size, channels)


def _opened(file: BinaryIO, start: bytes) -> Image.Image:
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        if not _HEIC_MAGIC.match(start):
            raise ValueError("not an image that Pillow knows" if start else "empty") from None
    file.seek(0)
    image: Image.Image = require("pillow_heif", "heic").HeifImageFile(file)
    return image


def _check_format(image: Any) -> None:
    if image.format == "EPS":
        raise ValueError("PostScript, which is a program and is not run. Save it as PNG")
    if image.format == "PPM" and image.mode == "RGB":
        largest = image.tile[0][3][-1]
        if isinstance(largest, int) and largest > 255:
            raise ValueError("a 16-bit colour PPM, which Pillow cuts to 8 bits. Save it as TIFF")


def _beyond_pillow(
    image: Image.Image, file: BinaryIO, start: bytes
) -> tuple[np.ndarray, int | None] | None:
    """Return the values and the white of a file that Pillow would cut or shift."""
    # Bytes 24 and 25 are a PNG's bit depth and colour type.
    if image.format == "PNG" and start[24] == 16 and (start[25] or "transparency" in image.info):
        file.seek(0)
        return require("imagecodecs", "tiff").png_decode(file.read()), 65535
    if image.format == "JPEG2000":
        file.seek(0)
        content = file.read()
        # The first component's depth, less one, with a top bit for signed values.
        bits = content[content.index(_JPEG_2000_SIZES) + 42] + 1
        if bits > 8 and (bits, image.mode) != (16, "I;16"):
            pixels = require("imagecodecs", "tiff").jpeg2k_decode(content)
            return pixels, 2**bits - 1 if bits <= 16 else None
    return None


def _from_pillow(image: Image.Image, stored_size: tuple[int, int], channels: int | None) -> Picture:
    image.load()
    orientation = orientation_of(image)
    if image.mode[0] in "IF" or (image.mode == "1" and not image.has_transparency_data):
        pixels = np.asarray(image)
        if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
            return Picture.of(pixels.astype(np.uint16, copy=False), 65535, orientation)
        return Picture.of(pixels, 1 if image.mode == "1" else None, orientation)
    is_grey = image.mode in ("1", "L", "LA", "La") or _has_grey_palette(image)
    mode = "L" if is_grey else "RGB"
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode == "La" else "RGBA")
        if channels in (2, 4):
            return Picture.of(np.asarray(image.convert(mode + "A")), 255, orientation)
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    if orientation in _TRANSPOSITIONS:
        image = image.transpose(_TRANSPOSITIONS[orientation])
    width, height = stored_size[::-1] if orientation in (5, 6, 7, 8) else stored_size
    return Picture(image if image.mode == mode else image.convert(mode), 255, (height, width))


def _has_grey_palette(image: Image.Image) -> bool:
    colours = image.getpalette() if image.mode in ("P", "PA") else None
    return colours is not None and colours[0::3] == colours[1::3] == colours[2::3]
