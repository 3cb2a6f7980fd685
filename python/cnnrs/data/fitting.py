"""Brings a decoded image to a preparation's size, channels and scale."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image

from cnnrs.data.decoding import Picture, decode
from cnnrs.data.digit import WORKING_SIDE, draw_like_mnist
from cnnrs.data.preparation import MAX_PIXELS, Preparation

# ITU-R BT.601, as in Pillow's own conversion to grey.
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


def decode_for(source: str | Image.Image, preparation: Preparation) -> Picture:
    """Decode no more of an image than `preparation` needs."""
    if preparation.style == "digit":
        return decode(source, WORKING_SIDE)
    # Pretrained networks are evaluated on fully decoded images, so a crop takes no short cut.
    enough = None if preparation.crop else 2 * max(preparation.height, preparation.width)
    return decode(source, enough, alpha=preparation.channels in (2, 4))


def fit(picture: Picture, preparation: Preparation) -> np.ndarray:
    """Return values that can be assigned to an image of the preparation's shape and type."""
    found, wanted = picture.channels, preparation.channels
    if found != wanted and not {found, wanted} <= {1, 3}:
        raise ValueError(f"has {found} channels, which cannot be made into {wanted}")
    planes = picture.planes
    if preparation.style == "digit":
        grey = planes[0]
        if len(planes) == 3:
            grey = Image.fromarray(
                _grey(np.dstack([np.asarray(plane) for plane in planes]))[..., 0]
            )
        ink = draw_like_mnist(grey, preparation.height, preparation.width)
        return _rescaled(ink[..., None], 1, preparation)
    if wanted == 1 and planes[0].mode == "RGB":
        planes = [planes[0].convert("L")]
    if picture.white is None and preparation.white != 1:
        check_fractions(picture)
    arrays = [np.asarray(_resized(plane, preparation)) for plane in planes]
    pixels = np.dstack(arrays) if arrays[1:] else arrays[0].reshape(*arrays[0].shape[:2], -1)
    if pixels.shape[2] > wanted:
        pixels = _grey(pixels)
    return _rescaled(pixels, picture.white or 1, preparation)


def check_fractions(picture: Picture) -> None:
    """Refuse an image without a fixed white, unless it runs from 0 to 1 as is the custom."""
    values = np.array([plane.getextrema() for plane in picture.planes])
    if values.min() < -0.25 or values.max() > 1.5:
        raise ValueError(
            f"has float or signed values from {values.min():g} to {values.max():g}, so its white "
            "is unknown and it cannot be matched to 8-bit or 16-bit images. Scale it to 0 to 1"
        )


def _grey(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(pixels @ _LUMA)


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


def _rescaled(pixels: np.ndarray, white: int, preparation: Preparation) -> np.ndarray:
    if white != preparation.white:
        pixels = pixels * np.float32(preparation.white) / np.float32(white)
    if pixels.dtype.kind == "f" and preparation.dtype.kind == "u":
        pixels = np.rint(pixels).clip(0, preparation.white)
    return pixels
