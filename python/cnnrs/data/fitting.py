"""Brings a decoded image to a preparation's size, channels and scale."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image

from cnnrs import _native
from cnnrs.data.decoding import decode
from cnnrs.data.digit import WORKING_SIDE, draw_like_mnist
from cnnrs.data.picture import Picture
from cnnrs.data.preparation import MAX_PIXELS, Preparation
from cnnrs.data.whole import LUMA


def decode_for(source: str | Image.Image, preparation: Preparation) -> Picture:
    """Decode no more of an image than `preparation` needs."""
    if preparation.style == "digit":
        return decode(source, 1, WORKING_SIDE)
    # Pretrained networks are evaluated on fully decoded images, so a crop takes no short cut.
    enough = None if preparation.crop else 2 * max(preparation.height, preparation.width)
    return decode(source, preparation.channels, enough)


def fit(picture: Picture, preparation: Preparation) -> np.ndarray:
    """Return values that can be assigned to an image of the preparation's shape and type."""
    found, wanted = picture.channels, preparation.channels
    if found != wanted and not {found, wanted} <= {1, 3}:
        raise ValueError(f"has {found} channels, which cannot be made into {wanted}")
    if preparation.style == "digit":
        ink = draw_like_mnist(_planes(picture, grey=True)[0], *preparation.shape[:2])
        return _rescaled(ink[..., None], 1, preparation)
    white = _white_of(picture, preparation)
    if found <= wanted and picture.size == preparation.shape[:2] and preparation.crop is None:
        return _rescaled(picture.pixels, white, preparation)
    planes = _planes(picture, grey=wanted == 1)
    arrays = [np.asarray(_resized(plane, preparation)) for plane in planes]
    return _rescaled(
        np.dstack(arrays) if arrays[1:] else np.atleast_3d(arrays[0]), white, preparation
    )


def check_fractions(picture: Picture, white: float) -> None:
    """Refuse an image without a fixed white, unless it runs from 0 to 1 as is the custom."""
    low, high = float(picture.pixels.min()), float(picture.pixels.max())
    if not _native.are_fractions(low, high):
        raise ValueError(
            f"has float or signed values from {low:g} to {high:g}, so its white is unknown and it "
            f"cannot be matched to images of 0 to {white:g}. Scale it to 0 to 1, or save it at "
            "their bit depth"
        )


def _white_of(picture: Picture, preparation: Preparation) -> float:
    """Return the stored value that is to become the preparation's white."""
    keep, white = preparation.keep, picture.white
    if keep == "all" or (keep and white is None):
        return preparation.white
    if white is None:
        if preparation.white != 1:
            check_fractions(picture, preparation.white)
        return 1
    return preparation.white if keep == "masks" and picture.pixels.max() < white / 2 else white


def _planes(picture: Picture, grey: bool) -> list[Image.Image]:
    """Return what Pillow can resize: one 8-bit grey or RGB image, or floats for each channel."""
    image = picture.content
    if isinstance(image, np.ndarray):
        pixels, channels = image, picture.channels
        if picture.white != 255 or channels not in (1, 3):
            pixels = pixels @ LUMA[:, None] if grey and channels == 3 else pixels
            planes = np.moveaxis(pixels, 2, 0)
            return [Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in planes]
        image = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
    return [image.convert("L") if grey and image.mode != "L" else image]


def _resized(plane: Image.Image, preparation: Preparation) -> Image.Image:
    height, width = preparation.height, preparation.width
    if preparation.crop is None and plane.size == (width, height):
        return plane
    method = Image.Resampling[preparation.interpolation.upper()]
    if preparation.crop is None:
        return plane.resize((width, height), method)
    # Sizes are rounded as in torchvision, on which timm's published accuracies rest.
    rows, columns = (math.floor(side / preparation.crop) for side in (height, width))
    if plane.width * rows >= plane.height * columns:
        columns = rows * plane.width // plane.height
    else:
        rows = columns * plane.height // plane.width
    if rows * columns > MAX_PIXELS:
        raise ValueError(f"is too narrow to crop: {plane.height} × {plane.width}")
    top, left = round((rows - height) / 2), round((columns - width) / 2)
    return plane.resize((columns, rows), method).crop((left, top, left + width, top + height))


def _rescaled(pixels: np.ndarray, white: float, preparation: Preparation) -> np.ndarray:
    if white != preparation.white:
        pixels = pixels * np.float32(preparation.white) / np.float32(white)
    if pixels.dtype.kind == "f" and preparation.dtype.kind == "u":
        pixels = np.rint(pixels).clip(0, preparation.white)
    return pixels
