"""Builds a list of layers from single operations, folding each into the layer before if it can."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cnnrs.interop.pytorch import Arrays, with_batch_norm
from cnnrs.layers import Layer

_EPSILON = 1e-5
# What each activation can be moved in front of, with the same result in training too.
_COMMUTES_WITH = {
    "relu": ("max", "dropout"),
    "leaky_relu": ("max", "dropout"),
    "sigmoid": ("max",),
    "tanh": ("max",),
}


@dataclass(frozen=True, eq=False)
class Step:
    """A layer's description with its arrays, and the steps nested in it."""

    layer: dict[str, Any]
    arrays: Arrays = field(default_factory=dict)
    nested: tuple[Step, ...] = ()

    def changed(self, arrays: Arrays | None = None, **options: Any) -> Step:
        return Step(self.layer | options, arrays or self.arrays, self.nested)

    @property
    def is_weighted_sum(self) -> bool:
        """Whether it is a convolution or a dense layer with no activation so far."""
        return "weight" in self.arrays and self.layer["activation"] == "linear"


def state_of(steps: Iterable[Step], prefix: str = "") -> Arrays:
    """Return the steps' arrays, keyed like a state dictionary."""
    return {
        f"{prefix}{index}.{key}": array
        for index, step in enumerate(steps)
        for key, array in step.arrays.items()
    }


@dataclass(frozen=True)
class Chain:
    """The steps from the input to some value.

    Attributes:
        channels, size: The value's shape. Units are channels of size 1 × 1.
        sealed: How many of the steps feed another branch too, and so must stay as they are.
    """

    steps: tuple[Step, ...]
    channels: int
    size: tuple[int, ...]
    sealed: int = 0

    @classmethod
    def start(cls, channels: int, size: tuple[int, ...]) -> Chain:
        layer = Layer.buildInputLayer(size, channels=channels, normalize=None)
        return cls((Step(layer.to_dict()),), channels, size)

    def seal(self) -> Chain:
        return replace(self, sealed=len(self.steps))

    @property
    def last(self) -> Step:
        return self.steps[-1]

    @property
    def is_open(self) -> bool:
        """Whether the last step may still change."""
        return self.sealed < len(self.steps)

    def then(self, layer: Layer, size: Iterable[int] = (), **arrays: np.ndarray) -> Chain:
        """Append a layer, whose maps have `size` if that changes."""
        channels = len(arrays["bias"]) if arrays else self.channels
        steps = (*self.steps, Step(layer.to_dict(), arrays))
        return Chain(steps, channels, tuple(size) or self.size, self.sealed)

    def with_step(self, step: Step, index: int = -1) -> Chain:
        steps = list(self.steps)
        steps[index] = step
        return replace(self, steps=tuple(steps))

    def _carried(self) -> Chain:
        """Append a convolution that changes nothing, for what no layer before it can take in."""
        ones = np.ones((self.channels, 1, 1, 1), np.float32)
        layer = Layer.buildConvLayer(self.channels, 1, activation="linear", groups=self.channels)
        return self.then(layer, weight=ones, bias=np.zeros(self.channels, np.float32))

    def activated(self, activation: str) -> Chain:
        for index in reversed(range(self.sealed, len(self.steps))):
            layer = self.steps[index].layer
            if layer.get("activation") == "linear":
                return self.with_step(self.steps[index].changed(activation=activation), index)
            if layer.get("mode", layer["kind"]) not in _COMMUTES_WITH.get(activation, ()):
                break
        return self._carried().activated(activation)

    def normed(self, arrays: list[np.ndarray], epsilon: float) -> Chain:
        """Apply a batch norm, given its gain, shift, mean and variance."""
        if not (self.is_open and self.last.is_weighted_sum and "bias" in self.last.arrays):
            return self._carried().normed(arrays, epsilon)
        gain, shift, mean, variance = arrays
        gain = gain * np.sqrt((variance + _EPSILON) / (variance + epsilon))
        folded = with_batch_norm(self.last.arrays, gain, shift, mean, variance)
        return self.with_step(self.last.changed(folded, batch_norm=True))

    def scaled(self, factor: np.ndarray, shift: np.ndarray) -> Chain:
        """Multiply each channel by its `factor`, and add its `shift`."""
        if self.is_open and len(self.steps) == 1 and (factor > 0).all():
            before = self.last.layer["normalize"] or {"mean": 0, "std": 1}
            std = before["std"] / factor
            normalize = {"mean": (before["mean"] - shift * std).tolist(), "std": std.tolist()}
            return self.with_step(self.last.changed(normalize=normalize))
        if not (self.is_open and self.last.is_weighted_sum):
            return self._carried().scaled(factor, shift)
        arrays = dict(self.last.arrays)
        gain, bias = ("weight", "bias") if "bias" in arrays else ("norm.weight", "norm.bias")
        arrays[gain], arrays[bias] = (arrays[gain].T * factor).T, arrays[bias] * factor + shift
        return self.with_step(self.last.changed(arrays))

    def plus(self, other: Chain) -> Chain:
        """Join two branches, from where they parted, into a residual layer."""
        common = sum(a is b for a, b in zip(self.steps, other.steps, strict=False))
        body, shortcut = self.steps[common:], other.steps[common:]
        if len(shortcut) > len(body):
            body, shortcut = shortcut, body
        if not body:
            raise ValueError("it adds a value to itself")
        nested = [inner for step in (*body, *shortcut) for inner in (step, *step.nested)]
        if len(set(nested)) < len(nested):
            raise ValueError("its skip connection crosses another, and residual layers only nest")
        layer = Layer.buildResidualLayer(
            [Layer(step.layer) for step in body],
            shortcut=[Layer(step.layer) for step in shortcut],
            activation="linear",
        )
        arrays = state_of(body, "body.") | state_of(shortcut, "shortcut.")
        block = Step(layer.to_dict(), arrays, tuple(nested))
        return Chain((*self.steps[:common], block), self.channels, self.size, common)
