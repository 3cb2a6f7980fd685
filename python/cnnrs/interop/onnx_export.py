"""Writes a model as an ONNX graph of standard operators."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cnnrs import _native
from cnnrs._extras import require
from cnnrs._model.inputs import preparation_of
from cnnrs._model.snapshot import Snapshot
from cnnrs.interop.windows import explicit_pads, output_size

onnx = require("onnx", "onnx")

# Old enough for every maintained runtime.
_OPSET, _IR_VERSION = 17, 8
# ONNX's defaults for the leak, batch norm's epsilon and softmax's axis are the engine's too.
ACTIVATIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "leaky_relu": "LeakyRelu"}

Description = dict[str, Any]


class _Value(NamedTuple):
    """A tensor of the graph, with its maps' height and width, or None for (N, units)."""

    name: str
    size: Sequence[int] | None


class _Writer:
    """Collects nodes, each named after its layer. A method for each kind of layer adds them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.state = snapshot.native.state()
        self.scaling = dict(zip(("mean", "std"), snapshot.native.input_scaling, strict=True))
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, layer: str, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{layer}/{operator}"
        self.nodes.append(onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, name: str, values: Any, dtype: type = np.float32) -> str:
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def stored(self, layer: str, *keys: str) -> list[str]:
        """Add those of a layer's arrays that it has."""
        names = [f"{layer}.{key}" for key in keys]
        return [self.constant(name, self.state[name]) for name in names if name in self.state]

    def path(self, layers: list[Description], prefix: str, x: _Value) -> _Value:
        for index, layer in enumerate(layers):
            x = getattr(self, layer["kind"])(layer, f"{prefix}{index}", x)
        return x

    def as_maps(self, name: str, x: _Value) -> tuple[str, Sequence[int]]:
        if x.size is not None:
            return x.name, x.size
        axes = self.constant(f"{name}.axes", [2, 3], np.int64)
        return self.node(name, "Unsqueeze", x.name, axes), (1, 1)

    def as_units(self, name: str, x: _Value) -> str:
        return x.name if x.size is None else self.node(name, "Flatten", x.name)

    def finish(self, layer: Description, name: str, y: str) -> str:
        """Add a layer's batch norm and activation."""
        if layer.get("batch_norm"):
            norm = self.stored(f"{name}.norm", "weight", "bias", "running_mean", "running_var")
            y = self.node(name, "BatchNormalization", y, *norm)
        if (activation := layer["activation"]) == "silu":
            return self.node(name, "Mul", y, self.node(name, "Sigmoid", y))
        operator = (ACTIVATIONS | {"softmax": "Softmax"}).get(activation)
        return y if operator is None else self.node(name, operator, y)

    def window(
        self, layer: Description, name: str, x: _Value, operator: str, **attributes: Any
    ) -> _Value:
        maps, size = self.as_maps(name, x)
        kernel, stride = layer.get("kernel") or layer["size"], layer["stride"]
        pads = explicit_pads(layer["padding"], size, kernel, stride)
        attributes |= {"kernel_shape": kernel, "strides": stride}
        attributes["pads"] = np.transpose(pads).ravel().tolist()
        y = self.node(name, operator, maps, *self.stored(name, "weight", "bias"), **attributes)
        return _Value(y, output_size(pads, size, kernel, stride))

    def input(self, layer: Description, name: str, x: _Value) -> _Value:
        y = x.name
        for operator, key, neutral in [("Sub", "mean", 0), ("Div", "std", 1)]:
            values = np.reshape(self.scaling[key], (1, -1, 1, 1))
            if (values != neutral).any():
                y = self.node(name, operator, y, self.constant(f"{name}.{key}", values))
        return _Value(y, layer["size"])

    def conv(self, layer: Description, name: str, x: _Value) -> _Value:
        y = self.window(layer, name, x, "Conv", group=layer["groups"])
        return _Value(self.finish(layer, name, y.name), y.size)

    def samp(self, layer: Description, name: str, x: _Value) -> _Value:
        if layer["mode"] == "max":
            return self.window(layer, name, x, "MaxPool")
        return self.window(layer, name, x, "AveragePool", count_include_pad=1)

    def global_samp(self, layer: Description, name: str, x: _Value) -> _Value:
        operator = "GlobalMaxPool" if layer["mode"] == "max" else "GlobalAveragePool"
        pooled = self.node(name, operator, self.as_maps(name, x)[0])
        return _Value(self.node(name, "Flatten", pooled), None)

    def dense(self, layer: Description, name: str, x: _Value) -> _Value:
        weights = self.stored(name, "weight", "bias")
        y = self.node(name, "Gemm", self.as_units(name, x), *weights, transB=1)
        return _Value(self.finish(layer, name, y), None)

    output = dense

    def dropout(self, layer: Description, name: str, x: _Value) -> _Value:
        # It passes values on unchanged, and is there for those who train the graph on.
        rate = self.constant(f"{name}.rate", layer["rate"])
        return _Value(self.node(name, "Dropout", x.name, rate), x.size)

    def residual(self, layer: Description, name: str, x: _Value) -> _Value:
        body, other = (self.path(layer[key], f"{name}.{key}.", x) for key in ("body", "shortcut"))
        shortcut = self.as_units(name, other) if body.size is None else self.as_maps(name, other)[0]
        total = self.node(name, "Add", body.name, shortcut)
        return _Value(self.finish(layer, name, total), body.size)


def _metadata(snapshot: Snapshot) -> dict[str, str]:
    """Return, as JSON texts, what a program needs on either side of the graph."""
    facts: dict[str, Any] = {}
    if snapshot.task.count:
        facts["classes"] = snapshot.task.classes
    else:
        facts["targets"] = dict(zip(("mean", "std"), snapshot.native.target_scaling, strict=True))
    # A model of signals or measurements has no way to read image files.
    with contextlib.suppress(ValueError):
        facts["preparation"] = preparation_of(snapshot).to_dict()
    if snapshot.value_range:
        facts["value_range"] = snapshot.value_range
    return {key: json.dumps(value) for key, value in facts.items()}


def export(snapshot: Snapshot) -> bytes:
    """Return a file whose graph goes from "images" to "outputs"."""
    structure, writer, helper = snapshot.structure, _Writer(snapshot), onnx.helper
    last = writer.path(structure.layers, "", _Value("images", None))
    writer.nodes[-1].output[0] = "outputs"

    def declared(name: str, layer: int, flat: bool) -> list[Any]:
        height, width, channels = structure.sides(layer)
        shape = ["N", channels] if flat else ["N", channels, height, width]
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]

    ends = declared("images", 0, False), declared("outputs", -1, last.size is None)
    model = helper.make_model(
        helper.make_graph(writer.nodes, "cnnrs", *ends, writer.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="cnnrs",
        producer_version=_native.__version__,
    )
    helper.set_model_props(model, _metadata(snapshot))
    if (size := sum(array.nbytes for array in writer.state.values())) >= 2**31 - 2**20:
        raise ValueError(f"the weights take {size:,} bytes, and an ONNX file holds under 2 GiB")
    return bytes(model.SerializeToString())
