"""Ready networks. Each returns a builder, except `resnet18`, which returns a model."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from cnnrs._checks import count
from cnnrs.cnn import CNN
from cnnrs.data import Preparation
from cnnrs.layers import Layer, LayerBuilder, SizeLike
from cnnrs.optim import AdamW, OneCycle

__all__ = [
    "classic",
    "convnet",
    "fashion_recipe",
    "lenet5",
    "mnist_recipe",
    "resnet18",
    "small_resnet",
    "vgg",
]

_MAX_2 = Layer.buildSampLayer(2, mode="max")
_FINE_TUNING_RATE = 0.003


def _conv(maps: int, kernel: int, **options: Any) -> Layer:
    return Layer.buildConvLayer(maps, kernel, **{"activation": "relu", **options})


def _normed(maps: int, kernel: int = 3, **options: Any) -> Layer:
    return _conv(maps, kernel, padding=kernel // 2, batch_norm=True, **options)


def _dense(units: int, **options: Any) -> Layer:
    return Layer.buildDenseLayer(units, activation="relu", **options)


def _block(maps: int, stride: int = 1) -> Layer:
    """ResNet's basic block. One that halves the maps' sides projects its shortcut."""
    body = [_normed(maps, stride=stride), _normed(maps, activation="linear")]
    projection = [_normed(maps, 1, stride=stride, activation="linear")]
    return Layer.buildResidualLayer(body, shortcut=projection if stride > 1 else None)


def _classifier(size: SizeLike, channels: int, classes: int, body: list[Layer]) -> LayerBuilder:
    output = Layer.buildOutputLayer(classes, activation="softmax")
    return LayerBuilder([Layer.buildInputLayer(size, channels=channels), *body, output])


def classic(size: SizeLike = 28, channels: int = 1, classes: int = 10) -> LayerBuilder:
    """JavaCNN's and DeepLearnToolbox's network: 6 and 12 sigmoid maps with mean sampling."""
    builder = LayerBuilder([Layer.buildInputLayer(size, channels=channels)])
    for maps in (6, 12):
        builder.addLayer(Layer.buildConvLayer(maps, 5)).addLayer(Layer.buildSampLayer(2))
    return builder.addLayer(Layer.buildOutputLayer(classes))


def lenet5(size: SizeLike = 28, channels: int = 1, classes: int = 10) -> LayerBuilder:
    """LeNet-5 with ReLU, max-pooling and softmax."""
    body = [_conv(6, 5), _MAX_2, _conv(16, 5), _MAX_2, _dense(120), _dense(84)]
    return _classifier(size, channels, classes, body)


def convnet(size: SizeLike = 28, channels: int = 1, classes: int = 10) -> LayerBuilder:
    """Two 3 × 3 convolutions, of 32 and 64 maps, each with max-pooling."""
    return _classifier(size, channels, classes, [_conv(32, 3), _MAX_2, _conv(64, 3), _MAX_2])


def vgg(size: SizeLike = 32, channels: int = 3, classes: int = 10) -> LayerBuilder:
    """For 32, 64 and 128 maps: two padded 3 × 3 convolutions with batch norm, and max-pooling."""
    body = [layer for maps in (32, 64, 128) for layer in (_normed(maps), _normed(maps), _MAX_2)]
    return _classifier(size, channels, classes, body)


def mnist_recipe(size: SizeLike = 28, channels: int = 1, classes: int = 10) -> LayerBuilder:
    """The network that reaches 99% on MNIST in one epoch."""
    body = [_conv(8, 5), _MAX_2, _conv(16, 5), _MAX_2, _dense(128)]
    return _classifier(size, channels, classes, body)


def fashion_recipe(size: SizeLike = 28, channels: int = 1, classes: int = 10) -> LayerBuilder:
    """The network that reaches 92.5% on Fashion-MNIST in six epochs."""
    body = [_normed(16), _MAX_2, _normed(32), _MAX_2, _dense(128, batch_norm=True)]
    return _classifier(size, channels, classes, body)


def small_resnet(size: SizeLike = 32, channels: int = 3, classes: int = 10) -> LayerBuilder:
    """A residual block each for 16, 32 and 64 maps, and global sampling."""
    body = [_normed(16), _block(16), _block(32, 2), _block(64, 2), Layer.buildGlobalSampLayer()]
    return _classifier(size, channels, classes, body)


def resnet18(
    classes: int | Iterable[Any] = 1000,
    pretrained: bool | str | os.PathLike[str] = False,
    *,
    size: SizeLike = 224,
    channels: int = 3,
    batch_size: int = 32,
    **options: Any,
) -> CNN:
    """Return a ResNet-18, untrained or with the ImageNet weights of timm/resnet18.a1_in1k.

    A pretrained one takes values from 0 to 255, prepares image files as its makers did, and has
    an optimiser fit for fine-tuning. To train its output layer alone, set `frozen = range(12)`.

    Args:
        classes: Their number, or their labels. With 1000, ImageNet's output layer is kept.
        pretrained: True downloads the weights once from Hugging Face. A path names a local copy
            of their safetensors file, or its folder.
        channels: 3, or 1 for grey images, when pretrained.
        options: `optimizer`, `seed`, `threads` and `check_scale`, as in `CNN`.
    """
    if isinstance(classes, Iterable) and not isinstance(classes, str):
        options["classes"] = list(classes)
    outputs = len(options["classes"]) if "classes" in options else count("classes", classes)
    body = [_normed(64, 7, stride=2), Layer.buildSampLayer(3, mode="max", stride=2, padding=1)]
    for maps in (64, 128, 256, 512):
        body += [_block(maps, 1 if maps == 64 else 2), _block(maps)]
    layers = _classifier(size, channels, outputs, [*body, Layer.buildGlobalSampLayer()]).layers
    if pretrained is False:
        return CNN(layers, batch_size, **options)
    return _pretrained(layers, None if pretrained is True else pretrained, batch_size, options)


def _pretrained(
    layers: tuple[Layer, ...],
    source: str | os.PathLike[str] | None,
    batch_size: int,
    options: dict[str, Any],
) -> CNN:
    from cnnrs.interop import timm

    size, channels = (layers[0].to_dict()[key] for key in ("size", "channels"))
    if channels not in (1, 3):
        raise ValueError(f"the pretrained ResNet-18 takes 1 or 3 channels, not {channels}")
    mean, std = (part.reshape(channels, -1).mean(1) for part in (timm.MEAN, timm.STD))
    first = Layer.buildInputLayer(size, channels=channels, normalize=(mean, std))
    if options.get("optimizer") is None:
        options["optimizer"] = AdamW(OneCycle(_FINE_TUNING_RATE), betas=(0.8, 0.95))
    cnn = CNN([first, *layers[1:]], batch_size, **options)

    state = timm.resnet18_state(source)
    if channels == 1:
        state["1.weight"] = state["1.weight"].sum(1, keepdims=True)
    if (outputs := len(cnn.classes or ())) != timm.CLASSES:
        # Zeros, so that no random gradient reaches the body before the outputs mean something.
        state |= {"12.weight": np.zeros((outputs, 512)), "12.bias": np.zeros(outputs)}
    cnn.load_state_dict(state)
    cnn.preparation = Preparation(size[0], size[1], channels, 255, timm.INTERPOLATION, timm.CROP)
    return cnn
