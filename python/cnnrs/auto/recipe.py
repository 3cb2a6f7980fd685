"""A model with all the choices for its training, and the training itself."""

from __future__ import annotations

import dataclasses
from typing import Any, Self

import numpy as np

from cnnrs import optim
from cnnrs._tables import Printable, Table
from cnnrs._text import counted
from cnnrs.auto.calibration import best_logit_scale
from cnnrs.auto.output_layer import output_weights, outputs_and_targets, set_output_weights
from cnnrs.auto.released import ReleasedRun, released_run
from cnnrs.auto.spec import label_counts
from cnnrs.auto.validation import FEW_SAMPLES, Split
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.data.labels import Label
from cnnrs.training import Augment, History
from cnnrs.training.options import ClassWeight

_MOST_BALANCED_CLASSES = 20
# Learning from the held-out samples takes this share of the epochs and of the rate.
_FINAL_STAGE = 1 / 3
# It also goes over this many of the other samples for each of them, so as not to forget those.
_REHEARSED = 2


def one_cycle(peak: float, tunes: bool = False) -> optim.AdamW:
    """Return the optimiser for a new network, or for one that `tunes` what it knows."""
    if tunes:
        return optim.AdamW(optim.OneCycle(peak), betas=(0.9, 0.99))
    return optim.AdamW(optim.OneCycle(peak), betas=(0.8, 0.95), weight_decay=0.05)


def joined(first: Dataset, second: Dataset) -> Dataset:
    """Return two subsets of one Dataset as one."""
    return Dataset._of(first._all, np.r_[first.stored()[1], second.stored()[1]])


@dataclasses.dataclass(repr=False)
class Recipe(Printable):
    """A model together with its data and training settings, as `choose` returns it.

    Any attribute may be changed before `train`. The batch size and the learning rate belong to
    the model: set `recipe.cnn.batch_size` and `recipe.cnn.optimizer`. A recipe for masks or
    target images also has `patches`, the number of patches in an epoch.

    Attributes:
        cnn: The model.
        training: The samples to train on.
        validation: The samples to validate on, or None if there are too few to hold any out.
        epochs: The number of passes over the data. For a pretrained network, 0 means that only
            the output layer is fitted.
        augment: The random changes to the training images.
        balance: Whether rare classes weigh more in the loss. With up to 20 classes, each class
            weighs the same. With more, a sample gets the square root of that weight. `choose`
            turns this on if one class is twice the size of another.
        fixed_statistics: Whether batch norms keep their running statistics, as in `CNN.train`.
        start: A description of the initial weights.
        remarks: Notes about the run for the user, such as that fine-tuning was undone.

    Examples:
        >>> from cnnrs import Augment, auto, datasets
        >>> train, _ = datasets.mnist_sample()
        >>> recipe = auto.choose(train[:200])
        >>> recipe.epochs, recipe.augment = 2, Augment(rotation=10)
        >>> len(recipe.train())
        2
        >>> result = recipe.cnn.evaluate(recipe.validation)
        >>> recipe.finish()
        >>> len(recipe.training), recipe.validation
        (200, None)
    """

    cnn: CNN
    training: Dataset
    validation: Dataset | None
    epochs: int
    augment: Augment
    balance: bool
    _: dataclasses.KW_ONLY
    fixed_statistics: bool = False
    start: str = "random weights"
    remarks: list[str] = dataclasses.field(default_factory=list)
    _split: Split | None = dataclasses.field(default=None, init=False)
    _logit_scale: float = dataclasses.field(default=1.0, init=False)

    @classmethod
    def _of(cls, cnn: CNN, split: Split, *settings: Any, **more: Any) -> Self:
        recipe = cls(cnn, split.training, split.validation, *settings, **more)
        recipe._split = split
        return recipe

    def __setattr__(self, name: str, value: object) -> None:
        if name not in (known := [field.name for field in dataclasses.fields(self)]):
            public = ", ".join(field for field in known if not field.startswith("_"))
            raise AttributeError(
                f"{name} is not a setting of a Recipe, which has {public}. The rate and "
                "the batch are recipe.cnn.optimizer and recipe.cnn.batch_size"
            )
        super().__setattr__(name, value)

    def train(self, **options: Any) -> History:
        """Train `cnn` on `training`. It never learns from `validation`.

        Classifiers train with label smoothing of 0.1. If `choose` held samples out, their
        confidences are then calibrated on those samples by temperature scaling.

        A checkpoint from version 0.1 is resumed with its own network, split and epochs, which
        replace the recipe's.

        Args:
            **options: Arguments of `CNN.train`, such as `progress` or `checkpoint`. They
                override the recipe's own.

        Returns:
            The loss and the metrics of each epoch.

        Raises:
            DivergedError: If the loss stops being finite.
            ValueError: If an option is not valid, or a checkpoint belongs to another run.
        """
        if options.get("resume") and (run := released_run(options.get("checkpoint"))):
            return self._resume(run, options)
        return self._train(options)

    def _resume(self, run: ReleasedRun, options: dict[str, Any]) -> History:
        """Finish a run as it began, since `choose` may now choose otherwise for its data."""
        split, sides = self._split, (self.training, self.validation)
        if split and split.training is self.training and split.validation is self.validation:
            sides = run.sides(split)
        learner, own = run.cnn._learner, self.cnn._learner
        learner.configure(threads=own.settings.threads)
        # The user may hold `cnn`, so it stays the same object.
        self.cnn._learner = learner
        try:
            chosen: dict[str, Any] = run.options | {"validation": sides[1]}
            history = self.cnn.train(sides[0], run.epochs, **chosen | options)
        except ValueError:
            self.cnn._learner = own
            raise
        (self.training, self.validation), self._split = sides, None
        self.epochs, self.augment = run.epochs, run.options["augment"] or Augment()
        self.start, self.fixed_statistics = "a checkpoint of cnnrs 0.1", False
        return history

    def _train(self, options: dict[str, Any]) -> History:
        history, self._logit_scale = self._run(self.training, self.epochs, options), 1.0
        if (held_out := self._held_out()) is not None and self._can_calibrate():
            self._calibrate(*outputs_and_targets(self.cnn, held_out))
        return history

    def finish(self) -> None:
        """Learn from the validation samples too, if the data set is small, and unfreeze the model.

        Call this after `train`, and after measuring the model. It trains further only if
        `learns_from_validation` is true. The validation samples then join `training`, and
        `validation` becomes None.

        Raises:
            DivergedError: If the loss stops being finite.
        """
        if self.learns_from_validation:
            assert self.validation is not None
            self._learn_from(self.validation, self.training)
            self.training, self.validation = joined(self.training, self.validation), None
        self.cnn.frozen = ()

    @property
    def learns_from_validation(self) -> bool:
        """Whether `finish` will learn from the validation samples.

        It does if `choose` held them out by default from under 500 samples, or from under 5,000
        for a pretrained network.
        """
        held_out = self._held_out()
        if held_out is None or self._split is None or self._split.asked is not None:
            return False
        is_same_data = held_out._all is self.training._all and self.training.stored()[1] is not None
        return is_same_data and self._is_small_set(len(self.training) + len(held_out))

    def _is_small_set(self, samples: int) -> bool:
        return samples < FEW_SAMPLES

    def _held_out(self) -> Dataset | None:
        """Return the validation samples, unless the user gave them."""
        if self._split is None or isinstance(self._split.asked, Dataset):
            return None
        return self.validation if self.validation is self._split.validation else None

    @property
    def _seed(self) -> int:
        return self._split.seed if self._split else 0

    def _run(self, data: Dataset, epochs: int, options: dict[str, Any]) -> History:
        chosen: dict[str, Any] = {
            "validation": self.validation,
            "augment": None if self.augment == Augment() else self.augment,
            "class_weight": self._class_weight(),
            "label_smoothing": 0.1 if self._task() == "classify" else 0.0,
            "fixed_statistics": self.fixed_statistics,
        }
        return self.cnn.train(data, epochs, **chosen | options)

    def _learn_from(self, new: Dataset, old: Dataset) -> None:
        """Train further at a low rate, keeping the main stage's temperature and curves."""
        cnn, optimizer = self.cnn, self.cnn.optimizer
        curves = cnn._learner.snapshot.metadata.history
        peak = getattr(optimizer.rate, "peak", getattr(optimizer.rate, "rate", optimizer.rate))
        assert isinstance(peak, float)
        old = self._at_most(old, _REHEARSED * len(new))
        self._scale_logits(1 / self._logit_scale)
        cnn.optimizer = dataclasses.replace(optimizer, rate=optim.OneCycle(_FINAL_STAGE * peak))
        try:
            epochs = max(round(_FINAL_STAGE * self.epochs), 1)
            self._run(joined(old, new), epochs, {"validation": None, "progress": False})
        finally:
            cnn.optimizer = optimizer
            self._scale_logits(self._logit_scale)
        self._keep_history(curves)

    def _at_most(self, data: Dataset, most: int) -> Dataset:
        """Return a stratified sample of that size, or all the data if it is no larger."""
        return data.split(most / len(data), seed=self._seed)[1] if len(data) > most else data

    def _keep_history(self, curves: dict[str, Any] | None) -> None:
        with self.cnn._learner.held() as learner:
            learner.snapshot = learner.snapshot.with_metadata(history=curves)

    def _can_calibrate(self) -> bool:
        """Tell whether the output layer's weights can take a temperature."""
        task = self.cnn._learner.snapshot.task
        is_dense = self.cnn.layers[-1].to_dict()["kind"] == "output"
        return is_dense and (task.name == "tags" or task.is_softmax)

    def _calibrate(self, outputs: np.ndarray, targets: np.ndarray) -> None:
        if self._can_calibrate():
            task = self.cnn._learner.snapshot.task.name
            self._logit_scale = best_logit_scale(outputs, targets, task)
            self._scale_logits(self._logit_scale)

    def _scale_logits(self, factor: float) -> None:
        if factor != 1:
            set_output_weights(self.cnn, *(factor * part for part in output_weights(self.cnn)))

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
        return {label: size**-0.5 for label, size in self._class_sizes().items()}

    def _class_sizes(self) -> dict[Label, int]:
        return label_counts(self.training, False)

    def to_dict(self) -> dict[str, Any]:
        """Convert the choices to plain JSON values, as `cnnrs train --json` prints them.

        Returns:
            A dict of `input`, `task`, `start`, `training_samples`, `validation_samples`,
            `epochs`, `batch_size`, `optimizer`, `augment` and `balance`. A recipe for masks or
            target images adds `patches`, `normalize` and `borders`.
        """
        return {
            "input": list(self.cnn.input_shape),
            "task": self._task(),
            "start": self.start,
            "training_samples": len(self.training),
            "validation_samples": len(self.validation or ()),
            "epochs": self.epochs,
            "batch_size": self.cnn.batch_size,
            "optimizer": self.cnn.optimizer.to_dict(),
            "augment": {name: value for name, value in vars(self.augment).items() if value},
            "balance": self.balance,
        }

    def _schedule(self) -> str:
        rate = self.cnn.optimizer.rate
        peak = f", peak rate {rate.peak:.2g}" if isinstance(rate, optim.OneCycle) else ""
        return f"{self._length()} in batches of {self.cnn.batch_size}{peak}"

    def _length(self) -> str:
        return counted(self.epochs, "epoch")

    def _table(self) -> Table:
        height, width, channels = self.cnn.input_shape
        kind = f"signals of {width} values" if height == 1 else f"images of {height} × {width}"
        classes = self.cnn.classes
        changes = [
            name.replace("_", " ") + ("" if value is True else f" {value:g}")
            for name, value in self.to_dict()["augment"].items()
        ]
        held_out = len(self.validation or ())
        how = "equally" if self._class_weight() == "balanced" else "towards the rare ones"
        weights = f", weighted {how}" if self.balance else ""
        later = ", and then to learn from" if self.learns_from_validation else ""
        answers = "tags" if self._task() == "tag" else f"classes{weights}"
        rows = [
            ["output", f"{len(classes)} {answers}" if classes else "numbers (regression)"],
            ["split", f"{len(self.training):,} to train on, {held_out:,} to validate{later}"],
            ["start from", self.start],
            ["training", self._schedule()],
            ["augment", ", ".join(changes) or "nothing"],
        ]
        header = ["input", kind + (f" with {channels} channels" if channels > 1 else "")]
        return Table(header, rows, text_columns=2)
