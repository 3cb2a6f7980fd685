"""Stochastic depth and dropout of whole channels, written as a product with a random mask."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from cnnrs.interop.operators.call import Call, decimal
from cnnrs.interop.symbolic import Constant, Shape, Variable
from cnnrs.layers import DropoutUnit, Layer


class _Noise(NamedTuple):
    """Uniform from `offset` to `offset` + 1, until it is a mask: `value` by the chance `keep`."""

    shape: Shape
    offset: float = 0
    keep: float | None = None
    value: float = 1


def _next(noise: _Noise, operator: str, number: float | None) -> _Noise | None:
    match operator, noise.keep, number:
        case "Cast" | "Identity", _, _ if noise.keep is not None:
            return noise
        case "Add", None, float(amount):
            return noise._replace(offset=noise.offset + amount)
        case "Floor", None, _:
            return noise._replace(keep=noise.offset)
        case "Less" | "LessOrEqual", None, float(bound):
            return noise._replace(keep=bound - noise.offset)
        case "Greater" | "GreaterOrEqual", None, float(bound):
            return noise._replace(keep=1 - bound + noise.offset)
        case "Mul", float(), float(factor):
            return noise._replace(value=noise.value * factor)
        case "Div", float(), float(divisor):
            return noise._replace(value=noise.value / divisor)
    return None


def _dropped(x: Variable, shape: Shape, keep: float, value: float) -> Variable | None:
    unit: DropoutUnit = "sample" if math.prod(shape) == 1 else "channel"
    varying = [axis for axis, side in enumerate(shape) if side > 1]
    if len(shape) != len(x.shape) or any(shape[axis] != x.shape[axis] for axis in varying):
        return None
    unit = "value" if shape == x.shape and unit == "channel" else unit
    layout = x.layout(varying if unit == "channel" else None)
    node = x.arranged(layout).then(Layer.buildDropoutLayer(round(1 - keep, 7), per=unit))
    node = node if math.isclose(keep * value, 1, rel_tol=1e-6) else node.scaled(keep * value)
    return Variable.of(node, layout, x.shape)


class DropoutMasks:
    """The random tensors of a module in training, which have a row for each image."""

    def __init__(self) -> None:
        self.noises: dict[str, _Noise | None] = {}

    def match(self, node: Any, call: Call) -> Variable | None:
        first = call.inputs[0] if call.inputs else None
        if call.operator.startswith("RandomUniform"):
            is_usual = (call.option("low", 0), call.option("high", 1)) == (0, 1)
            self.noises[node.output[0]] = _Noise(call.shape) if is_usual else None
        elif (
            call.operator == "Dropout"
            and isinstance(first, Constant)
            and (first.numbers == 1).all()
        ):
            keep = 1 - decimal(call.numbers(1, 0.5))
            self.noises[node.output[0]] = _Noise(call.shape, 0, keep, 1 / keep)
        for index, name in enumerate(node.input[:2]):
            if not (noise := self.noises.get(name)) or (
                index and call.operator not in ("Add", "Mul")
            ):
                continue
            other = call.inputs[1 - index] if len(call.inputs) == 2 else None
            if isinstance(other, Variable) and call.operator == "Mul" and noise.keep is not None:
                return _dropped(other, noise.shape, noise.keep, noise.value)
            is_number = isinstance(other, Constant) and other.numbers.size == 1
            number = decimal(other.values) if other and is_number else None
            self.noises[node.output[0]] = _next(noise, call.operator, number)
        return None
