"""Decodes one mask file to the values that it stores."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np
from PIL import Image

from cnnrs.data.decoding import decode
from cnnrs.data.picture import JPEG_IN_TIFF, Picture, check_size, orientation_of, palette_colours
from cnnrs.data.regions import UNLABELLED, Regions, colour_values


def read_mask(path: str) -> Regions:
    """Read a mask, keeping a palette's numbers beside its colours."""
    with Path(path).open("rb") as file:
        start = file.read(26)
    is_lossy = start.startswith(b"\xff\xd8") or start[8:16] == b"WEBPVP8 "
    stored = None
    if start.startswith((b"II", b"MM")):
        stored, is_lossy = _stored_in_tiff(path)
    # Byte 25 of a PNG is its colour type.
    elif start.startswith((b"GIF8", b"BM")) or (start[1:4], start[25:]) == (b"PNG", b"\3"):
        stored = _stored_with_palette(path)
    pixels, colours = stored or (decode(path, channels=4).pixels, None)
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    mask = _opaque(path, pixels) if pixels.shape[2] in (2, 4) else Regions.of(path, pixels)
    if colours is None:
        return dataclasses.replace(mask, is_lossy=is_lossy)
    return dataclasses.replace(mask, form="palette", palette=colour_values(colours[mask.values]))


def _stored_with_palette(path: str) -> tuple[np.ndarray, np.ndarray] | None:
    with Image.open(path) as image:
        if image.mode != "P":
            return None
        check_size(image.height, image.width)
        image.apply_transparency()
        entries = np.reshape(image.getpalette("RGBA") or [], (-1, 4))[:256]
        colours = np.zeros((256, 3), np.uint8)
        colours[: len(entries)] = entries[:, :3] * (entries[:, 3:] > 0)
        return Picture.of(np.asarray(image), 255, orientation_of(image)).pixels, colours


def _stored_in_tiff(path: str) -> tuple[tuple[np.ndarray, np.ndarray | None] | None, bool]:
    """Return the numbers behind a palette, or behind the inverted greys of ImageJ's masks."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        is_lossy = page.compression in JPEG_IN_TIFF
        shown_otherwise = (tifffile.PHOTOMETRIC.PALETTE, tifffile.PHOTOMETRIC.MINISWHITE)
        if page.photometric not in shown_otherwise or page.ndim > 2 or file.pages.is_multipage:
            return None, is_lossy
        check_size(page.imagelength, page.imagewidth)
        pixels = Picture.of(page.asarray(), None, page.tags.valueof("Orientation", 1)).pixels
        table = page.colormap if pixels.dtype == np.uint8 else None
        colours = None if table is None else palette_colours(table)
        return (pixels, colours), is_lossy


def _opaque(path: str, pixels: np.ndarray) -> Regions:
    """Take a painted layer: what is clear is background, unless black was painted for that."""
    opacity = pixels[..., -1]
    is_clear = opacity <= opacity.max() // 2
    if not opacity.any() or not is_clear.any():
        return Regions.of(path, pixels[..., :-1])
    painted = Regions.of(path, pixels[..., :-1] * ~is_clear[..., None])
    if len(painted.values) == 1:
        return Regions.of(path, ~is_clear[..., None] * np.uint8(255))
    if painted.counts[0] == is_clear.sum():
        return painted
    indices = np.where(is_clear, 0, painted.indices.astype(np.int32) + 1)
    layer = Regions.of(path, indices[..., None])
    values = np.append(UNLABELLED, painted.values)[layer.values]
    return dataclasses.replace(layer, values=values, form=painted.form)
