"""Tensors as strided views of a layer's output, so that transposes and reshapes move nothing.

Strides count values in the order channel, row, column. An axis is a list of runs, because a
reshape can join axes that are not neighbours in that order. The batch is left out throughout.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class Run(NamedTuple):
    """Values at equal distances. A stride of 0 repeats one."""

    size: int
    stride: int


Axis = tuple[Run, ...]
View = tuple[Axis, ...]


def length(runs: Iterable[Run]) -> int:
    """Return how many values the runs span, each nested in the one before."""
    return math.prod(run.size for run in runs)


def joined(axes: Iterable[Iterable[Run]]) -> Axis:
    """Return the axes flattened into one, in the fewest runs."""
    runs: list[Run] = []
    for run in (run for axis in axes for run in axis if run.size > 1):
        if runs and runs[-1].stride == run.size * run.stride:
            run = Run(runs.pop().size * run.size, run.stride)
        runs.append(run)
    return tuple(runs)


def contiguous(shape: Sequence[int]) -> View:
    """Return the view that takes the values in their own order."""
    return tuple(joined([[Run(side, math.prod(shape[i + 1 :]))]]) for i, side in enumerate(shape))


def reshaped(view: View, shape: Sequence[int]) -> View | None:
    """Return the view in another shape, or None if an axis would end in the middle of a row."""
    runs, axes = list(joined(view)), []
    for side in shape:
        axis = []
        while side > 1:
            size, stride = runs.pop(0)
            taken = min(size, side)
            if max(size, side) % taken:
                return None
            axis.append(Run(taken, stride * size // taken))
            if size > taken:
                runs.insert(0, Run(size // taken, stride))
            side //= taken
        axes.append(tuple(axis))
    return tuple(axes)


def swaps(runs: Axis) -> list[tuple[int, int]]:
    """Return the steps that put values in the order of `runs`.

    A step (a, b) reads the values as an (a, b, rest) array, and exchanges its first two axes.
    """
    order, steps = sorted(runs, key=lambda run: -run.stride), []
    for index in reversed(range(len(runs) - 1)):
        place = order.index(runs[index])
        if place > order.index(runs[index + 1]):
            steps.append((length(order[:place]), runs[index].size))
            order.insert(0, order.pop(place))
    return steps


def positions(runs: Axis) -> np.ndarray:
    """Return where each value of an axis lies."""
    places = np.zeros(1, np.intp)
    for size, stride in runs:
        places = np.add.outer(places, stride * np.arange(size)).ravel()
    return places
