"""U-Nets (Ronneberger et al., 2015), which predict each pixel of an image of any size."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

from cnnrs._checks import count, flag
from cnnrs.cnn import CNN
from cnnrs.layers import Layer, LayerBuilder, LayerKey, Normalize, SizeLike, checked_size
from cnnrs.models.body import normed
from cnnrs.models.ready import NETWORKS, Network, checked_pretrained
from cnnrs.optim import AdamW, OneCycle, Optimizer

MAPS = (16, 32, 64, 128)
RATE, ENCODER_RATE = 0.003, 0.002
# A pretrained network's last stage is most of its weights, and too coarse to help.
_ENCODER_STRIDES = (2, 4, 8, 16)


def optimizer(rate: float) -> Optimizer:
    """Return the optimiser that suits a U-Net, with this peak rate."""
    return AdamW(OneCycle(rate), betas=(0.9, 0.99), weight_decay=0.01)


def unet(
    channels: int,
    classes: int | Iterable[Any],
    *,
    encoder: Network | str | None = None,
    pretrained: bool | str | os.PathLike[str] = True,
    borders: bool = False,
    size: SizeLike = 64,
    maps: Sequence[int] = MAPS,
    normalize: Normalize = "per_image",
    batch_size: int = 8,
    **options: Any,
) -> CNN:
    """Return a U-Net that segments images of any size (Ronneberger et al., 2015).

    Args:
        channels: The channels of the images.
        classes: The number of classes, at least 2, or their labels with the background first.
        encoder: A published network or its name, such as `models.resnet18`. Its layers down to a
            sixteenth of the size become the encoder. By default the encoder is small and untrained.
        pretrained: Whether `encoder` has ImageNet's weights, or the path of a local copy of them.
        borders: Whether the model also learns the borders of numbered objects, so that
            `CNN.predict_objects` can separate those that touch.
        size: The size of the training patches. It is rounded up until every level can halve it.
        maps: The channels at each level, starting with the finest.
        normalize: As in `Layer.buildInputLayer`. A pretrained encoder cannot have "standard".
        batch_size: The number of patches in a training step.
        **options: Further arguments of `CNN`. By default the loss is "cross_entropy+dice", and the
            optimiser is AdamW on one cycle, with a peak of 0.003, or 0.002 if pretrained.

    Returns:
        The model.

    Raises:
        ValueError: If there are fewer than two classes, `maps` is empty, or the encoder is unknown.
        OSError: If the encoder's weights cannot be downloaded or read.

    Examples:
        >>> import numpy as np
        >>> from cnnrs import Dataset, models
        >>> images = np.random.default_rng(0).random((8, 32, 32))
        >>> cnn = models.unet(1, ["background", "spot"], size=16, maps=(8, 16), seed=0)
        >>> history = cnn.train(Dataset(images, masks=images > 0.8), 2)
        >>> cnn.predict(np.random.default_rng(1).random((45, 70))).shape
        (1, 45, 70)
    """
    pretrained = checked_pretrained(pretrained)
    labels = (
        list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else None
    )
    number = count("classes", classes if labels is None else len(labels), 2)
    maps, body = [count("maps", width, 1) for width in maps], None
    if not maps:
        raise ValueError("maps needs the channels of at least one level")
    if encoder is None:
        builder, skips = _encoder(size, channels, normalize, maps)
    elif pretrained is not False and isinstance(normalize, str) and normalize == "standard":
        raise ValueError('with a pretrained encoder, normalize is "per_image" or (mean, std)')
    else:
        maps = (maps + 3 * maps[-1:])[: len(_ENCODER_STRIDES)]
        first = _input(size, channels, normalize, _ENCODER_STRIDES[-1])
        body = _network(encoder)(2, pretrained, size=first.to_dict()["size"], channels=channels)
        builder, skips = _published_encoder(first, body, maps[0])
    # Adding the skips learns as well as joining them, with a quarter less work.
    merge = Layer.buildAddLayer() if body is None else Layer.buildConcatLayer()
    _add_decoder(builder, skips, maps, merge)
    builder.addLayer(Layer.buildPixelOutputLayer(2 * number - 1 if borders else number))
    rate = RATE if body is None or pretrained is False else ENCODER_RATE
    defaults: dict[str, Any] = {"loss": "cross_entropy+dice", "optimizer": optimizer(rate)}
    cnn = CNN(builder, batch_size, **defaults | options)
    if body is not None and pretrained is not False:
        last = skips[-1] or 0
        weights = {k: v for k, v in body.state_dict().items() if 0 < int(k.split(".")[0]) <= last}
        cnn.load_state_dict(cnn.state_dict() | weights)
    if flag("borders", borders):
        cnn._learner.snapshot = cnn._learner.snapshot.with_borders()
    if labels is not None:
        cnn._learner.snapshot = cnn._learner.snapshot.with_classes(labels)
    return cnn


def restoring_unet(
    channels: int, outputs: int, size: SizeLike, maps: Sequence[int], **options: Any
) -> CNN:
    """Return a model from images to images. With as many outputs, it learns their difference."""
    builder, skips = _encoder(size, channels, "standard", maps)
    _add_decoder(builder, skips, maps, Layer.buildAddLayer())
    builder.addLayer(Layer.buildConvLayer(outputs, 1, activation="linear"))
    if outputs == channels:
        builder.addLayer(Layer.buildScaleLayer(0.1)).addLayer(Layer.buildAddLayer(), inputs=[0, -1])
    return CNN(builder, loss="huber", **options)


def _network(encoder: Network | str) -> Network:
    if isinstance(encoder, Network):
        return encoder
    if not isinstance(encoder, str) or encoder not in NETWORKS:
        raise ValueError(f"encoder must be one of {', '.join(NETWORKS)}, not {encoder!r}")
    return NETWORKS[encoder]


def _input(size: SizeLike, channels: int, normalize: Normalize, step: int) -> Layer:
    sides = [step * math.ceil(side / step) for side in checked_size("size", size, 1)]
    return Layer.buildInputLayer(sides, channels=channels, normalize=normalize)


def _encoder(
    size: SizeLike, channels: int, normalize: Normalize, maps: Sequence[int]
) -> tuple[LayerBuilder, list[int | None]]:
    """Return the layers, and the last at each level."""
    builder = LayerBuilder(_input(size, channels, normalize, 2 ** (len(maps) - 1)))
    skips: list[int | None] = []
    for level, width in enumerate(maps):
        if level:
            builder.addLayer(Layer.buildSampLayer(2, mode="max")).addLayer(normed(width))
        skips.append(len(builder))
        builder.addLayer(normed(width))
    return builder, skips


def _published_encoder(
    first: Layer, body: CNN, finest: int
) -> tuple[LayerBuilder, list[int | None]]:
    """The same from a ready network, with a convolution of its own at the full size."""
    named = {layer.to_dict().get("name"): index for index, layer in enumerate(body.layers)}
    skips = [named.get(f"stride{stride}") for stride in _ENCODER_STRIDES]
    builder = LayerBuilder([first, *body.layers[1 : named[f"stride{_ENCODER_STRIDES[-1]}"] + 1]])
    return builder.addLayer(normed(finest), inputs=0), [len(builder) - 1, *skips]


def _add_decoder(
    builder: LayerBuilder, skips: list[int | None], maps: Sequence[int], merge: Layer
) -> None:
    coarser: LayerKey | None = skips[-1]
    for skip, width in reversed([*zip(skips[:-1], maps, strict=False)]):
        larger = Layer.buildTransposedConvLayer(width, 2, stride=2, activation="linear")
        builder.addLayer(larger, inputs=coarser)
        if skip is not None:
            builder.addLayer(merge, inputs=[skip, -1])
        builder.addLayer(normed(width))
        coarser = None
