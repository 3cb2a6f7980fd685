"""What an operator's function is given."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cnnrs.interop.symbolic import Constant, Shape, Variable


@dataclass(frozen=True)
class Call:
    """A node of a graph.

    Attributes:
        inputs: Variables and constants, and None for those that are left out.
        shapes: The shape of each output, without the batch.
        training: Whether the graph shows a module as it trains, where a file shows it predicting.
        is_last: Whether its output is the graph's, but for its shape or a logarithm.
    """

    operator: str
    inputs: list[Any]
    attributes: dict[str, Any]
    shapes: list[Shape]
    training: bool
    is_last: bool

    def on(self, x: Variable) -> Call:
        """Return the same call with another first input."""
        return replace(self, inputs=[x, *self.inputs[1:]])

    @property
    def x(self) -> Variable:
        if not isinstance(self.inputs[0], Variable):
            raise ValueError("its first input is a constant, not the images' values")
        return self.inputs[0]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    def option(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def constant(self, index: int) -> Constant:
        if not isinstance(value := self.inputs[index], Constant):
            raise ValueError(f"its input {index} depends on the images, but must be a constant")
        return value

    def numbers(self, index: int, default: Any = None) -> Any:
        return self.constant(index).numbers if self.has(index) else default

    def axes(self, given: Iterable[int]) -> list[int]:
        """Return axes of the first input, numbered as a variable's are."""
        axes = [int(axis) % (len(self.x.shape) + 1) - 1 for axis in given]
        if -1 in axes:
            raise ValueError("it works across the images of a batch")
        return axes

    def check_mode(self, trains: Any) -> None:
        if trains and not self.training:
            raise ValueError("it is in training mode. Call model.eval() before the export")


def decimal(value: Any) -> float:
    """Return the number that someone wrote, from the float32 that a file keeps of it."""
    return float(str(np.float32(np.asarray(value).item())))
