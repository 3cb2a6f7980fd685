"""Partial labels of the kinds that people draw, made from whole masks."""

from __future__ import annotations

import numpy as np

SHARE = 0.02


def strokes(mask: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Keep short straight lines that start in each class alike, and stop at its edge."""
    kept = np.full_like(mask, -1)
    starts = [np.argwhere(mask == number) for number in np.unique(mask)]
    steps, labelled = np.arange(24)[:, None], 0
    while labelled < SHARE * mask.size:
        pixels, angle = starts[random.integers(len(starts))], random.uniform(0, 2 * np.pi)
        line = random.choice(pixels) + steps * [np.sin(angle), np.cos(angle)]
        y, x = np.rint(line).astype(int).clip(0, np.subtract(mask.shape, 1)).T
        same = np.logical_and.accumulate(mask[y, x] == mask[y[0], x[0]])
        labelled += int((kept[y[same], x[same]] < 0).sum())
        kept[y[same], x[same]] = mask[y[0], x[0]]
    return kept


def lines(mask: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Keep some whole rows and columns."""
    rows, columns = (random.random(side) < SHARE / 2 for side in mask.shape)
    return np.where(rows[:, None] | columns, mask, -1).astype(mask.dtype)


def dabs(mask: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Keep strokes that stay two pixels clear of every edge, as hurried ones do."""
    height, width = mask.shape
    padded, is_clear = np.pad(mask, 2, mode="edge"), np.ones(mask.shape, bool)
    for y, x in [(0, 2), (4, 2), (2, 0), (2, 4), (1, 1), (1, 3), (3, 1), (3, 3)]:
        is_clear &= padded[y : y + height, x : x + width] == mask
    return np.where(is_clear, strokes(mask, random), -1).astype(mask.dtype)
