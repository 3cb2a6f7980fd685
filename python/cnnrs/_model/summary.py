"""A network's layers as a table."""

from __future__ import annotations

from typing import Any

from cnnrs._model.structure import Structure
from cnnrs._tables import Table


class Summary(str):
    """Text that shows as itself, without quotes, at a prompt."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str.__str__(self)


def _sides(sides: list[int]) -> str:
    return "×".join(map(str, sides))


def _describe(layer: dict[str, Any]) -> str:
    words = [" ".join([layer.get("norm", ""), *layer["kind"].split("_")]).strip()]
    if window := layer.get("kernel") or (layer["kind"] == "samp" and layer["size"]):
        words.append(_sides(window))
        if layer["stride"] != layer.get("size", [1, 1]):
            words.append(f"stride {_sides(layer['stride'])}")
        if layer.get("dilation", [1, 1]) != [1, 1]:
            words.append(f"dilation {_sides(layer['dilation'])}")
        if layer["padding"] != [0, 0]:
            words.append("padded")
    if layer.get("groups", 1) > 1:
        words.append(f"{layer['groups']} groups")
    if "body" in layer:
        words.append(f"of {len(layer['body'])}" + (" + shortcut" if layer["shortcut"] else ""))
    if layer.get("batch_norm"):
        words.append("batch norm")
    words += [str(layer[key]) for key in ("mode", "rate", "activation") if key in layer]
    if layer.get("per", "value") != "value":
        words.append(f"per {layer['per']}")
    if "inputs" in layer:
        words.append(f"← {', '.join(map(str, layer['inputs']))}")
    return (f"{layer['name']}: " if "name" in layer else "") + " ".join(words)


def layer_table(structure: Structure, frozen: tuple[int, ...]) -> Table:
    """Return a row for each layer, and the totals."""
    rows = [
        [
            str(index),
            _describe(layer) + (" (frozen)" if index in frozen and node["parameters"] else ""),
            _sides(node["shape"]),
            f"{node['parameters']:,}",
            f"{node['operations']:,}",
        ]
        for index, (layer, node) in enumerate(zip(structure.layers, structure.nodes, strict=True))
    ]
    parameters, operations = (
        sum(node[key] for node in structure.nodes) for key in ("parameters", "operations")
    )
    footer = f"{parameters:,} parameters, {operations:,} operations to predict an image"
    return Table(["", "layer", "output", "parameters", "operations"], rows, footer, text_columns=2)
