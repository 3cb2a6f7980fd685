"""The nodes that normalise each image by its own statistics, as `src/data/scaling.rs` does."""

from __future__ import annotations

import numpy as np

from cnnrs.interop.onnx_layers import Writer

_SURVEYED_LINES, _OUTLIERS, _NOISE_FLOOR, _DEVIATIONS = 128, 500, 16.0, 4.0
_END = 2**62


def own_statistics(w: Writer, x: str, rule: str, channels: int) -> str:
    """Return (N, C, H, W) images after the normalisation "per_image" or "per_channel"."""
    groups = channels if rule == "per_channel" else 1

    def reduced(operator: str, values: str) -> str:
        return w.node(operator, values, axes=[2, 3] if groups > 1 else [1, 2, 3])

    step = w.node("Max", w.node("Div", w.node("Shape", x, start=2, end=3), _SURVEYED_LINES), [1])
    lines = w.node("Slice", x, [0], [_END], [2], step)
    flat = w.node("Reshape", lines, [0, groups, 1, -1])
    rank = w.node("Add", w.node("Div", w.node("Shape", flat, start=3), _OUTLIERS), [1])
    low, high = (_ranked(w, flat, rank, largest) for largest in (0, 1))

    above = w.node("Sub", lines, low)
    span = w.node("Sub", high, low)
    clipped = w.node("Min", w.node("Relu", above), span)
    # Each pixel's neighbour on the left. The first is its own.
    padded = w.node("Pad", clipped, [0, 0, 0, 1, 0, 0, 0, 0], mode="edge")
    steps = w.node("Abs", w.node("Sub", clipped, w.node("Slice", padded, [0], [-1], [3])))
    span = w.node("Max", span, w.node("Mul", reduced("ReduceMean", steps), _NOISE_FLOOR))
    farthest = reduced("ReduceMax", w.node("Abs", above))
    std = w.node("Div", w.node("Where", w.node("Greater", span, 0.0), span, farthest), _DEVIATIONS)
    is_usable = w.node("GreaterOrEqual", std, float(np.finfo(np.float32).tiny))
    mean = w.node("Add", low, reduced("ReduceMean", clipped))
    return w.node("Div", w.node("Sub", x, mean), w.node("Where", is_usable, std, 1.0))


def _ranked(w: Writer, values: str, rank: str, largest: int) -> str:
    """Return the value at that rank from one end."""
    ends = w.node("TopK", values, rank, largest=largest)
    w.nodes[-1].output.append(f"{ends}/places")
    return w.node("Slice", ends, [-1], [_END], [3])
