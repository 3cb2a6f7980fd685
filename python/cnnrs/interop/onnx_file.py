"""Reads an ONNX file into a valid graph of recent operators, with no functions."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from cnnrs._extras import require
from cnnrs.interop.onnx_graph import MOST_NODES, opset_of

onnx = require("onnx", "onnx")

# Since this one, operators have gained options but have not changed their meaning.
_OLDEST_OPSET = 13


def load(path: str) -> Any:
    """Return the model in a file."""
    damaged = (require("google.protobuf.message", "onnx").DecodeError, onnx.checker.ValidationError)
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(path)
    except (*damaged, onnx.shape_inference.InferenceError, UnicodeDecodeError) as error:
        raise ValueError(f"this is not a whole, valid ONNX model: {error}") from None
    if _count_nodes(model) > MOST_NODES:
        raise ValueError(f"its graph has over {MOST_NODES:,} nodes")
    if model.functions:
        model = require("onnx.inliner", "onnx").inline_local_functions(model)
    for node in model.graph.node:
        # Before opset 14, only its outputs show that a batch norm takes the batch's statistics.
        if node.op_type == "BatchNormalization" and any(node.output[1:]) and opset_of(model) < 14:
            raise ValueError(
                f"node {node.name or node.output[0]!r} (BatchNormalization): it is in training "
                "mode. Call model.eval() before the export"
            )
    return model if opset_of(model) >= _OLDEST_OPSET else _converted(model)


def _nested(nodes: Any) -> Iterator[Any]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nested(attribute.g.node)


def _count_nodes(model: Any) -> int:
    """Return how many nodes the graph has once its functions are written out."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}

    @functools.cache
    def count(function: tuple[str, str, str] | None) -> int:
        nodes = _nested(model.graph.node if function is None else bodies[function])
        called = [(node.domain, node.op_type, node.overload) for node in nodes]
        return sum(count(key) if key in bodies else 1 for key in called)

    try:
        return count(None)
    except RecursionError:
        raise ValueError("its functions call one another without end") from None


def _converted(model: Any) -> Any:
    opset = opset_of(model)
    # The oldest files list their weights among the inputs, and the converter adds some that it
    # does not list.
    model.ir_version = max(model.ir_version, 4)
    try:
        model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    except (
        RuntimeError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise ValueError(f"onnx cannot convert it from opset {opset}: {error}") from None
    for node in model.graph.node:
        # The converter gives an old Resize the newer defaults, which read other pixels.
        if node.op_type == "Resize" and opset < 11:
            old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            kept = [attribute for attribute in node.attribute if attribute.name not in old]
            node.ClearField("attribute")
            node.attribute.extend(
                [*kept, *(onnx.helper.make_attribute(*pair) for pair in old.items())]
            )
    return model
