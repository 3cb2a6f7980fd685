"""Dilated pooling, which no layer does, as the sum or the maximum of shifted slices.

A window is pooled along one axis at a time. Each of its taps reads one strided slice of that axis.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cnnrs.interop.operators.arithmetic import activated, times, total
from cnnrs.interop.operators.axes import picked
from cnnrs.interop.operators.spatial import zero_padded
from cnnrs.interop.operators.window import Window
from cnnrs.interop.symbolic import MOST_PIECES, Constant, Variable
from cnnrs.layers import Mode


class _Tap(NamedTuple):
    """The outputs for which one cell of the window lies inside the map, and what it reads."""

    outputs: range
    values: Variable


def dilated_pool(window: Window, mode: Mode) -> Variable:
    """Return the output of a MaxPool or an AveragePool."""
    call, x = window.call, window.variable(window.node)
    if call.option("auto_pad", "NOTSET").startswith("SAME"):
        raise ValueError("it has both auto_pad and a dilation, on which runtimes disagree")
    sides = zip(
        window.layout[1:], window.kernel, window.stride, window.dilation, window.pads, strict=True
    )
    for (axis,), kernel, stride, dilation, (before, after) in (s for s in sides if s[0]):
        side = x.shape[axis]
        room = before + side + after - dilation * (kernel - 1) - 1
        if room < 0 or min(before, after) < 0 or kernel > MOST_PIECES:
            raise ValueError("its window does not fit its input, or is too large")
        # Rounding up adds no window that would start past the map.
        rounds_up = call.option("ceil_mode") and (room // stride + 1) * stride < before + side
        count = (room + (stride - 1 if rounds_up else 0)) // stride + 1
        starts = [dilation * cell - before for cell in range(kernel)]
        taps = [
            _Tap(
                inside,
                picked(
                    x,
                    axis,
                    range(start + inside.start * stride, start + inside.stop * stride, stride),
                ),
            )
            for start in starts
            if (inside := _reaching(range(side), start, stride, count))
        ]
        if mode == "max":
            x = _maximum(taps, axis, count)
            continue
        counted = range(-before, side + after) if call.option("count_include_pad") else range(side)
        x = _mean(taps, axis, [_reaching(counted, start, stride, count) for start in starts], count)
    return x


def _reaching(cells: range, start: int, stride: int, count: int) -> range:
    """Return the outputs for which a tap that begins at `start` lies among `cells`."""
    first, stop = (-((start - end) // stride) for end in (cells.start, cells.stop))
    return range(max(first, 0), min(stop, count))


def _placed(tap: _Tap, axis: int, count: int) -> Variable:
    """Return a tap's values at their outputs, with zeros at the others."""
    return zero_padded(tap.values, axis, [tap.outputs.start, count - tap.outputs.stop])


def _maximum(taps: list[_Tap], axis: int, count: int) -> Variable:
    whole = next((tap for tap in taps if len(tap.outputs) == count), None)
    if whole is None:
        raise ValueError("every cell of its dilated window falls in the padding somewhere")
    largest = whole.values
    for outputs, values in (tap for tap in taps if tap is not whole):
        # max(a, b) is a + relu(b - a), and padding adds nothing.
        excess = activated(total(values, picked(largest, axis, outputs).scaled(-1.0)), "relu")
        largest = total(largest, _placed(_Tap(outputs, excess), axis, count))
    return largest


def _mean(taps: list[_Tap], axis: int, counted: list[range], count: int) -> Variable:
    cells = np.zeros(count)
    for outputs in filter(None, counted):
        cells[outputs.start : outputs.stop] += 1
    if not taps or not cells.all():
        raise ValueError("one of its windows holds only padding")
    sums = total(*(_placed(tap, axis, count) for tap in taps))
    if np.ptp(cells) == 0:
        return sums.scaled(1 / cells[0])
    return times(sums, Constant((1 / cells).reshape(-1, *[1] * (len(sums.shape) - 1 - axis))))
