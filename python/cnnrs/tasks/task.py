"""What every task can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from cnnrs._arrays import Shape
from cnnrs.data.labels import Label
from cnnrs.evaluation import Result
from cnnrs.tasks.labels import class_array

Pieces = Iterable[tuple[np.ndarray, np.ndarray]]
"""The targets and the outputs of some samples at a time."""


@dataclass(frozen=True)
class Task(ABC):
    """Translates between users' labels and a network's targets and outputs. It never changes.

    Attributes:
        count: The number of classes or tags, or 0.
        labels: The label of each, once they are known.
        target_shape: The shape in which one sample's values were first given.
        scaling: The mean and deviation that take a regression's outputs to its targets' units.
        is_softmax: Whether the outputs already sum to 1.
    """

    count: int
    labels: list[Label]
    target_shape: Shape | None
    scaling: tuple[np.ndarray, np.ndarray]
    is_softmax: bool

    name: ClassVar[str]
    doing: ClassVar[str]
    """What such a network does, for messages."""
    figures: ClassVar[tuple[str, ...]] = ()
    """The attributes of its evaluation, besides the loss, that validation records."""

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

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Return what `predict` does."""

    @abstractmethod
    def evaluate(self, pieces: Pieces) -> Result:
        """Return the figures, with a loss that is yet to be filled in."""

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return what `predict_proba` does."""
        return outputs

    def class_counts(self, targets: np.ndarray) -> np.ndarray:
        """Return how much of each class there is, if each can be given a weight."""
        raise self.refusal("class_weight")

    def pad(self, targets: np.ndarray, borders: list[tuple[int, int]]) -> np.ndarray:
        """Return the targets of images that have been padded to a size that the network takes."""
        return np.pad(targets, borders, mode="edge")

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
