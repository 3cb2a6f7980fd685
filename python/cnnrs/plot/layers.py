"""One layer's kernels, and its feature maps."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cnnrs.cnn import CNN
from cnnrs.layers import LayerKey
from cnnrs.plot.drawing import Tile, grid
from cnnrs.plot.selection import as_seen

_MOST_MAPS = 64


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
    return grid(
        tiles, title, columns=8 if len(tiles) <= 16 else 16, limits=(-1, 1), palette="RdBu_r"
    )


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
    maps = cnn.forward(as_seen(cnn, image, 1), index)[0]
    if maps.ndim != 3:
        raise ValueError(f"layer {index} gives {maps.size} plain values, not maps")
    tiles = [Tile(maps[..., at, None]) for at in range(min(maps.shape[2], _MOST_MAPS))]
    title = f"{len(tiles)} of the {maps.shape[2]} maps of layer {index}, for one sample"
    return grid(tiles, title, columns=8 if len(tiles) <= 16 else 16, palette="viridis")
