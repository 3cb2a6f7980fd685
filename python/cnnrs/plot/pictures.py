"""Samples, and what a model makes of them."""

from __future__ import annotations

import copy
import math
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from cnnrs._arrays import shaped
from cnnrs._checks import count as checked
from cnnrs.auto import sample_shape
from cnnrs.cnn import CNN
from cnnrs.data import Dataset, is_image_source
from cnnrs.data.labels import Label, class_numbers
from cnnrs.data.tags import rarest_tags
from cnnrs.data.whole import with_channels
from cnnrs.evaluation import Evaluation, TagEvaluation
from cnnrs.layers import LayerKey
from cnnrs.plot.drawing import Tile, grid, shrunk

_MOST_MAPS = 64
_LARGEST_CORNER = 256
_MOST_SURVEYED = 1 << 20


def _limits(images: np.ndarray) -> tuple[float, float]:
    """Bytes are shown as they are. Deeper images are often dim, and have hot pixels."""
    if images.dtype == np.uint8 and images.max() > 127:
        return 0, 255
    step = math.ceil(math.sqrt(images.size / _MOST_SURVEYED))
    if images.shape[1] > 1:
        low, high = np.quantile(images[:, ::step, ::step].astype(float), [0.001, 0.999])
        if low < high:
            return low, high
    return float(images.min()), float(images.max())


def _as_seen(cnn: CNN, data: Any, count: int) -> np.ndarray:
    """Return the first samples as the network takes them, before normalisation."""
    count = checked("count", count, 1)
    if isinstance(data, Dataset) and data.pairs:
        corner = data.pairs.images[0][:_LARGEST_CORNER, :_LARGEST_CORNER]
        return with_channels(corner, cnn.input_shape[2])[None]
    if isinstance(data, Dataset):
        first = data[:count]
        data = (first.prepared_as(cnn.preparation) if first.preparation else first).images
    elif is_image_source(data):
        data = cnn.prepare(data)
    return shaped(data, cnn.input_shape, lone=True)[:count]


def source(data: Dataset, row: int) -> PurePath:
    """Return a sample's file, or its row in the data as loaded, counted from 1."""
    if paths := data[row].paths:
        return paths[0]
    rows = data.stored()[1]
    return PurePath(f"row {(row if rows is None else rows[row]) + 1}")


def varied_rows(data: Dataset, count: int) -> np.ndarray:
    """Return rows that take the classes or tags in turn."""
    if (found := class_numbers(rarest_tags(data._tags[1]) if data._tags else data.labels)) is None:
        return np.arange(min(count, len(data)))
    by_class = np.argsort(found[1], kind="stable")
    ordered = found[1][by_class]
    turn = np.arange(len(data)) - np.searchsorted(ordered, ordered)
    return by_class[np.sort(np.argsort(turn, kind="stable")[:count])]


def _listed(tags: list[Label], present: np.ndarray) -> str:
    return ", ".join(str(tags[at]) for at in np.flatnonzero(present)) or "no tag"


def samples(data: Dataset, count: int = 24, *, cnn: CNN | None = None) -> Figure:
    """Draw samples from each class in turn, with their labels and file names.

    Images that have masks or targets are drawn beside them.

    Args:
        data: The samples.
        count: The most samples to draw.
        cnn: A model. If it is given, the samples are drawn as it sees them.

    Returns:
        The figure.

    Raises:
        ValueError: If `count` is below 1, or the samples do not fit the model.
    """
    if data.pairs:
        from cnnrs.plot.pairs import paired_samples

        return paired_samples(data, data.pairs, checked("count", count, 1))
    rows = varied_rows(data, checked("count", count, 1))
    if cnn is None:
        images = shaped(data[rows].images, sample_shape(data))
    else:
        images = _as_seen(cnn, data[rows], count)
    labels = data[rows].labels
    names = [[str(label)] for label in labels] if labels is not None and labels.ndim == 1 else None
    if tagged := data._tags:
        names = [[_listed(tagged[0], tagged[1][row])] for row in rows]
    tiles = [
        Tile(image, [*(names[at] if names else ()), source(data, row).name])
        for at, (row, image) in enumerate(zip(rows, images, strict=True))
    ]
    return grid(tiles, f"{len(rows)} of {len(data):,} samples", limits=_limits(images))


def first_convolution(cnn: CNN) -> int | None:
    """Return the index of the first convolutional layer, if there is one."""
    kinds = [layer.to_dict()["kind"] for layer in cnn.layers]
    return kinds.index("conv") if "conv" in kinds else None


def _chosen_layer(cnn: CNN, layer: LayerKey | None) -> int:
    if (index := first_convolution(cnn) if layer is None else layer) is None:
        raise ValueError("this network has no convolutional layer")
    return cnn._learner.snapshot.structure.index(index)


def filters(cnn: CNN, layer: LayerKey | None = None) -> Figure:
    """Draw up to 64 kernels of a convolution, with positive weights in red and negative in blue.

    Kernels over three channels are drawn in colour, and those over more as their mean.

    Args:
        cnn: The model.
        layer: The index or name of a convolution. The default is the first.

    Returns:
        The figure.

    Raises:
        ValueError: If the layer is not a convolution, or the network has none.
    """
    index = _chosen_layer(cnn, layer)
    weights = cnn.state_dict().get(f"{index}.weight")
    if weights is None or weights.ndim != 4:
        raise ValueError(f"layer {index} is not a convolution")
    kernels = np.moveaxis(weights[:_MOST_MAPS], 1, -1)
    if kernels.shape[3] != 3 and kernels.shape[1] > 1:
        kernels = kernels.mean(axis=3, keepdims=True)
    tiles = [Tile(kernel / (np.abs(kernel).max() or 1)) for kernel in kernels]
    title = f"{len(tiles)} of the {len(weights)} filters of layer {index}"
    return grid(tiles, title, columns=16, limits=(-1, 1), palette="RdBu_r")


def feature_maps(cnn: CNN, image: Any, layer: LayerKey | None = None) -> Figure:
    """Draw up to 64 of the maps that a layer computes for one image.

    Args:
        cnn: The model.
        image: An array, an image file, a PIL image or a `Dataset`. The first sample is used.
        layer: The index or name of a layer. The default is the first convolution.

    Returns:
        The figure.

    Raises:
        ValueError: If the layer gives a vector, or the image does not fit the model.
    """
    index = _chosen_layer(cnn, layer)
    maps = cnn.forward(_as_seen(cnn, image, 1), index)[0]
    if maps.ndim != 3:
        raise ValueError(f"layer {index} gives {maps.size} plain values, not maps")
    tiles = [Tile(maps[..., at, None]) for at in range(min(maps.shape[2], _MOST_MAPS))]
    title = f"{len(tiles)} of the {maps.shape[2]} maps of layer {index}, for one sample"
    return grid(tiles, title, columns=8 if len(tiles) <= 16 else 16, palette="viridis")


class Mistake(NamedTuple):
    """A wrong answer. For tags, the confidence is that in the one that is most wrong."""

    row: int
    actual: object
    predicted: object
    confidence: float


def surest_mistakes(result: Evaluation | TagEvaluation, count: int) -> list[Mistake]:
    """Return the most confident wrong answers, from the surest."""
    has_tags, wrong, predicted = isinstance(result, TagEvaluation), result.wrong, result.predicted
    if isinstance(result, TagEvaluation):
        confidence = np.abs(result.chances - result.actual).max(axis=1)
    else:
        confidence = result.confidence

    def named(answer: Any) -> object:
        return _listed(result.classes, answer) if has_tags else result.classes[answer]

    return [
        Mistake(row, named(result.actual[row]), named(predicted[row]), confidence[row])
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")[:count]]
    ]


def mistakes(
    cnn: CNN, data: Dataset, count: int = 24, *, result: Evaluation | TagEvaluation | None = None
) -> Figure:
    """Draw the most confident mistakes, which are often wrong labels.

    For a model that segments or restores images, this draws what `overlays` does.

    Args:
        cnn: The model.
        data: The samples, with their labels.
        count: The most samples to draw.
        result: What `cnn.evaluate(data)` returned, to save evaluating again.

    Returns:
        The figure.

    Raises:
        ValueError: If the model predicts numbers, or `CNN.evaluate` refuses the data.
    """
    if cnn._learner.snapshot.structure.keeps_size:
        from cnnrs.plot.pairs import overlays

        return overlays(cnn, data, count, result=result)
    judged = result or cnn.evaluate(data)
    if not isinstance(judged, Evaluation | TagEvaluation):
        raise ValueError("only a classifier makes mistakes of class, and this network regresses")
    surest = surest_mistakes(judged, checked("count", count, 1))
    if not (rows := [mistake.row for mistake in surest]):
        return grid([], f"No mistakes in {len(data):,} samples")
    images, tiles = _as_seen(cnn, data[rows], count), []
    for (row, actual, predicted, confidence), image in zip(surest, images, strict=True):
        guess = f"→ {predicted} {confidence:.0%}"
        tiles.append(Tile(image, [f"is {actual}", guess, source(data, row).name]))
    title = f"The {len(rows)} most confident of {len(judged.wrong):,} mistakes"
    return grid(tiles, title, limits=_limits(images))


def saliency(cnn: CNN, data: Any, count: int = 8) -> Figure:
    """Draw the first samples, brightest where a change would most sway their predicted class.

    This is the gradient, at the input, of the loss for the second most probable class. It is finer
    than `grad_cam`, but on photographs it is mostly speckle.

    Args:
        cnn: A classifier.
        data: The samples, as a `Dataset`, an array, image files or PIL images.
        count: The most samples to draw.

    Returns:
        The figure.

    Raises:
        ValueError: If the model does not classify, or the samples do not fit it.
    """
    if cnn.classes is None:
        raise ValueError("saliency is for classifiers, and this network regresses")
    images = _as_seen(cnn, data, count)
    predicted = cnn.predict(images)
    # The loss of a sure and right answer has no gradient in float32, so ask for the runner-up.
    rivals = [cnn.classes[at] for at in cnn.predict_proba(images).argsort(axis=1)[:, -2]]
    # The images have passed the scale check together, which one alone might not.
    tracer, tiles = copy.copy(cnn), []
    tracer.check_scale = False
    for image, label, rival in zip(images, predicted, rivals, strict=True):
        # One at a time, since a trace holds every layer's values.
        delta = tracer.trace(image[None], np.array([rival], object), training=False)[0].delta
        heat = shrunk(np.abs(delta).reshape(image.shape).max(axis=2), np.maximum)
        heat = (heat / (np.quantile(heat, 0.99) or 1)).clip(0, 1)
        tiles.append(Tile(image, [f"→ {label}"], heat))
    return grid(tiles, "Saliency: the values that most sway each decision", limits=_limits(images))
