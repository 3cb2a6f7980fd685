"""The ONNX nodes that each layer is written as. None of them depends on the images' size."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cnnrs._extras import require

onnx = require("onnx", "onnx")

Description = dict[str, Any]

# ONNX's defaults for the leak, batch norm's epsilon and the alpha of ELU are the engine's too.
_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
    "relu": ("Relu", {}),
    "leaky_relu": ("LeakyRelu", {}),
    "elu": ("Elu", {}),
    "hardsigmoid": ("HardSigmoid", {"alpha": 1 / 6}),
    "hardswish": ("HardSwish", {}),
    "softmax": ("Softmax", {"axis": 1}),
}


class Value(NamedTuple):
    """A tensor of the graph: (N, units) if it is flat, and otherwise (N, C, H, W)."""

    name: str
    flat: bool = False


class Writer:
    """Collects nodes and constants, each named after the layer that is being written."""

    def __init__(self, state: Mapping[str, np.ndarray]) -> None:
        self.state, self.place = state, "0"
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._names: set[str] = set()

    def _name(self, part: str) -> str:
        name, count = f"{self.place}/{part}", 1
        while name in self._names:
            name, count = f"{self.place}/{part}{count + 1}", count + 1
        self._names.add(name)
        return name

    def constant(self, values: Any, name: str | None = None) -> str:
        """Add floats as float32, or integers as int64."""
        array = np.asarray(values)
        dtype = np.int64 if array.dtype.kind == "i" else np.float32
        name = name or self._name("constant")
        self.constants.append(onnx.numpy_helper.from_array(array.astype(dtype, copy=False), name))
        return name

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, whose inputs are names or the values of constants."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = self._name(operator)
        self.nodes.append(onnx.helper.make_node(operator, names, [name], name, **attributes))
        return name

    def stored(self, *keys: str, axes: int = 0) -> list[str]:
        """Add those of the layer's arrays that it has, with more axes of length 1 at the end."""
        names = [name for key in keys if (name := f"{self.place}.{key}") in self.state]
        return [self.constant(self.state[n][(..., *[None] * axes)], n) for n in names]

    def size(self, maps: str) -> str:
        return self.node("Shape", maps, start=2)

    def maps(self, x: Value) -> str:
        return self.node("Unsqueeze", x.name, [2, 3]) if x.flat else x.name

    def units(self, x: Value) -> str:
        return x.name if x.flat else self.node("Flatten", x.name)

    def layer(self, layer: Description, place: str, *inputs: Value) -> Value:
        """Add a layer with its batch norm and its activation."""
        outer, self.place = self.place, place
        y, flat = _LAYERS[layer["kind"]](self, layer, *inputs)
        if layer.get("batch_norm"):
            keys = (f"norm.{key}" for key in ("weight", "bias", "running_mean", "running_var"))
            y = self.node("BatchNormalization", y, *self.stored(*keys))
        y, self.place = _activation(self, layer, y), outer
        return Value(y, flat)


def _activation(w: Writer, layer: Description, x: str) -> str:
    match name := layer.get("activation", "linear"):
        case "linear":
            return x
        case "relu6":
            return w.node("Clip", x, 0.0, 6.0)
        case "silu":
            return w.node("Mul", x, w.node("Sigmoid", x))
        case "gelu":
            odd = w.node("Erf", w.node("Div", x, math.sqrt(2)))
        case "gelu_tanh":
            cubic = w.node("Add", x, w.node("Mul", w.node("Pow", x, 3.0), 0.044715))
            odd = w.node("Tanh", w.node("Mul", cubic, math.sqrt(2 / math.pi)))
        case _:
            operator, attributes = _ACTIVATIONS[name]
            slope = {} if layer.get("slope") is None else {"alpha": float(layer["slope"])}
            return w.node(operator, x, **attributes, **slope)
    return w.node("Mul", w.node("Mul", x, w.node("Add", odd, 1.0)), 0.5)


def _spans(layer: Description) -> np.ndarray:
    kernel = np.array(layer.get("kernel") or layer["size"])
    spans: np.ndarray = (kernel - 1) * layer.get("dilation", 1) + 1
    return spans


def _pads(padding: Sequence[Any]) -> list[int]:
    """Return the cells before both axes, and then those after them."""
    return [int(cells[end] if np.ndim(cells) else cells) for end in (0, 1) for cells in padding]


def _halves(totals: np.ndarray) -> list[int]:
    return [*(totals // 2).tolist(), *(totals - totals // 2).tolist()]


def padded(w: Writer, maps: str, before: Any, after: Any, mode: str = "constant") -> str:
    """Add a border whose cells the graph may work out."""
    return w.node("Pad", maps, w.node("Concat", [0, 0], before, [0, 0], after, axis=0), mode=mode)


def _window(w: Writer, layer: Description, x: Value, operator: str, **attributes: Any) -> Value:
    maps, spans, stride = w.maps(x), _spans(layer), np.array(layer["stride"])
    kernel = layer.get("kernel") or layer["size"]
    is_dilated = (spans != kernel).any()
    if layer["padding"] != "same":
        attributes["pads"] = _pads(layer["padding"])
    elif ((stride == 1) | (spans <= 2)).all():
        attributes["pads"] = _halves(spans - 1)
    elif not is_dilated and (spans >= stride).all():
        attributes["auto_pad"] = "SAME_UPPER"
    else:
        # Runtimes get auto_pad wrong with a dilation, and where the last window stops short.
        last = w.node("Mod", w.node("Sub", w.size(maps), [1, 1]), stride)
        total = w.node("Sub", spans - 1, last)
        if is_dilated:
            before = w.node("Div", total := w.node("Max", total, [0, 0]), [2, 2])
            maps = padded(w, maps, before, w.node("Sub", total, before))
        else:
            maps = padded(w, maps, [0, 0], w.node("Min", total, [0, 0]))
            attributes["auto_pad"] = "SAME_UPPER"
    if is_dilated:
        attributes["dilations"] = layer["dilation"]
    attributes |= {"kernel_shape": kernel, "strides": layer["stride"]}
    return Value(w.node(operator, maps, *w.stored("weight", "bias"), **attributes))


def _conv(w: Writer, layer: Description, x: Value) -> Value:
    return _window(w, layer, x, "Conv", group=layer["groups"])


def _transposed_conv(w: Writer, layer: Description, x: Value) -> Value:
    surplus, extra = _spans(layer) - layer["stride"], np.array(layer["output_padding"])
    is_same = layer["padding"] == "same"
    attributes = {
        "strides": layer["stride"],
        "dilations": layer["dilation"],
        "group": layer["groups"],
        "pads": _halves(np.maximum(surplus, 0)) if is_same else _pads(layer["padding"]),
    }
    inputs = [w.maps(x), *w.stored("weight")]
    if not (is_same and (surplus < 0).any()) and (extra < layer["stride"]).all():
        attributes["output_padding"] = extra.tolist()
        return Value(w.node("ConvTranspose", *inputs, *w.stored("bias"), **attributes))
    # More cells at the end than output_padding may give. Those that no window reaches are zeros.
    pads = np.reshape(attributes.pop("pads"), (2, 2))
    after = extra - pads[1] + (np.maximum(-surplus, 0) if is_same else 0)
    y = _bordered(w, w.node("ConvTranspose", *inputs, **attributes), -pads[0], after, "constant")
    bias = w.stored("bias", axes=2)
    return Value(w.node("Add", y, *bias) if bias else y)


def _pixel_output(w: Writer, layer: Description, x: Value) -> Value:
    logits = w.node("Conv", w.maps(x), *w.stored("weight", "bias"))
    return Value(w.node("Softmax", logits, axis=1))


def _dense(w: Writer, layer: Description, x: Value) -> Value:
    return Value(w.node("Gemm", w.units(x), *w.stored("weight", "bias"), transB=1), True)


def _samp(w: Writer, layer: Description, x: Value) -> Value:
    if layer["mode"] == "max":
        return _window(w, layer, x, "MaxPool")
    return _window(w, layer, x, "AveragePool", count_include_pad=int(layer["count_padding"]))


def _global_samp(w: Writer, layer: Description, x: Value) -> Value:
    pooled = w.node("GlobalMaxPool" if layer["mode"] == "max" else "GlobalAveragePool", w.maps(x))
    return Value(w.node("Flatten", pooled), True)


def _upsample(w: Writer, layer: Description, x: Value) -> Value:
    maps, scale = w.maps(x), np.array(layer["scale"], float)
    rule = "align_corners" if layer["align_corners"] else "half_pixel"
    attributes = {"mode": "linear", "coordinate_transformation_mode": rule}
    if layer["mode"] == "nearest":
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if (scale % 1 == 0).all():
        return Value(w.node("Resize", maps, "", [1.0, 1.0, *scale], **attributes))
    # floor(side * scale + 1e-6), in whole numbers.
    old, unit = w.size(maps), 2**36
    product = w.node("Mul", old, (scale * unit).round().astype(np.int64))
    new = w.node("Div", w.node("Add", product, round(1e-6 * unit)), unit)
    if layer["mode"] == "bilinear":
        sizes = w.node("Concat", w.node("Shape", maps, end=2), new, axis=0)
        return Value(w.node("Resize", maps, "", "", sizes, **attributes))
    for axis in (0, 1):
        # Resize would find the nearest pixels in floating point, and miss some by one.
        before, after = w.node("Gather", old, axis), w.node("Gather", new, axis)
        places = w.node("Div", w.node("Mul", w.node("Range", 0, after, 1), before), after)
        maps = w.node("Gather", maps, places, axis=axis + 2)
    return Value(maps)


def _bordered(w: Writer, maps: str, before: np.ndarray, after: np.ndarray, mode: str) -> str:
    """Pad and then crop, since a border is made from the whole map."""
    cells = np.array([0, 0, *before, 0, 0, *after])
    if cells.max() > 0:
        maps = w.node("Pad", maps, np.maximum(cells, 0), mode=mode)
    if cells.min() < 0:
        ends = np.where(after < 0, after, np.iinfo(np.int64).max)
        maps = w.node("Slice", maps, np.maximum(-before, 0), ends, [2, 3])
    return maps


def _pad(w: Writer, layer: Description, x: Value) -> Value:
    before, after = np.transpose(layer["padding"])
    return Value(_bordered(w, w.maps(x), before, after, layer["mode"].replace("zeros", "constant")))


def _scale(w: Writer, layer: Description, x: Value) -> Value:
    y, arrays = x.name, w.stored("weight", "bias", axes=0 if x.flat else 2)
    for operator, array in zip(("Mul", "Add"), arrays, strict=False):
        y = w.node(operator, y, array)
    return Value(y, x.flat)


def _norm(w: Writer, layer: Description, x: Value) -> Value:
    eps, groups = float(layer["eps"]), layer["groups"]
    if layer["norm"] == "group":
        y = w.node("Reshape", x.name, [0, groups, -1])
        y = w.node("InstanceNormalization", y, np.ones(groups), np.zeros(groups), epsilon=eps)
        return _scale(w, layer, Value(w.node("Reshape", y, w.node("Shape", x.name)), x.flat))
    if not (affine := w.stored("weight", "bias")):
        zeros = w.node("ConstantOfShape", w.node("Shape", x.name, start=1, end=2))
        affine = [w.node("Add", zeros, 1.0), zeros]
    if layer["norm"] == "batch":
        arrays = [*affine, *w.stored("running_mean", "running_var")]
        momentum = 1.0 - layer["momentum"]
        y = w.node("BatchNormalization", x.name, *arrays, epsilon=eps, momentum=momentum)
        return Value(y, x.flat)
    y = x.name if x.flat else w.node("Transpose", x.name, perm=[0, 2, 3, 1])
    y = w.node("LayerNormalization", y, *affine, epsilon=eps)
    return Value(y if x.flat else w.node("Transpose", y, perm=[0, 3, 1, 2]), x.flat)


def _dropout(w: Writer, layer: Description, x: Value) -> Value:
    # It passes values on unchanged, and is there for those who train the graph on.
    if layer["per"] != "value":
        return x
    return Value(w.node("Dropout", x.name, float(layer["rate"])), x.flat)


def _join(w: Writer, layer: Description, *inputs: Value) -> Value:
    flat = all(x.flat for x in inputs)
    first, *others = (x.name if flat else w.maps(x) for x in inputs)
    if layer["kind"] == "concat":
        return Value(w.node("Concat", first, *others, axis=1), flat)
    for other in others:
        first = w.node("Mul" if layer["kind"] == "multiply" else "Add", first, other)
    return Value(first, flat)


def _shuffle(w: Writer, layer: Description, x: Value) -> Value:
    maps = w.maps(x)
    groups = w.node(
        "Reshape", maps, w.node("Concat", [0, layer["groups"], -1], w.size(maps), axis=0)
    )
    mixed = w.node("Transpose", groups, perm=[0, 2, 1, 3, 4])
    return Value(w.node("Reshape", mixed, w.node("Shape", x.name)), x.flat)


def _slice(w: Writer, layer: Description, x: Value) -> Value:
    return Value(w.node("Slice", x.name, [layer["start"]], [layer["stop"]], [1]), x.flat)


def _reshape(w: Writer, layer: Description, x: Value) -> Value:
    if layer["size"] == [1, 1]:
        return Value(w.units(x), True)
    return Value(w.node("Reshape", x.name, [0, layer["channels"], *layer["size"]]))


def _residual(w: Writer, layer: Description, x: Value) -> Value:
    ends = {"body": x, "shortcut": x}
    for part in ends:
        for index, inner in enumerate(layer[part]):
            ends[part] = w.layer(inner, f"{w.place}.{part}.{index}", ends[part])
    body, other = ends.values()
    return Value(w.node("Add", body.name, (w.units if body.flat else w.maps)(other)), body.flat)


_LAYERS: dict[str, Callable[..., Value]] = {
    "conv": _conv,
    "transposed_conv": _transposed_conv,
    "pixel_output": _pixel_output,
    "dense": _dense,
    "output": _dense,
    "samp": _samp,
    "global_samp": _global_samp,
    "upsample": _upsample,
    "pad": _pad,
    "activation": lambda w, layer, x: x,
    "norm": _norm,
    "scale": _scale,
    "dropout": _dropout,
    "concat": _join,
    "add": _join,
    "multiply": _join,
    "slice": _slice,
    "shuffle": _shuffle,
    "reshape": _reshape,
    "residual": _residual,
}
