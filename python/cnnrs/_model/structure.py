"""What never changes in a network."""

from __future__ import annotations

import contextlib
import json
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cnnrs import _native
from cnnrs._arrays import Shape, lone_shapes
from cnnrs._checks import count

if TYPE_CHECKING:
    from cnnrs._model.geometry import Geometry

MOST_PADDING = 256
# A side that is long enough for any network's windows, and short enough for the engine's limits.
_LONG_SIDE = 1 << 14


class Structure:
    """A network's layers, with their shapes.

    Attributes:
        layers: The descriptions.
        nodes: For each layer: its `inputs`, `shape`, `parameters` and `operations`.
        input: The height, width and channels of the input layer.
        takes_any_size: Whether images may have another height and width.
        keeps_size: Whether they also come out at that height and width.
        normalizes_each: Whether each image is normalised by its own statistics.
    """

    def __init__(self, network: _native.Network) -> None:
        described, self._network = json.loads(network.describe()), network
        self.layers: list[dict[str, Any]] = described["layers"]
        self.nodes: list[dict[str, Any]] = described["nodes"]
        self.default_optimizer: dict[str, Any] = described["optimizer"]
        self.takes_any_size: bool = described["takes_any_size"]
        self.input = self.sides(0)
        self.lone_shapes, self.batch_of_one = lone_shapes(self.input), (1, *self.input)
        self.last = len(self.layers) - 1
        self.keeps_size = self.takes_any_size and self.nodes[-1]["shape"][:-1] == [*self.input[:2]]
        self.normalizes_each = self.layers[0]["normalize"] in ("per_image", "per_channel")
        self._fitting: dict[tuple[int, int], int] = {}

    def sides(self, layer: int) -> Shape:
        """Return the height, width and channels of a layer's output."""
        return (1, 1, *self.nodes[layer]["shape"])[-3:]

    def index(self, layer: int | str) -> int:
        """Return a layer's index from 0, given its name or any index."""
        if isinstance(layer, str):
            names = [description.get("name") for description in self.layers]
            if layer not in names:
                known = ", ".join(repr(name) for name in names if name) or "none"
                raise ValueError(f"no layer is named {layer!r}. The names are: {known[:300]}")
            return names.index(layer)
        if not -len(self.layers) <= count("layer", layer, -(2**63)) <= self.last:
            raise ValueError(f"there is no layer {layer}: they run from 0 to {self.last}")
        return int(layer) % len(self.layers)

    def output_for(self, image: Shape) -> Shape:
        """Return the height, width and channels of the output for images of that shape."""
        if image == self.input:
            return self.sides(-1)
        if self.keeps_size and all(image):
            return (*image[:2], self.sides(-1)[2])
        return tuple(self._network.output_sides(image))

    @cached_property
    def geometry(self) -> Geometry:
        """What tiles must allow for, if it keeps its images' size."""
        from cnnrs._model.geometry import Geometry

        return Geometry.of(self.layers, self.nodes)

    def fitting_size(self, image: Shape) -> Shape:
        """Return the height and width to which an image is padded, to come out at its own."""
        return tuple(image[axis] + self._least_padding(axis, image[axis]) for axis in (0, 1))

    def _least_padding(self, axis: int, side: int) -> int:
        if side > _LONG_SIDE:
            # Whole strides change nothing.
            side = _LONG_SIDE + (side - _LONG_SIDE) % self.geometry.alignment[axis]
        if (axis, side) not in self._fitting:
            fitting = (n for n in range(MOST_PADDING) if self.keeps(axis, side + n))
            self._fitting[axis, side] = next(fitting, 0)
        return self._fitting[axis, side]

    def keeps(self, axis: int, side: int) -> bool:
        """Whether images of this height (axis 0) or width come out at it, without padding."""
        image = (*self.input[:axis], side, *self.input[axis + 1 :])
        with contextlib.suppress(ValueError):
            return self._network.output_sides(image)[axis] == side
        return False
