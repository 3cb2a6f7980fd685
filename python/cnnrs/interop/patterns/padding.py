"""Max-pooling whose padding is written as a border of minus infinity."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from cnnrs.interop.operators import pooling, spatial
from cnnrs.interop.operators.call import Call
from cnnrs.interop.symbolic import Variable


class PaddedMaxPools:
    """The Pad nodes whose cells can never be the largest in a window."""

    def __init__(self) -> None:
        self.pads: dict[str, Call] = {}

    def match(self, node: Any, call: Call) -> Variable | None:
        if call.operator == "Pad" and np.all(call.numbers(2, 0) <= np.finfo(np.float32).min):
            self.pads[node.output[0]] = call
        if call.operator != "MaxPool" or not (pad := self.pads.get(node.input[0])):
            return None
        cells, rank = spatial.pad_cells(pad), len(call.shape) - 1
        more = np.transpose([cells.get(axis + 1, [0, 0]) for axis in range(rank)]).ravel()
        modes = call.option("auto_pad", "NOTSET"), pad.option("mode", "constant")
        if 0 in cells or more.min() < 0 or modes != ("NOTSET", "constant"):
            return None
        attributes = call.attributes | {"pads": (more + call.option("pads", 0)).tolist()}
        y = pooling.pool(replace(call, inputs=[pad.x], attributes=attributes))
        return y if y.shape == call.shape else None
