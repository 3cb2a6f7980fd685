"""The receptive field and the strides of a network that keeps its images' size, for tiling."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

Description = dict[str, Any]
# Channels are stored in whole vectors.
_LANES = 8
# A residual layer also holds its branches, which may be wider than their sum.
_RESIDUAL_MAPS = 3


class _Edge(NamedTuple):
    """Along one axis of a tile's maps: the cells at each end that the cut has made wrong."""

    before: int
    after: int
    pixels_per_cell: Fraction


@dataclass(frozen=True)
class Geometry:
    """What tiles must allow for.

    Attributes:
        alignment: For each axis, the step between the places where a tile may start.
        margin: For each axis, the pixels at each end of a tile whose outputs are wrong.
        global_layer: A layer that depends on the whole image, so that no margin is enough.
        bytes_per_pixel: The memory that prediction takes.
    """

    alignment: tuple[int, int]
    margin: tuple[int, int]
    global_layer: str | None
    bytes_per_pixel: float

    @classmethod
    def of(cls, layers: list[Description], nodes: list[Description]) -> Geometry:
        """Follow the edge of a tile through the graph."""
        down, across = (_Axis(axis, layers, nodes) for axis in (0, 1))
        return cls(
            (down.alignment, across.alignment),
            (down.margin, across.margin),
            down.global_layer or across.global_layer,
            4 * _most_values(layers, nodes) / math.prod(layers[0]["size"]),
        )


class _Axis:
    def __init__(self, axis: int, layers: list[Description], nodes: list[Description]) -> None:
        self.axis, self.alignment = axis, 1
        self.global_layer: str | None = None
        edges: list[_Edge | None] = [_Edge(0, 0, Fraction(1))]
        for layer, node in zip(layers[1:], nodes[1:], strict=True):
            edges.append(self._after(layer, _merged(edges[index] for index in node["inputs"])))
        self.margin = 0 if edges[-1] is None else max(edges[-1][:2])

    def _after(self, layer: Description, edge: _Edge | None) -> _Edge | None:
        """Return the edge of a layer's output. None stands for values of the whole image."""
        kind = layer["kind"]
        if edge is None:
            return None
        if kind in ("global_samp", "dense", "reshape"):
            self.global_layer = "global pooling"
            return None
        if kind == "norm" and layer["norm"] == "group":
            self.global_layer = "group norm"
        if kind == "residual":
            return _merged(self._chain(layer[part], edge) for part in ("body", "shortcut"))
        if kind == "pad":
            before, after = layer["padding"][self.axis]
            edge = _Edge(max(edge.before + before, 0), max(edge.after + after, 0), edge[2])
        elif kind == "upsample":
            edge = self._resized(layer, edge)
        elif kind in ("conv", "samp", "transposed_conv"):
            edge = self._windowed(layer, edge)
        self.alignment = math.lcm(self.alignment, edge.pixels_per_cell.numerator)
        return edge

    def _chain(self, layers: list[Description], edge: _Edge | None) -> _Edge | None:
        for layer in layers:
            edge = self._after(layer, edge)
        return edge

    def _resized(self, layer: Description, edge: _Edge) -> _Edge:
        scale = Fraction(layer["scale"][self.axis]).limit_denominator(64)
        blends = layer["mode"] == "bilinear"
        if not float(layer["scale"][self.axis]).is_integer() or (blends and layer["align_corners"]):
            self.global_layer = "resizing that depends on the image's size"
        before, after = (math.ceil((cells + blends / 2) * scale) for cells in edge[:2])
        return _Edge(before, after, edge.pixels_per_cell / (scale or 1))

    def _windowed(self, layer: Description, edge: _Edge) -> _Edge:
        kernel = layer["size" if layer["kind"] == "samp" else "kernel"][self.axis]
        reach = (kernel - 1) * layer.get("dilation", (1, 1))[self.axis] + 1
        stride, padding = layer["stride"][self.axis], layer["padding"]
        is_transposed = layer["kind"] == "transposed_conv"
        overlap = max(reach - stride, 0)
        if padding == "same":
            # A convolution's depends on the size, and is at most this.
            total = overlap if is_transposed else reach - 1
            before, after = total // 2, total - total // 2
        else:
            cells = padding[self.axis]
            before, after = cells if isinstance(cells, list) else (cells, cells)
        if is_transposed:
            after -= (layer.get("output_padding") or (0, 0))[self.axis]
            return _Edge(
                max(edge.before * stride + overlap - before, 0),
                max(edge.after * stride + overlap - after, 0),
                edge.pixels_per_cell / stride,
            )
        return _Edge(
            math.ceil((edge.before + before) / stride),
            math.ceil((edge.after + after) / stride),
            edge.pixels_per_cell * stride,
        )


def _merged(edges: Iterable[_Edge | None]) -> _Edge | None:
    maps = [edge for edge in edges if edge is not None]
    if not maps:
        return None
    before, after, pixels_per_cell = zip(*maps, strict=True)
    return _Edge(max(before), max(after), min(pixels_per_cell))


def _most_values(layers: list[Description], nodes: list[Description]) -> int:
    """Return the most values that are needed at one time, for an image of the input's size."""
    last_reader = {source: at for at, node in enumerate(nodes) for source in node["inputs"]}
    freed, held, most = [0] * len(nodes), 0, 0
    for at, (layer, node) in enumerate(zip(layers, nodes, strict=True)):
        *size, channels = node["shape"]
        own = math.prod(size) * math.ceil(channels / _LANES) * _LANES
        most = max(most, held + own * (_RESIDUAL_MAPS if layer["kind"] == "residual" else 1))
        freed[last_reader.get(at, at)] += own
        held += own - freed[at]
    # The outputs are copied out of the engine, and then decoded.
    return most + 2 * math.prod(nodes[-1]["shape"])
