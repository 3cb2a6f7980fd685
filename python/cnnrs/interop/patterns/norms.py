"""Layer, group and instance norm, written as means and a square root."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from cnnrs.interop.operators import OPERATORS, VIEWS
from cnnrs.interop.operators.arithmetic import plus, times
from cnnrs.interop.operators.call import Call, decimal
from cnnrs.interop.operators.norms import standardised
from cnnrs.interop.operators.pooling import reduced_axes
from cnnrs.interop.symbolic import Constant, Variable

# What an operator makes of terms. A constant is its number, "eps", "weight" or "bias".
_RULES = {
    "ReduceMean x": "mean",
    "Sub x mean": "centred",
    "Square centred": "centred²",
    "ReduceMean centred²": "variance",
    "Square x": "x²",
    "Square mean": "mean²",
    "ReduceMean x²": "moment",
    "Sub moment mean²": "variance",
    # Keras corrects the variance by a term that is zero but for rounding.
    "ReduceMean centred": "zero",
    "Square zero": "zero",
    "Sub variance zero": "variance",
    "Max variance 0": "variance",
    "Clip variance 0": "variance",
    "Relu variance": "variance",
    "Add variance eps": "padded",
    "Sqrt padded": "deviation",
    "Pow padded 0.5": "deviation",
    "Pow padded -0.5": "inverse",
    "Reciprocal deviation": "inverse",
    "Div 1 deviation": "inverse",
    "Mul inverse 1": "inverse",
    "Div centred deviation": "norm",
    "Mul centred inverse": "norm",
    "Mul centred weight": "weighted",
    "Div weighted deviation": "norm",
    "Mul inverse weight": "gain",
    "Mul centred gain": "norm",
    # x * gain + (bias - mean * gain), as TensorFlow has it.
    "Mul x gain": "scaled",
    "Mul mean gain": "offset",
    "Sub bias offset": "shift",
    "Neg mean": "-mean",
    "Mul -mean gain": "-offset",
    "Add -offset bias": "shift",
    "Add scaled shift": "norm",
}


class _Term(NamedTuple):
    """A step of a norm, with what is known of that norm so far."""

    name: str
    facts: dict[str, Any]


def _constant_terms(constant: Constant) -> list[_Term]:
    terms = [_Term(name, {name: constant}) for name in ("weight", "bias")]
    if constant.values.size == 1 and constant.role in (None, "fixed"):
        number = constant.values.item()
        terms = [_Term(f"{number:.9g}", {}), _Term("eps", {"eps": decimal(number)}), *terms]
    return terms


def _norm(
    x: Variable, axes: tuple[int, ...], eps: float, weight: Any = None, bias: Any = None
) -> Variable:
    y = standardised(x, axes, eps)
    y = y if weight is None else times(y, weight)
    return y if bias is None else plus(y, bias)


class Norms:
    """For each tensor, the steps of a norm that it could be."""

    def __init__(self) -> None:
        self.terms: dict[str, list[_Term]] = {}

    def _of(self, name: str, value: Any) -> list[_Term]:
        if isinstance(value, Constant):
            return _constant_terms(value)
        own = [_Term("x", {"x": value})] if isinstance(value, Variable) else []
        return self.terms.get(name, []) + own

    def _moved(self, term: _Term, call: Call) -> _Term | None:
        """Follow a term through a node that moves no values."""
        x, axes = term.facts["x"], term.facts.get("axes", ())
        if call.operator != "Transpose":
            reduced = tuple(1 if axis in axes else side for axis, side in enumerate(x.shape))
            is_whole = term.name in ("centred", "centred²", "x²", "weighted", "scaled")
            return term if call.shape == (x.shape if is_whole else reduced) else None
        if {"weight", "bias"} & term.facts.keys():
            return None
        order = call.on(x).axes(call.option("perm", [0, 0])[1:])
        moved = {"axes": tuple(sorted(map(order.index, axes)))} if axes else {}
        return _Term(term.name, term.facts | moved | {"x": OPERATORS["Transpose"](call.on(x))})

    def match(self, node: Any, call: Call) -> Variable | None:
        operator = call.operator.replace("GlobalAveragePool", "ReduceMean")
        operands = [
            self._of(n, value) for n, value in zip(node.input, call.inputs, strict=True) if n
        ]
        if operator in VIEWS:
            moved = (self._moved(term, call) for term in self.terms.get(node.input[0], []))
            self.terms[node.output[0]] = [term for term in moved if term]
            return None
        if operator == "ReduceMean":
            operands = operands[:1] if call.option("keepdims", 1) else []
        if len(operands) > 2:
            return None
        found = self.terms[node.output[0]] = []
        for terms in itertools.product(*operands):
            names = [term.name for term in terms]
            orders = [names, names[::-1]] if operator in ("Add", "Mul", "Max") else [names]
            keys = [" ".join([operator, *order]) for order in orders]
            if names and keys[0] in (f"Mul {names[0]} {names[0]}", f"Pow {names[0]} 2"):
                keys = [f"Square {names[0]}"]
            if not (result := next((_RULES[key] for key in keys if key in _RULES), None)):
                continue
            given = [term.facts for term in terms]
            if operator == "ReduceMean":
                given.append({"axes": reduced_axes(call.on(given[0]["x"]))})
            facts = {key: value for known in given for key, value in known.items()}
            if all(facts[key] == value for known in given for key, value in known.items()):
                if result == "norm":
                    return _norm(**facts)
                found.append(_Term(result, facts))
        return None
