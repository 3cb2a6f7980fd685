"""Operators that move, pick and join values without changing them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cnnrs.interop.operators.call import Call
from cnnrs.interop.operators.spatial import padded
from cnnrs.interop.symbolic import MOST_PIECES, Variable, concatenated
from cnnrs.layers import Layer


def identity(call: Call) -> Variable:
    return call.x


def reshape(call: Call) -> Variable:
    if np.prod(call.shape) != np.prod(call.x.shape):
        raise ValueError("its shape does not hold as many values as its input")
    return call.x.reshaped(call.shape)


def _permuted(x: Variable, order: Sequence[int]) -> Variable:
    return replace(x, view=tuple(x.view[axis] for axis in order))


def transpose(call: Call) -> Variable:
    order = call.option("perm", range(len(call.shape), -1, -1))
    return _permuted(call.x, call.axes(order[1:]))


def expand(call: Call) -> Variable:
    """Expand or Tile."""
    if len(call.shape) != len(call.x.shape):
        raise ValueError("it puts an axis in front of the batch")
    return call.x.expanded(call.shape)


def depth_to_space(call: Call) -> Variable:
    block, (channels, *_), (_, height, width) = call.option("blocksize"), call.shape, call.x.shape
    if call.option("mode", "DCR") == "DCR":
        x = _permuted(call.x.reshaped([block, block, channels, height, width]), [2, 3, 0, 4, 1])
    else:
        x = _permuted(call.x.reshaped([channels, block, block, height, width]), [0, 3, 1, 4, 2])
    return x.reshaped(call.shape)


def space_to_depth(call: Call) -> Variable:
    block, (channels, *_), (_, height, width) = call.option("blocksize"), call.x.shape, call.shape
    x = call.x.reshaped([channels, height, block, width, block])
    order = [2, 4, 0, 1, 3] if call.option("mode", "DCR") == "DCR" else [0, 2, 4, 1, 3]
    return _permuted(x, order).reshaped(call.shape)


def side_by_side(variables: Sequence[Variable], axis: int) -> Variable:
    """Join variables along an axis."""
    if len(variables) == 1:
        return variables[0]
    layout, shape = variables[0].layout([axis]), list(variables[0].shape)
    shape[axis] = sum(x.shape[axis] for x in variables)
    return Variable.of(concatenated([x.arranged(layout) for x in variables]), layout, shape)


def concat(call: Call) -> Variable:
    if not all(isinstance(x, Variable) for x in call.inputs):
        raise ValueError("it joins a constant to the images' values")
    return side_by_side(call.inputs, *call.axes([call.option("axis")]))


def picked(x: Variable, axis: int, places: range) -> Variable:
    """Return evenly spaced places along an axis."""
    side, shape = x.shape[axis], (*x.shape[:axis], len(places), *x.shape[axis + 1 :])
    if places == range(side):
        return x
    layout = x.layout()
    if (axis,) in layout[1:] and places.step > 0:
        is_axis = [part == (axis,) for part in layout[1:]]
        cuts = [-places.start, min(places.stop - side, 0)]
        node = padded(x.arranged(layout), [cuts if found else [0, 0] for found in is_axis])
        if places.step > 1:
            stride = [min(places.step, side) if found else 1 for found in is_axis]
            sides = np.where([False, *is_axis], len(places), node.shape).tolist()
            node = node.then(Layer.buildSampLayer(1, stride=stride), sides)
        return Variable.of(node, layout, shape)
    if places.step != 1:
        return _gathered(x, axis, places)
    layout = x.layout([axis])
    return Variable.of(x.arranged(layout).channels(places.start, places.stop), layout, shape)


def _gathered(x: Variable, axis: int, places: Sequence[int]) -> Variable:
    if len(places) > MOST_PIECES:
        raise ValueError(f"it picks more than {MOST_PIECES} places one by one")
    layout, shape = x.layout([axis]), (*x.shape[:axis], len(places), *x.shape[axis + 1 :])
    node, stretches = x.arranged(layout), np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
    pieces = [node.channels(int(stretch[0]), int(stretch[-1]) + 1) for stretch in stretches]
    return Variable.of(concatenated(pieces), layout, shape)


def slices(call: Call) -> Variable:
    x, starts, stops = call.x, call.numbers(1), call.numbers(2)
    axes, steps = call.numbers(3, range(len(starts))), call.numbers(4, [1] * len(starts))
    for axis, *bounds in zip(axes, starts, stops, steps, strict=True):
        # The batch has kept its size, so a slice of it takes every image.
        if axis % (len(x.shape) + 1) or bounds[2] != 1:
            (axis,) = call.axes([axis])
            x = picked(x, axis, range(x.shape[axis])[slice(*map(int, bounds))])
    return x


def split(call: Call) -> list[Variable]:
    (axis,) = call.axes([call.option("axis", 0)])
    stops = np.cumsum([shape[axis] for shape in call.shapes]).tolist()
    return [picked(call.x, axis, range(*ends)) for ends in zip([0, *stops], stops, strict=False)]


def gather(call: Call) -> Variable:
    (axis,), places = call.axes([call.option("axis", 0)]), np.ravel(call.numbers(1))
    if not ((-(side := call.x.shape[axis]) <= places) & (places < side)).all():
        raise ValueError("it picks a place that its input does not have")
    places = places % side
    if places.size % side == 0 and (np.arange(side) == places.reshape(side, -1).T).all():
        # Each place several times over, as in upsampling.
        x = call.x.reshaped([*call.x.shape[: axis + 1], 1, *call.x.shape[axis + 1 :]])
        repeats = [places.size // side if a == axis + 1 else 1 for a in range(len(x.shape))]
        return x.tiled(repeats).reshaped(call.shape)
    return _gathered(call.x, axis, places.tolist()).reshaped(call.shape)
