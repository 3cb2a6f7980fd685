"""Partial labels of the kinds that people draw, made from whole masks."""

from __future__ import annotations

import numpy as np

SHARE = 0.02


def strokes(mask: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Keep short straight lines that start in each class alike, and stop at its edge."""
    kept, count = np.full_like(mask, -1), mask.size // 20_000 + 1
    classes = [np.flatnonzero(mask == number) for number in range(mask.max() + 1)]
    while np.count_nonzero(kept >= 0) < SHARE * mask.size:
        chosen = np.concatenate([random.choice(own, count) for own in classes if own.size])
        angles = random.uniform(0, 2 * np.pi, (len(chosen), 1))
        starts = np.unravel_index(chosen[:, None], mask.shape)
        y, x = (
            np.rint(start + np.arange(24) * step(angles)).astype(int).clip(0, side - 1)
            for start, step, side in zip(starts, (np.sin, np.cos), mask.shape, strict=True)
        )
        same = np.logical_and.accumulate(mask[y, x] == mask[starts], axis=1)
        kept[y[same], x[same]] = mask[y[same], x[same]]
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
