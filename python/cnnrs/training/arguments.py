"""The arguments of `CNN.train`, checked before any work is done."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cnnrs._checks import count, flag, number, wrong_type
from cnnrs.data import Dataset
from cnnrs.training.history import History
from cnnrs.training.options import Augment, ClassWeight, EarlyStopping


@dataclass(kw_only=True, eq=False, repr=False)
class Arguments:
    """`CNN.train` documents these."""

    epochs: int
    validation: Dataset | float | None
    patches: int | None
    shuffle: bool
    progress: bool | None
    label_smoothing: float
    class_weight: ClassWeight | None
    clip_norm: float | None
    augment: Augment | None
    fixed_statistics: bool
    early_stopping: EarlyStopping | None
    callback: Callable[[History], object] | None
    checkpoint: str | None
    checkpoint_share: float | None
    resume: bool
    check_scale: bool

    def __post_init__(self) -> None:
        self.epochs = count("epochs", self.epochs)
        if self.patches is not None:
            self.patches = count("patches", self.patches, 1)
        self.shuffle, self.resume = flag("shuffle", self.shuffle), flag("resume", self.resume)
        self.fixed_statistics = flag("fixed_statistics", self.fixed_statistics)
        self.label_smoothing = number("label_smoothing", self.label_smoothing)
        if self.clip_norm is not None:
            self.clip_norm = number("clip_norm", self.clip_norm)
        share = self.checkpoint_share
        if share is not None and not 0 < number("checkpoint_share", share) <= 1:
            raise ValueError(f"checkpoint_share must be above 0 and at most 1, not {share}")
        for name, kind in [("augment", Augment), ("early_stopping", EarlyStopping)]:
            if (value := getattr(self, name)) is not None and not isinstance(value, kind):
                raise wrong_type(name, f"a cnnrs.{kind.__name__}(...)", value)
        if self.validation is not None and not isinstance(self.validation, Dataset):
            self.validation = _fraction(self.validation)
        if self.early_stopping and self.validation is None:
            raise ValueError("early stopping needs validation=: a Dataset, or a fraction")
        if self.resume and self.checkpoint is None:
            raise ValueError("resume=True needs the checkpoint= to resume from")


def _fraction(validation: object) -> float | None:
    try:
        fraction = number("validation", validation)
    except TypeError:
        wanted = "a Dataset(images, labels) or a fraction"
        raise wrong_type("validation", wanted, validation) from None
    if not 0 <= fraction < 1:
        raise ValueError(f"validation must be a fraction below 1, not {validation}")
    return fraction or None
