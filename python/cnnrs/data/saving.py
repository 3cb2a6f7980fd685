"""Writes masks and restored images as the training files were written."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs.data.coding import Coding
from cnnrs.data.regions import rgb_of, value_of

SUFFIXES = (".png", ".tif", ".tiff")
# Each file says who wrote it, so that only earlier predictions are ever replaced.
_SOFTWARE = "cnnrs prediction"


def suits_png(dtype: Any, channels: int) -> bool:
    """Tell whether Pillow writes such an image as PNG with no loss."""
    return (np.dtype(dtype).name, channels) in [("uint8", 1), ("uint8", 3), ("uint16", 1)]


def is_prediction(path: Path) -> bool:
    """Tell whether this module wrote a file."""
    with path.open("rb") as file:
        return _SOFTWARE.encode() in file.read(1 << 14)


def save_mask(path: Path, mask: np.ndarray, coding: Coding) -> None:
    """Write (H, W) positions in the coding's classes."""
    values = np.array([value_of(label) for label in coding["classes"]])
    colours = rgb_of([value_of(label) for label in coding.get("palette") or coding["classes"]])
    if coding["form"] == "palette":
        palette = np.zeros((256, 3), np.uint8)
        palette[values] = colours
        save_image(path, values.astype(np.uint8)[mask], palette)
    elif coding["form"] == "rgb" and colours.max() < 256:
        save_image(path, colours.astype(np.uint8)[mask])
    else:
        save_image(path, values.astype(np.min_scalar_type(values.max()))[mask])


def save_objects(path: Path, objects: np.ndarray) -> None:
    """Write (H, W) object numbers, in 16 bits if they fit."""
    save_image(path, objects.astype(np.uint16 if objects.max() < 1 << 16 else np.uint32))


def in_type(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Return a restored image in the targets' type. Rounding is done in place."""
    kind = np.dtype(dtype)
    if kind.kind == "b":
        return (values > 0.5) * np.uint8(255)
    if kind.kind != "f":
        limits = np.iinfo(kind)
        # A float32 cannot hold the largest of wider integers, and would round past it.
        highest = limits.max if kind.itemsize <= 2 else np.nextafter(np.float32(limits.max), 0)
        np.rint(values, out=values).clip(limits.min, highest, out=values)
    return values.astype(kind, copy=False)


def save_image(path: Path, pixels: np.ndarray, palette: np.ndarray | None = None) -> None:
    """Write (H, W) or (H, W, C) values as PNG or TIFF, in one step."""
    channels = np.atleast_3d(pixels).shape[2]
    pixels = pixels.reshape(pixels.shape[:2]) if channels == 1 else pixels
    content = io.BytesIO()
    if path.suffix.lower() != ".png":
        _write_tiff(content, pixels, palette)
    elif suits_png(pixels.dtype, channels):
        _write_png(content, pixels, palette)
    else:
        raise ValueError(f"{path}: a PNG cannot hold these {pixels.dtype} values. Name it .tif")
    _native.write_atomically(path, content.getvalue())


def _write_png(file: io.BytesIO, pixels: np.ndarray, palette: np.ndarray | None) -> None:
    from PIL import Image, PngImagePlugin

    image, text = Image.fromarray(pixels), PngImagePlugin.PngInfo()
    text.add_text("Software", _SOFTWARE)
    if palette is not None:
        image.putpalette(palette.tobytes())
    image.save(file, "PNG", compress_level=1, pnginfo=text)


def _write_tiff(file: io.BytesIO, pixels: np.ndarray, palette: np.ndarray | None) -> None:
    import tifffile

    options: dict[str, Any] = {"photometric": "minisblack"}
    if palette is not None:
        options = {"photometric": "palette", "colormap": palette.T * np.uint16(257)}
    elif pixels.ndim == 3:
        is_rgb = pixels.shape[2] == 3
        options = {"photometric": "rgb" if is_rgb else "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(file, pixels, description=_SOFTWARE, metadata=None, **options)
