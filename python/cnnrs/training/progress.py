"""The progress bar of a training run."""

from __future__ import annotations

import sys

from cnnrs._progress import new_bar
from cnnrs.training.history import History

_LEAST_BAR = 20
_ASSUMED_COLUMNS = 80


class ProgressBar:
    """One bar over a whole run, so that its time left is the run's, and a line for each epoch."""

    def __init__(self, epochs: int, done: int, images: int, has_accuracy: bool) -> None:
        self._epochs, self._done, self._images = epochs, done, images
        self._has_accuracy = has_accuracy
        self._bar = new_bar(
            epochs * images, done * images, "{desc}{bar}| {remaining} left{postfix}"
        )

    def report(self, images: int, loss: float, accuracy: float, rate: float) -> None:
        """Show how far the current epoch has come, with as many metrics as leave the bar room."""
        if self._bar.disable:
            return
        title = f"epoch {self._done + 1:{len(str(self._epochs))}}/{self._epochs} |"
        speed = self._bar.format_sizeof(self._bar.format_dict["rate"] or 0)
        hits = [f"accuracy {accuracy:.1%}"] if self._has_accuracy else []
        fields = [f"loss {loss:.4f}", *hits, f"{speed:>5} images/s", f"rate {rate:.1e}"]
        room = (self._bar.ncols or _ASSUMED_COLUMNS) - len(f"{title}| 00:00 left, ") - _LEAST_BAR
        while fields and len(", ".join(fields)) > room:
            fields.pop()
        self._bar.set_description_str(title, refresh=False)
        self._bar.set_postfix_str(", ".join(fields), refresh=False)
        self._bar.update(self._done * self._images + images - self._bar.n)

    def end_epoch(self, history: History) -> None:
        """Leave a line with the latest epoch's fields."""
        self._done = len(history)
        self._bar.write(f"epoch {self._done}/{self._epochs}  {history.line()}", file=sys.stderr)

    def close(self) -> None:
        """Take the bar away."""
        self._bar.close()
