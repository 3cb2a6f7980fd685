"""Decodes one image file as it looks on a white page: upright, opaque, at its full depth."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cnnrs._extras import require
from cnnrs.data.preparation import MAX_CHANNELS, MAX_PIXELS
from cnnrs.data.shortcuts import decode_plain

_Tag = ExifTags.Base
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _CMYK = 0, 5
_PREMULTIPLIED, _STRAIGHT_ALPHA = 1, 2


@dataclasses.dataclass
class Picture:
    """A decoded image."""

    planes: list[Image.Image]
    """One 8-bit grey or RGB image, or one float image for each channel."""
    white: int | None
    """The value of full brightness. Floats and signed or 32-bit integers have no fixed one."""
    size: tuple[int, int]
    """The upright height and width in the file. The planes may be smaller."""

    @property
    def channels(self) -> int:
        """The number of channels."""
        return 3 if self.planes[0].mode == "RGB" else len(self.planes)


def decode(source: str | Image.Image, enough: int | None = None, alpha: bool = False) -> Picture:
    """Decode a file or a PIL image.

    A JPEG is shrunk while decoding, as far as leaves `enough` pixels on each side. With `alpha`,
    transparency is kept as a channel.
    """
    if not isinstance(source, str):
        image = source.copy()
        image.getexif()[_Tag.Orientation] = source.getexif().get(_Tag.Orientation, 1)
        return _from_pillow(image, source.size, alpha, source.format)
    with open(source, "rb") as file:  # noqa: PTH123 - making a Path costs a tenth of a small image
        start = file.read(26)
        if plain := decode_plain(source, file, start, enough and 2 * enough):
            return Picture([plain], 255, (plain.height, plain.width))
        try:
            image = Image.open(file)
        except UnidentifiedImageError:
            if start.startswith(_TIFF_MAGIC):
                return _from_tiff(source, alpha)
            raise ValueError("not an image that Pillow knows" if start else "empty") from None
        _check_size(*image.size)
        if image.format == "TIFF" and not _is_simple_tiff(image):
            return _from_tiff(source, alpha)
        # The header's bit depth and colour type. Pillow would keep 8 of the 16 bits.
        if (
            image.format == "PNG"
            and start[24] == 16
            and (start[25] or "transparency" in image.info)
        ):
            pixels = require("imagecodecs", "tiff").png_decode(Path(source).read_bytes())
            has_alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4) and not alpha
            orientation = image.getexif().get(_Tag.Orientation, 1)
            return _from_array(pixels, 65535, _STRAIGHT_ALPHA if has_alpha else None, orientation)
        _check_format(image)
        stored_size = image.size
        if enough and min(stored_size) >= 2 * enough:
            image.draft(None, (enough, enough))
        return _from_pillow(image, stored_size, alpha, image.format)


def _check_size(width: int, height: int, channels: int = 1) -> None:
    if width * height * max(1, channels / 4) > MAX_PIXELS or channels > MAX_CHANNELS:
        raise ValueError(
            f"{height} × {width} × {channels} is over the limit of {MAX_PIXELS:,} pixels of 4 "
            f"channels, or {MAX_CHANNELS} channels"
        )


def _check_format(image: Any) -> None:
    if image.format == "EPS":
        raise ValueError("PostScript, which is a program and is not run. Save it as PNG")
    if image.format == "PPM" and image.mode == "RGB":
        largest = image.tile[0][3][-1]
        if isinstance(largest, int) and largest > 255:
            raise ValueError("a 16-bit colour PPM, which Pillow cuts to 8 bits. Save it as TIFF")


def _is_simple_tiff(image: Any) -> bool:
    """Tell whether Pillow gives all of this file's bits, channels and pages."""
    tags = image.tag_v2
    samples = tags.get(_Tag.SamplesPerPixel, 1)
    bits = max(tags.get(_Tag.BitsPerSample, (1,)))
    sample_format = tags.get(_Tag.SampleFormat, (1,))[0]
    if image.is_animated or samples != len(image.getbands()):
        return False
    if bits <= 8:
        return bool(sample_format == 1)
    is_inverted = tags.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    is_exact = image.mode == "F" or (bits == 16 and sample_format == 1)
    return bool(samples == 1 and is_exact and not is_inverted)


def _from_pillow(
    image: Image.Image, stored_size: tuple[int, int], alpha: bool, file_format: str | None
) -> Picture:
    before = image.size
    ImageOps.exif_transpose(image, in_place=True)
    width, height = stored_size if image.size == before else stored_size[::-1]
    if image.mode[0] in "IF":
        pixels = np.asarray(image)
        is_16_bit = image.mode.startswith("I;16") or (image.mode, file_format) == ("I", "PPM")
        return _from_array(pixels, 65535 if is_16_bit else None)
    is_grey = image.mode in ("1", "L", "LA", "La") or _has_grey_palette(image)
    mode = "L" if is_grey else "RGB"
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode == "La" else "RGBA")
        if alpha:
            return _from_array(np.asarray(image.convert(mode + "A")), 255)
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return Picture([image if image.mode == mode else image.convert(mode)], 255, (height, width))


def _has_grey_palette(image: Image.Image) -> bool:
    colours = image.getpalette() if image.mode in ("P", "PA") else None
    return colours is not None and colours[0::3] == colours[1::3] == colours[2::3]


def _from_tiff(path: str, alpha: bool) -> Picture:
    with require("tifffile", "tiff").TiffFile(path) as file:
        if not file.series:
            raise ValueError("a damaged TIFF, with no image in it")
        series = file.series[0]
        page = series.keyframe
        if sum(other.shape == series.shape for other in file.series) > 1:
            raise ValueError(f"a TIFF of {len(file.series)} images. Save one image a file")
        height, width = page.imagelength, page.imagewidth
        _check_size(width, height, math.prod(series.shape) // max(1, height * width))
        # Samples, channels and the pages of a stack all become channels.
        pixels = series.asarray(maxworkers=1)
        pixels = np.moveaxis(pixels, [series.axes.index(axis) for axis in "YX"], [0, 1])
        pixels = pixels.reshape(height, width, -1)
        orientation = page.tags.valueof(_Tag.Orientation, 1)
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"a TIFF of {pixels.dtype} values, which are not real numbers")
    is_bounded = pixels.dtype.kind in "bu" and page.bitspersample <= 16
    white = 2**page.bitspersample - 1 if is_bounded else None
    if page.photometric == _WHITE_IS_ZERO and white:
        pixels = white - pixels
    elif page.photometric == _CMYK and white and pixels.shape[2] == 4:
        pixels = (white - pixels[..., :3]) * (1 - pixels[..., 3:] / np.float32(white))
    elif page.photometric not in (0, 1, 2):
        raise ValueError("a TIFF stack or deep TIFF that is not grey, RGB or CMYK. Save it as RGB")
    has_alpha = pixels.shape[2] == page.samplesperpixel and pixels.shape[2] in (2, 4) and not alpha
    kind = page.extrasamples[-1] if has_alpha and len(page.extrasamples) == 1 else None
    return _from_array(pixels, white, kind, orientation)


def _from_array(
    pixels: np.ndarray, white: int | None, alpha_kind: int | None = None, orientation: int = 1
) -> Picture:
    pixels = np.atleast_3d(pixels).astype(np.float32, copy=False)
    if pixels.size == 0:
        raise ValueError("has no pixels")
    if white is None and not np.isfinite(pixels).all():
        raise ValueError("has NaN or infinite pixels. Fill them in, as np.nan_to_num does")
    if alpha_kind in (_PREMULTIPLIED, _STRAIGHT_ALPHA):
        colour, opacity = pixels[..., :-1], pixels[..., -1:] / (white or 1)
        if opacity.max() > 1:
            raise ValueError("its alpha goes above 1. If that is data, pass the number of channels")
        ink = colour if alpha_kind == _PREMULTIPLIED else colour * opacity
        pixels = ink + (1 - opacity) * (white or 1)
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(pixels, 2, 0)]
    return Picture(planes, white, (pixels.shape[0], pixels.shape[1]))
