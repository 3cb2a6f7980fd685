"""The networks that are timed, and the data that they are timed on."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnnrs import CNN, Layer, LayerBuilder, models, optim

ADAM_RATE = 0.001
SGD_RATE = 1.0
RECIPE_OPTIONS: dict[str, Any] = {"betas": (0.8, 0.95), "weight_decay": 0.05}
RECIPE_SMOOTHING = 0.1
RECIPE_WARM_UP = 0.15
POOL_VALUES = 2**24  # keeps a peer's float32 copy of the training images to 64 MB

Labelled = tuple[NDArray[np.uint8], NDArray[np.int64]]


@dataclass(frozen=True)
class Case:
    """A network and its batch sizes. Softmax trains by Adam, sigmoid outputs by plain SGD."""

    name: str
    layers: tuple[Layer, ...]
    batch: int
    prediction_batch: int = 128

    @property
    def descriptions(self) -> list[dict[str, Any]]:
        """The layers as plain values, from which the peers' networks are built."""
        return [layer.to_dict() for layer in self.layers]

    @property
    def shape(self) -> tuple[int, ...]:
        """Height, width and channels of an image."""
        first = self.descriptions[0]
        return (*first["size"], first["channels"])

    @property
    def segments(self) -> bool:
        """Whether each pixel has a label."""
        return self.descriptions[-1]["kind"] == "pixel_output"

    @property
    def classes(self) -> int:
        """The number of classes."""
        return self.descriptions[-1]["classes" if self.segments else "outputs"]

    @property
    def softmax(self) -> bool:
        """Whether the loss is cross-entropy."""
        return self.descriptions[-1].get("activation") != "sigmoid"

    def build(self) -> CNN:
        """A fresh cnnrs model."""
        optimizer = optim.Adam(ADAM_RATE) if self.softmax else optim.SGD(SGD_RATE)
        return CNN(LayerBuilder(self.layers), self.batch, optimizer=optimizer, seed=0)

    def random_data(self, count: int | None = None) -> Labelled:
        """Random bytes with random labels; by default, enough to outgrow the nearer caches."""
        count = count or max(POOL_VALUES // prod(self.shape), 2 * self.batch)
        rng = np.random.default_rng(0)
        images = rng.integers(256, size=(count, *self.shape), dtype=np.uint8)
        labels = rng.integers(self.classes, size=images.shape[:3] if self.segments else count)
        return images, labels

    def channels_first_input(self, batch: int) -> NDArray[np.float32]:
        """A batch as the exported graph takes it."""
        images = self.random_data(batch)[0]
        return np.ascontiguousarray(standardised(images, images).transpose(0, 3, 1, 2))

    def images_per_unit(self, task: str) -> int:
        """The images in one training step or one prediction call."""
        return {"train": self.batch, "batch": self.prediction_batch, "single": 1}[task]


@dataclass(frozen=True, kw_only=True)
class Published(Case):
    """A module that `architectures.create` makes from `source`, and its conversion's file."""

    source: str
    file: Path

    @cached_property
    def classes(self) -> int:
        """The number of classes. Its last layer need not be one that states it."""
        return len(CNN.loadModel(self.file).classes)

    def build(self) -> CNN:
        """The model that `CNN.from_torch` gave."""
        cnn = CNN.loadModel(self.file)
        cnn.batch_size, cnn.optimizer = self.batch, optim.Adam(ADAM_RATE)
        return cnn


@dataclass(frozen=True)
class Recipe:
    """A way to reach a test accuracy on a public data set."""

    case: Case
    dataset: str
    epochs: int
    peak_rate: float
    goal: float


RECIPES = {
    "mnist": Recipe(Case("MNIST", models.mnist_recipe().layers, 128), "mnist", 1, 0.01, 0.99),
    "fashion": Recipe(
        Case("Fashion-MNIST", models.fashion_recipe().layers, 128), "fashion_mnist", 6, 0.006, 0.925
    ),
}


def standardised(images: NDArray[np.uint8], like: NDArray[np.uint8]) -> NDArray[np.float32]:
    """What the peers are given, made outside their timings; cnnrs does this inside its own."""
    sample = like[:1000]
    values = images.astype(np.float32)
    values -= sample.mean()
    values /= sample.std()
    return values
