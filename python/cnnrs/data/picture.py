"""A decoded image, and what the decoders of all formats share."""

from __future__ import annotations

import dataclasses

import numpy as np
from PIL import ExifTags, Image

from cnnrs.data.preparation import MAX_CHANNELS, MAX_PIXELS

# The values of a TIFF's Compression tag that mean JPEG.
JPEG_IN_TIFF = (6, 7, 33007, 34892)


@dataclasses.dataclass
class Picture:
    """An upright image, with the values and the type that its file has."""

    content: Image.Image | np.ndarray
    """An 8-bit grey or RGB image, which Pillow resizes with no copy, or else an (H, W, C) array."""
    white: int | None
    """The value of full brightness. Floats and signed or 32-bit integers have no fixed one."""
    size: tuple[int, int]
    """The height and width in the file. A JPEG's content may be smaller."""

    @classmethod
    def of(cls, pixels: np.ndarray, white: int | None, orientation: int = 1) -> Picture:
        """Turn a stored array upright, as its TIFF or EXIF orientation says."""
        pixels = np.atleast_3d(pixels)
        if pixels.size == 0:
            raise ValueError("has no pixels")
        if pixels.dtype.kind not in "biuf":
            raise ValueError(f"has {pixels.dtype} values, which are not real numbers")
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise ValueError("has NaN or infinite pixels. Fill them in, as np.nan_to_num does")
        if orientation in (5, 6, 7, 8):
            pixels = pixels.swapaxes(0, 1)
        if orientation in (3, 4, 7, 8):
            pixels = pixels[::-1]
        if orientation in (2, 3, 6, 7):
            pixels = pixels[:, ::-1]
        return cls(pixels, white, (pixels.shape[0], pixels.shape[1]))

    @property
    def pixels(self) -> np.ndarray:
        """The (H, W, C) array."""
        return np.atleast_3d(np.asarray(self.content))

    @property
    def channels(self) -> int:
        """The number of channels."""
        if isinstance(self.content, np.ndarray):
            return int(self.content.shape[2])
        return 3 if self.content.mode == "RGB" else 1


def check_size(height: int, width: int, channels: int = 1) -> None:
    """Refuse an image that is too large, before it is decoded."""
    if width * height * max(1, channels / 4) > MAX_PIXELS or channels > MAX_CHANNELS:
        raise ValueError(
            f"{height} × {width} × {channels} is over the limit of {MAX_PIXELS:,} pixels of 4 "
            f"channels, or {MAX_CHANNELS} channels"
        )


def on_white(pixels: np.ndarray, white: int | None, premultiplied: bool = False) -> np.ndarray:
    """Return the pixels as they look on a white page, if their last channel is opacity."""
    colour, opacity = pixels[..., :-1], pixels[..., -1:] / np.float32(white or 1)
    shown = (colour if premultiplied else colour * opacity) + (1 - opacity) * (white or 1)
    return np.asarray(np.rint(shown).clip(0, 255), np.uint8) if white == 255 else np.asarray(shown)


def orientation_of(image: Image.Image) -> int:
    """Return the EXIF orientation. Only this tag is read, so a fault in another does no harm."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow raises all kinds on damaged EXIF, which viewers ignore.
        return 1


def palette_colours(colormap: np.ndarray) -> np.ndarray:
    """Return a TIFF's colour map as rows of 8-bit RGB. Some writers fill only 8 of its 16 bits."""
    return np.asarray(colormap.T >> (8 if colormap.max() > 255 else 0), np.uint8)
