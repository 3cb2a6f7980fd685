"""The progress bar, on standard error."""

from __future__ import annotations

import sys

from cnnrs.training.history import History


def wanted(progress: bool | None) -> bool:
    """By default, progress shows on a terminal and in a notebook."""
    if progress is not None:
        return bool(progress)
    # A program may have put a logger, or nothing, in its place.
    return "ipykernel" in sys.modules or bool(getattr(sys.stderr, "isatty", bool)())


class ProgressBar:
    """One bar over a whole run, so that its time left is the run's, and a line for each epoch."""

    def __init__(self, epochs: int, done: int, images: int, has_accuracy: bool) -> None:
        from tqdm import tqdm

        self._epochs, self._done, self._images, self._has_accuracy = (
            epochs,
            done,
            images,
            has_accuracy,
        )
        self._bar = tqdm(
            total=epochs * images,
            initial=done * images,
            unit=" images",
            unit_scale=True,
            leave=False,
            # tqdm would read TQDM_ASCII=1 as a bar drawn with the one character "1", and fail.
            ascii=None,
            bar_format="{desc}{bar}| {remaining} left, {rate_fmt}{postfix}",
        )
        # Room for the terminal to echo ^C. On a full line that would wrap, and strand the bar.
        if not self._bar.disable and self._bar.ncols:
            self._bar.ncols -= 2
            self._bar.clear()

    def report(self, images: int, loss: float, accuracy: float, rate: float) -> None:
        """Show how far the current epoch has come."""
        hits = f", accuracy {accuracy:.1%}" if self._has_accuracy else ""
        self._bar.set_description_str(f"epoch {self._done + 1}/{self._epochs} |", refresh=False)
        self._bar.set_postfix_str(f"loss {loss:.4f}{hits}, rate {rate:.1e}", refresh=False)
        self._bar.update(self._done * self._images + images - self._bar.n)

    def end_epoch(self, history: History) -> None:
        """Leave a line with the latest epoch's figures."""
        self._done = len(history)
        figures = "  ".join(f"{name} {value}" for name, value in history.figures(-1).items())
        self._bar.write(f"epoch {self._done}/{self._epochs}  {figures}", file=sys.stderr)

    def close(self) -> None:
        """Take the bar away."""
        self._bar.close()
