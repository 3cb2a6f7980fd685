"""Predicts and evaluates images of any size, a tile at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cnnrs._arrays import Shape
from cnnrs._model.loss_function import engine_loss
from cnnrs._model.paired import Paired
from cnnrs._model.patches import FullImage, Patches, top_left
from cnnrs._model.snapshot import Snapshot
from cnnrs._model.tiling import Tile, batches, corners_of
from cnnrs.evaluation import ImageEvaluation, Result, decibels
from cnnrs.tasks.task import PixelTask

Predictions = np.ndarray | list[np.ndarray]
"""One array for all the images, or one for each if their sizes differ."""


def stitched(
    snapshot: Snapshot, images: list[FullImage], decode: Callable[[np.ndarray], np.ndarray]
) -> Predictions:
    """Return what `decode` makes of each pixel's outputs. Only its results are ever held whole."""
    structure, sizes = snapshot.structure, [image.shape[:2] for image in images]
    example = decode(np.zeros((1, 1, 1, structure.sides(-1)[2]), np.float32))
    shapes = [(*size, *example.shape[3:]) for size in sizes]
    results: Predictions = (
        [np.empty(shape, example.dtype) for shape in shapes]
        if len(set(shapes)) > 1
        else np.empty((len(shapes), *shapes[0]), example.dtype)
    )
    for size, tiles in batches(structure, sizes):
        patches = Patches.of(images, corners_of(tiles), size)
        decoded = decode(snapshot.native.forward(patches, 0, structure.last, False))
        for tile, values in zip(tiles, decoded, strict=True):
            results[tile.image][tile.core] = values[tile.inside]
    return results


def inner_outputs(snapshot: Snapshot, images: list[FullImage], layer: int) -> Predictions:
    """Return a hidden layer's outputs for each whole image, with any padding."""
    sizes = (snapshot.structure.fitting_size(image.shape) for image in images)
    patches = map(Patches, ([image] for image in images), [top_left(1)] * len(images), sizes)
    return stacked([snapshot.native.forward(one, 0, layer, False)[0] for one in patches])


def stacked(arrays: list[np.ndarray]) -> Predictions:
    """Make one array of several, if they have one shape."""
    if len(arrays) == 1:
        return arrays[0][None]
    return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays


def evaluate(snapshot: Snapshot, data: Paired) -> Result:
    """Return the metrics of whole images, with the mean loss of their tiles."""
    task = snapshot.task
    assert isinstance(task, PixelTask)
    partials, owners, totals = [], [], np.zeros(2)
    for size, tiles in batches(snapshot.structure, [image.shape[:2] for image in data.images]):
        cores = [data.targets[tile.image].pixels[tile.core] for tile in tiles]
        outputs, *loss = _outputs_and_loss(snapshot, data, size, tiles, cores)
        totals += loss
        for tile, core, output in zip(tiles, cores, outputs, strict=True):
            partials.append(task.partial_sums(core[None], output[tile.inside][None]))
            owners.append(tile.image)
    result = task.result(np.concatenate(partials), np.array(owners), data.targets[0].stack.dtype)
    return replace(result, loss=float(totals[0] / (totals[1] or 1)))


def with_input_psnr(result: Result, data: Paired) -> Result:
    """Add how near the images already were to their targets, if they are of one kind."""
    image, target = data.images[0].pixels, data.targets[0].pixels
    are_alike = image.shape == target.shape and (
        image.dtype == target.dtype or "f" in (image.dtype.kind, target.dtype.kind)
    )
    if not isinstance(result, ImageEvaluation) or not are_alike:
        return result
    pairs = zip(data.images, data.targets, strict=True)
    errors = np.array([_mean_square(image.pixels, target.pixels) for image, target in pairs])
    return replace(result, input_psnr=float(decibels(errors, result.peak).mean()))


def _mean_square(image: np.ndarray, target: np.ndarray) -> float:
    bands = (slice(top, top + 64) for top in range(0, len(image), 64))
    errors = (np.subtract(image[band], target[band], dtype=np.float32) for band in bands)
    return sum(float(np.square(error).sum()) for error in errors) / image.size


def _outputs_and_loss(
    snapshot: Snapshot, data: Paired, size: Shape, tiles: list[Tile], cores: list[np.ndarray]
) -> tuple[np.ndarray, float, float]:
    """Return the tiles' outputs, and their total loss and weight, by the pixels of their cores."""
    batch, areas = data.cut(corners_of(tiles), size), [math.prod(one.shape[:2]) for one in cores]
    if (function := engine_loss(snapshot)) is not None:
        outputs = snapshot.native.forward(batch.images, 0, snapshot.structure.last, False)
        losses = []
        for tile, core, output in zip(tiles, cores, outputs, strict=True):
            targets = snapshot.task.in_network_units(core[None])
            losses.append(function(output[tile.inside][None].copy(), targets)[0])
        return outputs, float(np.dot(losses, areas)), sum(areas)
    if data.outside is not None:
        # Each core lies in a tile of its own that is otherwise not labelled.
        corners = [(at, *(-side.start for side in tile.inside)) for at, tile in enumerate(tiles)]
        masks = Patches(
            list(map(FullImage.of, cores)), np.array(corners, np.intp), size, data.outside
        )
        outputs, loss, weight = snapshot.native.evaluate(batch.images, masks, 0)
        return outputs, loss * math.prod(size), weight * math.prod(size)
    outputs, loss, weight = snapshot.native.evaluate(batch.images, batch.targets, 0)
    if snapshot.loss == "squared_error":
        # It is a sum over pixels, and should compare with that of a training patch.
        loss *= math.prod(data.size) / math.prod(size)
    return outputs, loss / weight * sum(areas), sum(areas)
