"""Batch, layer, group and instance norm."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from cnnrs.interop import views
from cnnrs.interop.operators.arithmetic import plus, times
from cnnrs.interop.operators.call import Call, decimal
from cnnrs.interop.symbolic import Constant, Node, Variable
from cnnrs.layers import Layer


def standardised(x: Variable, axes: Sequence[int], eps: float) -> Variable:
    """Bring each image's values to a mean of 0 and a deviation of 1 over these axes."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    channels, area = x.node.shape[0], math.prod(x.node.shape[1:])
    runs = [run for axis in axes for run in x.view[axis]]
    span = views.joined([sorted(runs, key=lambda run: -run.stride)])
    count = views.length(span)
    if span == ((count, 1),) and count % area == 0 and area > 1:
        layer = Layer.buildNormLayer(
            "group", groups=channels * area // count, eps=eps, affine=False
        )
    elif span == ((channels, area),):
        layer = Layer.buildNormLayer("layer", eps=eps, affine=False)
    else:
        layout = x.layout(kept)
        node = x.arranged(layout)
        layer = Layer.buildNormLayer("group", groups=node.shape[0], eps=eps, affine=False)
        return Variable.of(node.then(layer), layout, x.shape)
    return x.then(layer)


def _affine(call: Call, y: Variable, *shape: int) -> Variable:
    """Apply a norm's scale and shift, which ONNX wants even where the original had none."""
    arrays = [call.constant(index) for index in (1, 2) if call.has(index)]
    pairs = zip(arrays, (1, 0), strict=False)
    is_neutral = all(not array.key and (array.values == value).all() for array, value in pairs)
    if is_neutral and (call.training or call.operator == "InstanceNormalization"):
        return y
    for array, apply in zip(arrays, (times, plus), strict=False):
        y = apply(y, (array.reshape(*shape) if shape else array).taken_as("learned"))
    return y


def _eps(call: Call) -> float:
    return decimal(call.option("epsilon", 1e-5))


def batch_norm(call: Call) -> Variable:
    call.check_mode(trains := call.option("training_mode"))
    layout = call.x.layout([0])
    statistics = {"running_mean": call.constant(3), "running_var": call.constant(4)}
    momentum = round(1 - decimal(call.option("momentum", 0.9)), 9)
    layer = Layer.buildNormLayer(eps=_eps(call), momentum=momentum, affine=False)
    node: Node = call.x.arranged(layout).then(layer, (), **statistics)
    y = Variable.of(replace(node, frozen=call.training and not trains), layout, call.shape)
    return _affine(call, y, -1, *[1] * (len(call.shape) - 1))


def layer_norm(call: Call) -> Variable:
    axes = range(call.axes([call.option("axis", -1)])[0], len(call.shape))
    return _affine(call, standardised(call.x, axes, _eps(call)))


def group_norm(call: Call) -> Variable:
    """GroupNormalization, or InstanceNormalization, which has a group for each channel."""
    channels = call.shape[0]
    groups = call.option("num_groups", channels)
    if groups < 1 or channels % groups:
        raise ValueError(f"its {groups} groups do not divide {channels} channels")
    x = call.x.reshaped([groups, channels // groups, *call.shape[1:]])
    y = standardised(x, range(1, len(x.shape)), _eps(call)).reshaped(call.shape)
    if (given := call.constant(1).values.size) != channels:
        # Before opset 21, a group shared its scale and shift.
        parts = [call.constant(i) for i in (1, 2)]
        spread = [Constant(c.numbers.repeat(channels // given), c.role) for c in parts]
        call = replace(call, inputs=[call.x, *spread])
    return _affine(call, y, -1, *[1] * (len(call.shape) - 1))
