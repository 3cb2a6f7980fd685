"""Chooses the size, channels and depth at which to read image files, from the files."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from cnnrs.data.images import Decoded, read_images
from cnnrs.data.preparation import Preparation

if TYPE_CHECKING:
    from cnnrs.data.picture import Picture

Size = tuple[int, int]

_FILES_SAMPLED = 24
_LARGEST_DEFAULT_AREA = 128 * 128
_PHOTO_SIDE = 224


class _Format(NamedTuple):
    channels: int
    white: int | None
    size: Size


class _RicherFileError(Exception):
    """A file has more depth or colour than the preparation keeps. Its argument is a `_Format`."""


def read_losslessly(
    paths: Sequence[str], size: Size | None, channels: int | None, style: str
) -> tuple[Decoded, Size | None]:
    """Read files at the depth of the deepest, choosing the size and channels if they are None.

    Also return the files' median size, if the size was chosen from it.
    """
    if style == "digit":
        return read_images(paths, Preparation(*size or (28, 28), channels or 1, style=style)), None
    formats = _sample(paths, channels)
    heights, widths = (sorted(one.size[axis] for one in formats) for axis in (0, 1))
    median = heights[len(formats) // 2], widths[len(formats) // 2]
    chosen = size or default_size(median, style)
    while True:
        preparation = _preparation_for(formats, chosen, channels, style)
        try:
            return _read_checked(paths, preparation, channels is None), None if size else median
        except _RicherFileError as error:
            # The sample missed it, so the reading starts again.
            formats.append(error.args[0])


def default_size(median: Size, style: str) -> Size:
    """Return the size for files of this median size, which is larger for the style "photo"."""
    height, width = median
    area = _PHOTO_SIDE**2 if style == "photo" else _LARGEST_DEFAULT_AREA
    scale = min(1, math.sqrt(area / (height * width)))
    # Photographs are both upright and wide, and pretrained networks learned from squares.
    if style == "photo" and 2 * height * width > area and max(median) < 1.8 * min(median):
        return _PHOTO_SIDE, _PHOTO_SIDE
    return max(1, round(height * scale)), max(1, round(width * scale))


def _sample(paths: Sequence[str], channels: int | None) -> list[_Format]:
    """Decode a few evenly spread files, and others in their place if none can be read."""
    from cnnrs.data.decoding import decode
    from cnnrs.data.threads import in_threads

    def format_of(path: str) -> _Format | None:
        with contextlib.suppress(Exception):  # The reading itself reports it.
            picture = decode(path, channels, enough=1)
            return _Format(picture.channels, picture.white, picture.size)
        return None

    # A twentieth at most, so that this costs little beside the reading.
    step = max(min(20, len(paths) // 5), len(paths) // _FILES_SAMPLED, 1)
    for start in range(step):
        if formats := [one for one in in_threads(format_of, paths[start::step]) if one]:
            return formats
    return [_Format(1, 255, (1, 1))]


def _preparation_for(
    formats: list[_Format], size: Size, channels: int | None, style: str
) -> Preparation:
    if channels is None:
        counts = Counter(one.channels for one in formats)
        usual = counts.most_common(1)[0][0]
        channels = 3 if usual == 1 and 3 in counts else usual
    deepest = max(one.white or math.inf for one in formats)
    white = 255 if deepest <= 255 else 65535 if deepest <= 65535 else 1
    return Preparation(*size, channels, white, style="plain" if style == "photo" else style)


def _read_checked(paths: Sequence[str], preparation: Preparation, may_add_colour: bool) -> Decoded:
    """Read the files, unless one would lose depth or colour."""
    from cnnrs.data.fitting import check_fractions

    whites: set[int | None] = set()
    unscaled: dict[int, str] = {}

    def inspect(at: int, picture: Picture) -> None:
        is_deeper = preparation.white != 1 and (picture.white or math.inf) > preparation.white
        if is_deeper or (may_add_colour and (preparation.channels, picture.channels) == (1, 3)):
            raise _RicherFileError(_Format(picture.channels, picture.white, picture.size))
        whites.add(picture.white)
        if picture.white is None:
            try:
                check_fractions(picture, 1)
            except ValueError as error:
                unscaled[at] = str(error)

    decoded = read_images(paths, preparation, inspect)
    # Floats may have any range, unless they must be matched to files that have a fixed white.
    if whites != {None}:
        decoded.broken |= unscaled
    return decoded
