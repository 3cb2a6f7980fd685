"""Makes a model of the layers that lead to an imported graph's output."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnrs._model.snapshot import Snapshot
from cnnrs.interop.symbolic import Layout, Node, Variable
from cnnrs.layers import Layer

if TYPE_CHECKING:
    from cnnrs.cnn import CNN

_KEEP_FLATNESS = ("activation", "norm", "scale", "dropout", "slice", "shuffle")
_KEEP_RANGE = ("samp", "dropout", "upsample", "pad", "reshape", "shuffle", "slice")


def check_output(output: Any) -> None:
    """Refuse an `output` argument that means nothing."""
    if output not in (None, "softmax", "sigmoid", "linear"):
        raise ValueError(f'output must be "softmax", "sigmoid" or "linear", not {output!r}')


def ancestors(last: Node) -> list[Node]:
    """Return a layer and all that it depends on, in the order in which they were made."""
    found, waiting = {last}, [last]
    while waiting:
        new = set(waiting.pop().inputs) - found
        found |= new
        waiting += new
    return sorted(found, key=lambda node: node.serial)


def _flat(node: Node) -> Node:
    source = next((n for n in node.lineage() if n.kind not in _KEEP_FLATNESS), node)
    is_flat = source.kind in ("dense", "global_samp", "reshape")
    return node if is_flat else node.reshaped(*node.shape)


def _with_activation(node: Node, activation: Any) -> Node:
    """End in an output layer if the last layer is one but for its activation."""
    is_flat, outputs = node.shape[1:] == (1, 1), node.shape[0]
    if node.kind == "dense" and "bias" in node.arrays:
        return replace(node, layer=Layer.buildOutputLayer(outputs, activation=activation))
    plain = Layer.buildConvLayer(outputs, 1, activation="linear")
    if activation == "softmax" and node.layer == plain and not is_flat:
        return replace(node, layer=Layer.buildPixelOutputLayer(outputs))
    node = _flat(node) if is_flat else node
    # A last sigmoid on a vector would classify, and an input layer alone is no network.
    is_done = node.option("activation") != "sigmoid" and node.inputs
    if activation == "linear" and is_done:
        return node
    return node.then(Layer.buildActivationLayer(activation))


def output_layout(y: Variable, channels_last: bool, is_ours: bool) -> Layout:
    """Return how to read a graph's output, which in a file of ours has its channels first."""
    rank, own = len(y.shape), y.layout()
    # Maps that a convolution has made are taken as they are, at whichever end their channels lie.
    is_made = rank > 1 and y.sides(own) == y.node.shape and own[0] in [(), (0,), (rank - 1,)]
    if is_made and not is_ours and not {"dense", "reshape"} & {n.kind for n in ancestors(y.node)}:
        return own
    return y.layout([rank - 1 if channels_last else 0][:rank])


def last_layer(y: Variable, output: str | None, layout: Layout) -> Node:
    """Return the last layer, which decides the loss. That is never guessed."""
    rank, node = len(y.shape), y.node
    if rank > 3:
        raise ValueError(f"the graph's output has the shape {y.shape} for each image")
    final = node.option("activation") if node.kind == "activation" else None
    if final == "softmax" and output not in (None, "softmax"):
        raise ValueError(f"the graph ends in softmax, so output cannot be {output!r}")
    if final in ("softmax", "sigmoid") and output in (None, final):
        y, output = Variable(node.inputs[0], y.view), final
    last = y.arranged(layout)
    if final == "softmax" and last is not y.node:
        raise ValueError("the graph rearranges the values of its softmax, which must come last")
    if output is not None:
        return _with_activation(last, output)
    if last.shape[1:] == (1, 1):
        raise ValueError(
            "the graph ends in neither softmax nor a sigmoid, so its loss is unknown. Say what it "
            'gives: output="softmax" for the logits of classes, "sigmoid" for one logit of two '
            'classes, or "linear" for numbers to regress on'
        )
    if next((n.kind for n in last.lineage() if n.kind not in _KEEP_RANGE), None) != "activation":
        raise ValueError(
            'the graph ends in maps with no activation. Say what they are: output="linear" for '
            'values to regress on, "softmax" for the logits of each pixel\'s class, or "sigmoid" '
            "for the logits of a mask"
        )
    return last


def _input_layer(nodes: list[Node], normalize: Any) -> tuple[Layer, int]:
    """Return the input layer, and how many of the fixed scales after it are its normalisation."""
    channels, *size = nodes[0].shape
    layer = Layer.buildInputLayer(size, channels=channels, normalize=normalize)
    # The engine's limits, before a mean and a deviation are written out for each channel.
    Snapshot.new([layer.to_dict(), Layer.buildActivationLayer("linear").to_dict()], 1, 0)
    rule, taken = layer.to_dict()["normalize"] or {"mean": 0.0, "std": 1.0}, 0
    mean, std = np.array(rule["mean"]), np.array(rule["std"])
    for node in nodes[1:-1]:
        readers = [n for n in nodes if nodes[taken] in n.inputs]
        if node.role != "fixed" or readers != [node] or (node.arrays["weight"].values <= 0).any():
            break
        std, taken = std / node.arrays["weight"].values, taken + 1
        mean = mean - std * node.arrays["bias"].values if "bias" in node.arrays else mean
        layer = Layer.buildInputLayer(size, channels=channels, normalize=(mean, std))
    return layer, taken


def assemble(
    cls: type[CNN],
    nodes: list[Node],
    normalize: Any,
    options: dict[str, Any],
    *,
    origin: Callable[[int], str],
    name: Callable[[Node], str | None] = lambda node: None,
) -> CNN:
    """Return the model of these layers.

    Args:
        origin: Names the graph's node for a layer's serial number, in errors.
        name: Gives a layer its name.
    """
    first, taken = _input_layer(nodes, normalize)
    layers, nodes = [first], nodes[taken:]
    places = {node: index for index, node in enumerate(nodes)}
    for index, node in enumerate(nodes[1:], 1):
        inputs = [places[source] for source in node.inputs]
        wiring = {"name": name(node), "inputs": None if inputs == [index - 1] else inputs}
        layers.append(Layer(node.description | {k: v for k, v in wiring.items() if v}))
    try:
        cnn = cls(layers, **options)
    except ValueError as error:
        if not (found := re.match(r"layer ([1-9]\d*) \(\w+\): (.*)", str(error))):
            raise
        raise ValueError(f"{origin(nodes[int(found[1])].serial)}: {found[2]}") from None
    arrays = [(i, key, c) for i, node in enumerate(nodes) if i for key, c in node.arrays.items()]
    cnn.load_state_dict({f"{index}.{key}": constant.values for index, key, constant in arrays})
    cnn.frozen = [index for index, node in enumerate(nodes) if node.frozen]
    return cnn
