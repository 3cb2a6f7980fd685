"""A layer's padding as ONNX states it: cells before and after each axis."""

from __future__ import annotations

from collections.abc import Sequence

Pads = list[tuple[int, int]]


def explicit_pads(
    padding: str | Sequence[int], size: Sequence[int], kernel: Sequence[int], stride: Sequence[int]
) -> Pads:
    """Return the cells before and after each axis, for a layer's `padding` option."""
    if not isinstance(padding, str):
        return [(cells, cells) for cells in padding]
    totals = [
        max((n - 1) // s * s + k - n, 0) for n, k, s in zip(size, kernel, stride, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def output_size(
    pads: Pads, size: Sequence[int], kernel: Sequence[int], stride: Sequence[int]
) -> list[int]:
    """Return how many windows fit along each axis."""
    axes = zip(pads, size, kernel, stride, strict=True)
    return [(n + sum(cells) - k) // s + 1 for cells, n, k, s in axes]
