"""The options of `CNN.train` that have settings of their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cnnrs._checks import choice, count, number, settle_fields, wrong_type
from cnnrs.tasks import Task
from cnnrs.tasks.labels import output_numbers
from cnnrs.training.history import History

Monitor = Literal["loss", "accuracy", "balanced_accuracy", "f1", "iou", "psnr"]
ClassWeight = Literal["balanced"] | Mapping[Any, float] | Sequence[float] | np.ndarray


@dataclass(frozen=True, kw_only=True)
class Augment:
    """Random changes to each training image, drawn anew in every epoch from the model's seed.

    Pixels from outside the image repeat its nearest edge. Image targets move with their inputs.

    Attributes:
        shift: The most whole pixels to move, up or down and left or right.
        flip_horizontal, flip_vertical: Mirror half of the images.
        quarter_turns: Turn by 0, 90, 180 or 270 degrees. Images must be square.
        rotation: The most degrees to turn either way.
        zoom: The largest share by which to enlarge or shrink.
        crop: The least share of the area that a random crop keeps before it is stretched back.
        brightness: The largest share by which to scale all values.
        contrast: The largest share by which to scale their distance from the image's mean.
        cutout: The side of a square to fill with the image's mean.
    """

    shift: int = 0
    flip_horizontal: bool = False
    flip_vertical: bool = False
    quarter_turns: bool = False
    rotation: float = 0.0
    zoom: float = 0.0
    crop: float = 0.0
    brightness: float = 0.0
    contrast: float = 0.0
    cutout: int = 0

    def __post_init__(self) -> None:
        settle_fields(self)


@dataclass(frozen=True)
class EarlyStopping:
    """Ends training when validation stops improving, and restores the best epoch's weights.

    Attributes:
        patience: How many epochs in a row may fail to improve.
        monitor: "loss", "accuracy" or "balanced_accuracy"; "f1" for tags, "iou" for masks, or
            "psnr" for images.
        min_delta: The least change that counts as an improvement.
    """

    patience: int = 3
    monitor: Monitor = "loss"
    min_delta: float = 0.0

    def __post_init__(self) -> None:
        count("patience", self.patience, least=1)
        choice("monitor", self.monitor, Monitor)
        settle_fields(self)
        if self.min_delta < 0:
            raise ValueError(f"min_delta cannot be negative, as {self.min_delta} is")

    def improved(self, history: History) -> bool:
        """Tell whether the latest epoch beats the best so far."""
        if history.best_epoch is None:
            return True
        values = getattr(history, f"validation_{self.monitor}")
        gain = values[-1] - values[history.best_epoch]
        return bool((-gain if self.monitor == "loss" else gain) > self.min_delta)

    def exhausted(self, history: History) -> bool:
        """Tell whether the patience has run out."""
        return history.best_epoch is not None and len(history) > history.best_epoch + self.patience


def class_weights(weight: ClassWeight | None, task: Task, targets: Any) -> list[float]:
    """Return one weight for each class, or none."""
    if weight is None:
        return []
    counts, classes = task.class_counts(targets), task.classes
    weights = np.ones(len(classes))
    if isinstance(weight, str):
        if weight != "balanced":
            raise ValueError(f'class_weight must be "balanced", a dict or a list, not {weight!r}')
        present = counts > 0
        weights[present] = counts.sum() / present.sum() / counts[present]
    elif hasattr(weight, "items"):
        # A pandas Series too: one made from value_counts is not in the order of the classes.
        by_label = dict(weight.items())
        named, _ = output_numbers(np.array(list(by_label), object), classes, len(classes))
        weights[named] = [number("class_weight", share) for share in by_label.values()]
    elif isinstance(weight, Iterable):
        weights = np.array([number("class_weight", share) for share in np.ravel(weight)])
    else:
        raise wrong_type("class_weight", '"balanced", a dict or a list', weight)
    if len(weights) != len(classes):
        raise ValueError(f"class_weight has {len(weights)} weights for {len(classes)} classes")
    if not weights[counts > 0].any():
        raise ValueError("class_weight is 0 for every class in the data")
    return task.for_outputs([float(share) for share in weights])
