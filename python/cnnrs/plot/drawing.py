"""Figures, and grids of small pictures."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from cnnrs._text import printable

_WIDTH = 10.0
_GAP = 0.12
_CAPTION_LINE = 0.15
_CAPTION_POINTS = 8
_MOST_LETTERS = 60
_MOST_PIXELS = 256
_MOST_POINTS = 2048
_MOST_SURVEYED = 1 << 20


class Picture(Figure):
    """A figure that shows in a notebook without pyplot, which would keep it alive."""

    def _repr_png_(self) -> bytes:
        self.savefig(content := io.BytesIO(), format="png")
        return content.getvalue()


@dataclass(frozen=True)
class Tile:
    """One picture of a grid: (height, width, channels) values, and any heat, already `shrunk`."""

    values: np.ndarray
    caption: Sequence[str] = ()
    heat: np.ndarray | None = None


def shortened(name: object, most: int) -> str:
    """Return a name as one printable line, with its middle cut out if it is long."""
    text = printable(name)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - (most + 1) // 2 :]}"


def _fitted(caption: str, inches: float) -> str:
    """Return a caption, shortened until it is no wider than its tile."""
    font, most = FontProperties(size=_CAPTION_POINTS), min(len(printable(caption)), _MOST_LETTERS)
    with warnings.catch_warnings(action="ignore"):  # Of letters that the font lacks.
        while True:
            text = shortened(caption, most)
            width = text_to_path.get_text_width_height_descent(text, font, False)[0] / 72
            if width <= inches or most <= 3:
                return text
            most = max(3, min(most - 1, math.ceil(most * inches / width)))


def shrunk(values: np.ndarray, combine: np.ufunc | None = None) -> np.ndarray:
    """Return a picture no larger than a tile can show: the mean of each block, or its `combine`."""
    height, width = values.shape[:2]
    step = -(-max(height, width) // (_MOST_POINTS if height == 1 else _MOST_PIXELS))
    if step == 1:
        return values
    columns = np.arange(0, width, step)
    widths = np.diff(columns, append=width).reshape(-1, *[1] * (values.ndim - 2))
    # Band by band, so that the whole picture is never copied.
    bands = (values[top : top + step] for top in range(0, height, step))
    if combine is not None:
        return np.array([combine.reduceat(combine.reduce(band), columns) for band in bands])
    return np.array([np.add.reduceat(band.mean(0, float), columns) / widths for band in bands])


def display_limits(images: np.ndarray) -> tuple[float, float]:
    """Return the values to draw as black and white, allowing for dim images and hot pixels."""
    if images.dtype == np.uint8 and images.max() > 127:
        return 0, 255
    step = math.ceil(math.sqrt(images.size / _MOST_SURVEYED))
    if images.shape[1] > 1:
        low, high = np.quantile(images[:, ::step, ::step].astype(float), [0.001, 0.999])
        if low < high:
            return low, high
    return float(images.min()), float(images.max())


def _outline(signal: np.ndarray) -> np.ndarray:
    """Shrink a signal to each stretch's least and greatest, since a mean would flatten it."""
    low, high = shrunk(signal, np.minimum), shrunk(signal, np.maximum)
    return signal if low is signal else np.stack([low, high], 2).reshape(1, -1, signal.shape[2])


def _stretched(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.asarray(np.interp(values, [low, high if high > low else low + 1], [0, 1]))


def _coloured(shares: np.ndarray, heat: np.ndarray | None, palette: str) -> np.ndarray:
    if heat is not None:
        glow = colormaps["inferno"](heat)[..., :3]
        return np.asarray(0.4 * shares.mean(axis=2, keepdims=True) + 0.6 * glow)
    return shares if shares.shape[2] == 3 else colormaps[palette](shares.mean(axis=2))


def _draw_signal(axes: Axes, shares: np.ndarray, heat: np.ndarray | None, box: Any) -> None:
    left, right, bottom, top = box
    shade = np.zeros((1, 1)) if heat is None else heat
    axes.imshow(shade, "Oranges", vmin=0, vmax=1.3, extent=box, interpolation="none")
    axes.set_prop_cycle(None)
    heights = bottom + (0.05 + 0.9 * shares[0, :, :8]) * (top - bottom)
    axes.plot(np.linspace(left, right, len(heights)), heights, linewidth=0.8)


def grid(
    tiles: Sequence[Tile],
    title: str,
    *,
    columns: int = 8,
    limits: tuple[float, float] | None = None,
    palette: str = "gray",
) -> Figure:
    """Draw tiles of one shape, from `limits` or else each from its own least to its greatest.

    They share one set of axes, measured in inches: a set for each would take ten times as long.
    """
    height, width, _ = tiles[0].values.shape if tiles else (1, 1, 1)
    is_signal = height == 1 < width
    columns = max(1, columns // 2) if is_signal else columns
    step = _WIDTH / columns
    tall = (step - _GAP) * (0.4 if is_signal else min(max(height / width, 0.2), 2))
    line = tall + _GAP + _CAPTION_LINE * max((len(tile.caption) for tile in tiles), default=0)
    total = 0.4 + line * math.ceil(len(tiles) / columns)
    figure = Picture((_WIDTH, total))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.text(_GAP / 2, 0.27, title, parse_math=False)
    for at, tile in enumerate(tiles):
        left, top = at % columns * step + _GAP / 2, 0.4 + at // columns * line
        box = (left, left + step - _GAP, top + tall, top)
        values = _outline(tile.values) if is_signal else shrunk(tile.values)
        shares = _stretched(values, *limits or (values.min(), values.max()))
        if is_signal:
            _draw_signal(axes, shares, tile.heat, box)
        else:
            axes.imshow(_coloured(shares, tile.heat, palette), extent=box, interpolation="none")
        caption = "\n".join(_fitted(text, step - _GAP) for text in tile.caption)
        axes.text(
            left, top + tall + 0.04, caption, va="top", size=_CAPTION_POINTS, parse_math=False
        )
    axes.set(xlim=(0, _WIDTH), ylim=(total, 0), aspect="auto")
    axes.set_axis_off()
    return figure
