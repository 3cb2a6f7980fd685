"""Any number of tags for each sample."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from cnnrs._arrays import Shape
from cnnrs.evaluation import TagEvaluation
from cnnrs.tasks.labels import output_numbers
from cnnrs.tasks.task import Chunks, Task


def _tags_of(sample: Any) -> list[Any]:
    is_many = isinstance(sample, Iterable) and not isinstance(sample, str | bytes)
    return list(sample) if is_many else [sample]


class Tags(Task):
    """Its labels are (N, tags) of 0 and 1, or each sample's tags. Its targets are the former."""

    name, doing, metrics = "tags", "gives tags", ("accuracy", "f1")

    def encode(self, labels: Any, samples: int, output: Shape) -> tuple[np.ndarray, Self]:
        if (table := self._as_table(labels, samples)) is not None:
            return table.reshape(-1, 1, 1, self.count), replace(self, labels=self.classes)
        lists = [_tags_of(sample) for sample in labels]
        tags = np.array([tag for sample in lists for tag in sample], object)
        numbers, names = output_numbers(tags, self.labels, self.count)
        targets = np.zeros((len(lists), 1, 1, self.count), np.uint8)
        targets[np.repeat(np.arange(len(lists)), list(map(len, lists))), 0, 0, numbers] = 1
        return targets, replace(self, labels=names)

    def _as_table(self, labels: Any, samples: int) -> np.ndarray | None:
        try:
            table = np.asarray(labels)
        except ValueError:
            return None
        shapes = [(samples, self.count), *([(self.count,)] if samples == 1 else [])]
        if table.dtype.kind not in "biuf" or table.shape not in shapes:
            return None
        if not ((table >= 0) & (table <= 1)).all():
            raise ValueError("a table of tags must hold 1 where a sample has the tag, and else 0")
        return table.astype(np.float32 if table.dtype.kind == "f" else np.uint8)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        lists = (self.class_array[present].tolist() for present in outputs > 0.5)
        return np.fromiter(lists, object, len(outputs))

    def evaluate(self, chunks: Chunks) -> TagEvaluation:
        rows = [(targets[:, 0, 0] > 0.5, outputs) for targets, outputs in chunks]
        actual, probabilities = map(np.concatenate, zip(*rows, strict=True))
        return TagEvaluation(math.nan, list(self.classes), actual, probabilities)
