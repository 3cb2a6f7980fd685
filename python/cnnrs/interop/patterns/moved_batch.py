"""Nodes that take the batch off the first axis, and later put it back."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cnnrs.interop.onnx_constants import RESHAPES, ConstantFolder
from cnnrs.interop.operators.axes import picked, side_by_side
from cnnrs.interop.operators.pooling import adaptive_windows, pooled
from cnnrs.interop.symbolic import MOST_PIECES, Constant, Shape, Variable


class Flattenings:
    """A squeeze of a batch of one, or PyTorch's as_strided, which gathers from one long row."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}

    def match(self, node: Any, inputs: list[Any], shape: Shape, batch: int) -> Variable | None:
        if node.op_type in RESHAPES and isinstance(inputs[0], Variable) and shape[:1] != (batch,):
            self.variables[node.output[0]] = inputs[0]
        x = self.variables.get(node.input[0]) if inputs else None
        if not x or shape[:1] != (batch,) or math.prod(shape[1:]) != math.prod(x.shape):
            return None
        if node.op_type == "Gather" and isinstance(inputs[1], Constant):
            places = inputs[1].values.ravel()
            if len(places) != math.prod(shape) or (places != np.arange(len(places))).any():
                return None
        elif node.op_type not in RESHAPES:
            return None
        return x.reshaped(shape[1:])


def _adaptive_mean(x: Variable, size: Shape) -> Variable:
    for axis, new in enumerate(size, 1):
        windows = adaptive_windows(x.shape[axis], new)
        means = {ends: pooled(picked(x, axis, range(*ends)), [axis], "mean") for ends in windows}
        x = side_by_side([means[ends] for ends in windows], axis)
    return x


def _weights(old: int, new: int) -> np.ndarray:
    places = np.arange(old)
    return np.array(
        [((a <= places) & (places < b)) / (b - a) for a, b in adaptive_windows(old, new)]
    )


class AdaptivePools:
    """Mean pooling with uneven windows, which PyTorch gathers with the height and width in front.

    One random map goes through the same nodes, and is compared with its pooled self.
    """

    def __init__(self, folder: ConstantFolder) -> None:
        self.folder = folder
        self.probes: dict[str, tuple[Variable, np.ndarray, Constant]] = {}

    def match(self, node: Any, inputs: list[Any], shape: Shape, batch: int) -> Variable | None:
        known = {name: self.probes[name] for name in node.input if name in self.probes}
        starts = node.op_type == "Transpose" and [a.ints for a in node.attribute] == [[2, 3, 0, 1]]
        if starts and isinstance(x := inputs[0], Variable) and max(x.shape[1:]) <= MOST_PIECES:
            probe = np.random.default_rng(0).random((1, 1, *x.shape[1:]), np.float32)
            known = {node.input[0]: (x, probe, Constant(probe))}
        given = [known[n][2] if n in known else v for n, v in zip(node.input, inputs, strict=True)]
        is_alone = len({variable for variable, _, _ in known.values()}) == 1
        if not is_alone or not all(isinstance(value, Constant) for value in given):
            return None
        x, probe, _ = next(iter(known.values()))
        (result,) = self.folder.fold_alone(node, given)
        size = shape[2:]
        is_maps = shape[:2] == (batch, x.shape[0]) and result.values.shape == (1, 1, *size)
        if is_maps and len(size) == 2 and max(size) <= MOST_PIECES:
            rows, columns = map(_weights, x.shape[1:], size)
            if np.allclose(result.values, rows @ probe @ columns.T, 1e-5, 0):
                return _adaptive_mean(x, size)
        self.probes[node.output[0]] = (x, probe, result)
        return None
