"""Decodes one TIFF file by its own axes. All but height and width become channels."""

from __future__ import annotations

import math
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from cnnrs._extras import require
from cnnrs.data.picture import JPEG_IN_TIFF, Picture, check_size, on_white, palette_colours

_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_AS_STORED = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_PILLOW_MODES = {PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
_FEW_CHANNELS = 8


def decode_tiff(stream: BinaryIO, channels: int | None) -> Picture:
    """Decode a file's main image. `channels`, if known, settles what the file leaves open."""
    # Micro-Manager's series would take in the other files of its acquisition.
    with tifffile.TiffFile(stream, is_mmstack=False, is_ndtiff=False) as file:
        if _names_siblings(file):
            file.is_ome = file.is_imagej = False  # type: ignore[attr-defined]
        series = _main_series(file)
        page, axes = series.keyframe, _height_and_width_axes(series, channels)
        height, width = (series.shape[axis] for axis in axes)
        check_size(height, width, math.prod(series.shape) // max(1, height * width))
        pixels = np.moveaxis(_stored_values(file, series), axes, (0, 1)).reshape(height, width, -1)
        is_bounded = pixels.dtype.kind in "bu" and np.max(page.bitspersample) <= 16
        white = 2 ** int(np.max(page.bitspersample)) - 1 if is_bounded else None
        if page.photometric == PHOTOMETRIC.PALETTE:
            pixels, white = _through_palette(pixels, white, page, channels)
        elif _has_alpha(pixels, white, page, channels):
            shown = _in_grey_or_rgb(pixels[..., :-1], white, page)
            is_premultiplied = page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA
            pixels = on_white(np.dstack([shown, pixels[..., -1]]), white, is_premultiplied)
        else:
            pixels = _in_grey_or_rgb(pixels, white, page)
        return Picture.of(pixels, white, page.tags.valueof("Orientation", 1))


def _names_siblings(file: Any) -> bool:
    """Tell whether the file's OME metadata describes a set of files, of which it is one."""
    if not file.is_ome:
        return False
    try:
        root = ElementTree.fromstring(file.ome_metadata)
    except ElementTree.ParseError:
        return False
    files = {root.get("UUID"), *(uuid.text for uuid in root.iterfind(".//{*}UUID"))}
    return len(files - {None}) > 1


def _main_series(file: Any) -> Any:
    """Return the largest image. Thumbnails, pyramid levels and a slide's label are passed over."""

    def area(series: Any) -> int:
        return int(series.keyframe.imagelength * series.keyframe.imagewidth)

    if not file.pages:
        raise ValueError("a damaged TIFF, with no image in it")
    page = file.pages.first
    # Trying every vendor's kind of series takes a quarter of a small file's time.
    if not (page.description or page.subifds or page.is_stk or file.pages.is_multipage):
        return tifffile.TiffPageSeries([page])
    full = [s for s in file.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    main = max(full or file.series, key=area)
    if (count := sum(4 * area(series) > area(main) for series in full)) > 1:
        raise ValueError(f"a TIFF of {count} images. Save one image a file")
    # A saved vector has lost the page's height of 1.
    return main if "Y" in main.axes else tifffile.TiffPageSeries([main.keyframe])


def _height_and_width_axes(series: Any, channels: int | None) -> tuple[int, int]:
    axes, shape = series.axes, series.shape
    if not axes.endswith(("QYX", "IYX")):
        return axes.index("Y"), axes.index("X")
    # tifffile saves an (H, W, C) array as it does a (C, H, W) one, and names neither axis.
    first, middle, last = shape[-3:]
    if first != last and channels in (first, last):
        comes_last = channels == last
    elif last < first and last <= min(middle - 1, _FEW_CHANNELS):
        comes_last = True
    elif axes.endswith("IYX") or middle == last or first < min(middle, last):
        comes_last = False
    elif first == middle or 2 * last <= min(first, middle):
        comes_last = True
    else:
        raise ValueError(
            f"holds an array of {' × '.join(map(str, shape))}, and does not say which axis has "
            f"the channels. Pass channels={first} or channels={last}"
        )
    width = len(shape) - (2 if comes_last else 1)
    return width - 1, width


def _stored_values(file: Any, series: Any) -> np.ndarray:
    if _is_cut_short(file, series):
        raise ValueError("a TIFF stack that is cut short")
    try:
        return np.asarray(series.asarray(maxworkers=1))
    except (ValueError, NotImplementedError, ImportError):
        if series.keyframe.compression != 1 or series.keyframe.bitspersample % 8:
            require("imagecodecs", "tiff")
        raise


def _is_cut_short(file: Any, series: Any) -> bool:
    """Tell whether pages are missing. tifffile only logs that, and gives fewer or black ones."""
    planes = math.prod(series.shape) // (series.keyframe.imagelength * series.keyframe.imagewidth)
    if file.is_imagej and planes < file.imagej_metadata.get("images", 1):
        return True
    file.filehandle.seek(file.pages.next_page_offset)
    link = file.filehandle.read(file.tiff.offsetsize)
    next_page = int.from_bytes(link, "little" if file.byteorder == "<" else "big")
    return next_page >= file.filehandle.size or any(page is None for page in series)


def _has_alpha(pixels: np.ndarray, white: int | None, page: Any, channels: int | None) -> bool:
    """Tell whether the last band is opacity. tifffile and GDAL mark any fourth band as such."""
    bands = pixels.shape[2]
    is_marked = len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHAS
    if not is_marked or bands != page.samplesperpixel or channels == bands:
        return False
    if white == 255 and not (page.is_shaped and page.axes.startswith("S")):
        return True
    opacity = pixels[..., -1] / np.float32(white or 1)
    return bool((opacity == 1).all() or (channels and 0.5 < opacity.max() <= 1))


def _through_palette(
    indices: np.ndarray, white: int | None, page: Any, channels: int | None
) -> tuple[np.ndarray, int | None]:
    """Return a palette's colours, or the intensities to which a colour table only gives a tint."""
    if page.colormap is None or indices.shape[2] > page.samplesperpixel or white == 65535:
        return indices, white
    colours = palette_colours(page.colormap)
    if page.parent.is_imagej and channels != 3:
        # ImageJ's tables are ramps. The palette of its "8-bit Color" jumps about.
        steps = np.abs(np.diff(colours[: max(2, int(indices.max()) + 1)].astype(int), axis=0))
        if np.median(steps.max(axis=1)) <= 16:
            return indices, white
    is_grey = (colours == colours[:, :1]).all()
    shown = colours[:, : 1 if is_grey else 3].take(indices[..., 0], axis=0)
    return (on_white(np.dstack([shown, indices[..., 1]]), 255) if page.extrasamples else shown), 255


def _in_grey_or_rgb(pixels: np.ndarray, white: int | None, page: Any) -> np.ndarray:
    photometric, bands = page.photometric, pixels.shape[2]
    # The JPEG decoder has already made RGB of YCbCr.
    is_jpeg = page.compression in JPEG_IN_TIFF
    if photometric in _AS_STORED or (photometric == PHOTOMETRIC.YCBCR and is_jpeg):
        return pixels
    if photometric == PHOTOMETRIC.MINISWHITE:
        # tifffile gives this mark to every boolean array, and means nothing by it.
        if white is None or (white == 1 and page.is_shaped):
            return pixels
        return np.asarray(white - pixels, pixels.dtype)
    if photometric == PHOTOMETRIC.SEPARATED and white and bands == 4:
        light = (white - pixels[..., :3]) * (1 - pixels[..., 3:] / np.float32(white))
        return np.asarray(np.rint(light), pixels.dtype)
    if photometric in _PILLOW_MODES and (white, bands) == (255, 3):
        image = Image.frombytes(_PILLOW_MODES[photometric], pixels.shape[1::-1], pixels.tobytes())
        return np.asarray(image.convert("RGB"))
    raise ValueError("a TIFF whose colours are not grey, RGB or CMYK. Save it as RGB")
