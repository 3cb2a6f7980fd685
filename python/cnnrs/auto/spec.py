"""The task that the labels set, and the choices that the user has already made."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnrs._checks import count, number
from cnnrs.data import Dataset
from cnnrs.data.labels import Label, canonical_label
from cnnrs.layers import Layer


@dataclass(frozen=True)
class Spec:
    """`auto.choose` documents the arguments that these come from.

    Attributes:
        counts: The samples of each class or tag. Other tasks have none.
        task: "classes", "tags", "values", "masks" or "images".
        outputs: The number of classes, tags or values.
    """

    counts: dict[Label, int]
    task: str
    outputs: int
    validation: Dataset | float | None
    epochs: int | None
    batch_size: int | None
    rate: float | None
    seed: int
    threads: int | None

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size"):
            if (value := getattr(self, name)) is not None:
                count(name, value, 1)
        if self.rate is not None and number("rate", self.rate) <= 0:
            raise ValueError(f"rate must be above 0, not {self.rate}")

    @classmethod
    def of(cls, data: Dataset, regress: bool | None, **choices: Any) -> Spec:
        """Find the task from the labels."""
        if data.pairs is not None:
            return cls({}, "images" if data.pairs.masks is None else "masks", 0, **choices)
        counts = label_counts(data, regress)
        task = "values" if not counts else "tags" if data._tags else "classes"
        return cls(counts, task, len(counts) or np.asarray(data.labels)[0].size, **choices)

    @property
    def model_options(self) -> dict[str, Any]:
        """The arguments of `CNN` that follow from them."""
        return {
            "classes": list(self.counts) or None,
            "loss": "binary_cross_entropy" if self.task == "tags" else None,
            "seed": self.seed,
            "threads": self.threads,
        }

    @property
    def output_layer(self) -> Layer:
        """The last layer for the task."""
        activation: Any = {"classes": "softmax", "tags": "sigmoid", "values": "linear"}[self.task]
        return Layer.buildOutputLayer(self.outputs, activation=activation)

    @property
    def is_imbalanced(self) -> bool:
        """Whether one class is twice the size of another."""
        sizes = self.counts.values()
        return self.task == "classes" and max(sizes) >= 2 * min(sizes)


def label_counts(data: Dataset, regress: bool | None) -> dict[Label, int]:
    """Count the samples of each class or tag. Targets to regress on have none."""
    labels = data.labels
    if labels is None:
        raise ValueError("the data has no labels to learn from")
    if labels.ndim > 2:
        raise ValueError("the labels are images. Give them to Dataset as masks= or targets=")
    if regress:
        if labels.dtype.kind not in "biuf":
            raise ValueError("the labels are names, and only numbers can be regressed on")
        return {}
    if (tags := data._tag_counts()) is not None:
        if len(tags) < 2:
            raise ValueError(
                "at least two tags are needed. For one, give two classes: with and without"
            )
        return tags
    counts = data._class_counts() or {}
    if not counts and regress is False and labels.size == len(labels):
        values, sizes = np.unique(labels, return_counts=True)
        counts = dict(zip(map(canonical_label, values), sizes.tolist(), strict=True))
    if len(counts) == 1:
        [only] = counts
        raise ValueError(f"every sample has the label {only!r}, and two classes are needed")
    return counts
