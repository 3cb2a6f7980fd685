"""Follows an ONNX graph from its input to its output, turning each node into layers."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cnnrs._extras import require
from cnnrs.interop.onnx_constants import READS, ConstantFolder
from cnnrs.interop.operators import OPERATORS, VIEWS
from cnnrs.interop.operators.call import Call
from cnnrs.interop.patterns import Pattern
from cnnrs.interop.patterns.activations import Activations
from cnnrs.interop.patterns.dropout import DropoutMasks
from cnnrs.interop.patterns.moved_batch import AdaptivePools, Flattenings
from cnnrs.interop.patterns.norms import Norms
from cnnrs.interop.patterns.padding import PaddedMaxPools
from cnnrs.interop.symbolic import Constant, Shape, Variable, serials

onnx = require("onnx", "onnx")

# Limits far above any network that the engine takes, which stop a hostile file early.
MOST_NODES = 50_000
_MOST_LAYERS = 50_000
_MOST_VALUES = 2**30
_MOST_AXES = 8

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


class Unsupported(NamedTuple):
    """Why a tensor has no layer. That matters if the output needs it, and no pattern covers it."""

    reason: str


class _Tensor(NamedTuple):
    value: Constant | Variable | Unsupported
    shape: Shape | None = None
    element: int = 0


def _attributes(node: Any) -> dict[str, Any]:
    values = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


class Converter:
    """What each tensor of a graph is.

    Args:
        stored: The weights, by name.
        training: Whether the graph shows a module as it trains, with every parameter marked.

    Attributes:
        casts_a_shape: Whether integers have become floats, as the batch's size would have to
            before the images' values could depend on it.
    """

    def __init__(self, model: Any, stored: Mapping[str, Constant], training: bool) -> None:
        self.opset, self.training, self.batch = opset_of(model), training, 0
        self.nodes = list(model.graph.node)
        held = sum(constant.values.size for constant in stored.values())
        held += sum(node.ByteSize() for node in self.nodes if node.op_type == "Constant") // 4
        self.folder = ConstantFolder(self.opset, "fixed" if training else None, held)
        self.tensors: dict[str, _Tensor] = {}
        for name, constant in stored.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(constant.values.dtype)
            self.tensors[name] = _Tensor(constant, constant.values.shape, element)
        self.uses = Counter(n for node in self.nodes for n in node.input[: READS.get(node.op_type)])
        self.patterns: list[Pattern] = [
            Activations(self.folder.evaluate),
            Norms(),
            PaddedMaxPools(),
        ]
        self.patterns += [DropoutMasks()] if training else []
        self.batch_patterns = Flattenings(), AdaptivePools(self.folder)
        self.splits = {n.output[0]: n for n in self.nodes if n.op_type == "SplitToSequence"}
        self.ending = {output.name for output in model.graph.output}
        for node in reversed(self.nodes):
            if node.op_type in (*VIEWS, "Log") and self.ending.intersection(node.output):
                self.ending.update(node.input[:1])
        self.casts_a_shape = False
        self.first_serial = next(serials)
        self.origins: list[tuple[int, str]] = []

    def start(self, declared: Any, images: Variable, batch: int) -> None:
        """Take the graph's input to be these images."""
        element, self.batch = declared.type.tensor_type.elem_type, batch
        self._keep(declared.name, _Tensor(images, element=element))

    def variable(self, name: str) -> Variable:
        """Return a tensor that depends on the images, or raise the reason that it has no layer."""
        value = self.tensors[name].value if name in self.tensors else None
        if isinstance(value, Unsupported):
            raise ValueError(value.reason)
        if not isinstance(value, Variable):
            raise ValueError("the graph's output is not computed from its input by a layer")
        return value

    def origin(self, serial: int) -> str:
        """Name the node for which a layer was made."""
        return next((name for last, name in self.origins if serial < last), "the graph's output")

    def _keep(self, name: str, tensor: _Tensor) -> None:
        if isinstance(x := tensor.value, Variable):
            # The shape is the layer's, since ONNX's rule for ceil_mode differs from its runtimes'.
            x = replace(x, shared=x.shared or self.uses[name] > 1)
            tensor = _Tensor(x, (self.batch, *x.shape), tensor.element)
        self.tensors[name] = tensor

    def visit(self, nodes: Iterable[Any]) -> None:
        for node in nodes:
            label = f"node {node.name or ''.join(node.output[:1])!r} ({node.op_type})"
            types: Sequence[tuple[Shape | None, int]] = []
            values: Sequence[Any]
            try:
                if node.op_type in ("If", "SequenceAt"):
                    (self._branch if node.op_type == "If" else self._piece)(node)
                    continue
                types = self._infer(node)
                values = self._values(node, types)
            # Whatever a damaged node makes NumPy or ONNX raise is a fault of the file.
            except Exception as error:
                values = [self._first_cause(node, f"{label}: {error}")]
            rest = Unsupported(f"{label}: only its first output is supported")
            for index, name in enumerate(node.output):
                value = values[index] if index < len(values) else values[0]
                value = value if index < len(values) or isinstance(value, Unsupported) else rest
                self._keep(name, _Tensor(value, *(types[index] if index < len(types) else ())))
            self.origins.append((next(serials), label))
            if self.origins[-1][0] - self.first_serial - len(self.origins) > _MOST_LAYERS:
                raise ValueError(
                    f"{label}: the graph needs far more layers than a network may have"
                )

    def _first_cause(self, node: Any, reason: str) -> Unsupported:
        """Return the first cause of a node's failure."""
        read = [self.tensors[name].value for name in node.input if name in self.tensors]
        return next(
            (value for value in read if isinstance(value, Unsupported)), Unsupported(reason)
        )

    def _branch(self, node: Any) -> None:
        """Follow the branch that a constant condition takes."""
        if not isinstance(condition := self.tensors[node.input[0]].value, Constant):
            raise ValueError("its condition depends on the images")
        branch = _attributes(node)["then_branch" if condition.values.item() else "else_branch"]
        self.visit(branch.node)
        for name, result in zip(node.output, branch.output, strict=True):
            self._keep(name, self.tensors[result.name])

    def _piece(self, node: Any) -> None:
        """Take one piece of a split as a slice."""
        split = self.splits.get(node.input[0])
        given = (
            [self.tensors[name].value for name in (*split.input[1:], node.input[1])]
            if split
            else []
        )
        arrays = [value.values for value in given if isinstance(value, Constant)]
        if not split or len(arrays) != 2:
            raise ValueError("it must take a fixed piece of a split of fixed sizes")
        (sizes, index), axis = arrays, _attributes(split).get("axis", 0)
        side = (self.tensors[split.input[0]].shape or ())[axis]
        if sizes.ndim:
            start, size = (sizes.cumsum() - sizes)[index], sizes[index]
        else:
            start, size = range(0, side, sizes)[index], sizes
        bounds = {f"{node.output[0]}/{i}": n for i, n in enumerate([start, start + size, axis])}
        for name, number in bounds.items():
            self._keep(name, _Tensor(Constant(np.array([number])), (1,), onnx.TensorProto.INT64))
        self.visit(
            [onnx.helper.make_node("Slice", [split.input[0], *bounds], node.output, node.name)]
        )

    def _infer(self, node: Any) -> list[tuple[Shape, int]]:
        if node.domain not in ("", "ai.onnx"):
            raise ValueError("cnnrs has no layer for this operator")
        types, constants = {}, {}
        for name in filter(None, node.input):
            if name not in self.tensors or (tensor := self.tensors[name]).shape is None:
                raise ValueError(f"it reads {name!r}, which is no layer's output")
            if isinstance(tensor.value, Constant):
                constants[name] = tensor.value
            else:
                types[name] = tensor.shape, tensor.element
        if node.op_type == "GroupNormalization":  # ONNX has no rule for it.
            return [types[node.input[0]]]
        return self.folder.infer(node, constants, types)

    def _values(self, node: Any, types: Sequence[tuple[Any, int]]) -> Sequence[Any]:
        shapes = [shape for shape, _ in types]
        inputs = [self.tensors[name].value if name else None for name in node.input]
        whole = READS.get(node.op_type, len(inputs))
        for index, tensor in enumerate((self.tensors[n] for n in node.input[whole:]), whole):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.element)
            inputs[index] = Constant(np.broadcast_to(np.zeros((), dtype), tensor.shape or ()))
        is_random = node.op_type.startswith(("Random", "Dropout"))
        if not is_random and all(x is None or isinstance(x, Constant) for x in inputs):
            is_cast = node.op_type.startswith("Cast") and types[0][1] in _FLOATS
            self.casts_a_shape |= is_cast and self.tensors[node.input[0]].element not in _FLOATS
            return self.folder.fold(node, inputs, shapes)
        for batch_pattern in self.batch_patterns:
            with contextlib.suppress(ValueError):
                if variable := batch_pattern.match(node, inputs, shapes[0], self.batch):
                    return [variable]
        self._check(shapes[0])
        sides, is_last = [shape[1:] for shape in shapes], node.output[0] in self.ending
        call = Call(node.op_type, inputs, _attributes(node), sides, self.training, is_last)
        is_float = types[0][1] in _FLOATS
        # A comparison can be part of a pattern, but a cast that rounds cannot.
        completed = []
        for pattern in self.patterns if is_float or node.op_type not in VIEWS else ():
            with contextlib.suppress(ValueError):
                completed.append(pattern.match(node, call))
        if variable := next(filter(None, completed), None):
            return [variable]
        if node.op_type not in OPERATORS or any(isinstance(x, Unsupported) for x in inputs):
            raise ValueError("cnnrs has no layer for this operator")
        if not is_float:
            raise ValueError("its values are not float32")
        variables = OPERATORS[node.op_type](call)
        return [variables] if isinstance(variables, Variable) else variables

    def _check(self, shape: Shape) -> None:
        if shape[:1] != (self.batch,):
            advice = ". If that is by a squeeze, export a batch of two" if self.batch == 1 else ""
            raise ValueError(f"its first axis is no longer the batch{advice}")
        if len(shape) > _MOST_AXES or min(shape) < 1 or math.prod(shape[1:]) > _MOST_VALUES:
            raise ValueError(f"its output of {shape[1:]} for each image is empty or too large")


def opset_of(model: Any) -> int:
    """Return the version of the standard operators that a model uses."""
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)
