"""Operators that change the size of maps: padding and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cnnrs.interop.operators.call import Call
from cnnrs.interop.operators.window import Borders
from cnnrs.interop.symbolic import Layout, Node, Variable
from cnnrs.layers import Layer, PadMode

_PAD_MODES: dict[str, PadMode] = {"constant": "zeros", "edge": "edge", "reflect": "reflect"}
_ROUNDINGS = {
    "floor": lambda x: np.floor(x + 1e-9),
    "ceil": lambda x: np.ceil(x - 1e-9),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - 1e-9),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + 1e-9),
}


def padded(node: Node, borders: Borders, mode: PadMode = "zeros") -> Node:
    """Add a border, or crop."""
    if not np.any(borders):
        return node
    size = [side + sum(cells) for side, cells in zip(node.shape[1:], borders, strict=True)]
    return node.then(Layer.buildPadLayer(borders, mode), (node.shape[0], *size))


def across_maps(x: Variable, axes: Sequence[int]) -> Layout:
    """Return a layout in which each of these axes is the height or the width."""
    layout = x.layout()
    if all((axis,) in layout[1:] for axis in axes):
        return layout
    if len(axes) > 2:
        raise ValueError("it changes more than two axes")
    return x.layout([axis for axis in range(len(x.shape)) if axis not in axes])


def _bordered(x: Variable, cells: dict[int, list[int]], mode: PadMode) -> Variable:
    layout = across_maps(x, list(cells))
    borders = [cells.get(axes[0], [0, 0]) if axes else [0, 0] for axes in layout[1:]]
    shape = [side + sum(cells.get(axis, ())) for axis, side in enumerate(x.shape)]
    return Variable.of(padded(x.arranged(layout), borders, mode), layout, shape)


def zero_padded(x: Variable, axis: int, cells: list[int]) -> Variable:
    """Add zeros before and after one axis."""
    return _bordered(x, {axis: cells}, "zeros") if any(cells) else x


def pad_cells(call: Call) -> dict[int, list[int]]:
    """Return the cells before and after each axis that a Pad changes."""
    pairs = np.reshape(call.numbers(1), (2, -1)).T.tolist()
    given = zip(call.numbers(3, range(len(pairs))), pairs, strict=True)
    return {call.axes([axis])[0]: pair for axis, pair in given if any(pair)}


def pad(call: Call) -> Variable:
    cells, mode = pad_cells(call), call.option("mode", "constant")
    if not cells:
        return call.x
    if mode not in _PAD_MODES or (mode == "constant" and np.any(call.numbers(2, 0))):
        raise ValueError("cnnrs pads only with zeros, the edge, or a reflection")
    return _bordered(call.x, cells, _PAD_MODES[mode])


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


def resize(call: Call) -> Variable:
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
    return Variable.of(node.then(layer, y), layout, call.shape)
