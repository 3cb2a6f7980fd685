"""What each ONNX operator does to a chain of layers, or why it has no equal among them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from cnnrs.interop.chain import Chain
from cnnrs.interop.onnx_export import ACTIVATIONS
from cnnrs.interop.windows import Pads, explicit_pads, output_size
from cnnrs.layers import Layer

_LEAK = 0.01
_ACTIVATIONS = {operator: name for name, operator in ACTIVATIONS.items()} | {"Swish": "silu"}
_NO_PADS = ((0, 0), (0, 0))


@dataclass(frozen=True)
class Flow:
    """A tensor that depends on the images.

    Attributes:
        shape: As the graph sees it, with the batch first.
        pads: Zeros around the maps, which the next window must take in.
        softmax: Whether the graph has applied softmax, which nothing may follow.
    """

    chain: Chain
    shape: tuple[int, ...]
    pads: tuple[tuple[int, int], ...] = _NO_PADS
    softmax: bool = False

    def pair(self, values: Any, fill: Any) -> list[Any]:
        """Return values for the height and the width, given one for each axis of the maps."""
        if len(self.shape) == 2:
            raise ValueError("it needs maps, but its input is flat")
        if len(values) == 2:
            return list(values)
        return [fill, *values] if self.chain.size[0] == 1 else [*values, fill]


@dataclass(frozen=True)
class Call:
    """A node, with its inputs as flows, arrays or None, and the shape of its output."""

    operator: str
    inputs: list[Any]
    attributes: dict[str, Any]
    shape: tuple[int, ...]

    @property
    def x(self) -> Flow:
        if not isinstance(self.inputs[0], Flow):
            raise ValueError("its first input is a constant, not the images' values")
        return self.inputs[0]

    def constant(self, index: int, default: Any = None) -> Any:
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, Flow):
            raise ValueError(f"its input {index} depends on the images, but must be a constant")
        return default if value is None else value

    def require(self, attribute: str, usual: Any) -> None:
        """Refuse any value of an attribute but its default."""
        if not np.allclose(value := self.attributes.get(attribute, usual), usual, atol=0):
            raise ValueError(f"its {attribute} is {value}, and only {usual} is supported")


def _window(call: Call, kernel: list[int], zeros: bool) -> tuple[dict[str, Any], list[int], Pads]:
    """Return a layer's stride and padding, its output's size, and the padding that it reads."""
    x, axes, size = call.x, len(call.shape) - 2, call.x.chain.size
    call.require("dilations", 1)
    stride = x.pair(call.attributes.get("strides", [1] * axes), 1)
    cells = call.attributes.get("pads", [0] * 2 * axes)
    pads = x.pair(list(zip(cells[:axes], cells[axes:], strict=True)), (0, 0))
    if (auto := call.attributes.get("auto_pad", b"")).startswith(b"SAME"):
        pads = explicit_pads("same", np.add(size, np.sum(x.pads, 1)).tolist(), kernel, stride)
        pads = [pair[::-1] for pair in pads] if auto == b"SAME_LOWER" else pads
    if x.pads != _NO_PADS and not zeros:
        raise ValueError("it takes the largest of a window that Pad has filled with zeros")
    pads = [(before, after) for before, after in np.add(pads, x.pads).tolist()]
    before, wanted = [pair[0] for pair in pads], x.pair(call.shape[2:], 1)
    for padding in (before, "same"):
        own = explicit_pads(padding, size, kernel, stride)
        if [pair[0] for pair in own] == before and output_size(own, size, kernel, stride) == wanted:
            return {"stride": stride, "padding": padding}, wanted, pads
    raise ValueError(
        f"its padding of {pads} with ceil_mode={call.attributes.get('ceil_mode', 0)} is neither "
        'equal on both sides nor "same" with an odd cell at the end'
    )


def _conv(call: Call) -> Chain:
    weight, groups = call.constant(1), call.attributes.get("group", 1)
    kernel, maps = call.x.pair(weight.shape[2:], 1), len(weight)
    options, size, _ = _window(call, kernel, zeros=True)
    layer = Layer.buildConvLayer(maps, kernel, activation="linear", groups=groups, **options)
    weight, bias = weight.reshape(maps, -1, *kernel), call.constant(2, np.zeros(maps, np.float32))
    return call.x.chain.then(layer, size, weight=weight, bias=bias)


def _mode(call: Call) -> Literal["max", "mean"]:
    return "max" if "Max" in call.operator else "mean"


def _pool(call: Call) -> Chain:
    x, mode = call.x, _mode(call)
    kernel = x.pair(call.attributes["kernel_shape"], 1)
    options, size, pads = _window(call, kernel, zeros=mode == "mean")
    counted = pads if call.attributes.get("count_include_pad") else x.pads
    for axis in range(2) if mode == "mean" else ():
        reach = (size[axis] - 1) * options["stride"][axis] + kernel[axis] - pads[axis][0]
        if counted[axis][0] < pads[axis][0] or reach > x.chain.size[axis] + counted[axis][1]:
            raise ValueError("its mean leaves out cells past the edge, which cnnrs counts as zeros")
    return x.chain.then(Layer.buildSampLayer(kernel, mode=mode, **options), size)


def _reduce(call: Call) -> Chain:
    x, rank = call.x, len(call.x.shape)
    axes = call.constant(1, call.attributes.get("axes", [0]))
    axes = set(range(2, rank)) if "Global" in call.operator else {axis % rank for axis in axes}
    if min(axes, default=0) < 2:
        raise ValueError("it must reduce over the height or the width of maps, and nothing else")
    window = x.pair([side if axis in axes else 1 for axis, side in enumerate(x.shape)][2:], 1)
    if tuple(window) == x.chain.size:
        return x.chain.then(Layer.buildGlobalSampLayer(mode=_mode(call)), (1, 1))
    size = [side // cells for side, cells in zip(x.chain.size, window, strict=True)]
    return x.chain.then(Layer.buildSampLayer(window, mode=_mode(call)), size)


def _dense(call: Call) -> Chain:
    weight, option = call.constant(1), call.attributes.get
    if len(call.x.shape) != 2 or weight.ndim != 2:
        raise ValueError(f"a dense layer needs a flat input, not one of shape {call.x.shape[1:]}")
    call.require("transA", 0)
    weight = option("alpha", 1) * (weight if option("transB") else weight.T)
    bias = option("beta", 1) * _by_channel(call.constant(2, 0.0), call.shape, len(weight))
    layer = Layer.buildDenseLayer(len(weight), activation="linear")
    return call.x.chain.then(layer, (1, 1), weight=weight, bias=bias)


def _by_channel(constant: Any, shape: tuple[int, ...], channels: int) -> np.ndarray:
    """Return a constant's one value for each channel of a tensor that it is broadcast to."""
    rows = shape[0] if np.ndim(constant) == len(shape) and len(constant) > 1 else 1
    values = np.broadcast_to(constant, (rows, *shape[1:])).reshape(rows, channels, -1)
    if (values != values[:1, :, :1]).any():
        raise ValueError("its constant differs from place to place, not only by channel")
    return values[0, :, 0].astype(float)


def _arithmetic(call: Call) -> Chain:
    first, second = call.inputs
    if isinstance(first, Flow) and isinstance(second, Flow):
        if call.operator != "Add":
            raise ValueError("both its inputs depend on the images, and branches can only be added")
        if (first.shape, first.chain.size) != (second.shape, second.chain.size):
            raise ValueError("it adds branches of different shapes")
        return first.chain.plus(second.chain)
    x, constant = (first, second) if isinstance(first, Flow) else (second, first)
    if x.shape != call.shape:
        raise ValueError(f"its constant widens the shape {x.shape[1:]} to {call.shape[1:]}")
    values = _by_channel(constant, call.shape, x.chain.channels)
    ones = np.ones_like(values)
    match call.operator, x is first:
        case "Add", _:
            factor, shift = ones, values
        case "Sub", leads:
            factor, shift = (ones, -values) if leads else (-ones, values)
        case "Mul", _:
            factor, shift = values, 0 * ones
        case "Div", True if values.all():
            factor, shift = 1 / values, 0 * ones
        case _:
            raise ValueError("it divides by the images' values, or by zero")
    chain: Chain = x.chain.scaled(factor, shift)
    return chain


def _batch_norm(call: Call) -> Chain:
    if call.attributes.get("training_mode"):
        raise ValueError("it is in training mode. Call model.eval() before the export")
    arrays = [call.constant(index) for index in range(1, 5)]
    if arrays[0].shape != (call.x.chain.channels,):
        raise ValueError("it normalises flattened maps cell by cell, not by channel")
    return call.x.chain.normed(arrays, call.attributes.get("epsilon", 1e-5))


def _activation(call: Call) -> Chain:
    call.require("alpha", _LEAK if call.operator == "LeakyRelu" else 1)
    return call.x.chain.activated(_ACTIVATIONS[call.operator])


def _dropout(call: Call) -> Chain:
    if call.constant(2, False):
        raise ValueError("it is in training mode. Call model.eval() before the export")
    rate = call.constant(1, call.attributes.get("ratio", 0.5))
    return call.x.chain.then(Layer.buildDropoutLayer(float(str(np.float32(rate)))))


def _reshape(call: Call) -> Chain:
    """Layers read maps and units alike, so only the graph's view of the value changes."""
    chain, sides = call.x.chain, call.shape[1:]
    if len(chain.steps) > 1 or not chain.is_open or len(sides) not in (2, 3) or sides[0] != 1:
        return chain
    # Rows or planes that are given a channel axis are the images themselves.
    rule = chain.last.layer["normalize"]
    if rule and any(len(set(values)) > 1 for values in rule.values()):
        return chain
    images = Chain.start(1, (1, *sides[1:])[-2:])
    rule = rule and {key: values[:1] for key, values in rule.items()}
    return images.with_step(images.last.changed(normalize=rule))


def _softmax(call: Call) -> Flow:
    axis = call.attributes.get("axis", -1) % len(call.shape)
    if axis != 1 or math.prod(call.shape[2:]) != 1:
        raise ValueError("softmax is supported only over a classifier's outputs")
    return replace(call.x, softmax=True)


def _pad(call: Call) -> Flow:
    x, rank = call.x, len(call.shape)
    cells = np.zeros((2, rank), int)
    cells[:, call.constant(3, range(rank))] = np.reshape(call.constant(1), (2, -1))
    zeros = call.attributes.get("mode", b"constant") == b"constant" and not call.constant(2, 0)
    if not zeros or cells[:, :2].any() or cells.min() < 0:
        raise ValueError("only zeros around the maps are supported as padding")
    pads = x.pair([tuple(pair) for pair in cells.T[2:].tolist()], (0, 0))
    return Flow(x.chain, call.shape, tuple(pads))


_OPERATORS: dict[str, Callable[[Call], Chain | Flow]] = {
    operator: handler
    for operators, handler in [
        ("Conv", _conv),
        ("MaxPool AveragePool", _pool),
        ("GlobalMaxPool GlobalAveragePool ReduceMax ReduceMean", _reduce),
        ("Gemm MatMul", _dense),
        ("Add Sub Mul Div", _arithmetic),
        ("BatchNormalization", _batch_norm),
        (" ".join(_ACTIVATIONS), _activation),
        ("Dropout", _dropout),
        ("Flatten Reshape Squeeze Unsqueeze", _reshape),
        ("Identity Cast", lambda call: call.x),
        ("Softmax LogSoftmax", _softmax),
        ("Pad", _pad),
    ]
    for operator in operators.split()
}
SUPPORTED = frozenset(_OPERATORS)


def apply(call: Call) -> Flow:
    """Return a node's output, or raise a `ValueError` with the reason that it cannot be had."""
    flows = [value for value in call.inputs if isinstance(value, Flow)]
    handler = _OPERATORS[call.operator]
    passes_on = call.operator in ("Identity", "Cast")
    if any(x.softmax for x in flows) and not (passes_on or handler is _reshape):
        raise ValueError("it follows softmax, which can only end a network")
    if any(x.pads != _NO_PADS for x in flows) and not (passes_on or handler in (_conv, _pool)):
        raise ValueError("it follows Pad, which only a convolution or a pooling can take in")
    result = handler(call)
    if isinstance(result, Flow):
        return result
    channels, (height, width) = result.channels, result.size
    views = [(channels, height, width), (channels * height * width,)]
    views += [(channels, height * width)] if 1 in result.size else []
    if call.shape[:1] != flows[0].shape[:1] or (call.shape[1:] or (1,)) not in views:
        raise ValueError(
            f"it turns {channels} maps of {height} × {width} into the shape {call.shape[1:]} for "
            "each image, or changes the batch. Only flattening and axes of length 1 are supported"
        )
    return Flow(result, call.shape, softmax=flows[0].softmax)


def finished(flow: Flow) -> Chain:
    """Return the chain that ends in a graph's output."""
    if flow.pads != _NO_PADS:
        raise ValueError("the graph ends in Pad, which only a convolution or a pooling can take in")
    if len(flow.shape) <= 2 and flow.chain.size != (1, 1):
        raise ValueError("the graph ends in flattened maps. Export it without the flattening")
    return flow.chain
