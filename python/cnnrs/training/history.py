"""The record of one training run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, overload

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
# A log's line has the first of these that applies, and leaves room for "epoch 100/100  ".
_SCORES = ("val IoU", "val PSNR", "val f1", "val accuracy")
_FIELDS = {"accuracy": "acc {}", "val accuracy": "val acc {}", "seconds": "{} s"}
_LINE_WIDTH = 65


@dataclass(repr=False)
class History(Printable):
    """The metrics of one training run, by epoch. It prints as a table.

    Each list has one entry for each epoch, or none if its metric does not apply. A history is also
    a sequence with a dict for each epoch, so `history[-1]` is the last epoch, and
    `pandas.DataFrame(history)` has a row for each.

    Attributes:
        loss: The mean training loss, with any label smoothing and class weights. Each batch is
            measured just before the step that learns from it.
        accuracy: The training accuracy, measured in the same way.
        validation_loss: The validation loss after the epoch, without smoothing or weights.
        validation_accuracy: The validation accuracy.
        validation_balanced_accuracy: The mean of the classes' recalls on the validation data.
        validation_f1: For tags, the mean F1 score on the validation data.
        validation_iou: For masks, the mean foreground IoU on the validation data.
        validation_psnr: For restored images, the mean PSNR on the validation data, in decibels.
        rate: The learning rate of the epoch's last step.
        seconds: The time that the epoch took, with its validation.
        batch_loss: The training loss of every step.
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
        # A pickle has only the metrics that there were when it was made.
        vars(self).update(vars(History()) | state)

    def __len__(self) -> int:
        return len(self.loss)

    @overload
    def __getitem__(self, epoch: int) -> dict[str, float]: ...

    @overload
    def __getitem__(self, epoch: slice) -> list[dict[str, float]]: ...

    def __getitem__(self, epoch: int | slice) -> dict[str, float] | list[dict[str, float]]:
        if isinstance(epoch, slice):
            return list(self)[epoch]
        metrics = {key: values[epoch] for key in _COLUMNS if (values := getattr(self, key))}
        return {"epoch": range(len(self))[epoch] + 1, **metrics}

    def __iter__(self) -> Iterator[dict[str, float]]:
        return (self[epoch] for epoch in range(len(self)))

    def curves(self) -> dict[str, Any] | None:
        """Return the part of the history that a model file keeps.

        Times are left out, so that the same training writes the same file.

        Returns:
            The metrics by epoch and `best_epoch`, or None if there are over 10,000 epochs.
        """
        kept = {key: getattr(self, key) for key in [*_COLUMNS, "best_epoch"] if key != "seconds"}
        return kept if len(self) <= _MOST_KEPT_EPOCHS else None

    @classmethod
    def from_curves(cls, curves: dict[str, Any]) -> History:
        """Rebuild a history from the part that a model file keeps.

        Args:
            curves: What `curves` returned.

        Returns:
            The history, without times or the losses of single steps.

        Raises:
            ValueError: If `curves` has another form.
        """
        try:
            lists: dict[str, Any] = {k: list(map(float, curves.get(k, ()))) for k in _COLUMNS}
            return cls(**lists, best_epoch=curves["best_epoch"])
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"the model's history is damaged: {error}") from None

    def _cells(self, epoch: int) -> dict[str, str]:
        """Return one epoch's metrics as text, by their headings."""
        return {
            heading: style.format(values[epoch])
            for key, (heading, style) in _COLUMNS.items()
            if (values := getattr(self, key))
        }

    def line(self) -> str:
        """Describe the latest epoch, as for a log.

        Returns:
            Its main metrics, as a line short enough for a terminal of 80 columns.
        """
        cells = self._cells(-1)
        score = next((name for name in _SCORES if name in cells), "")
        names = ["loss", "accuracy", "val loss", score, "seconds", "rate"]
        fields = [
            _FIELDS.get(name, name + " {}").format(cells[name]) for name in names if name in cells
        ]
        while len("  ".join(fields)) > _LINE_WIDTH and len(fields) > 1:
            fields.pop()
        return "  ".join(fields)

    def _table(self) -> Table:
        rows = [[str(epoch + 1), *self._cells(epoch).values()] for epoch in range(len(self))]
        kept = "" if self.best_epoch is None else f"kept the weights of epoch {self.best_epoch + 1}"
        return Table(["epoch", *(self._cells(0) if rows else ())], rows, kept, text_columns=0)
