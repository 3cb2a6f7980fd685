"""Tells the values that smoothing or JPEG left along a mask's edges from its classes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cnnrs.data.regions import UNLABELLED, Regions, colour_values, rgb_of

_NOISE = 32
_MOST_PEAKS = 256
_FEW_NUMBERS = 32


def sharpened(masks: Sequence[Regions], known: list[int]) -> list[Regions]:
    """Move each value of a lossy mask to the known or commoner one that is within its noise."""
    lossy = [mask for mask in masks if mask.is_lossy]
    if not lossy:
        return list(masks)
    for mask in lossy:
        if mask.values.max() in range(1, _NOISE):
            raise ValueError(
                f"{mask.name} holds class numbers, which JPEG has blurred. Save masks as PNG"
            )
    values, places = np.unique(np.concatenate([m.values for m in lossy]), return_inverse=True)
    counts = np.bincount(places, np.concatenate([mask.counts for mask in lossy]))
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
    blends: Counter[int] = Counter()
    edges: Counter[int] = Counter()
    for mask in masks:
        on_edge, blended = mask.edges()
        values = mask.values.tolist()
        blends.update(
            dict(zip(values, (on_edge if mask.is_lossy else blended).tolist(), strict=True))
        )
        edges.update(dict.fromkeys(values, int(on_edge.sum())))
    # However thin the objects are, their own value is commoner than any blend.
    rarer = [(value, count) for value, count in totals.most_common() if value > 0][1:]
    return {v for v, count in rarer if blends[v] >= 0.8 * count and 4 * count < edges[v]}


def _totals(masks: Sequence[Regions]) -> Counter[int]:
    totals: Counter[int] = Counter()
    for mask in masks:
        totals.update(dict(zip(mask.values.tolist(), mask.counts.tolist(), strict=True)))
    return totals
