"""The attributes that convolutions and poolings share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnrs.interop.operators.call import Call
from cnnrs.interop.symbolic import Node, Variable

Borders = list[list[int]]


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
        # There are ceil(side / stride) windows, even where ONNX infers more for a ceil_mode.
        axes = zip(self.node.shape[1:], self.stride, self.span, strict=True)
        totals = [max(span - 1 - (side - 1) % stride, 0) for side, stride, span in axes]
        return self.halves(totals, mode == "SAME_UPPER")

    def variable(self, node: Node) -> Variable:
        sides = zip(self.layout, node.shape, strict=True)
        return Variable.of(node, self.layout, [side for axes, side in sides if axes])
