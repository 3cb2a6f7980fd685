"""Finds the frozen layers whose outputs can be computed once, for all epochs."""

from __future__ import annotations

import math
from typing import Any

from cnnrs._model.structure import Structure

_MOST_BYTES = 512 << 20


def cached_layer(structure: Structure, frozen: tuple[int, ...], samples: int) -> int:
    """Return the last layer whose outputs never change and can be kept, or 0 if none pays."""
    # Outputs that take no more room than the images' bytes can go wherever those went.
    room = max(_MOST_BYTES, samples * math.prod(structure.input))
    found, saves_work = 0, False
    for index in range(1, structure.last):
        has_weights = (
            structure.nodes[index]["parameters"] > 0 or structure.layers[index]["kind"] == "norm"
        )
        if (has_weights and index not in frozen) or _drops_out(structure.layers[index]):
            break
        saves_work |= has_weights
        is_bottleneck = all(
            read >= index for node in structure.nodes[index + 1 :] for read in node["inputs"]
        )
        size = 4 * samples * math.prod(structure.sides(index))
        if saves_work and is_bottleneck and size <= room:
            found = index
    return found


def _drops_out(layer: dict[str, Any]) -> bool:
    inner = [*layer.get("body", ()), *layer.get("shortcut", ())]
    return layer["kind"] == "dropout" or any(map(_drops_out, inner))
