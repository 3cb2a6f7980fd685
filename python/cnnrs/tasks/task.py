"""What every task can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from cnnrs._arrays import Shape
from cnnrs.data.labels import Label
from cnnrs.evaluation import Result
from cnnrs.tasks.labels import class_array

if TYPE_CHECKING:
    from cnnrs.data.pairs import Pairs

Chunks = Iterable[tuple[np.ndarray, np.ndarray]]
"""The targets and the outputs of some samples at a time."""


@dataclass(frozen=True, eq=False, repr=False)
class Task(ABC):
    """Translates between users' labels and a network's targets and outputs. It never changes.

    Attributes:
        count: The number of classes or tags, or 0.
        labels: The label of each, once they are known.
        target_shape: The shape in which one sample's values were first given.
        scaling: The mean and deviation that take a regression's outputs to its targets' units.
        is_softmax: Whether the outputs already sum to 1.
        coding: How its first training masks or target images were saved.
    """

    count: int
    labels: list[Label]
    target_shape: Shape | None
    scaling: tuple[np.ndarray, np.ndarray]
    is_softmax: bool
    coding: dict[str, Any] | None = None

    name: ClassVar[str]
    doing: ClassVar[str]
    """What such a network does, for messages."""
    metrics: ClassVar[tuple[str, ...]] = ()
    """The attributes of its evaluation, besides the loss, that validation records."""
    outside: ClassVar[float | None] = None
    """The target of a pixel outside an image. None repeats the edge."""

    @cached_property
    def classes(self) -> list[Label]:
        """The labels by output, which are the outputs' numbers until others are known."""
        return list(self.labels or range(self.count))

    @cached_property
    def class_array(self) -> np.ndarray:
        """The same as an array."""
        return class_array(self.classes)

    @abstractmethod
    def encode(self, labels: Any, samples: int, output: Shape) -> tuple[np.ndarray, Self]:
        """Return the targets for outputs of that shape, and the task with what it has learned."""

    def encode_pairs(self, pairs: Pairs, channels: int) -> tuple[list[np.ndarray], Self]:
        """The same for images of any sizes: (height, width, channels) for each."""
        noun = "target images" if pairs.masks is None else "masks"
        raise ValueError(
            f"the data has {noun}, but this network {self.doing}. auto.choose(data) makes one "
            "that suits them"
        )

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Return what `predict` does."""

    @abstractmethod
    def evaluate(self, chunks: Chunks) -> Result:
        """Return the metrics, with a loss that is yet to be filled in."""

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return what `predict_proba` does."""
        return outputs

    def class_counts(self, targets: Any) -> np.ndarray:
        """Return how much of each class there is, if each can be given a weight."""
        raise self.refusal("class_weight")

    def for_outputs(self, weights: list[float]) -> list[float]:
        """Return the weight of each output, from that of each class."""
        return weights

    def for_function(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return targets that are in the network's units as a user's loss function takes them."""
        return targets.reshape(outputs.shape)

    def in_network_units(self, targets: np.ndarray) -> np.ndarray:
        """Return the targets as the engine's losses see them."""
        return targets

    def refusal(self, what: str, instead: str = "") -> ValueError:
        """Return the error for something that only a classifier can do."""
        advice = f", so use {instead}" if instead else ""
        return ValueError(f"{what} is for classifiers; this network {self.doing}{advice}")


class PixelTask(Task):
    """A task with a prediction for each pixel, whose metrics add up over the parts of an image."""

    @abstractmethod
    def partial_sums(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return, for each image or tile, the sums that the metrics are made from."""

    @abstractmethod
    def result(self, partials: np.ndarray, owners: np.ndarray, dtype: np.dtype) -> Result:
        """Return the metrics, given the image that owns each row of sums, and the targets' type."""

    def evaluate(self, chunks: Chunks) -> Result:
        summed = [
            (self.partial_sums(targets, outputs), targets.dtype) for targets, outputs in chunks
        ]
        partials = np.concatenate([sums for sums, _ in summed])
        return self.result(partials, np.arange(len(partials)), summed[0][1])

    @staticmethod
    def by_image(partials: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Add up the partial sums of each image."""
        sums = np.zeros((owners.max() + 1, *partials.shape[1:]), partials.dtype)
        np.add.at(sums, owners, partials)
        return sums
