"""The description of how image files become a network's input."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

MAX_SIDE = 1 << 16
MAX_CHANNELS = 1024
MAX_PIXELS = 170_000_000
# An object of its own, so that a white of 255 that was stated can be told from the default.
_USUAL_WHITE = float("255")


@dataclasses.dataclass(frozen=True)
class Preparation:
    """The preprocessing that turns an image file into a network's input.

    A model keeps the preparation of its training images as `cnn.preparation`, and reads later
    files in the same way. To change one field, use `dataclasses.replace`.

    Args:
        height: The height of a prepared image, up to 65,536 pixels.
        width: Its width, up to 65,536 pixels. The area may be up to 170 million pixels.
        channels: Its number of channels, up to 1,024. Grey and colour files are converted to
            each other as needed.
        white: The value that full brightness becomes, whatever the file's bit depth. The
            default is 255. Images are stored as uint8 for 255, as uint16 for 65535, and
            otherwise as float32.
        interpolation: The resizing filter: "bilinear", "bicubic" or "nearest".
        crop: With None, the whole image is stretched to the size. With a fraction from 0.1 to
            1, the image keeps its proportions: it is resized until it just covers the size
            divided by `crop`, and its centre is cut out.
        style: "plain", or "digit" to make a photo of a handwritten digit look like MNIST's.
        keep: Which files keep their stored values instead of being scaled to `white`. "all"
            means every file. "floats" means float, signed and 32-bit files, which have no fixed
            white. "masks" means those too, and files that stay under half of their white, as
            masks of 0 and 1 do. Unless this is None, images are stored as float32.

    Raises:
        ValueError: If a number is out of range, or a name is not one of the choices.
        TypeError: If a size is not an integer, or `white` or `crop` is not a number.

    Examples:
        >>> from cnnrs import Preparation
        >>> preparation = Preparation(64, 48, channels=3, white=1.0)
        >>> preparation.shape, preparation.dtype.name
        ((64, 48, 3), 'float32')
    """

    height: int
    width: int
    channels: int = 1
    white: float = _USUAL_WHITE
    interpolation: str = "bilinear"
    crop: float | None = None
    style: str = "plain"
    keep: str | None = None

    states_white: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "states_white", self.white is not _USUAL_WHITE)
        for name, most in [("height", MAX_SIDE), ("width", MAX_SIDE), ("channels", MAX_CHANNELS)]:
            self._settle_number(name, int, 1, most)
        self._settle_number("white", float, 1e-6, 1e12)
        if self.crop is not None:
            self._settle_number("crop", float, 0.1, 1)
        self._check_choice("interpolation", ("bilinear", "bicubic", "nearest"))
        self._check_choice("style", ("plain", "digit"))
        if self.keep is not None:
            self._check_choice("keep", ("all", "floats", "masks"))
        if self.height * self.width > MAX_PIXELS:
            raise ValueError(
                f"{self.height} × {self.width} is over the limit of {MAX_PIXELS:,} pixels"
            )

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels of a prepared image."""
        return self.height, self.width, self.channels

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of a prepared image."""
        whole = {} if self.keep else {255.0: "uint8", 65535.0: "uint16"}
        return np.dtype(whole.get(self.white, "float32"))

    def to_dict(self) -> dict[str, Any]:
        """Convert the preparation to plain JSON values.

        Returns:
            A dict with a key for each field.
        """
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Preparation:
        """Rebuild a preparation from plain values.

        Args:
            fields: A dict such as `to_dict` returns.

        Returns:
            The preparation.

        Raises:
            ValueError: If a field is missing, unknown or not valid.
        """
        try:
            return cls(**fields)
        except TypeError as error:
            raise ValueError(f"the image preparation is not valid: {error}") from None

    def _settle_number(self, name: str, kind: type, least: float, most: float) -> None:
        value: Any = getattr(self, name)
        allowed, noun = (
            (numbers.Integral, "an integer") if kind is int else (numbers.Real, "a number")
        )
        if isinstance(value, bool) or not isinstance(value, allowed):
            raise TypeError(f"{name} must be {noun}, not {value!r}")
        if not least <= getattr(self, name) <= most:
            raise ValueError(f"{name} must be from {least:g} to {most:g}, not {value!r}")
        object.__setattr__(self, name, kind(value))

    def _check_choice(self, name: str, choices: tuple[str, ...]) -> None:
        if (value := getattr(self, name)) not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
