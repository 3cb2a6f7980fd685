"""Paints a mask over its image, for people to look at."""

from __future__ import annotations

import colorsys
import math

import numpy as np

from cnnrs.data.coding import Coding
from cnnrs.data.regions import rgb_of, value_of

_MOST_SURVEYED = 1 << 18
_VALUES_AT_A_TIME = 1 << 20


def class_colours(coding: Coding) -> np.ndarray:
    """Return a colour for each class: its own, or else a hue far from those before it."""
    hues = (0.12 + 0.382 * np.arange(-1, len(coding["classes"]) - 1)) % 1
    colours = np.array([colorsys.hsv_to_rgb(hue, 0.9, 255) for hue in hues])
    own = coding.get("palette") or coding["classes"]
    if all(isinstance(label, str) for label in own):
        saved = rgb_of([value_of(label) for label in own])
        # A grey would not show on a grey image.
        colours = np.where(np.ptp(saved, axis=1, keepdims=True) > 0, saved, colours)
    return colours.astype(np.uint8)


def display_range(image: np.ndarray) -> tuple[float, float]:
    """Return the values to show as black and white. Micrographs are dim, and have hot pixels."""
    step = math.ceil(math.sqrt(image[..., 0].size / _MOST_SURVEYED))
    sample = _as_rgb_or_grey(image[::step, ::step]).astype(float)
    low, high = np.quantile(sample, [0.001, 0.999])
    if image.dtype == np.uint8 and high > 200:
        return 0, 255
    return (low, high) if low < high else (low, max(sample.max(), low + 1))


def displayed(image: np.ndarray, limits: tuple[float, float] | None = None) -> np.ndarray:
    """Return an (H, W, C) image of any type as 8-bit RGB."""
    low, high = limits or display_range(image)
    shown = np.empty((*image.shape[:2], 3), np.uint8)
    step = max(1, _VALUES_AT_A_TIME // image[0].size)
    for top in range(0, len(image), step):
        band = np.subtract(_as_rgb_or_grey(image[top : top + step]), low, dtype=np.float32)
        shown[top : top + step] = (band * np.float32(255 / (high - low)) + 0.5).clip(0, 255)
    return shown


def paint(
    shown: np.ndarray, mask: np.ndarray, colours: np.ndarray, objects: np.ndarray | None = None
) -> np.ndarray:
    """Tint each class but the first, in place, and outline it, or else each of the `objects`."""
    regions = mask if objects is None else objects
    step = max(1, _VALUES_AT_A_TIME // shown[0].size)
    for top in range(0, len(shown), step):
        rows = np.arange(top - 1, min(top + step, len(shown)) + 1).clip(0, len(shown) - 1)
        padded = np.pad(regions[rows], [(0, 0), (1, 1)], mode="edge")
        own = padded[1:-1, 1:-1]
        on_edge = (own != padded[:-2, 1:-1]) | (own != padded[2:, 1:-1])
        on_edge |= (own != padded[1:-1, :-2]) | (own != padded[1:-1, 2:])
        band, classes = shown[top : top + step], mask[top : top + step]
        inside = classes > 0
        tint = colours[classes[inside]]
        band[inside] = np.where(on_edge[inside, None], tint, band[inside] // 4 * 3 + tint // 4)
    return shown


def _as_rgb_or_grey(image: np.ndarray) -> np.ndarray:
    return image if image.shape[2] in (1, 3) else image.mean(axis=2, keepdims=True)
