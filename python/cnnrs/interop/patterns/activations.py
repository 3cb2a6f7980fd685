"""Activations, known by their values and not by how they are spelled.

A tensor that is computed value by value from another is a function of it. Probes are put through
the same nodes, and compared with what each activation makes of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cnnrs.interop.operators import OPERATORS, VIEWS
from cnnrs.interop.operators.arithmetic import activated
from cnnrs.interop.operators.call import Call, decimal
from cnnrs.interop.symbolic import Constant, Variable

_POINTWISE = frozenset(
    "Abs Add Celu Clip Div Elu Erf Exp Gelu Greater GreaterOrEqual HardSigmoid HardSwish "  # noqa: SIM905
    "LeakyRelu Less LessOrEqual Max Min Mul Neg Pow Reciprocal Relu Sigmoid Sub Tanh Where".split()
)
# More nodes than any spelling of an activation has.
_LONGEST = 12

_SIZES = np.concatenate([[1], np.geomspace(1e-9, 1e30, 80), np.linspace(0.03, 8, 100)])
_X = np.concatenate([-_SIZES, [0], _SIZES])
_GATE = np.clip(_X / 6 + 0.5, 0, 1)
_CURVES = {
    "relu": np.maximum(_X, 0),
    "relu6": np.clip(_X, 0, 6),
    "elu": np.maximum(_X, 0) + np.expm1(np.minimum(_X, 0)),
    "sigmoid": (1 + np.tanh(_X / 2)) / 2,
    "tanh": np.tanh(_X),
    "silu": _X * (1 + np.tanh(_X / 2)) / 2,
    "gelu": _X * (1 + np.vectorize(math.erf)(_X / math.sqrt(2))) / 2,
    "gelu_tanh": _X * (1 + np.tanh(math.sqrt(2 / math.pi) * (_X + 0.044715 * _X**3))) / 2,
    "hardsigmoid": _GATE,
    "hardswish": _X * _GATE,
}


def _agree(values: np.ndarray, curve: np.ndarray) -> bool:
    """Whether they differ by no more than constants that were rounded to float32 explain."""
    return bool((abs(values - curve) <= 5e-6 * (abs(curve) + np.minimum(abs(_X), 1))).all())


def _recognised(x: Variable, values: np.ndarray) -> Variable | None:
    for name, curve in _CURVES.items():
        if _agree(values, curve):
            return activated(x, name)
    slope = -values[0]
    if not _agree(values, _X) and _agree(values, np.where(_X < 0, slope * _X, _X)):
        return activated(x, "leaky_relu", decimal(slope))
    return None


def _is_number(value: Any, call: Call) -> bool:
    if (
        not isinstance(value, Constant)
        or value.values.size > 1
        or value.role not in (None, "fixed")
    ):
        return False
    # What is added to a single unit may be its bias.
    is_bias = call.operator == "Add" and call.shape == value.values.shape == (1,)
    return value.role is not None or not is_bias


class Activations:
    """For each tensor, what the probes have become since each variable that it is a function of."""

    def __init__(self, evaluate: Callable[[Any, list[Any]], list[np.ndarray]]) -> None:
        self.evaluate = evaluate
        self.functions: dict[str, dict[Variable, np.ndarray]] = {}

    def _of(self, name: str, value: Any) -> dict[Variable, np.ndarray]:
        return self.functions.get(name, {}) | ({value: _X} if isinstance(value, Variable) else {})

    def match(self, node: Any, call: Call) -> Variable | None:
        if call.operator in VIEWS:
            view: Any = OPERATORS[call.operator]
            known = self.functions.get(node.input[0], {})
            self.functions[node.output[0]] = {view(call.on(x)): y for x, y in known.items()}
        if call.operator not in _POINTWISE:
            return None
        functions = {
            name: self._of(name, value)
            for name, value in zip(node.input, call.inputs, strict=True)
            if name and not _is_number(value, call)
        }
        first = next(iter(functions.values()), {})
        common = [x for x in first if all(x in known for known in functions.values())]
        if not (variables := [x for x in common if x.shape == call.shape][-_LONGEST:]):
            return None
        inputs = [
            np.stack([functions[name][x] for x in variables])
            if name in functions
            else value and value.values.astype(float).reshape(())
            for name, value in zip(node.input, call.inputs, strict=True)
        ]
        results = dict(zip(variables, self.evaluate(node, inputs)[0], strict=True))
        self.functions[node.output[0]] = results
        with np.errstate(all="ignore"):
            found = (_recognised(x, values.astype(float)) for x, values in results.items())
            return next(filter(None, found), None)
