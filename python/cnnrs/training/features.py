"""Computes the outputs of a frozen body once, for all the epochs."""

from __future__ import annotations

import math
from typing import Any

from cnnrs._model.labelled import Labelled
from cnnrs._model.paired import Paired
from cnnrs._model.structure import Structure
from cnnrs.training.data import RunData

_MOST_BYTES = 512 << 20


def with_cached_features(data: RunData) -> RunData:
    """Return the samples as they leave the frozen layers, if that saves work."""
    start, training, validation, _ = data
    if not isinstance(training, Labelled) or isinstance(validation, Paired):
        return data
    parts = [part for part in (training, validation) if part]
    if {part.images[0].shape[1:] for part in parts} != {start.structure.input}:
        return data
    if not (layer := cached_layer(start.structure, start.metadata.frozen, sum(map(len, parts)))):
        return data
    return data._replace(
        training=training.features(start, layer),
        validation=validation and validation.features(start, layer),
    )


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
