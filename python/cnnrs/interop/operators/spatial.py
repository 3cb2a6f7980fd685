"""Pooling, padding and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnrs.interop.flows import Flow, Layout, Node
from cnnrs.interop.operators.call import Call
from cnnrs.layers import Layer, Mode, PadMode

Borders = list[list[int]]

_PAD_MODES: dict[str, PadMode] = {"constant": "zeros", "edge": "edge", "reflect": "reflect"}
_ROUNDINGS = {
    "floor": lambda x: np.floor(x + 1e-9),
    "ceil": lambda x: np.ceil(x - 1e-9),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - 1e-9),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + 1e-9),
}


class Window:
    """The geometry of a convolution or a pooling, with each attribute for two axes."""

    def __init__(self, call: Call, kernel: Sequence[int]) -> None:
        self.call, self.rank = call, len(call.shape) - 1
        if self.rank not in (1, 2):
            raise ValueError("its window must have one or two axes")
        self.layout = call.x.layout([0])
        self.node = call.x.arranged(self.layout)
        self.kernel, self.output = self.pair(kernel, 1), self.pair(call.shape[1:], 1)
        self.stride = self.pair(call.option("strides"), 1)
        self.dilation = self.pair(call.option("dilations"), 1)
        self.span = [d * (k - 1) + 1 for d, k in zip(self.dilation, self.kernel, strict=True)]
        cells = call.option("pads")
        self.pads: Borders = self.pair(cells and np.reshape(cells, (2, -1)).T.tolist(), [0, 0])

    def pair(self, values: Any, fill: Any) -> list[Any]:
        """Return values for the height and the width, given one for each of the node's axes."""
        return [values[axes[0] - 1] if values and axes else fill for axes in self.layout[1:]]

    @staticmethod
    def halves(totals: list[int], odd_cell_last: bool) -> Borders:
        return [[t // 2, t - t // 2][:: 1 if odd_cell_last else -1] for t in totals]

    def padding(self) -> Borders:
        """Return the cells before and after each axis."""
        if not (mode := self.call.option("auto_pad", "")).startswith("SAME"):
            return self.pads
        axes = zip(self.output, self.stride, self.span, self.node.shape[1:], strict=True)
        totals = [max((m - 1) * s + k - n, 0) for m, s, k, n in axes]
        return self.halves(totals, mode == "SAME_UPPER")

    def flow(self, node: Node) -> Flow:
        sides = zip(self.layout, node.shape, strict=True)
        return Flow.of(node, self.layout, [side for axes, side in sides if axes])


def padded(node: Node, borders: Borders, mode: PadMode = "zeros") -> Node:
    """Add a border, or crop."""
    if not np.any(borders):
        return node
    size = [side + sum(cells) for side, cells in zip(node.shape[1:], borders, strict=True)]
    return node.then(Layer.buildPadLayer(borders, mode), (node.shape[0], *size))


def _mode(call: Call) -> Mode:
    return "max" if "Max" in call.operator else "mean"


def pool(call: Call) -> Flow:
    window, mode = Window(call, call.option("kernel_shape")), _mode(call)
    if window.span != window.kernel:
        raise ValueError("cnnrs has no dilated pooling")
    node, pads = window.node, np.array(window.padding())
    kernel, stride = np.array(window.kernel), np.array(window.stride)
    counts = mode == "max" or bool(call.option("count_include_pad"))
    if call.option("ceil_mode") and call.option("auto_pad", "NOTSET") == "NOTSET":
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
    return window.flow(node.then(layer, (node.shape[0], *size.tolist())))


def adaptive_windows(old: int, new: int) -> list[tuple[int, int]]:
    """Return the start and the stop of each window of PyTorch's adaptive pooling."""
    return [(i * old // new, -(-(i + 1) * old // new)) for i in range(new)]


def reduce(call: Call) -> Flow:
    is_sum = call.operator == "ReduceSum"
    return pooled(call.x, reduced_axes(call), _mode(call), is_sum).reshaped(call.shape)


def pooled(x: Flow, axes: Sequence[int], mode: Mode, is_sum: bool = False) -> Flow:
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
    return Flow.of(node, layout, shape)


def reduced_axes(call: Call) -> tuple[int, ...]:
    """Return the axes of a reduction."""
    if call.operator.startswith("Global"):
        return tuple(range(1, len(call.x.shape)))
    return tuple(sorted(call.axes(list(call.numbers(1, call.option("axes", []))) or [0])))


def across_maps(x: Flow, axes: Sequence[int]) -> Layout:
    """Return a layout in which each of these axes is the height or the width."""
    layout = x.layout()
    if all((axis,) in layout[1:] for axis in axes):
        return layout
    if len(axes) > 2:
        raise ValueError("it changes more than two axes")
    return x.layout([axis for axis in range(len(x.shape)) if axis not in axes])


def pad_cells(call: Call) -> dict[int, list[int]]:
    """Return the cells before and after each axis that a Pad changes."""
    pairs = np.reshape(call.numbers(1), (2, -1)).T.tolist()
    given = zip(call.numbers(3, range(len(pairs))), pairs, strict=True)
    return {call.axes([axis])[0]: pair for axis, pair in given if any(pair)}


def pad(call: Call) -> Flow:
    cells, mode = pad_cells(call), call.option("mode", "constant")
    if not cells:
        return call.x
    if mode not in _PAD_MODES or (mode == "constant" and np.any(call.numbers(2, 0))):
        raise ValueError("cnnrs pads only with zeros, the edge, or a reflection")
    layout = across_maps(call.x, list(cells))
    borders = [cells.get(axes[0], [0, 0]) if axes else [0, 0] for axes in layout[1:]]
    return Flow.of(padded(call.x.arranged(layout), borders, _PAD_MODES[mode]), layout, call.shape)


def _sources(call: Call, old: int, new: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return places on a resized axis, and the places that ONNX reads for them."""
    places = np.linspace(0, new - 1, min(new, 10_000)).round()
    centres = (places + 0.5) / scale - 0.5
    rules = {
        "half_pixel": centres,
        "half_pixel_symmetric": centres + (old - new / scale) / 2,
        "pytorch_half_pixel": centres * (new > 1),
        "tf_half_pixel_for_nn": centres + 0.5,
        "align_corners": places * (old - 1) / max(new - 1, 1),
        "asymmetric": places / scale,
    }
    if (rule := call.option("coordinate_transformation_mode", "half_pixel")) not in rules:
        raise ValueError(f"cnnrs does not resize by {rule}")
    sources = rules[rule]
    if call.option("mode", "nearest") == "nearest":
        rounding = call.option("nearest_mode", "round_prefer_floor")
        sources = _ROUNDINGS[rounding](sources)
    return places, np.clip(sources, 0, old - 1)


def resize(call: Call) -> Flow:
    x, mode = call.x, call.option("mode", "nearest")
    ratios = np.divide(call.shape, x.shape)
    scales, given = np.append(1.0, ratios), call.numbers(2, ())
    if np.size(given):
        scales[call.option("axes", slice(None))] = given
    scales = np.where(np.isclose(scales[1:], ratios, 1e-6, 0), ratios, scales[1:])
    axes = np.flatnonzero(scales != 1).tolist()
    if all(x.shape[axis] == 1 for axis in axes):
        return x.expanded(call.shape)
    if mode not in ("nearest", "linear") or (call.option("antialias") and ratios.min() < 1):
        raise ValueError("cnnrs resizes only by nearest or bilinear, with no antialiasing")
    corners = mode == "linear" and call.option("coordinate_transformation_mode") == "align_corners"
    for axis in axes:
        old, new = x.shape[axis], call.shape[axis]
        places, sources = _sources(call, old, new, scales[axis])
        centres = np.clip((places + 0.5) * old / new - 0.5, 0, old - 1)
        ours = places * old // new if mode == "nearest" else centres
        if not corners and not np.allclose(sources, ours, 0, 1e-6):
            raise ValueError(
                f"it takes {old} pixels to {new} at other places than PyTorch's interpolate does "
                "when it is given a size, which is how cnnrs resizes"
            )
    layout = across_maps(x, axes)
    node, y = x.arranged(layout), [math.prod(call.shape[a] for a in part) for part in layout]
    scale = np.divide(y[1:], node.shape[1:]).tolist()
    layer = Layer.buildUpsampleLayer(
        scale, "nearest" if mode == "nearest" else "bilinear", align_corners=corners
    )
    return Flow.of(node.then(layer, y), layout, call.shape)
