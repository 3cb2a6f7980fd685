"""The layers that an import has made so far, and a graph's tensors in terms of them.

A `Constant` has values. A `Variable` depends on the images, and is a view of a `Node`'s output.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from cnnrs.interop import views
from cnnrs.interop.views import Run, View
from cnnrs.layers import Layer

Shape = tuple[int, ...]
Layout = tuple[tuple[int, ...], ...]
"""The axes of a tensor that make up a layer's channels, its height and its width."""
Role = Literal["learned", "frozen", "fixed"]
"""A parameter that trains, a parameter that does not, or no parameter at all."""

MOST_PIECES = 512
serials = itertools.count()
# By a tensor's rank, with the usual ones first.
_LAYOUTS: dict[int, list[Layout]] = {
    0: [((), (), ())],
    1: [((0,), (), ()), ((), (), (0,)), ((), (0,), ())],
    2: [
        *[((c,), (), (1 - c,)) for c in (0, 1)],
        *[((c,), (1 - c,), ()) for c in (0, 1)],
        ((), (0,), (1,)),
    ],
    3: [((0,), (1,), (2,)), ((2,), (0,), (1,)), ((1,), (0,), (2,))],
}


@dataclass(frozen=True, eq=False)
class Constant:
    """A tensor that does not depend on the images.

    Attributes:
        role: None if it is unknown, as it is in a file.
        key: Its name in a PyTorch module's state, with ".T" after it if it is transposed.
    """

    values: np.ndarray
    role: Role | None = "fixed"
    key: str = ""

    def reshape(self, *shape: int) -> Constant:
        return replace(self, values=self.values.reshape(shape))

    def transposed(self) -> Constant:
        key = self.key and (self.key[:-2] if self.key.endswith(".T") else f"{self.key}.T")
        return Constant(self.values.T, self.role, key)

    def taken_as(self, role: Role) -> Constant:
        """Return it with this role, unless its own is known."""
        return replace(self, role=self.role or role)

    @property
    def numbers(self) -> np.ndarray:
        """The values, for any use but as a layer's array."""
        if self.role == "learned" and self.key:
            raise ValueError(
                f"it computes with the parameter {self.key}, and cnnrs can train only parameters "
                "that a layer uses as they are. Set its requires_grad to False to keep it fixed"
            )
        return self.values


@dataclass(frozen=True, eq=False)
class Node:
    """A layer, with the channels, height and width of its output."""

    layer: Layer
    inputs: tuple[Node, ...]
    shape: Shape
    arrays: dict[str, Constant] = field(default_factory=dict)
    frozen: bool = False
    serial: int = field(init=False, default_factory=serials.__next__)

    def __post_init__(self) -> None:
        if any(node.option("activation") == "softmax" for node in self.inputs):
            raise ValueError("it follows softmax, which can only end a network")

    @cached_property
    def description(self) -> dict[str, Any]:
        return self.layer.to_dict()

    def option(self, key: str) -> Any:
        return self.description.get(key)

    @property
    def kind(self) -> str:
        return str(self.option("kind"))

    def then(self, layer: Layer, shape: Iterable[int] = (), **arrays: Constant) -> Node:
        """Return a layer that reads this one, and has the same shape unless one is given."""
        return Node(layer, (self,), tuple(shape) or self.shape, arrays)

    def changed(self, arrays: dict[str, Constant], **options: Any) -> Node:
        """Return a layer to take this one's place, with more arrays and other options."""
        layer = Layer(self.description | options)
        return replace(self, layer=layer, arrays=self.arrays | arrays)

    @property
    def role(self) -> Role:
        """What training does with its arrays."""
        return (
            "fixed" if self.option("learned") is False else "frozen" if self.frozen else "learned"
        )

    def lineage(self) -> list[Node]:
        """Return this layer, its first input, that one's first input, and so on for a few."""
        nodes = [self]
        while nodes[-1].inputs and len(nodes) < 16:
            nodes.append(nodes[-1].inputs[0])
        return nodes

    def reshaped(self, channels: int, height: int, width: int) -> Node:
        shape = (channels, height, width)
        return self.then(Layer.buildReshapeLayer(shape[1:], channels), shape)

    def channels(self, start: int, stop: int) -> Node:
        if stop - start == self.shape[0]:
            return self
        return self.then(Layer.buildSliceLayer(start, stop), (stop - start, *self.shape[1:]))

    def scaled(self, factor: Any, shift: Any = None) -> Node:
        """Multiply by a fixed number, or one a channel, and perhaps add another."""
        given = {"weight": factor} if shift is None else {"weight": factor, "bias": shift}
        arrays = {k: Constant(np.broadcast_to(v, self.shape[:1])) for k, v in given.items()}
        layer = Layer.buildScaleLayer(bias=shift is not None, learned=False)
        return self.then(layer, (), **arrays)


def combined(layer: Layer, *nodes: Node) -> Node:
    """Return a sum or a product, which broadcasts."""
    return Node(layer, nodes, np.broadcast_shapes(*(node.shape for node in nodes)))


def concatenated(nodes: Sequence[Node]) -> Node:
    """Return the layers' channels side by side."""
    if len(nodes) == 1:
        return nodes[0]
    shape = (sum(node.shape[0] for node in nodes), *nodes[0].shape[1:])
    return Node(Layer.buildConcatLayer(), tuple(nodes), shape)


@dataclass(frozen=True)
class Variable:
    """A tensor that depends on the images: a view of a layer's output. Axis 0 follows the batch.

    Attributes:
        shared: Whether several of the graph's nodes read it, so that its layer must stay as it is.
    """

    node: Node
    view: View
    shared: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, node: Node, layout: Layout, shape: Sequence[int]) -> Variable:
        """Return a layer's output as a tensor of `shape`. This undoes `arranged`."""
        order = [axis for axes in layout for axis in axes]
        view = views.contiguous([shape[axis] for axis in order])
        return cls(node, tuple(view[order.index(axis)] for axis in range(len(shape))))

    @property
    def shape(self) -> Shape:
        return tuple(map(views.length, self.view))

    def then(self, layer: Layer) -> Variable:
        """Apply a layer that treats every value alike, which needs no arranging."""
        return Variable(self.node.then(layer), self.view)

    def scaled(self, factor: float, shift: float | None = None) -> Variable:
        return Variable(self.node.scaled(factor, shift), self.view)

    def reshaped(self, shape: Sequence[int]) -> Variable:
        if (view := views.reshaped(self.view, shape)) is None:
            return Variable(self.arranged(self.layout(first=True)), views.contiguous(shape))
        return replace(self, view=view)

    def tiled(self, repeats: Iterable[int]) -> Variable:
        axes = zip(repeats, self.view, strict=True)
        return replace(self, view=tuple(views.joined([[Run(n, 0)], axis]) for n, axis in axes))

    def expanded(self, shape: Sequence[int]) -> Variable:
        return self.tiled(side // own for side, own in zip(shape, self.shape, strict=True))

    def narrowed(self) -> Variable:
        """Return it with a length of 1 on each axis that only repeats a value."""
        view = tuple(axis if any(run.stride for run in axis) else () for axis in self.view)
        return replace(self, view=view)

    def sides(self, layout: Layout) -> Shape:
        shape = self.shape
        return tuple(math.prod(shape[axis] for axis in axes) for axes in layout)

    def layout(self, channels: Sequence[int] | None = None, first: bool = False) -> Layout:
        """Return the layout that its layer already has, if there is one with these `channels`.

        Otherwise, and if `first`, the axes keep their order.
        """
        rank = len(self.view)
        for layout in () if first else _LAYOUTS.get(rank, ()):
            fits = self.narrowed().sides(layout) == self.node.shape
            if fits and (channels is None or layout[0] == tuple(channels)):
                runs = views.joined(self.view[axis] for axes in layout[1:] for axis in axes)
                if all(run.stride < math.prod(self.node.shape[1:]) for run in runs):
                    return layout
        channels = tuple(range(rank)[: max(rank - 2, 1)] if channels is None else channels)
        rest = tuple(axis for axis in range(rank) if axis not in channels)
        return channels, rest[:-1], rest[-1:]

    def arranged(self, layout: Layout) -> Node:
        """Return a layer whose channels, height and width are these axes. Values may move."""
        channels, *maps = (list(views.joined(self.view[a] for a in axes)) for axes in layout)
        scale = [runs.pop().size if runs and not runs[-1].stride else 1 for runs in maps]
        node, runs = self.node, list(views.joined([channels, *maps]))
        for index, (copies, stride) in reversed(list(enumerate(runs))):
            if copies > MOST_PIECES and not stride:
                raise ValueError(f"its input repeats values over {MOST_PIECES} times")
            if not stride:
                runs[index] = Run(copies, math.prod(node.shape))
                node = concatenated([node] * copies)
        for groups, members in views.swaps(views.joined([runs])):
            if node.shape[0] != groups * members:
                node = node.reshaped(groups * members, 1, views.length(runs) // groups // members)
            node = node.then(Layer.buildShuffleLayer(groups))
        if node.shape != (shape := tuple(map(views.length, [channels, *maps]))):
            node = node.reshaped(*shape)
        return node if scale == [1, 1] else _repeated(node, scale)


def _repeated(node: Node, scale: list[int]) -> Node:
    shape = (node.shape[0], node.shape[1] * scale[0], node.shape[2] * scale[1])
    maps = next((n for n in node.lineage() if n.shape[1:] != (1, 1)), None)
    if node.shape[1:] == (1, 1) and maps and maps.shape[1:] == shape[1:]:
        # A pooled value that is spread over its maps again follows their size, whatever it is.
        return combined(Layer.buildAddLayer(), node, maps.channels(0, 1).scaled(0.0))
    return node.then(Layer.buildUpsampleLayer(scale), shape)
