"""Grad-CAM: where a network finds the evidence for a class."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cnnrs.cnn import CNN
from cnnrs.layers import Layer, LayerKey
from cnnrs.plot.drawing import Tile, grid, shrunk
from cnnrs.plot.pictures import _as_seen, _limits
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


def _giving_logits(cnn: CNN, weights: np.ndarray) -> CNN:
    """Return a copy without the last activation, whose loss is its outputs times `weights`."""
    last = Layer(cnn.layers[-1].to_dict() | {"activation": "linear"})
    twin = CNN(
        [*cnn.layers[:-1], last],
        loss=lambda logits, _: (0.0, np.broadcast_to(weights, logits.shape)),
        threads=cnn.threads,
        check_scale=False,
    )
    twin.load_state_dict(cnn.state_dict())
    return twin


def evidence(cnn: CNN, images: np.ndarray, outputs: np.ndarray, layer: int) -> list[np.ndarray]:
    """Return, for each image, what each place in a layer's maps adds to the logit of a class."""
    weights = np.zeros(cnn._learner.snapshot.structure.sides(-1)[2], np.float32)
    twin, found = _giving_logits(cnn, weights), []
    for image, output in zip(images, outputs, strict=True):
        if len(weights) == 1:
            weights[:] = 1 if output else -1
        else:
            # What raises all the logits of a softmax alike is evidence for none.
            weights[:] = -1 / len(weights) if cnn._learner.snapshot.task.is_softmax else 0
            weights[output] += 1
        # One at a time, since a trace holds every layer's values.
        maps, slopes = twin.trace(image[None], weights[None], training=False)[layer]
        # Before a global mean the slopes are the same everywhere. Before a dense layer they are
        # not, and their average would mislead.
        found.append((maps[0] * slopes[0]).sum(axis=2))
    return found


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
    structure, task = cnn._learner.snapshot.structure, cnn._learner.snapshot.task
    if task.name not in ("classes", "tags"):
        raise task.refusal("Grad-CAM")
    index = last_maps(cnn) if layer is None else structure.index(layer)
    if index is None or math.prod(structure.sides(index)[:2]) == 1:
        raise ValueError("Grad-CAM needs a layer that gives maps. Use saliency")
    images = _as_seen(cnn, data, count)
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
        caption = f"{task.classes[outputs[at]]} {shares[at, outputs[at]]:.0%}"
        tiles += [Tile(images[at]), Tile(images[at], [caption], heat)]
    return grid(tiles, "Grad-CAM: where the evidence for each answer lies", limits=_limits(images))
