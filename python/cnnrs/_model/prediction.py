"""A model's outputs, its predictions and their metrics. Nothing here takes a lock."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from cnnrs._checks import prefixing_errors
from cnnrs._model import tiled
from cnnrs._model.full_size import read_input
from cnnrs._model.inputs import Stack, image_count, read_images, sliced, unpacked
from cnnrs._model.labelled import Labelled
from cnnrs._model.objects import numbered_objects
from cnnrs._model.paired import Paired
from cnnrs._model.patches import FullImage
from cnnrs._model.snapshot import Snapshot
from cnnrs._model.tiled import Predictions
from cnnrs.data import is_image_source
from cnnrs.data.sources import in_pieces, listed_images
from cnnrs.evaluation import RegressionEvaluation, Result
from cnnrs.tasks import Masks, Values

# With thousands of classes, all the outputs at once would take more room than the images.
_OUTPUTS_AT_A_TIME = 1 << 20
_LEAST_AT_A_TIME = 16


def read_and_apply(
    function: Callable[[Snapshot, Stack | list[FullImage], bool], Predictions],
    snapshot: Snapshot,
    data: Any,
    style: str | None,
    check: bool,
) -> Predictions:
    """Read users' images, and pass them to one of the functions below.

    Image files that make one stack are read a few at a time, so that memory stays small.
    """
    may_be_files = type(data) is not np.ndarray or data.ndim == 1
    are_files = may_be_files and is_image_source(data := unpacked(data))
    if not are_files or snapshot.structure.keeps_size:
        return function(snapshot, read_input(snapshot, data, style, check), check)
    pieces = in_pieces(listed_images(data), snapshot.structure.input)
    stacks = (read_images(snapshot, piece, style, check) for piece in pieces)
    return np.concatenate([function(snapshot, stack, check) for stack in stacks])


def outputs_of(
    snapshot: Snapshot, images: Stack | list[FullImage], check_scale: bool, layer: int
) -> Predictions:
    """Return a layer's outputs."""
    if not isinstance(images, list):
        return snapshot.native.forward(images, 0, layer, check_scale)
    if layer == snapshot.structure.last:
        return tiled.stitched(snapshot, images, np.asarray)
    return tiled.inner_outputs(snapshot, images, layer)


def _least_at_a_time(snapshot: Snapshot) -> int:
    return 1 if snapshot.structure.keeps_size else _LEAST_AT_A_TIME


def _spans(snapshot: Snapshot, images: Stack, entry: int = 0) -> list[slice]:
    structure = snapshot.structure
    values = math.prod(structure.output_for(structure.input if entry else images[0].shape[1:]))
    step = max(_least_at_a_time(snapshot), _OUTPUTS_AT_A_TIME // values)
    return [slice(start, start + step) for start in range(0, image_count(images) or 1, step)]


def output_pieces(snapshot: Snapshot, images: Stack, check_scale: bool) -> Iterator[np.ndarray]:
    """Yield the last layer's outputs, for as many samples at a time as take little memory."""
    if check_scale:
        snapshot.native.check_scale(images)
    for span in _spans(snapshot, images):
        with prefixing_errors(f"counting from sample {span.start}, " if span.start else ""):
            outputs = snapshot.native.forward(
                sliced(images, span), 0, snapshot.structure.last, False
            )
        yield outputs


def _decoded(
    snapshot: Snapshot,
    images: Stack | list[FullImage],
    check_scale: bool,
    decode: Callable[[np.ndarray], np.ndarray],
) -> Predictions:
    if isinstance(images, list):
        return tiled.stitched(snapshot, images, decode)
    if not snapshot.task.count or image_count(images) <= _least_at_a_time(snapshot):
        return decode(snapshot.native.forward(images, 0, snapshot.structure.last, check_scale))
    return np.concatenate([*map(decode, output_pieces(snapshot, images, check_scale))])


def predictions(
    snapshot: Snapshot, images: Stack | list[FullImage], check_scale: bool
) -> Predictions:
    """Return labels, tags, masks or values."""
    task = snapshot.task
    if not (isinstance(images, list) and isinstance(task, Values)):
        return _decoded(snapshot, images, check_scale, task.decode)
    values = tiled.stitched(snapshot, images, task.in_own_units)
    if isinstance(values, list):
        return [task.arranged(one[None])[0] for one in values]
    return task.arranged(values)


def probabilities(
    snapshot: Snapshot, images: Stack | list[FullImage], check_scale: bool
) -> Predictions:
    """Return the probability of each class or tag."""
    task, last = snapshot.task, snapshot.structure.last
    if isinstance(images, list):
        return tiled.stitched(snapshot, images, task.probabilities)
    return task.probabilities(snapshot.native.forward(images, 0, last, check_scale))


def masks_and_objects(
    snapshot: Snapshot, images: Stack | list[FullImage], check_scale: bool
) -> tuple[Predictions, Predictions]:
    """Return masks, and the number of each pixel's object."""
    if not isinstance(task := snapshot.task, Masks):
        raise ValueError(f"predict_objects is for masks, but this network {task.doing}")

    def decode(outputs: np.ndarray) -> np.ndarray:
        return np.stack([task.predicted_classes(outputs), task.seeds(outputs)], axis=-1)

    found = _decoded(snapshot, images, check_scale, decode)
    masks = [task.mask_values[one[..., 0]] for one in found]
    objects = [numbered_objects(one[..., 0], one[..., 1]) for one in found]
    return tiled.stacked(masks), tiled.stacked(objects)


def evaluate(snapshot: Snapshot, data: Labelled | Paired) -> Result:
    """Return the metrics of the model's task, with the mean loss."""
    if isinstance(data, Paired):
        return tiled.evaluate(snapshot, data)
    totals = np.zeros(2)

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for span in _spans(snapshot, data.images, data.entry):
            piece = data.subset(np.arange(*span.indices(len(data))))
            outputs, *loss = piece.outputs_and_loss(snapshot)
            totals[:] += loss
            yield piece.targets, outputs

    result: Result
    if data.table is None:
        result = snapshot.task.evaluate(pieces())
    else:
        result = RegressionEvaluation(sum(len(rows) for rows, _ in pieces()), *[math.nan] * 4)
    return replace(result, loss=float(totals[0] / (totals[1] or 1)))
