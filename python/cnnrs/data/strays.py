"""Tells the values that smoothing or JPEG left along a mask's edges from its classes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from cnnrs.data.regions import UNLABELLED, Regions, colour_values, rgb_of

_NOISE = 32
_MOST_PEAKS = 256
_FEW_NUMBERS = 32
_FEW_STRAYS = 8


def without_jpeg_noise(masks: Sequence[Regions], known: list[int]) -> list[Regions]:
    """Move each value of a lossy mask to the known or commoner one that is within its noise."""
    lossy = [mask for mask in masks if mask.is_lossy]
    if not lossy:
        return list(masks)
    for mask in lossy:
        if mask.values.max() in range(1, _NOISE):
            raise ValueError(
                f"{mask.name} holds class numbers, which JPEG has blurred. Save masks as PNG"
            )
    values, indices = np.unique(np.concatenate([m.values for m in lossy]), return_inverse=True)
    counts = np.bincount(indices, np.concatenate([mask.counts for mask in lossy]))
    exact = _totals([mask for mask in masks if not mask.is_lossy]).most_common(_FEW_NUMBERS)
    peaks = [0, *known, *(value for value, _ in exact)]
    colours, moved = rgb_of(values), values.copy()
    free = np.flatnonzero(values != UNLABELLED)
    for turn in range(_MOST_PEAKS):
        if not len(free):
            break
        if turn == len(peaks):
            # JPEG makes (254, 0, 0) of pure red.
            peak = colours[free[counts[free].argmax()]]
            peaks.append(int(colour_values(np.select([peak < 4, peak > 251], [0, 255], peak))))
        is_near = np.abs(colours[free] - rgb_of(peaks[turn])).max(axis=1) < _NOISE
        moved[free[is_near]] = peaks[turn]
        free = free[~is_near]
    return [m.renamed(moved[np.searchsorted(values, m.values)]) if m.is_lossy else m for m in masks]


def stray_values(masks: Sequence[Regions]) -> set[int]:
    """Return the values that are nearly always blends, and line only a small part of the edges."""
    totals = _totals(masks)
    numbers = totals.keys() - {255, UNLABELLED}
    if len(totals) <= 2 or max(numbers) <= len(numbers) <= _FEW_NUMBERS:
        return set()
    # For each value: its pixels on an edge, its blends, and all edge pixels of its masks.
    counts: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(3, np.int64))
    for mask in masks:
        on_edge, blends = mask.edges()
        columns = on_edge, on_edge if mask.is_lossy else blends, np.full_like(blends, on_edge.sum())
        for value, row in zip(mask.values.tolist(), np.column_stack(columns), strict=True):
            counts[value] += row
    # However thin the objects are, they and their background are commoner than any blend.
    rarer = [value for value, _ in totals.most_common() if value != UNLABELLED][2:]
    thin = {v for v in rarer if counts[v][0] >= 0.8 * totals[v] and 4 * totals[v] < counts[v][2]}
    strays = {value for value in thin if counts[value][1] >= 0.8 * totals[value]}
    if len(strays) > _FEW_STRAYS:
        # Sharp resampling also leaves faint rings, inside a class.
        solid = rgb_of([value for value in totals if value not in thin][:_MOST_PEAKS])
        strays |= {v for v in thin - strays if np.abs(solid - rgb_of(v)).max(axis=1).min() < _NOISE}
    return strays


def _totals(masks: Sequence[Regions]) -> Counter[int]:
    totals: Counter[int] = Counter()
    for mask in masks:
        totals.update(dict(zip(mask.values.tolist(), mask.counts.tolist(), strict=True)))
    return totals
