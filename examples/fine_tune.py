"""Compares fine-tuning with training from scratch, on 300 images of Fashion-MNIST.

    python examples/fine_tune.py [FOLDER]

FOLDER holds Fashion-MNIST's four files. Without it they are downloaded once, like the weights.
"""

import sys

import numpy as np
from PIL import Image

from cnnrs import CNN, Dataset, datasets, models

SIDE, BATCH, EPOCHS = 64, 16, 10


def enlarged(data: Dataset) -> Dataset:
    """Enlarge the images, since 28 pixels are too few for ResNet-18 to halve five times."""
    images = [Image.fromarray(image.squeeze()).resize((SIDE, SIDE)) for image in data.images]
    return Dataset(np.stack(images), data.labels)


def resnet(pretrained: bool) -> CNN:
    return models.resnet18(10, pretrained, size=SIDE, channels=1, batch_size=BATCH, seed=0)


train, test = datasets.fashion_mnist(*sys.argv[1:])
train, test = enlarged(train[:300]), enlarged(test[:2000])

frozen = resnet(pretrained=True)
frozen.frozen = range(len(frozen.layers) - 1)
contenders = {
    "ResNet-18 from scratch": resnet(pretrained=False),
    "convnet from scratch": CNN(models.convnet(SIDE), BATCH, seed=0),
    "pretrained, output layer alone": frozen,
    "pretrained, every layer": resnet(pretrained=True),
}
for name, cnn in contenders.items():
    cnn.train(train, EPOCHS)
    print(f"{name}: {cnn.test(test):.1%}")
