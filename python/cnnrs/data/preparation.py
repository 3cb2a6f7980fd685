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
    """How image files are brought to a network's input. A model keeps its own.

    Attributes:
        height, width, channels: The shape of a prepared image.
        white: The value that full brightness becomes, whatever the file's bit depth. Images are
            stored as bytes for 255, as 16-bit integers for 65535, and otherwise as float32.
        interpolation: "bilinear", "bicubic" or "nearest".
        crop: None stretches the whole image to the size. A fraction keeps the proportions: the
            image is resized until it just covers size / crop, and its centre is cut out.
        style: "plain", or "digit" to make a photo of a handwritten digit look like MNIST's.
        keep: The files that keep their stored values, whatever `white` is: None, "all", "floats"
            for those with no white of their own, or "masks" for those, such as masks of 0 and 1,
            that stay under half of theirs. With any but None, images are stored as float32.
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
        """The height, width and channels."""
        return self.height, self.width, self.channels

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of a prepared image."""
        whole = {} if self.keep else {255.0: "uint8", 65535.0: "uint16"}
        return np.dtype(whole.get(self.white, "float32"))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain JSON values."""
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Preparation:
        """Rebuild what `to_dict` returned. Anything else raises `ValueError`."""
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
