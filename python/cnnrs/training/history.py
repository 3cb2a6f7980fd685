"""The record of one training run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cnnrs._tables import Printable, Table

_MOST_KEPT_EPOCHS = 10_000
_COLUMNS = {
    "loss": ("loss", "{:.4f}"),
    "accuracy": ("accuracy", "{:.2%}"),
    "validation_loss": ("val loss", "{:.4f}"),
    "validation_accuracy": ("val accuracy", "{:.2%}"),
    "validation_balanced_accuracy": ("val balanced", "{:.2%}"),
    "validation_f1": ("val f1", "{:.2%}"),
    "validation_iou": ("val IoU", "{:.3f}"),
    "validation_psnr": ("val PSNR", "{:.2f}"),
    "rate": ("rate", "{:.2e}"),
    "seconds": ("seconds", "{:.2f}"),
}


@dataclass(repr=False)
class History(Printable):
    """One entry for each epoch in every list that applies, and `len` counts the epochs.

    As a sequence it has a dict for each epoch, so `pandas.DataFrame(history)` is its table.

    Attributes:
        loss, accuracy: Over the epoch's batches, each just before the step that learned from it.
        validation_loss, validation_accuracy, validation_balanced_accuracy: After the epoch.
        validation_f1, validation_iou, validation_psnr: The same, for tags, masks and images.
        rate: The learning rate of the epoch's last step.
        seconds: The epoch's time, with its validation.
        batch_loss: One entry for each step.
        best_epoch: With early stopping, the index of the epoch whose weights were kept.
    """

    loss: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)
    validation_balanced_accuracy: list[float] = field(default_factory=list)
    rate: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    batch_loss: list[float] = field(default_factory=list)
    best_epoch: int | None = None
    validation_f1: list[float] = field(default_factory=list)
    validation_iou: list[float] = field(default_factory=list)
    validation_psnr: list[float] = field(default_factory=list)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle has only the figures that there were when it was made.
        vars(self).update(vars(History()) | state)

    def __len__(self) -> int:
        return len(self.loss)

    def __getitem__(self, epoch: int) -> dict[str, float]:
        figures = {key: values[epoch] for key in _COLUMNS if (values := getattr(self, key))}
        return {"epoch": range(len(self))[epoch] + 1, **figures}

    def __iter__(self) -> Iterator[dict[str, float]]:
        return (self[epoch] for epoch in range(len(self)))

    def curves(self) -> dict[str, Any] | None:
        """Return what a model file keeps: the figures by epoch, if there are not too many.

        Times are left out, so that the same training writes the same file.
        """
        kept = {key: getattr(self, key) for key in [*_COLUMNS, "best_epoch"] if key != "seconds"}
        return kept if len(self) <= _MOST_KEPT_EPOCHS else None

    @classmethod
    def from_curves(cls, curves: dict[str, Any]) -> History:
        """Rebuild what `curves` returned."""
        try:
            lists: dict[str, Any] = {k: list(map(float, curves.get(k, ()))) for k in _COLUMNS}
            return cls(**lists, best_epoch=curves["best_epoch"])
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"the model's history is damaged: {error}") from None

    def figures(self, epoch: int) -> dict[str, str]:
        """Return one epoch's figures as text, by their headings."""
        return {
            heading: style.format(values[epoch])
            for key, (heading, style) in _COLUMNS.items()
            if (values := getattr(self, key))
        }

    def line(self) -> str:
        """Return the latest epoch's figures as one line."""
        return "  ".join(f"{name} {value}" for name, value in self.figures(-1).items())

    def _table(self) -> Table:
        rows = [[str(epoch + 1), *self.figures(epoch).values()] for epoch in range(len(self))]
        kept = "" if self.best_epoch is None else f"kept the weights of epoch {self.best_epoch + 1}"
        return Table(["epoch", *(self.figures(0) if rows else ())], rows, kept, text_columns=0)
