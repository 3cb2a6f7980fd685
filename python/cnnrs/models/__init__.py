"""Ready-made networks.

The small networks, such as `lenet5`, return a `LayerBuilder` to train from scratch. The published
ones, such as `resnet18`, are each a `Network`: calling one returns a `CNN`, with ImageNet's weights
if you ask for them. `unet` returns a `CNN` that segments.

Examples:
    >>> from cnnrs import CNN, models
    >>> CNN(models.lenet5(size=32, channels=3, classes=5)).input_shape
    (32, 32, 3)
"""

from cnnrs.models.ready import (
    Network,
    convnext_atto,
    efficientnet_b0,
    imagenet_classes,
    mobilenetv3_large,
    mobilenetv3_small,
    resnet18,
    resnet50,
)
from cnnrs.models.small import (
    classic,
    convnet,
    fashion_recipe,
    lenet5,
    mnist_recipe,
    small_resnet,
    vgg,
)
from cnnrs.models.unet import unet

__all__ = [
    "Network",
    "classic",
    "convnet",
    "convnext_atto",
    "efficientnet_b0",
    "fashion_recipe",
    "imagenet_classes",
    "lenet5",
    "mnist_recipe",
    "mobilenetv3_large",
    "mobilenetv3_small",
    "resnet18",
    "resnet50",
    "small_resnet",
    "unet",
    "vgg",
]


def __dir__() -> list[str]:
    return __all__
