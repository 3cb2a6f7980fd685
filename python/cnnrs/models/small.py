"""Small networks to train from nothing. Each function returns a builder."""

from __future__ import annotations

from typing import Any

from cnnrs.layers import Layer, LayerBuilder, SizeLike
from cnnrs.models.body import normed
from cnnrs.models.resnet import basic_block

_MAX_2 = Layer.buildSampLayer(2, mode="max")


def _conv(maps: int, kernel: int, **options: Any) -> Layer:
    return Layer.buildConvLayer(maps, kernel, **{"activation": "relu", **options})


def _dense(units: int, **options: Any) -> Layer:
    return Layer.buildDenseLayer(units, activation="relu", **options)


def _classifier(size: SizeLike, channels: int, classes: int, body: list[Layer]) -> LayerBuilder:
    output = Layer.buildOutputLayer(classes, activation="softmax")
    return LayerBuilder([Layer.buildInputLayer(size, channels=channels), *body, output])


def classic(size: SizeLike = 28, channels: int = 1, classes: int = 10) -> LayerBuilder:
    """Return JavaCNN's and DeepLearnToolbox's network.

    It has 5 × 5 convolutions of 6 and 12 sigmoid maps, each with mean pooling, and sigmoid outputs.

    Args:
        size: The height and width of the images.
        channels: The channels of the images.
        classes: The number of classes.

    Returns:
        The layers, to pass to `CNN`.
    """
    builder = LayerBuilder([Layer.buildInputLayer(size, channels=channels)])
    for maps in (6, 12):
        builder.addLayer(Layer.buildConvLayer(maps, 5)).addLayer(Layer.buildSampLayer(2))
    return builder.addLayer(Layer.buildOutputLayer(classes))


def lenet5(size: SizeLike = 28, channels: int = 1, classes: int = 10) -> LayerBuilder:
    """Return LeNet-5, with ReLU, max-pooling and a softmax output.

    Args:
        size: The height and width of the images.
        channels: The channels of the images.
        classes: The number of classes.

    Returns:
        The layers, to pass to `CNN`.
    """
    body = [_conv(6, 5), _MAX_2, _conv(16, 5), _MAX_2, _dense(120), _dense(84)]
    return _classifier(size, channels, classes, body)


def convnet(size: SizeLike = 28, channels: int = 1, classes: int = 10) -> LayerBuilder:
    """Return a network of two 3 × 3 convolutions, of 32 and 64 maps, each with max-pooling.

    Args:
        size: The height and width of the images.
        channels: The channels of the images.
        classes: The number of classes.

    Returns:
        The layers, to pass to `CNN`.
    """
    return _classifier(size, channels, classes, [_conv(32, 3), _MAX_2, _conv(64, 3), _MAX_2])


def vgg(size: SizeLike = 32, channels: int = 3, classes: int = 10) -> LayerBuilder:
    """Return a small VGG network, with stages of 32, 64 and 128 maps.

    Each stage has two padded 3 × 3 convolutions with batch norm, and then max-pooling.

    Args:
        size: The height and width of the images.
        channels: The channels of the images.
        classes: The number of classes.

    Returns:
        The layers, to pass to `CNN`.
    """
    body = [layer for maps in (32, 64, 128) for layer in (normed(maps), normed(maps), _MAX_2)]
    return _classifier(size, channels, classes, body)


def mnist_recipe(size: SizeLike = 28, channels: int = 1, classes: int = 10) -> LayerBuilder:
    """Return the small network that reaches 99% on MNIST in one epoch.

    It has 5 × 5 convolutions of 8 and 16 maps, each with max-pooling, and 128 hidden units.

    Args:
        size: The height and width of the images.
        channels: The channels of the images.
        classes: The number of classes.

    Returns:
        The layers, to pass to `CNN`.
    """
    body = [_conv(8, 5), _MAX_2, _conv(16, 5), _MAX_2, _dense(128)]
    return _classifier(size, channels, classes, body)


def fashion_recipe(size: SizeLike = 28, channels: int = 1, classes: int = 10) -> LayerBuilder:
    """Return the small network that reaches 92.5% on Fashion-MNIST in six epochs.

    It has 3 × 3 convolutions of 16 and 32 maps, each with max-pooling, and 128 hidden units. All
    three have batch norm.

    Args:
        size: The height and width of the images.
        channels: The channels of the images.
        classes: The number of classes.

    Returns:
        The layers, to pass to `CNN`.
    """
    body = [normed(16), _MAX_2, normed(32), _MAX_2, _dense(128, batch_norm=True)]
    return _classifier(size, channels, classes, body)


def small_resnet(size: SizeLike = 32, channels: int = 3, classes: int = 10) -> LayerBuilder:
    """Return a small ResNet, with blocks of 16, 32 and 64 maps and global average pooling.

    Args:
        size: The height and width of the images.
        channels: The channels of the images.
        classes: The number of classes.

    Returns:
        The layers, to pass to `CNN`.
    """
    blocks = [basic_block(16), basic_block(32, 2), basic_block(64, 2)]
    body = [normed(16), *blocks, Layer.buildGlobalSampLayer()]
    return _classifier(size, channels, classes, body)
