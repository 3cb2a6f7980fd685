"""The options of `CNN.train` that have settings of their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cnnrs._checks import check_fields, choice, count, number, wrong_type
from cnnrs.tasks import Task
from cnnrs.tasks.labels import output_numbers
from cnnrs.training.history import History

Monitor = Literal["loss", "accuracy", "balanced_accuracy", "f1", "iou", "psnr"]
ClassWeight = Literal["balanced"] | Mapping[Any, float] | Sequence[float] | np.ndarray


@dataclass(frozen=True, kw_only=True)
class Augment:
    """Random changes to the training images, for the `augment` argument of `CNN.train`.

    They are drawn anew for each image in each epoch, from the model's seed. Pixels from outside an
    image repeat its nearest edge. Masks and target images move with their inputs and keep their
    values. Numeric targets, such as coordinates, are left alone. `CNN.train` checks the ranges, and
    raises `ValueError` if one is exceeded.

    Args:
        shift: The most whole pixels by which to move along each axis. It must be less than the
            longer side.
        flip_horizontal: Whether to mirror half of the images from left to right.
        flip_vertical: Whether to mirror half of the images from top to bottom.
        quarter_turns: Whether to turn by 0, 90, 180 or 270 degrees. The images must be square.
        rotation: The most degrees by which to turn either way, up to 180. Signals cannot turn.
        zoom: The largest share by which to enlarge or shrink, below 1.
        crop: The least share of the area that a random crop keeps, below 1. The crop is stretched
            back to the full size. With 0, nothing is cropped.
        brightness: The largest share by which to scale all the values, below 1.
        contrast: The largest share by which to scale the values' distance from the image's mean,
            below 1.
        cutout: The side of a square, at a random place, to fill with the image's mean.

    Raises:
        TypeError: If an argument has the wrong type.

    Examples:
        >>> from cnnrs import Augment
        >>> for_digits = Augment(shift=2, rotation=10, zoom=0.1)
        >>> for_photos = Augment(flip_horizontal=True, crop=0.5, brightness=0.2)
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
        check_fields(self)


@dataclass(frozen=True)
class EarlyStopping:
    """A rule that ends training when validation stops improving, and restores the best weights.

    Args:
        patience: The number of epochs in a row without improvement after which training stops.
        monitor: The validation metric to watch. "loss" suits every model. Classifiers also have
            "accuracy" and "balanced_accuracy", tags "accuracy" and "f1", masks "accuracy" and
            "iou", and restored images "psnr".
        min_delta: The change that an epoch must exceed to count as an improvement.

    Raises:
        ValueError: If `patience` is below 1, `min_delta` is negative, or the metric is unknown.

    Examples:
        >>> from cnnrs import CNN, EarlyStopping, datasets, models
        >>> train, _ = datasets.mnist_sample()
        >>> cnn, rule = CNN(models.lenet5(), seed=0), EarlyStopping(2, "accuracy")
        >>> history = cnn.train(train[:200], 100, validation=0.2, early_stopping=rule)
        >>> len(history) - 1 - history.best_epoch
        2
    """

    patience: int = 3
    monitor: Monitor = "loss"
    min_delta: float = 0.0

    def __post_init__(self) -> None:
        count("patience", self.patience, least=1)
        choice("monitor", self.monitor, Monitor)
        check_fields(self)
        if self.min_delta < 0:
            raise ValueError(f"min_delta cannot be negative, as {self.min_delta} is")


def has_improved(rule: EarlyStopping, history: History) -> bool:
    """Tell whether the latest epoch beats the best so far."""
    if history.best_epoch is None:
        return True
    values = getattr(history, f"validation_{rule.monitor}")
    gain = values[-1] - values[history.best_epoch]
    return bool((-gain if rule.monitor == "loss" else gain) > rule.min_delta)


def is_out_of_patience(rule: EarlyStopping, history: History) -> bool:
    """Tell whether too many epochs have passed since the best."""
    return history.best_epoch is not None and len(history) > history.best_epoch + rule.patience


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
