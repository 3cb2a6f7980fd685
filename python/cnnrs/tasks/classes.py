"""One class for each sample."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from cnnrs._arrays import Shape
from cnnrs.evaluation import Evaluation
from cnnrs.tasks.labels import output_numbers
from cnnrs.tasks.task import Chunks, Task


class Classes(Task):
    """Its targets are (N,) class numbers. A single output is the probability of class 1."""

    name, doing, metrics = "classes", "classifies", ("accuracy", "balanced_accuracy")

    def encode(self, labels: Any, samples: int, output: Shape) -> tuple[np.ndarray, Self]:
        if samples == 1 and np.shape(labels) == (self.count,):
            labels = [labels]
        numbers, classes = output_numbers(labels, self.labels, self.count)
        return numbers, self if self.labels else replace(self, labels=classes)

    @staticmethod
    def predicted_classes(outputs: np.ndarray) -> np.ndarray:
        """Return the number of each sample's predicted class."""
        is_binary = outputs.shape[1] == 1
        numbers: np.ndarray = (
            (outputs[:, 0] > 0.5).astype(np.intp) if is_binary else outputs.argmax(1)
        )
        return numbers

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        labels: np.ndarray = self.class_array[self.predicted_classes(outputs)]
        return labels

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        if outputs.shape[1] == 1:
            return np.hstack([1 - outputs, outputs])
        return outputs if self.is_softmax else outputs / outputs.sum(axis=1, keepdims=True)

    def evaluate(self, chunks: Chunks) -> Evaluation:
        rows = [
            (
                targets.astype(np.intp),
                self.predicted_classes(outputs),
                self.probabilities(outputs).max(axis=1),
            )
            for targets, outputs in chunks
        ]
        actual, predicted, confidence = map(np.concatenate, zip(*rows, strict=True))
        return Evaluation(math.nan, list(self.classes), actual, predicted, confidence)

    def class_counts(self, targets: np.ndarray) -> np.ndarray:
        return np.bincount(targets, minlength=self.count)

    def for_function(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return targets.astype(np.int64)
