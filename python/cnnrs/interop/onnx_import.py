"""Turns an ONNX graph into a model that predicts and trains on."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cnnrs._checks import flag, prefixing_errors
from cnnrs._extras import require
from cnnrs._model.snapshot import Snapshot
from cnnrs.data import Preparation
from cnnrs.interop import onnx_file, onnx_metadata
from cnnrs.interop.assembly import ancestors, assemble, check_output, last_layer, output_layout
from cnnrs.interop.onnx_graph import Converter
from cnnrs.interop.onnx_input import ANOTHER_BATCH, ANY_BATCH, GraphInput
from cnnrs.interop.symbolic import Constant, Node
from cnnrs.layers import SizeLike, checked_size

if TYPE_CHECKING:
    from cnnrs.cnn import CNN

onnx = require("onnx", "onnx")


class Source(NamedTuple):
    """A graph with its weights, and what else is known of it.

    Attributes:
        training: Whether it shows a module as it trains.
        size, channels_last: As in `CNN.from_onnx`.
    """

    model: Any
    stored: dict[str, Constant]
    training: bool = False
    size: Sequence[int] | None = None
    channels_last: bool | None = None


def convert(
    cls: type[CNN],
    source: Source,
    output: str | None,
    normalize: Any,
    options: dict[str, Any],
    names: Callable[[list[Node]], dict[Node, str]] = lambda nodes: {},
) -> CNN:
    """Return the model that computes what a graph does. `names` names its layers."""
    if not (normalize is None or (isinstance(normalize, tuple | list) and len(normalize) == 2)):
        raise ValueError(
            f"normalize must be (mean, std), for values from 0 to 1, not {normalize!r}"
        )
    graph = source.model.graph
    inputs = [value for value in graph.input if value.name not in source.stored]
    for what, ends in [("input", inputs), ("output", graph.output)]:
        if len(ends) != 1:
            listed = ", ".join(repr(end.name) for end in ends)
            raise ValueError(
                f"a network has one {what}, but the graph has {len(ends)} ({listed}). "
                "onnx.utils.extract_model cuts out a part of a graph"
            )

    def new_converter() -> Converter:
        return Converter(source.model, source.stored, source.training)

    declared = GraphInput(inputs[0], source.size)
    usually_first = source.model.producer_name in ("pytorch", "cnnrs")
    images, channels_last = declared.images(new_converter, source.channels_last, usually_first)

    def layers_for(batch: int) -> tuple[Converter, list[Node]]:
        converter = new_converter()
        converter.start(inputs[0], images, batch)
        converter.visit(converter.nodes)
        y = converter.variable(graph.output[0].name)
        layout = output_layout(y, channels_last, source.model.producer_name == "cnnrs")
        return converter, ancestors(last_layer(y, output, layout))

    converter, nodes = layers_for(declared.batch)
    may_use_batch = declared.batch == ANY_BATCH and converter.casts_a_shape
    if may_use_batch and not _are_equal(nodes, layers_for(ANOTHER_BATCH)[1]):
        raise ValueError("what it gives for an image depends on the number of images in the batch")
    converter.folder.spend(
        sum(array.values.size for node in nodes for array in node.arrays.values())
    )
    cnn = assemble(cls, nodes, normalize, options, origin=converter.origin, name=names(nodes).get)
    if normalize is None:
        onnx_metadata.refuse_files(cnn)
    else:
        height, width, channels = cnn.input_shape
        cnn.preparation = Preparation(height, width, channels, white=1.0)
    return cnn


def _are_equal(nodes: list[Node], others: list[Node]) -> bool:
    return [node.layer for node in nodes] == [other.layer for other in others] and all(
        np.array_equal(array.values, other.arrays[key].values, equal_nan=True)
        for node, other in zip(nodes, others, strict=True)
        for key, array in node.arrays.items()
    )


def read(
    cls: type[CNN],
    path: str | os.PathLike[str],
    output: str | None,
    normalize: Any,
    size: SizeLike | None,
    channels_last: bool | None,
    options: dict[str, Any],
) -> CNN:
    """Do the work of `CNN.from_onnx`."""
    check_output(output)
    sides = None if size is None else checked_size("size", size, 1)
    channels_last = None if channels_last is None else flag("channels_last", channels_last)
    with prefixing_errors(f"{path}: "):
        model = onnx_file.load(os.fspath(path))
        metadata = onnx_metadata.read(model)
        saved = onnx_metadata.original(metadata.get("cnnrs", {}), model.graph)
        if saved and normalize is None and not channels_last and _is_as_asked(saved, output, sides):
            return onnx_metadata.rebuild(cls, saved, options)
        stored = {tensor.name: Constant(_array(tensor), None) for tensor in model.graph.initializer}
        source = Source(
            model, stored, size=sides or metadata.get("size"), channels_last=channels_last
        )
        output = output or ("linear" if "targets" in metadata else None)
        cnn = convert(cls, source, output, normalize, options)
        if normalize is not None:
            metadata = {
                key: metadata[key] for key in metadata.keys() - {"preparation", "value_range"}
            }
        onnx_metadata.apply(cnn, metadata, options)
        return cnn


def _is_as_asked(saved: Snapshot, output: str | None, size: list[int] | None) -> bool:
    last = saved.structure.layers[-1].get("activation", "softmax") if saved.task.count else "linear"
    return output in (None, last) and size in (None, [*saved.structure.input[:2]])


def _array(tensor: Any) -> np.ndarray:
    try:
        return np.asarray(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"its tensor {tensor.name!r} is damaged: {error}") from None
