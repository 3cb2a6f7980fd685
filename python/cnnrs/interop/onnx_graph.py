"""Follows an ONNX graph from its input to its output, working out constants and shapes."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from cnnrs._extras import require
from cnnrs.interop.chain import Chain
from cnnrs.interop.onnx_operators import SUPPORTED, Call, Flow, apply

onnx = require("onnx", "onnx")

_OLDEST_OPSET = 11
# Stands for a batch of any size. It is prime, so that no reshape mistakes it for another axis.
_ANY_BATCH = 7919
# The operators with which exporters compute shapes, padding and weights.
_FOLDED = frozenset(
    "Add Cast CastLike Concat Constant ConstantOfShape Div Expand Gather Identity Mul Neg "  # noqa: SIM905
    "Reciprocal ReduceProd Reshape Shape Slice Sqrt Squeeze Sub Transpose Unsqueeze".split()
)
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


def follow(model: Any) -> Flow:
    """Return the graph's output as a chain of layers."""
    graph = model.graph
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)
    if opset < _OLDEST_OPSET:
        raise ValueError(f"its opset is {opset}. Export it with opset {_OLDEST_OPSET} or later")
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in values]
    for what, ends in [("input", inputs), ("output", graph.output)]:
        if len(ends) != 1:
            names = ", ".join(end.name for end in ends)
            raise ValueError(f"a network has one {what}, but the graph has {len(ends)} ({names})")
    nodes = _needed(_with_swish(graph.node), graph.output[0].name)
    walk = _Walk(opset, values, nodes)
    walk.keep(inputs[0].name, _images(inputs[0]), inputs[0].type.tensor_type.elem_type)
    for node in nodes:
        try:
            walk.visit(node)
        except (ValueError, onnx.shape_inference.InferenceError) as error:
            name = node.name or node.output[0]
            raise ValueError(f"node {name!r} ({node.op_type}): {error}") from None
    if not isinstance(result := walk.values.get(graph.output[0].name), Flow):
        raise ValueError("the graph's output is not computed from its input by a layer")
    return result


def _images(declared: Any) -> Flow:
    shape = [side.dim_value for side in declared.type.tensor_type.shape.dim]
    if not 2 <= len(shape) <= 4 or min(shape[1:]) < 1:
        raise ValueError(
            f"its input {declared.name!r} has shape {[side or '?' for side in shape]}, but must be "
            "(N, C, H, W), (N, C, length) or (N, values), with every size but N fixed"
        )
    batch, channels, *size = shape
    chain = Chain.start(channels, (1, 1, *size)[-2:])
    return Flow(chain, (batch if batch > 0 else _ANY_BATCH, *shape[1:]))


def _with_swish(nodes: Any) -> list[Any]:
    """Return the nodes with each x * sigmoid(x) as one."""
    gated = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Sigmoid"}

    def merged(node: Any) -> Any:
        for x, gate in (node.input, node.input[::-1]) if node.op_type == "Mul" else ():
            if gated.get(gate) == x:
                return onnx.helper.make_node("Swish", [x], node.output, node.name)
        return node

    return [merged(node) for node in nodes]


def _needed(nodes: list[Any], output: str) -> list[Any]:
    wanted, needed = {output}, []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(filter(None, node.input))
            needed.append(node)
    return needed[::-1]


def _values_read(node: Any) -> list[str]:
    """Return a node's inputs, without any of which it reads only the shape or the type."""
    return list(node.input[: {"Shape": 0, "CastLike": 1}.get(node.op_type)])


class _Walk:
    """The value of every tensor so far: an array, or a flow if it depends on the images."""

    def __init__(self, opset: int, values: dict[str, Any], nodes: list[Any]) -> None:
        self.opset, self.values = opset, values
        self.element_types: dict[str, int] = {}
        self.uses = Counter(name for node in nodes for name in _values_read(node))

    def keep(self, name: str, flow: Flow, element_type: int) -> None:
        self.values[name] = replace(flow, chain=flow.chain.seal()) if self.uses[name] > 1 else flow
        self.element_types[name] = element_type

    def visit(self, node: Any) -> None:
        if unknown := [name for name in node.input if name and name not in self.values]:
            raise ValueError(f"it reads {unknown[0]!r}, which is no layer's output")
        inputs = [self.values.get(name) for name in node.input]
        constant = not any(isinstance(self.values.get(name), Flow) for name in _values_read(node))
        if node.domain not in ("", "ai.onnx") or node.op_type not in (
            _FOLDED if constant else SUPPORTED
        ):
            raise ValueError("cnnrs has no layer for this operator")
        if constant:
            self.values[node.output[0]] = self._evaluate(node, inputs)
            return
        shape, element_type = self._infer(node)
        if element_type not in _FLOATS:
            raise ValueError("its values are not float32")
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        self.keep(
            node.output[0], apply(Call(node.op_type, inputs, attributes, shape)), element_type
        )

    def _evaluate(self, node: Any, inputs: list[Any]) -> np.ndarray:
        feeds = {
            name: np.broadcast_to(np.float32(0), value.shape) if isinstance(value, Flow) else value
            for name, value in zip(node.input, inputs, strict=True)
        }
        named = ([onnx.ValueInfoProto(name=name) for name in e] for e in (feeds, node.output))
        graph = onnx.helper.make_graph([node], "constant", *named)
        evaluator = require("onnx.reference", "onnx").ReferenceEvaluator(graph, {"": self.opset})
        return np.asarray(evaluator.run(None, feeds)[0])

    def _infer(self, node: Any) -> tuple[tuple[int, ...], int]:
        """Return the shape and the element type of a node's output, by ONNX's own rules."""
        if node.op_type == "Swish":
            return self.values[node.input[0]].shape, self.element_types[node.input[0]]
        types, data = {}, {}
        for name in filter(None, node.input):
            value = self.values[name]
            kind = self.element_types.get(name) or onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            types[name] = onnx.helper.make_tensor_type_proto(kind, value.shape)
            if isinstance(value, np.ndarray) and value.dtype.kind == "i":
                data[name] = onnx.numpy_helper.from_array(value, name)
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
        tensor = inferred[node.output[0]].tensor_type
        return tuple(side.dim_value for side in tensor.shape.dim), tensor.elem_type
