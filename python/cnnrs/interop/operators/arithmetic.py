"""Sums, products and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cnnrs.interop.operators.call import Call, decimal
from cnnrs.interop.symbolic import Constant, Node, Variable, combined, concatenated
from cnnrs.layers import Layer

_TAKES_A_BIAS = ("conv", "transposed_conv", "dense", "scale")


def activated(x: Variable, activation: Any, slope: float | None = None) -> Variable:
    """Apply an activation layer."""
    return x.then(Layer.buildActivationLayer(activation, slope=slope))


def _joined(layer: Layer, *variables: Variable) -> Variable:
    if len({len(x.shape) for x in variables}) > 1:
        raise ValueError("its inputs differ in rank, so it mixes the images of a batch")
    whole = np.broadcast_shapes(*(x.shape for x in variables))
    parts = [x.narrowed() for x in variables]
    shape = np.broadcast_shapes(*(x.shape for x in parts))
    largest = max(parts, key=lambda x: math.prod(x.shape)).expanded(shape)
    layout = largest.layout()
    sides = largest.sides(layout)
    if any(a not in (1, b) for x in parts for a, b in zip(x.sides(layout), sides, strict=True)):
        raise ValueError("it broadcasts over a part of the channels")
    node = combined(layer, *(x.arranged(layout) for x in parts))
    return Variable.of(node, layout, shape).expanded(whole)


def total(*variables: Variable) -> Variable:
    """Return their sum, which broadcasts."""
    return variables[0] if len(variables) == 1 else _joined(Layer.buildAddLayer(), *variables)


def _by_channel(
    x: Variable, constant: Constant, apply: Callable[[Node, Constant], Node]
) -> Variable:
    """Call `apply` with a layer whose channels are the axes along which the constant varies."""
    rank, values = len(x.shape), constant.values
    if values.ndim > rank:
        if values.ndim > rank + 1 or (values != values[:1]).any():
            raise ValueError("its constant differs between the images of a batch")
        values = values[0]
    values = values.reshape((1,) * (rank - values.ndim) + values.shape)
    constant = replace(constant, values=values.reshape(-1))
    if values.size == 1:
        return Variable(apply(x.node, constant), x.view)
    x = x.expanded(np.broadcast_shapes(x.shape, values.shape))
    layout = x.layout([axis for axis, side in enumerate(values.shape) if side > 1])
    return Variable.of(apply(x.arranged(layout), constant), layout, x.shape)


def _scale(node: Node, weight: Constant) -> Node:
    if weight.role == "fixed":
        node = node.scaled(weight.values)
        return node.changed({"weight": weight}) if weight.values.shape == node.shape[:1] else node
    layer = Layer.buildScaleLayer()
    return Node(layer, (node,), node.shape, {"weight": weight}, weight.role == "frozen")


def _parameter(node: Node, vector: Constant) -> Node:
    """Return a parameter as a layer's output: a scale of ones, which are made from `node`."""
    count = vector.values.size
    pooled = node.channels(0, count).then(Layer.buildGlobalSampLayer(), (count, 1, 1))
    return _scale(pooled.scaled(0.0, 1.0), vector)


def _multiplied(node: Node, factor: Constant) -> Node:
    # A file does not say what learns. A value a channel does, unless it normalises the images.
    is_input = all(n.kind == "input" or n.role == "fixed" for n in node.lineage())
    factor = factor.taken_as("fixed" if is_input or factor.values.size == 1 else "learned")
    if factor.role == "fixed" or factor.values.size == node.shape[0]:
        return _scale(node, factor)
    return combined(Layer.buildMultiplyLayer(), node, _parameter(node, factor))


def _with_bias(node: Node, bias: Constant) -> Node:
    """Give a layer the bias that follows it. A scale and a bias belong to a norm before them."""
    node = node.changed({"bias": bias}, bias=True)
    (norm,) = node.inputs
    if node.kind != "scale" or norm.option("affine") is not False or node.role == "fixed":
        return node
    if norm.option("norm") == "batch" and norm.frozen != node.frozen:
        return node
    return replace(norm.changed(node.arrays, affine=True), frozen=node.frozen)


def times(x: Variable, factor: Constant) -> Variable:
    """Multiply by a constant."""
    return _by_channel(x, factor, _multiplied)


def plus(x: Variable, constant: Constant) -> Variable:
    """Add a constant, which becomes the bias of the layer before if it learns as that does."""

    def added(node: Node, bias: Constant) -> Node:
        fits = bias.values.size == node.shape[0]
        is_open = node is x.node and not x.shared and node.kind in _TAKES_A_BIAS
        if is_open and fits and "bias" not in node.arrays and bias.role in (None, node.role):
            return _with_bias(node, bias)
        if bias.role in (None, "fixed"):
            return node.scaled(1.0, bias.values)
        return combined(Layer.buildAddLayer(), node, _parameter(node, bias))

    return _by_channel(x, constant, added)


def _operands(call: Call) -> tuple[Variable, Any]:
    first, second = call.inputs
    return (first, second) if isinstance(first, Variable) else (second, first)


def add(call: Call) -> Variable:
    y = total(*(x for x in call.inputs if isinstance(x, Variable)))
    for constant in (x for x in call.inputs if isinstance(x, Constant)):
        y = plus(y, constant)
    return y.scaled(1 / len(call.inputs)) if call.operator == "Mean" else y


def subtract(call: Call) -> Variable:
    first, second = call.inputs
    if isinstance(second, Variable):
        return add(replace(call, inputs=[first, second.scaled(-1.0)]))
    if second.key and second.role != "fixed":
        return plus(first.scaled(-1.0), second).scaled(-1.0)
    return plus(first, Constant(-second.values, second.role))


def multiply(call: Call) -> Variable:
    x, other = _operands(call)
    if isinstance(other, Variable):
        return _joined(Layer.buildMultiplyLayer(), x, other)
    return times(x, other)


def divide(call: Call) -> Variable:
    if isinstance(call.inputs[1], Variable) or not call.numbers(1).all():
        raise ValueError("it divides by the images' values, or by zero")
    return times(call.x, Constant(1 / call.numbers(1).astype(float)))


def power(call: Call) -> Variable:
    if not np.array_equal(np.ravel(call.numbers(1)), [2]):
        raise ValueError("the only power that cnnrs has is the square")
    return _joined(Layer.buildMultiplyLayer(), call.x, call.x)


def negate(call: Call) -> Variable:
    return call.x.scaled(-1.0)


def activation(call: Call) -> Variable:
    is_tanh = call.option("approximate") == "tanh"
    return activated(call.x, "gelu_tanh" if is_tanh else call.operator.lower())


def leaky_relu(call: Call) -> Variable:
    slope = -1 if call.operator == "Abs" else decimal(call.option("alpha", 0.01))
    return activated(call.x, "leaky_relu", slope)


def prelu(call: Call) -> Variable:
    positive = activated(call.x, "relu")
    negative = total(call.x, positive.scaled(-1.0))
    return total(positive, times(negative, call.constant(1).taken_as("learned")))


def swish(call: Call) -> Variable:
    alpha = call.option("alpha", 1)
    return activated(call.x.scaled(alpha), "silu").scaled(1 / alpha)


def hard_sigmoid(call: Call) -> Variable:
    slope, offset = 6 * call.option("alpha", 0.2), 6 * call.option("beta", 0.5) - 3
    return activated(call.x.scaled(slope, offset), "hardsigmoid")


def elu(call: Call) -> Variable:
    is_selu = call.operator == "Selu"
    alpha = call.option("alpha", 1.6732632 if is_selu else 1)
    gamma = call.option("gamma", 1.050701) if is_selu else 1
    below, above = activated(call.x, "elu"), activated(call.x, "relu")
    return total(below.scaled(gamma * alpha), above.scaled(gamma * (1 - alpha)))


def _clipped(x: Variable, low: Any, high: Any) -> Variable:
    """Take off what lies past each bound, so that values between them stay exact."""
    parts = [x]
    for sign, bound in [(-1.0, low), (1.0, high)]:
        if np.size(bound) != 1:
            raise ValueError("its bound is not a single number")
        if sign * (bound := np.asarray(bound).item()) < np.finfo(np.float32).max:
            parts.append(activated(x.scaled(sign, -sign * bound), "relu").scaled(-sign))
    return total(*parts)


def clip(call: Call) -> Variable:
    low, high = call.numbers(1, -np.inf), call.numbers(2, np.inf)
    return _clipped(call.x, np.minimum(low, high), high)


def extreme(call: Call) -> Variable:
    """Max or Min."""
    if len(call.inputs) != 2:
        raise ValueError("it must have two inputs")
    (x, other), sign = _operands(call), 1.0 if call.operator == "Max" else -1.0
    if isinstance(other, Variable):
        excess = activated(total(other.scaled(sign), x.scaled(-sign)), "relu")
        return total(x, excess.scaled(sign))
    return _clipped(x, *((other.numbers, np.inf) if sign > 0 else (-np.inf, other.numbers)))


def softmax(call: Call) -> Variable:
    layout = call.x.layout(call.axes([call.option("axis", -1)]))
    node = call.x.arranged(layout)
    if call.is_last or node.shape[0] != 2 or call.operator != "Softmax":
        return Variable.of(node.then(Layer.buildActivationLayer("softmax")), layout, call.shape)
    # Split attention chooses between two branches, and a softmax of two is a sigmoid.
    lead = combined(Layer.buildAddLayer(), node.channels(0, 1), node.channels(1, 2).scaled(-1.0))
    node = concatenated([lead, lead.scaled(-1.0)]).then(Layer.buildActivationLayer("sigmoid"))
    return Variable.of(node, layout, call.shape)


def log(call: Call) -> Variable:
    if call.x.node.option("activation") != "softmax":
        raise ValueError("cnnrs has no layer for this operator, unless it follows softmax")
    return call.x


def dropout(call: Call) -> Variable:
    call.check_mode(trains := call.numbers(2, False))
    if call.training and not trains:
        return call.x
    layout, layer = call.x.layout(), Layer.buildDropoutLayer(decimal(call.numbers(1, 0.5)))
    return Variable.of(call.x.arranged(layout).then(layer), layout, call.shape)
