"""Finds which axes of a graph's input are the channels, the height and the width."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

from cnnrs.interop import views
from cnnrs.interop.assembly import ancestors
from cnnrs.interop.onnx_graph import Converter
from cnnrs.interop.symbolic import Layout, Node, Shape, Variable
from cnnrs.layers import Layer

# These stand for a batch of any size. They are prime, so no other axis is mistaken for it.
ANY_BATCH, ANOTHER_BATCH = 7919, 7907
_WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
# Grey, colour, and either with alpha.
_MOST_COLOURS = 4


def _layout(rank: int, channels_last: bool) -> Layout:
    axes = list(range(rank))
    channels = axes.pop(-1 if channels_last else 0)
    return (channels,), tuple(axes[:-1]), tuple(axes[-1:])


def _node(channels: int, height: int, width: int) -> Node:
    layer = Layer.buildInputLayer((height, width), channels=channels, normalize=None)
    return Node(layer, (), (channels, height, width))


class GraphInput:
    """A graph's input as it is declared, and the size that the user gave for its free axes."""

    def __init__(self, declared: Any, size: Sequence[int] | None) -> None:
        self.declared = declared
        given = [max(side.dim_value, 0) for side in declared.type.tensor_type.shape.dim]
        self.described = f"its input {declared.name!r} has shape {[side or '?' for side in given]}"
        if not 2 <= len(given) <= 4:
            raise ValueError(f"{self.described}, but must be a batch of images, signals or rows")
        self.batch, self.given, self.size = given[0] or ANY_BATCH, given[1:], size
        if not (all(self.given) or size):
            raise ValueError(f"{self.described}. Give the size to train on, as in size=(224, 224)")

    def _reading(self, channels_last: bool) -> Variable | None:
        """Return the images with their channels at one end, if the declared sides allow that."""
        shape, layout = list(self.given), _layout(len(self.given), channels_last)
        for axes, side in zip(layout[1:], self.size or (), strict=False):
            for axis in axes:
                if shape[axis] not in (0, side):
                    return None
                shape[axis] = side
        sides = [math.prod(shape[axis] for axis in axes) for axes in layout]
        return Variable.of(_node(*sides), layout, shape) if all(shape) else None

    def _probe(self, converter: Converter, images: Variable) -> tuple[Shape, bool]:
        """Return the shape that the first window reads, and whether the images lie as it needs."""
        count = next(
            (i + 1 for i, node in enumerate(converter.nodes) if node.op_type in _WINDOWS), 0
        )
        if count:
            converter.start(self.declared, images, self.batch)
            converter.visit(converter.nodes[:count])
            with contextlib.suppress(ValueError):
                first = converter.nodes[count - 1]
                shape = converter.variable(first.input[0]).shape
                nodes = ancestors(converter.variable(first.output[0]).node)
                return shape, not any(node.kind == "reshape" for node in nodes)
        return (), False

    def images(
        self,
        new_converter: Callable[[], Converter],
        channels_last: bool | None,
        usually_first: bool,
    ) -> tuple[Variable, bool]:
        """Return the input as a view of an input layer, and whether its channels come last.

        Args:
            channels_last: What the user says, if anything.
            usually_first: Whether the program that wrote the graph keeps channels first.
        """
        ends = [False, True][: len(self.given)] if channels_last is None else [channels_last]
        readings = {end: reading for end in ends if (reading := self._reading(end))}
        if not readings:
            raise ValueError(
                f"{self.described}, which does not fit the size or has no fixed channels"
            )
        for end, images in readings.items():
            shape, fits = self._probe(new_converter(), images)
            if fits:
                return images, end
        count = math.prod(images.shape)
        if len(self.given) < 3 and shape[:1] == (1,) and math.prod(shape) == count:
            # Rows or planes that are given a channel axis are the images themselves.
            plane = Variable(_node(1, *(1, *shape[1:])[-2:]), views.contiguous(images.shape))
            if self._probe(new_converter(), plane)[1]:
                return plane, False
        colours = [end for end, images in readings.items() if images.node.shape[0] <= _MOST_COLOURS]
        if len(colours) == 1:
            return readings[colours[0]], colours[0]
        if len(readings) > 1 and not usually_first and sum(side > 1 for side in images.shape) > 1:
            raise ValueError(
                f"{self.described}, and no convolution shows which axis holds its channels. Pass "
                "channels_last=True or channels_last=False"
            )
        return next((images, end) for end, images in readings.items())
