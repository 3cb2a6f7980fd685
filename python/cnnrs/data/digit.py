"""Makes a photo of one handwritten digit look like an MNIST image.

MNIST's digits are light on black, fit a box of 20 pixels in 28, have strokes about an eighth of
that box wide, and have their centre of mass in the middle.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageFilter

WORKING_SIDE = 640
_BOX = 20 / 28
_STROKE = 0.12
_FAINTEST_INK = 0.04
_GRID = 64


def draw_like_mnist(photo: Image.Image, height: int, width: int) -> np.ndarray:
    """Return the digit's ink, from 0 to 1. A page without ink gives zeros."""
    page = np.asarray(photo.convert("F"))
    page = _scaled(page, min(1, WORKING_SIDE / max(page.shape)))
    ink = _main_figure(_ink(page))
    canvas = np.zeros((height, width), np.float32)
    if not ink.any():
        return canvas
    rows, columns = np.nonzero(ink)
    ink = _thickened(ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1])
    ink = _scaled(ink, _BOX * min(height / ink.shape[0], width / ink.shape[1]))
    corner = []
    for profile, room in [(ink.sum(axis=1), height), (ink.sum(axis=0), width)]:
        centre = np.average(np.arange(len(profile)), weights=profile)
        corner.append(min(max(round(room / 2 - centre), 0), room - len(profile)))
    top, left = corner
    canvas[top : top + ink.shape[0], left : left + ink.shape[1]] = ink / ink.max()
    return canvas


def _scaled(values: np.ndarray, factor: float) -> np.ndarray:
    rows, columns = (max(1, round(side * factor)) for side in values.shape)
    image = Image.fromarray(values.astype(np.float32))
    return np.asarray(image.resize((columns, rows), Image.Resampling.HAMMING))


def _dilated(values: np.ndarray, radius: int) -> np.ndarray:
    """The largest value in the square around each pixel, in about log(radius) passes a side."""
    for _ in range(2):
        values = np.pad(values, ((radius, radius), (0, 0)), mode="edge")
        covered = 1
        while covered <= 2 * radius:
            step = min(covered, 2 * radius + 1 - covered)
            values = np.maximum(values[step:], values[:-step])
            covered += step
        values = values.T
    return values


def _ink(page: np.ndarray) -> np.ndarray:
    """How much darker than the paper around it each pixel is, from 0 to 1."""
    page = page - min(0, page.min())
    if page.max() == 0:
        return np.zeros(page.shape)
    page = page / page.max()
    if _is_light_on_dark(page):
        page = 1 - page
    ink: np.ndarray = 1 - (page + 0.02) / (_closed(page) + 0.02)
    # The paper's grain makes all of it a little darker than its brightest specks.
    ink -= np.median(ink)
    grain = np.median(np.abs(ink))
    strongest = np.quantile(ink, 1 - 0.2 / max(page.shape))
    if strongest < max(_FAINTEST_INK, 8 * grain):
        return np.zeros_like(ink)
    floor = max(0.25 * strongest, 5 * grain)
    scaled: np.ndarray = ((ink - floor) / (0.85 * strongest - floor)).clip(0, 1)
    return scaled


def _closed(page: np.ndarray) -> np.ndarray:
    """Wipe out whatever is dark and as narrow as a stroke. The edges of shadows stay."""
    radius = max(5, max(page.shape) // 12)
    # Carried on past the edges, a shadow across a corner is wide too.
    closed = -_dilated(-_dilated(np.pad(page, radius, mode="edge"), radius), radius)
    return closed[radius:-radius, radius:-radius]


def _is_light_on_dark(page: np.ndarray) -> bool:
    """Tell whether the narrow marks that differ most from their surroundings are the light ones."""
    small = Image.fromarray((255 * _scaled(page, 40 / max(page.shape))).astype(np.uint8))
    usual = small.filter(ImageFilter.MedianFilter(21))
    # Near a shadow's edge, the brightness of either side is usual.
    darkest, lightest = (
        np.asarray(usual.filter(extreme).resize(page.shape[::-1])) / 255
        for extreme in (ImageFilter.MinFilter(5), ImageFilter.MaxFilter(5))
    )
    lighter = np.minimum(page - lightest, page + _closed(-page)).clip(0)
    darker = np.minimum(darkest - page, _closed(page) - page).clip(0)
    return bool((lighter**3).sum() > (darker**3).sum())


def _main_figure(ink: np.ndarray) -> np.ndarray:
    """Keep the heaviest figure and the strokes near it. Specks and the page's edges go."""
    cell = -(-max(ink.shape) // _GRID)
    padded = np.pad(ink, [(0, -side % cell) for side in ink.shape])
    mass = padded.reshape(len(padded) // cell, cell, -1, cell).sum(axis=(1, 3))
    figures = list(_figures(mass > 0))
    if not figures:
        return ink

    def weight(figure: np.ndarray) -> float:
        at_edge = ((figure == 0) | (figure == np.array(mass.shape) - 1)).any(axis=1).mean()
        return float(mass[tuple(figure.T)].sum() * (1 - at_edge) ** 4 * (0.2 if at_edge else 1))

    main = max(figures, key=weight)
    low, high = main.min(axis=0), main.max(axis=0)
    reach, least = 0.5 * (high - low).max(), 0.04 * weight(main)
    kept = np.zeros(mass.shape, bool)
    for figure in figures:
        gap = np.maximum(figure.min(axis=0) - high, low - figure.max(axis=0)).max()
        kept[tuple(figure.T)] = gap <= reach and weight(figure) >= least
    figure_only: np.ndarray = padded * kept.repeat(cell, axis=0).repeat(cell, axis=1)
    return figure_only


def _figures(marked: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the coordinates of each connected set of marked cells."""
    left = {(row, column) for row, column in np.argwhere(marked).tolist()}
    while left:
        figure = [left.pop()]
        for row, column in figure:
            near = left.intersection(
                itertools.product(range(row - 1, row + 2), range(column - 1, column + 2))
            )
            left -= near
            figure.extend(near)
        yield np.array(figure)


def _thickened(ink: np.ndarray) -> np.ndarray:
    """Widen a pen's line to MNIST's proportions."""
    stroke = np.pad(ink > 0.3, 1)
    outline = (stroke[1:] != stroke[:-1]).sum() + (stroke[:, 1:] != stroke[:, :-1]).sum()
    # A long stroke's area is its width times half its outline, which steps overstate by 4 / pi.
    width = 2 * stroke.sum() / max(1, outline) * 4 / np.pi
    radius = int((_STROKE * max(ink.shape) - width) / 2 / (1 - _STROKE) / 1.2)
    return _dilated(np.pad(ink, radius), radius) if radius > 0 else ink
