"""Works out the parts of a graph that do not depend on the images: shapes, paddings and weights."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cnnrs._extras import require
from cnnrs.interop.symbolic import Constant, Role, Shape

onnx = require("onnx", "onnx")

# For operators that read only the shape or the type of some inputs: those that they read whole.
READS = {"Shape": 0, "Size": 0, "RandomUniformLike": 0, "CastLike": 1}
RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
# Operators whose work is in proportion to the values that they read and write.
_FOLDED = frozenset(
    "Abs Add And BatchNormalization Cast CastLike Ceil Clip Concat Constant ConstantOfShape Div "  # noqa: SIM905
    "Equal Exp Expand Floor Gather GatherND Greater GreaterOrEqual Less LessOrEqual Log Max Min "
    "Mod Mul Neg Not Or Pad Pow Range Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin "
    "ReduceProd ReduceSum Relu Round ScatterND Shape Sigmoid Sign Size Slice Softmax Softplus "
    "Split Sqrt Sub Tanh Tile Transpose Where".split()
).union(RESHAPES)


class ConstantFolder:
    """Evaluates nodes, up to a total amount of work that grows with the graph's own weights.

    Args:
        role: That of a constant which is no parameter as it stands.
    """

    def __init__(self, opset: int, role: Role | None, stored_values: int) -> None:
        self.opset, self.role = opset, role
        self.allowance = 2**25 + 40 * stored_values

    def evaluate(self, node: Any, inputs: list[Any]) -> list[np.ndarray]:
        """Return a node's outputs, by ONNX's own reference implementation."""
        feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
        named = ([onnx.ValueInfoProto(name=n) for n in end if n] for end in (feeds, node.output))
        graph = onnx.helper.make_graph([node], "constant", *named)
        evaluator = require("onnx.reference", "onnx").ReferenceEvaluator(graph, {"": self.opset})
        with np.errstate(all="ignore"):
            return [np.asarray(output) for output in evaluator.run(None, feeds)]

    def infer(
        self, node: Any, constants: dict[str, Constant], others: dict[str, tuple[Shape, int]]
    ) -> list[tuple[Shape, int]]:
        """Return the shape and the element type of a node's outputs, by ONNX's own rules."""
        helper, data, types = onnx.helper, {}, dict(others)
        for name, constant in constants.items():
            values = constant.values
            types[name] = values.shape, helper.np_dtype_to_tensor_dtype(values.dtype)
            # Shapes, axes and scales are short.
            if values.size <= 1024:
                data[name] = onnx.numpy_helper.from_array(values, name)
        protos = {name: helper.make_tensor_type_proto(t[1], t[0]) for name, t in types.items()}
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        opsets = [helper.make_opsetid("", self.opset)]
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, protos, data, None, opsets)
        results = []
        for name in filter(None, node.output):
            found = inferred.get(name, onnx.TypeProto()).tensor_type
            if not found.HasField("shape") or not all(
                s.HasField("dim_value") for s in found.shape.dim
            ):
                break
            results.append((tuple(side.dim_value for side in found.shape.dim), found.elem_type))
        if not results:
            raise ValueError("the shape of its output is not known beforehand")
        return results

    def fold_alone(self, node: Any, inputs: list[Constant]) -> list[Constant]:
        """Return what a node makes of other inputs than the graph gives it."""
        types = self.infer(node, dict(zip(node.input, inputs, strict=True)), {})
        return self.fold(node, inputs, [shape for shape, _ in types])

    def spend(self, values: int) -> None:
        if not 0 <= values <= self.allowance:
            raise ValueError("its constants are far larger than the weights that the file holds")
        self.allowance -= values

    def fold(self, node: Any, inputs: list[Any], shapes: list[Shape]) -> list[Constant]:
        """Return a node's outputs. A parameter that is only reshaped or transposed stays one."""
        operator, first = node.op_type, inputs[0] if inputs else None
        if operator == "AveragePool":
            # It counts the real cells of windows, and ONNX evaluates it in a Python loop.
            (window,) = (a.ints for a in node.attribute if a.name == "kernel_shape")
            self.spend(math.prod([20, *window, *shapes[0]]))
        elif operator not in _FOLDED:
            raise ValueError("cnnrs has no layer for this operator")
        if first and operator in RESHAPES:
            return [first.reshape(*shapes[0])]
        if first and first.key and operator == "Transpose" and first.values.ndim == 2:
            return [first if list(node.attribute[0].ints) == [0, 1] else first.transposed()]
        if (
            first
            and first.key
            and operator == "Cast"
            and node.attribute[0].i == onnx.TensorProto.FLOAT
        ):
            return [replace(first, values=first.values.astype(np.float32, copy=False))]
        arrays = [constant and constant.numbers for constant in inputs]
        read = arrays[: READS.get(operator)]
        self.spend(sum(map(math.prod, shapes)) + sum(np.size(array) for array in read))
        return [Constant(values, self.role) for values in self.evaluate(node, arrays)]
