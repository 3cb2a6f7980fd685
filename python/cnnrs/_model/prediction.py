"""A model's outputs, its answers and how good they are. Nothing here takes a lock."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cnnrs._model.inputs import Images, image_count, padded, some_of
from cnnrs._model.labelled import Labelled
from cnnrs._model.snapshot import Snapshot
from cnnrs.evaluation import RegressionEvaluation, Result

# With thousands of classes, all the outputs at once would take more room than the images.
_OUTPUTS_AT_A_TIME = 1 << 20
_LEAST_AT_A_TIME = 16


def outputs_of(snapshot: Snapshot, images: Images, layer: int, check_scale: bool) -> np.ndarray:
    """Return a layer's outputs. Images of an awkward size are padded, and the answers cropped."""
    structure, shape = snapshot.structure, images[0].shape[1:]
    if not structure.keeps_size or (borders := structure.padding_for(shape)) is None:
        return snapshot.native.forward(images, 0, layer, check_scale)
    outputs = snapshot.native.forward(padded(images, borders), 0, layer, check_scale)
    return outputs[:, : shape[0], : shape[1]] if layer == structure.last else outputs


def _spans(snapshot: Snapshot, images: Images, entry: int = 0) -> list[slice]:
    structure = snapshot.structure
    values = math.prod(structure.output_for(structure.input if entry else images[0].shape[1:]))
    step = max(_LEAST_AT_A_TIME, _OUTPUTS_AT_A_TIME // values)
    return [slice(start, start + step) for start in range(0, image_count(images) or 1, step)]


def output_pieces(snapshot: Snapshot, images: Images, check_scale: bool) -> Iterator[np.ndarray]:
    """Yield the last layer's outputs, for as many samples at a time as take little memory."""
    if check_scale:
        snapshot.native.check_scale(images)
    for span in _spans(snapshot, images):
        try:
            yield outputs_of(snapshot, some_of(images, span), snapshot.structure.last, False)
        except ValueError as error:
            place = f"counting from sample {span.start}, " if span.start else ""
            raise type(error)(f"{place}{error}") from None


def predictions(snapshot: Snapshot, images: Images, check_scale: bool) -> np.ndarray:
    """Return labels, tags, masks or values."""
    task = snapshot.task
    if not task.count or image_count(images) <= _LEAST_AT_A_TIME:
        return task.decode(outputs_of(snapshot, images, snapshot.structure.last, check_scale))
    return np.concatenate([*map(task.decode, output_pieces(snapshot, images, check_scale))])


def evaluate(snapshot: Snapshot, data: Labelled) -> Result:
    """Return the figures of the model's task, with the mean loss."""
    totals = np.zeros(2)

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for span in _spans(snapshot, data.images, data.entry):
            piece = data.subset(np.arange(*span.indices(len(data))))
            outputs, *loss = piece.fitting(snapshot).outputs_and_loss(snapshot)
            totals[:] += loss
            own_size = map(slice, piece.targets.shape[: outputs.ndim - 1])
            yield piece.targets, outputs[*own_size]

    result: Result
    if data.table is None:
        result = snapshot.task.evaluate(pieces())
    else:
        result = RegressionEvaluation(sum(len(rows) for rows, _ in pieces()), *[math.nan] * 4)
    return replace(result, loss=float(totals[0] / (totals[1] or 1)))
