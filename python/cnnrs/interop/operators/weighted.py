"""Convolutions and dense layers."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cnnrs.interop import views
from cnnrs.interop.operators.arithmetic import plus
from cnnrs.interop.operators.call import Call
from cnnrs.interop.operators.window import Window
from cnnrs.interop.symbolic import Constant, Node, Shape, Variable
from cnnrs.layers import Layer


def _weighted(layer: Layer, node: Node, shape: Shape, weight: Constant) -> Node:
    weight = weight.taken_as("learned")
    return Node(layer, (node,), shape, {"weight": weight}, frozen=weight.role != "learned")


def _convolution(call: Call, window: Window, build: Any, **options: Any) -> Variable:
    weight, maps, groups = call.constant(1), call.shape[0], call.option("group", 1)
    ends = [maps, window.node.shape[0]][:: 1 if call.operator == "Conv" else -1]
    if weight.values.shape[:2] != (ends[0], ends[1] / groups):
        raise ValueError(f"its weights of shape {weight.values.shape} do not fit its input")
    layer = build(
        maps,
        window.kernel,
        activation="linear",
        stride=window.stride,
        dilation=window.dilation,
        groups=groups,
        bias=False,
        **options,
    )
    weight = weight.reshape(*weight.values.shape[:2], *window.kernel)
    y = window.variable(_weighted(layer, window.node, (maps, *window.output), weight))
    return plus(y, call.constant(2).reshape(maps, *[1] * window.rank)) if call.has(2) else y


def conv(call: Call) -> Variable:
    window = Window(call, call.constant(1).values.shape[2:])
    padding = "same" if call.option("auto_pad") == "SAME_UPPER" else window.padding()
    return _convolution(call, window, Layer.buildConvLayer, padding=padding)


def transposed_conv(call: Call) -> Variable:
    window = Window(call, call.constant(1).values.shape[2:])
    extra = window.pair(call.option("output_padding"), 0)
    padding, mode = window.pads, call.option("auto_pad", "NOTSET")
    if mode.startswith("SAME") and any(extra) and not call.option("output_shape"):
        raise ValueError("it has both auto_pad and output_padding, on which runtimes disagree")
    if mode.startswith("SAME") or call.option("output_shape"):
        axes = zip(window.node.shape[1:], window.stride, window.span, extra, strict=True)
        totals = np.subtract([(n - 1) * s + k + e for n, s, k, e in axes], window.output)
        extra = (extra + np.maximum(-totals, 0)).tolist()
        padding = window.halves(np.maximum(totals, 0).tolist(), mode == "SAME_UPPER")
    build = Layer.buildTransposedConvLayer
    return _convolution(call, window, build, padding=padding, output_padding=extra)


def _linear(x: Variable, weight: Constant) -> Variable:
    """Multiply the last axis by an (outputs, inputs) matrix."""
    units, inputs = weight.values.shape
    if len(x.shape) > 1:
        layout = x.layout([len(x.shape) - 1])
        node = x.arranged(layout)
        layer = Layer.buildConvLayer(units, 1, activation="linear", bias=False)
        node = _weighted(layer, node, (units, *node.shape[1:]), weight.reshape(units, inputs, 1, 1))
        return Variable.of(node, layout, (*x.shape[:-1], units))
    # A dense layer flattens maps itself, channels first. Another order is the weights' business,
    # unless they must go back into a module.
    node, (runs,) = x.node, x.view
    if inputs != math.prod(node.shape) or (len(runs) > 1 and weight.key):
        node = x.arranged(x.layout([0]))
    elif len(runs) > 1:
        weight = replace(weight, values=weight.values[:, np.argsort(views.positions(runs))])
    layer = Layer.buildDenseLayer(units, activation="linear", bias=False)
    return Variable(_weighted(layer, node, (units, 1, 1), weight), views.contiguous([units]))


def matmul(call: Call) -> Variable:
    x, weight = call.x, call.constant(1)
    if weight.values.ndim != 2 or not x.shape or call.option("transA"):
        raise ValueError("it must multiply the last axis of each image by one matrix")
    weight = weight if call.option("transB") else weight.transposed()
    y = _linear(x, _multiple(weight, call.option("alpha", 1)))
    return plus(y, _multiple(call.constant(2), call.option("beta", 1))) if call.has(2) else y


def _multiple(constant: Constant, factor: float) -> Constant:
    return constant if factor == 1 else Constant(factor * constant.numbers, constant.role)
