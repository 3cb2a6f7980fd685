"""Writes a model as an ONNX graph of standard operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._extras import require
from cnnrs._model.snapshot import Snapshot
from cnnrs._model.structure import MOST_PADDING, Structure
from cnnrs.interop import onnx_metadata
from cnnrs.interop.onnx_layers import Value, Writer, padded
from cnnrs.interop.onnx_statistics import own_statistics

onnx = require("onnx", "onnx")

# Old enough for every maintained runtime.
_OPSET, _IR_VERSION = 17, 8


def _padding_table(structure: Structure, axis: int) -> tuple[np.ndarray, int]:
    """Return the cells that prediction adds to each side, and the period with which they go on."""
    sides = np.arange(4 * MOST_PADDING)
    kept = np.array([*(n for n in sides.tolist() if n and structure.keeps(axis, n)), 2**30])
    cells = (kept[np.searchsorted(kept, sides)] - sides)[:-MOST_PADDING]
    cells[(cells >= MOST_PADDING) | (sides[: len(cells)] == 0)] = 0
    tail = cells[MOST_PADDING:]
    period = next(
        (p for p in range(1, MOST_PADDING) if (tail[p:] == tail[:-p]).all()), MOST_PADDING
    )
    irregular = np.flatnonzero(cells[period:] != cells[:-period])
    return cells[: irregular.max(initial=0) + 1 + period], period


def _to_fitting_size(w: Writer, structure: Structure, x: str) -> str:
    """Pad images of an awkward size as prediction does."""
    tables, extra = [_padding_table(structure, axis) for axis in (0, 1)], []
    if not any(cells.any() for cells, _ in tables):
        return x
    for axis, (cells, period) in enumerate(tables):
        side, start = w.node("Shape", x, start=axis + 2, end=axis + 3), len(cells) - period
        wrapped = w.node("Add", w.node("Mod", w.node("Sub", side, start), period), start)
        extra.append(w.node("Gather", cells, w.node("Min", side, wrapped)))
    return padded(w, x, [0, 0], w.node("Concat", *extra, axis=0), "edge")


def _write(w: Writer, snapshot: Snapshot) -> Value:
    structure, x = snapshot.structure, "images"
    scaling = zip(("Sub", "Div"), snapshot.native.input_scaling, (0, 1), strict=True)
    for operator, values, neutral in scaling:
        if any(value != neutral for value in values):
            x = w.node(operator, x, np.reshape(values, (1, -1, 1, 1)))
    if structure.normalizes_each:
        x = own_statistics(w, x, structure.layers[0]["normalize"], structure.input[2])
    outputs = [Value(_to_fitting_size(w, structure, x) if structure.keeps_size else x)]
    for index in range(1, len(structure.layers)):
        inputs = (outputs[source] for source in structure.nodes[index]["inputs"])
        outputs.append(w.layer(structure.layers[index], str(index), *inputs))
    if outputs[0].name == x:
        return outputs[-1]
    return Value(w.node("Slice", outputs[-1].name, [0, 0], w.size(x), [2, 3]))


def export(snapshot: Snapshot) -> bytes:
    """Return a file whose graph goes from "images" to "outputs"."""
    structure, state, helper = snapshot.structure, snapshot.native.state(), onnx.helper
    if (size := sum(array.nbytes for array in state.values())) >= 2**31 - 2**20:
        raise ValueError(f"the weights take {size:,} bytes, and an ONNX file holds under 2 GiB")
    last = _write(writer := Writer(state), snapshot)
    if not writer.nodes or writer.nodes[-1].output[0] != last.name:
        writer.node("Identity", last.name)
    writer.nodes[-1].output[0] = "outputs"

    def declared(name: str, layer: int, flat: bool, free: tuple[str, str]) -> list[Any]:
        *size, channels = structure.sides(layer)
        shape = ["N", channels, *(() if flat else free if structure.takes_any_size else size)]
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]

    images = declared("images", 0, False, ("H", "W"))
    outputs = declared("outputs", -1, last.flat, ("H", "W") if structure.keeps_size else ("h", "w"))
    model = helper.make_model(
        helper.make_graph(writer.nodes, "cnnrs", images, outputs, writer.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="cnnrs",
        producer_version=_native.__version__,
    )
    helper.set_model_props(model, onnx_metadata.describe(snapshot, model.graph))
    return bytes(model.SerializeToString())
