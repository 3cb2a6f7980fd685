"""The published networks, with the weights that timm's authors trained on ImageNet."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from cnnrs._checks import count, file_path, flag
from cnnrs.cnn import CNN
from cnnrs.data import Preparation
from cnnrs.interop import timm
from cnnrs.interop.timm import Weights
from cnnrs.layers import Layer, LayerBuilder, OutputActivation, SizeLike
from cnnrs.models import convnext, mobilenet, resnet
from cnnrs.models.body import Body
from cnnrs.optim import AdamW, OneCycle

_OUTPUT_FOR_LOSS: dict[Any, OutputActivation] = {
    "binary_cross_entropy": "sigmoid",
    "squared_error": "linear",
    "absolute_error": "linear",
    "huber": "linear",
}


def checked_pretrained(pretrained: Any) -> bool | str:
    """Return the argument `pretrained` as True, False or a path."""
    if isinstance(pretrained, str | os.PathLike):
        return file_path("pretrained", pretrained)
    return pretrained is not None and flag("pretrained", pretrained)


def _colour_shares(channels: int) -> np.ndarray:
    """Return how much of red, green and blue each channel stands for, as (3, channels).

    The channels take the colours in turn, and a colour that is left over gets their mean.
    """
    takes = np.arange(channels) % 3 == np.arange(3)[:, None]
    takes |= ~takes.any(axis=1, keepdims=True)
    shares: np.ndarray = (takes / takes.sum(axis=1, keepdims=True)).astype(np.float32)
    return shares


@dataclass(frozen=True, repr=False)
class Network:
    """A published architecture, such as `models.resnet18`. Call it to get a model.

    Attributes:
        body: The function that describes its layers.
        weights: Where its ImageNet weights are published.
        rate: The peak learning rate at which it is fine-tuned by default.
    """

    body: Callable[[], Body]
    weights: Weights
    rate: float

    @property
    def name(self) -> str:
        """The architecture's name in `cnnrs.models`."""
        return self.body.__name__

    def __repr__(self) -> str:
        return f"cnnrs.models.{self.name}"

    def __call__(
        self,
        classes: int | Iterable[Any] = 1000,
        pretrained: bool | str | os.PathLike[str] = False,
        *,
        size: SizeLike = 224,
        channels: int = 3,
        batch_size: int = 32,
        **options: Any,
    ) -> CNN:
        """Return a model of this architecture, untrained or with ImageNet's weights.

        A pretrained model takes values from 0 to 255, and applies ImageNet's normalisation itself.
        It prepares image files as the weights' makers did, with a bicubic resize and a centre crop.
        Its default optimiser is `AdamW(OneCycle(rate), betas=(0.8, 0.95))`.

        The last maps at each scale are named "stride2" to "stride32", and the vector that the
        output layer reads is named "features". ConvNeXt starts at "stride4".

        Args:
            classes: The number of outputs, or their labels. With 1000 classes, ImageNet's output
                layer is kept, and `imagenet_classes()` gives their names.
            pretrained: True downloads the weights once, into Hugging Face's cache. A path names a
                local copy of their "model.safetensors", or its folder. False gives random weights.
            size: The height and width of the images. The weights were trained at 224, and the time
                grows with the area.
            channels: Any number of channels. They take the first layer's red, green and blue
                kernels in turn, and a single channel gets their sum.
            batch_size: The number of samples in a training step.
            **options: Further arguments of `CNN`. With `loss="binary_cross_entropy"` the model
                gives tags, and with "squared_error", "absolute_error" or "huber" it regresses.

        Returns:
            The model.

        Raises:
            OSError: If the weights cannot be downloaded or read.
            ValueError: If the file holds other weights, or the images are too small.

        Examples:
            >>> from cnnrs import models
            >>> cnn = models.mobilenetv3_small(["cat", "dog"], size=96)
            >>> cnn.input_shape, cnn.classes
            ((96, 96, 3), ['cat', 'dog'])
        """
        pretrained = checked_pretrained(pretrained)
        if isinstance(classes, Iterable) and not isinstance(classes, str):
            options["classes"] = list(classes)
        outputs = len(options["classes"]) if "classes" in options else count("classes", classes)
        activation = _OUTPUT_FOR_LOSS.get(options.get("loss"), "softmax")
        body = self.body()
        body.name_last("features")
        first = Layer.buildInputLayer(size, channels=channels)
        layers = LayerBuilder([first, *body.layers])
        layers.addLayer(Layer.buildOutputLayer(outputs, activation=activation))
        if pretrained is False:
            return CNN(layers, batch_size, **options)

        mean, std = (part if channels == 3 else part.mean() for part in (timm.MEAN, timm.STD))
        first = Layer.buildInputLayer(size, channels=channels, normalize=(mean, std))
        if options.get("optimizer") is None:
            options["optimizer"] = AdamW(OneCycle(self.rate), betas=(0.8, 0.95))
        cnn = CNN([first, *layers.layers[1:]], batch_size, **options)
        keeps_output = outputs == timm.CLASSES and activation == "softmax"
        source = None if pretrained is True else pretrained
        cnn.load_state_dict(self._state(cnn, body, source, keeps_output))
        cnn.preparation = self.preparation(*cnn.input_shape)
        if activation == "linear":
            # Loaded weights fix the targets' scale, which a new output layer has yet to learn.
            cnn = cnn.with_output(cnn.layers[-1], seed=options.get("seed"))
            cnn.loss, cnn.optimizer = options["loss"], options["optimizer"]
        return cnn

    def description(self, pretrained: bool | str | os.PathLike[str]) -> str:
        """Say which weights a pretrained model starts from.

        Args:
            pretrained: True for the published weights, or the path of a local copy.

        Returns:
            A phrase that names the architecture and the source of its weights.
        """
        own = f"{self.weights.repository} ({self.weights.megabytes} MB, downloaded once)"
        return f"{self.name}, with the weights of {own if pretrained is True else pretrained}"

    def preparation(self, height: int, width: int, channels: int) -> Preparation:
        """Return how the weights' makers prepared image files.

        Args:
            height: The height of the model's input.
            width: Its width.
            channels: Its channels.

        Returns:
            A bicubic resize and a centre crop, to values from 0 to 255.
        """
        return Preparation(height, width, channels, 255, timm.INTERPOLATION, self.weights.crop)

    def _state(
        self, cnn: CNN, body: Body, source: str | os.PathLike[str] | None, keeps_output: bool
    ) -> dict[str, np.ndarray]:
        last = str(len(body.layers) + 1)
        shapes = {key: array.shape for key, array in cnn.state_dict().items()}
        state = self.weights.state(source, body.timm_keys(shapes))
        if (channels := cnn.input_shape[2]) != 3:
            state["1.weight"] = np.einsum(
                "mkhw,kc->mchw", state["1.weight"], _colour_shares(channels)
            )
        if not keeps_output:
            # Zeros, so that no random gradient reaches the body before the outputs mean something.
            state |= {key: np.zeros(shapes[key]) for key in (f"{last}.weight", f"{last}.bias")}
        # timm has 1 × 1 convolutions where a vector goes through a dense layer.
        return {
            key: array.squeeze((2, 3)) if array.ndim == 4 and len(shapes[key]) == 2 else array
            for key, array in state.items()
        }


mobilenetv3_small = Network(
    mobilenet.mobilenetv3_small,
    Weights("mobilenetv3_small_100.lamb_in1k", "76b303ec28c466e9df37f4745dfb7aef20ab87ae", 10),
    rate=0.001,
)
"""MobileNetV3-small (Howard et al., 2019), as a `Network` that is fine-tuned at a rate of 0.001."""
mobilenetv3_large = Network(
    mobilenet.mobilenetv3_large,
    Weights("mobilenetv3_large_100.ra_in1k", "96f46a1c52932f27492dff66c72378eb99b443a7", 22),
    rate=0.001,
)
"""MobileNetV3-large (Howard et al., 2019), as a `Network` that is fine-tuned at a rate of 0.001."""
efficientnet_b0 = Network(
    mobilenet.efficientnet_b0,
    Weights("efficientnet_b0.ra_in1k", "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a", 21),
    rate=0.001,
)
"""EfficientNet-B0 (Tan and Le, 2019), as a `Network` that is fine-tuned at a rate of 0.001."""
convnext_atto = Network(
    convnext.convnext_atto,
    Weights("convnext_atto.d2_in1k", "435c0a8d02d5b872e90c8cde36887465982cb399", 15),
    rate=0.0003,
)
"""ConvNeXt-atto (Liu et al., 2022), as a `Network` that is fine-tuned at a rate of 0.0003."""
resnet18 = Network(
    resnet.resnet18,
    Weights("resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", 47, crop=0.95),
    rate=0.003,
)
"""ResNet-18 (He et al., 2015), as a `Network` that is fine-tuned at a rate of 0.003."""
resnet50 = Network(
    resnet.resnet50,
    Weights("resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", 102, crop=0.95),
    rate=0.001,
)
"""ResNet-50 (He et al., 2015), as a `Network` that is fine-tuned at a rate of 0.001."""
NETWORKS = {
    network.name: network
    for network in (
        mobilenetv3_small,
        mobilenetv3_large,
        efficientnet_b0,
        convnext_atto,
        resnet18,
        resnet50,
    )
}


def imagenet_classes() -> list[str]:
    """Return the names of ImageNet's classes.

    Returns:
        The 1000 names, in the order of a pretrained model's outputs.
    """
    return resources.files("cnnrs.models").joinpath("imagenet.txt").read_text("utf-8").splitlines()
