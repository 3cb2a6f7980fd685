"""The choice of split, batch, rate, epochs, augmentation and class weights."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from cnnrs import models, optim
from cnnrs._arrays import Shape
from cnnrs._tables import Printable, Table
from cnnrs.auto import signals
from cnnrs.auto.network import network_for
from cnnrs.auto.rows import check_no_row_numbers, sample_shape
from cnnrs.auto.validation import sides
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.data.labels import Label, canonical_label
from cnnrs.layers import Layer, LayerBuilder
from cnnrs.training import Augment, History
from cnnrs.training.options import ClassWeight

_LEAST_STEPS = 200
_MOST_BALANCED_CLASSES = 20


@dataclasses.dataclass(repr=False)
class Recipe(Printable):
    """A model, and how it is to be trained. Any field may be changed before `train`.

    Attributes:
        cnn: The model, with its batch size and optimiser.
        training, validation: The two sides of the data. Very few samples leave no validation.
        epochs, augment: As in `CNN.train`.
        balance: Whether each class weighs the same in the loss, however few samples it has. Over
            20 classes, samples get the square root of that weight.
    """

    cnn: CNN
    training: Dataset
    validation: Dataset | None
    epochs: int
    augment: Augment
    balance: bool

    def __setattr__(self, name: str, value: object) -> None:
        if name not in (known := [field.name for field in dataclasses.fields(self)]):
            raise AttributeError(
                f"{name} is not a setting of a Recipe, which has {', '.join(known)}. The rate and "
                "the batch are recipe.cnn.optimizer and recipe.cnn.batch_size"
            )
        super().__setattr__(name, value)

    def train(self, **options: Any) -> History:
        """Train `cnn`. `options` go to `CNN.train`."""
        chosen: dict[str, Any] = {
            "validation": self.validation,
            "augment": None if self.augment == Augment() else self.augment,
            "class_weight": self._class_weight(),
            "label_smoothing": 0.1 if self._task() == "classify" else 0.0,
        }
        return self.cnn.train(self.training, self.epochs, **chosen | options)

    def _task(self) -> str:
        if self.cnn._learner.snapshot.task.name == "tags":
            return "tag"
        return "classify" if self.cnn.classes else "regress"

    def _class_weight(self) -> ClassWeight | None:
        if not self.balance:
            return None
        if len(self.cnn.classes or ()) <= _MOST_BALANCED_CLASSES:
            return "balanced"
        # With many rare classes, a sample or two would rule each batch. The steps are then so noisy
        # that the network learns less than with no weights, or nothing.
        return {label: size**-0.5 for label, size in _classes(self.training, False).items()}

    def to_dict(self) -> dict[str, Any]:
        """Return the choices as plain JSON values."""
        return {
            "input": list(self.cnn.input_shape),
            "task": self._task(),
            "training_samples": len(self.training),
            "validation_samples": len(self.validation or ()),
            "epochs": self.epochs,
            "batch_size": self.cnn.batch_size,
            "optimizer": self.cnn.optimizer.to_dict(),
            "augment": {name: value for name, value in vars(self.augment).items() if value},
            "balance": self.balance,
        }

    def _table(self) -> Table:
        height, width, channels = self.cnn.input_shape
        kind = f"signals of {width} values" if height == 1 else f"images of {height} × {width}"
        classes, rate = self.cnn.classes, self.cnn.optimizer.rate
        changes = [
            name.replace("_", " ") + ("" if value is True else f" {value:g}")
            for name, value in self.to_dict()["augment"].items()
        ]
        held_out = len(self.validation or ())
        how = "equally" if self._class_weight() == "balanced" else "towards the rare ones"
        weights = f", weighted {how}" if self.balance else ""
        peak = f", peak rate {rate.peak:.2g}" if isinstance(rate, optim.OneCycle) else ""
        answers = "tags" if self._task() == "tag" else f"classes{weights}"
        rows = [
            ["output", f"{len(classes)} {answers}" if classes else "numbers (regression)"],
            ["split", f"{len(self.training):,} to train on, {held_out:,} to validate"],
            ["training", f"{self.epochs} epochs in batches of {self.cnn.batch_size}{peak}"],
            ["augment", ", ".join(changes) or "nothing"],
        ]
        header = ["input", kind + (f" with {channels} channels" if channels > 1 else "")]
        return Table(header, rows, text_columns=2)


def _classes(data: Dataset, regress: bool | None) -> dict[Label, int]:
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


def _shift(shape: Shape, epochs: int) -> int:
    """Shifts pay only when each image is seen often."""
    side = min(shape[:2])
    return round(side / 16) if side >= 16 and epochs >= 8 else 0


def choose(
    data: Dataset,
    *,
    validation: Dataset | float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    rate: float | None = None,
    regress: bool | None = None,
    network: Callable[[tuple[int, int], int, int], LayerBuilder] | None = None,
    pretrained: bool | str | os.PathLike[str] = False,
    seed: int = 0,
    threads: int | None = None,
) -> Recipe:
    """Choose whatever is not given. Images are never flipped or turned, which can change a label.

    Args:
        validation: Other data, or the share of `data` to hold out; 0 for none. Copies of a
            sample stay on one side.
        rate: The peak learning rate.
        regress: Whether the labels are measurements. By default they are if they are fractions,
            or whole numbers of which many occur only once or twice.
        network: A function from `cnnrs.models`.
        pretrained: Fine-tune `models.resnet18`, which takes this argument, at the data's size.
    """
    if data.pairs is not None:
        from cnnrs.auto.segment import choose_for_pairs

        return choose_for_pairs(
            data,
            validation=validation,
            epochs=epochs,
            batch_size=batch_size,
            rate=rate,
            encoder=network or ("resnet18" if pretrained else None),
            pretrained=pretrained,
            seed=seed,
            threads=threads,
        )
    counts = _classes(data, regress)
    check_no_row_numbers(data)
    if not counts and (network or pretrained):
        raise ValueError("the ready networks classify, but these labels are measurements")
    if network and pretrained:
        raise ValueError("choose either a network or the pretrained one")
    training, held_out = sides(data, validation, len(counts), seed)

    samples, classes = len(training), list(counts) or None
    height, width, channels = shape = sample_shape(data)
    batch = min(max(2 ** round(math.log2(samples) / 2), 8), 128)
    options: dict[str, Any] = {"seed": seed, "threads": threads}
    if has_tags := bool(counts and data._tags):
        options["loss"] = "binary_cross_entropy"
    augment, least_steps = None, _LEAST_STEPS
    if pretrained:
        options |= {"size": (height, width), "channels": channels}
        cnn = models.resnet18(list(counts), pretrained, batch_size=batch_size or 16, **options)
        epochs = epochs or min(max(round(100 / math.sqrt(samples)), 2), 10)
    else:
        outputs = len(counts) or np.asarray(data.labels)[0].size
        if network is None:
            layers = network_for(shape, outputs, regress=not counts, tags=has_tags)
        else:
            layers = network((height, width), channels, outputs)
            if has_tags:
                layers = LayerBuilder([*layers.layers[:-1], Layer.buildOutputLayer(outputs)])
        if network is None and signals.is_signal(shape):
            layers, augment = signals.plan(training, shape, layers.layers[-1])
            batch, least_steps = max(batch, signals.LEAST_BATCH), signals.LEAST_STEPS
            rate = rate or signals.RATE
        cnn = CNN(layers, batch_size or batch, classes=classes, **options)
        rate = rate or 0.008 * math.sqrt(min(cnn.batch_size, 128) / 128)
        enough = math.ceil(least_steps / math.ceil(samples / cnn.batch_size))
        epochs = epochs or max(min(round(900 / math.sqrt(samples)), 50), enough, 3)
    if rate:
        cnn.optimizer = optim.AdamW(optim.OneCycle(rate), betas=(0.8, 0.95), weight_decay=0.05)

    augment = augment or Augment(shift=_shift(cnn.input_shape, epochs) if counts else 0)
    balance = bool(counts) and not has_tags and max(counts.values()) >= 2 * min(counts.values())
    return Recipe(cnn, training, held_out, epochs, augment, balance)
