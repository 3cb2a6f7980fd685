"""Notices 16-bit files of 10 or 12 bits, which would pass for dark pictures once made bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnrs.data.memory import pieces
from cnnrs.data.preparation import Preparation

_TWELVE_BITS = 4095
_FILES_SURVEYED = 16


def check_depth(
    sources: Sequence[Any] | np.ndarray,
    images: tuple[np.ndarray, np.ndarray | None],
    preparation: Preparation,
    trained: dict[str, Any] | None,
) -> None:
    """Refuse 16-bit files that all leave their top bits unused, for a model of 8-bit images."""
    darkness = round(255 * _TWELVE_BITS / 65535)
    is_converted = preparation.white == 255 and preparation.keep != "all"
    if not is_converted or trained is None or trained["high"] <= 2 * darkness:
        return
    array, rows = images
    first = array[0 if rows is None else rows[0]]
    if first.max() > darkness or any(piece.max() > darkness for _, piece in pieces(array, rows)):
        return
    from cnnrs.data.decoding import decode

    ranges = []
    for source in sources[:: -(-len(sources) // _FILES_SURVEYED)]:
        try:
            picture = decode(source, preparation.channels)
        except OSError:  # A Dataset may outlive its files.
            return
        if picture.white != 65535:
            return
        if np.ptp(pixels := picture.pixels, axis=(0, 1)).any():
            ranges.append((pixels.min(), pixels.max()))
    if ranges:
        raise ValueError(
            f"these 16-bit files have values from {np.min(ranges)} to {np.max(ranges)}, which is "
            f"nearly black in 8 bits, but the model was trained on values from {trained['low']:g} "
            f"to {trained['high']:g}. If they hold 10 or 12 bits, scale them to 8 or 16. If they "
            "are just dark, pass check_scale=False"
        )
