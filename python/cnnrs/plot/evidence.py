"""Where a network finds the evidence for a class: Grad-CAM and saliency."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cnnrs.cnn import CNN, LayerTrace
from cnnrs.layers import Layer, LayerKey
from cnnrs.plot.drawing import Tile, display_limits, grid, shrunk
from cnnrs.plot.selection import as_seen
from cnnrs.tasks import Classes, Tags, Task
from cnnrs.tasks.labels import output_numbers


def last_maps(cnn: CNN) -> int | None:
    """Return the layer that the last global pooling reads, or else the last that gives maps."""
    structure = cnn._learner.snapshot.structure
    maps = [at for at in range(1, structure.last) if math.prod(structure.sides(at)[:2]) > 1]
    pooled = [
        node["inputs"][0]
        for layer, node in zip(structure.layers, structure.nodes, strict=True)
        if layer["kind"] == "global_samp" and node["inputs"][0] in maps
    ]
    return next(reversed(pooled or maps), None)


def _trace(cnn: CNN, images: np.ndarray, weights: np.ndarray, layer: int) -> Iterator[LayerTrace]:
    """Yield a layer's values for each image, with the gradient of a weighted sum of its logits."""
    last = Layer(cnn.layers[-1].to_dict() | {"activation": "linear"})
    linear = CNN(
        [*cnn.layers[:-1], last],
        # The weights come as the targets, and are the gradient of that sum.
        loss=lambda _, targets: (0.0, targets),
        threads=cnn.threads,
        check_scale=False,
    )
    linear.load_state_dict(cnn.state_dict())
    # One at a time, since a trace holds every layer's values.
    for image, row in zip(images, weights, strict=True):
        yield linear.trace(image[None], row[None], training=False)[layer]


def _logit_weights(cnn: CNN, classes: np.ndarray) -> np.ndarray:
    """Return a row for each of these class numbers, which picks out its logit."""
    outputs = cnn._learner.snapshot.structure.sides(-1)[2]
    if outputs == 1 < cnn._learner.snapshot.task.count:
        # One logit speaks for class 1 and against class 0.
        return np.where(classes, 1, -1).astype(np.float32)[:, None]
    return np.asarray(classes[:, None] == np.arange(outputs), np.float32)


def _classifying_task(cnn: CNN, plot: str) -> Task:
    if not isinstance(task := cnn._learner.snapshot.task, Classes | Tags):
        raise task.refusal(plot)
    return task


def evidence(cnn: CNN, images: np.ndarray, classes: np.ndarray, layer: int) -> list[np.ndarray]:
    """Return, for each image, what each place in a layer's maps adds to the logit of a class."""
    weights = _logit_weights(cnn, classes)
    if cnn._learner.snapshot.task.is_softmax:
        # What raises all the logits of a softmax alike is evidence for none.
        weights -= 1 / weights.shape[1]
    # Before a global mean the gradient is the same everywhere. Before a dense layer it is not,
    # and its average would mislead.
    return [(maps * delta)[0].sum(axis=2) for maps, delta in _trace(cnn, images, weights, layer)]


def grad_cam(
    cnn: CNN, data: Any, count: int = 8, *, label: Any = None, layer: LayerKey | None = None
) -> Figure:
    """Draw the first samples, each beside a heat map of the evidence for a class (Grad-CAM).

    The heat is a layer's maps times the gradient of the class's logit, so it is as coarse as those
    maps. Before a dense layer this is the variant HiResCAM, which does not average the gradient.

    Args:
        cnn: A model of classes or tags.
        data: The samples, as a `Dataset`, an array, image files or PIL images.
        count: The most samples to draw.
        label: The class or tag to look for. The default is each sample's most probable one.
        layer: The index or name of the layer whose maps to use. The default is the last such.

    Returns:
        The figure.

    Raises:
        ValueError: If the model does not classify, the label is unknown, or the layer has no maps.
    """
    structure, task = cnn._learner.snapshot.structure, _classifying_task(cnn, "Grad-CAM")
    index = last_maps(cnn) if layer is None else structure.index(layer)
    if index is None or math.prod(structure.sides(index)[:2]) == 1:
        raise ValueError("Grad-CAM needs a layer that gives maps. Use saliency")
    images = as_seen(cnn, data, count)
    shares = cnn.predict_proba(images)
    outputs = shares.argmax(axis=1)
    if label is not None:
        outputs[:] = output_numbers([label], task.classes, task.count)[0]
    tiles = []
    for at, found in enumerate(evidence(cnn, images, outputs, index)):
        height, width = shrunk(images[at]).shape[:2]
        smooth = np.asarray(
            Image.fromarray(found).resize((width, height), Image.Resampling.BICUBIC)
        )
        heat = smooth.clip(0) / (smooth.clip(0).max() or 1)
        caption = f"{task.classes[outputs[at]]} ({shares[at, outputs[at]]:.0%})"
        tiles += [Tile(images[at]), Tile(images[at], [caption], heat)]
    return grid(
        tiles, "Grad-CAM: where the evidence for each answer lies", limits=display_limits(images)
    )


def saliency(cnn: CNN, data: Any, count: int = 8) -> Figure:
    """Draw the first samples, brightest where a change would most sway their predicted class.

    The heat is the gradient, at the input, of the lead of the most probable class's logit over the
    next. For tags it is that of the most probable tag's logit. It is finer than `grad_cam`, but on
    photographs it is mostly speckle.

    Args:
        cnn: A model of classes or tags.
        data: The samples, as a `Dataset`, an array, image files or PIL images.
        count: The most samples to draw.

    Returns:
        The figure.

    Raises:
        ValueError: If the model does not classify, or the samples do not fit it.
    """
    task, images = _classifying_task(cnn, "saliency"), as_seen(cnn, data, count)
    ranked = np.argsort(-cnn.predict_proba(images), axis=1, kind="stable")
    weights = _logit_weights(cnn, ranked[:, 0])
    if isinstance(task, Classes):
        weights -= _logit_weights(cnn, ranked[:, 1])
    tiles = []
    for at, (_, delta) in enumerate(_trace(cnn, images, weights, 0)):
        heat = shrunk(np.abs(delta).reshape(images[at].shape).max(axis=2), np.maximum)
        heat = (heat / (np.quantile(heat, 0.99) or 1)).clip(0, 1)
        tiles.append(Tile(images[at], [f"→ {task.classes[ranked[at, 0]]}"], heat))
    title = "Saliency: the values that most sway each decision"
    return grid(tiles, title, limits=display_limits(images))
