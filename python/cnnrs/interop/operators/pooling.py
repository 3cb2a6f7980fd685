"""Pooling, and reductions over whole axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cnnrs.interop.operators.call import Call
from cnnrs.interop.operators.dilated_pooling import dilated_pool
from cnnrs.interop.operators.spatial import padded
from cnnrs.interop.operators.window import Window
from cnnrs.interop.symbolic import Variable
from cnnrs.layers import Layer, Mode


def _mode(call: Call) -> Mode:
    return "max" if "Max" in call.operator else "mean"


def pool(call: Call) -> Variable:
    window, mode = Window(call, call.option("kernel_shape")), _mode(call)
    if window.span != window.kernel:
        return dilated_pool(window, mode)
    node, pads = window.node, np.array(window.padding())
    kernel, stride = np.array(window.kernel), np.array(window.stride)
    counts = mode == "max" or bool(call.option("count_include_pad"))
    if call.option("ceil_mode") and not call.option("auto_pad", "").startswith("SAME"):
        # Rounding up is more padding after the map, which a mean never counts.
        more = np.clip(kernel - 1 - pads[:, 1], 0, stride - 1)
        if mode == "mean" and counts and more.any():
            node, pads, counts = padded(node, pads.tolist()), 0 * pads, False
        pads[:, 1] += more
    is_same = call.option("auto_pad") == "SAME_UPPER"
    layer = Layer.buildSampLayer(
        window.kernel,
        mode=mode,
        stride=window.stride,
        padding="same" if is_same else pads.tolist(),
        count_padding=counts or not (is_same or pads.any()),
    )
    size = (node.shape[1:] + pads.sum(1) - kernel) // stride + 1
    return window.variable(node.then(layer, (node.shape[0], *size.tolist())))


def adaptive_windows(old: int, new: int) -> list[tuple[int, int]]:
    """Return the start and the stop of each window of PyTorch's adaptive pooling."""
    return [(i * old // new, -(-(i + 1) * old // new)) for i in range(new)]


def reduce(call: Call) -> Variable:
    is_sum = call.operator == "ReduceSum"
    return pooled(call.x, reduced_axes(call), _mode(call), is_sum).reshaped(call.shape)


def pooled(x: Variable, axes: Sequence[int], mode: Mode, is_sum: bool = False) -> Variable:
    """Bring these axes to a length of 1."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    layout = x.layout()
    if set(layout[0]) <= set(axes) and x.sides(layout)[0] > 1:
        # Only maps can be pooled, so the channels become their rows.
        order = [axis for part in layout for axis in part]
        layout = (), tuple(a for a in order if a in axes), tuple(a for a in order if a in kept)
    elif any(set(part) & set(axes) and set(part) & set(kept) for part in layout):
        layout = x.layout(kept)
    node, shape = x.arranged(layout), [1 if a in axes else n for a, n in enumerate(x.shape)]
    sides = tuple(math.prod(shape[axis] for axis in part) for part in layout)
    window = [whole // left for whole, left in zip(node.shape[1:], sides[1:], strict=True)]
    is_global = sides[1:] == (1, 1)
    if (is_sum or not is_global) and node.kind != "reshape":
        # What follows is right for maps of this size alone, and a reshape holds the network to it.
        node = node.reshaped(*node.shape)
    if is_global:
        node = node.then(Layer.buildGlobalSampLayer(mode=mode), sides)
    else:
        node = node.then(Layer.buildSampLayer(window, mode=mode), sides)
    node = node.scaled(float(math.prod(window))) if is_sum else node
    return Variable.of(node, layout, shape)


def reduced_axes(call: Call) -> tuple[int, ...]:
    """Return the axes of a reduction."""
    if call.operator.startswith("Global"):
        return tuple(range(1, len(call.x.shape)))
    return tuple(sorted(call.axes(list(call.numbers(1, call.option("axes", []))) or [0])))
