"""Which layers a layer reads, for the peers' twins of a network."""

from collections.abc import Sequence
from typing import Any

Description = dict[str, Any]


def sources_of(layers: Sequence[Description]) -> dict[int, list[int]]:
    """The indices that each layer reads, where -1 is the input of them all."""
    named = {layer["name"]: index for index, layer in enumerate(layers) if "name" in layer}
    return {
        index: [
            named[key] if isinstance(key, str) else key + index * (key < 0)
            for key in layer.get("inputs", [-1])
        ]
        for index, layer in enumerate(layers)
    }
