"""Ready networks.

The small ones are builders, to train from nothing. The published ones are models, with ImageNet's
weights if asked.
"""

from cnnrs.models.ready import (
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
