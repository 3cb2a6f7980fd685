"""What `cnnrs train` says and writes after each epoch."""

from __future__ import annotations

from pathlib import Path

from cnnrs import CNN, History
from cnnrs._csv import csv_lines
from cnnrs.cli.output import note


class EpochLog:
    """A callback that prints each epoch's metrics unless a bar does, and adds them to any CSV."""

    def __init__(self, path: Path | None, shows_bar: bool) -> None:
        self._path, self._shows_bar = path, shows_bar
        self._columns: list[str] = []

    def __call__(self, _: CNN, history: History) -> None:
        if not self._shows_bar:
            note(f"epoch {len(history)}  {history.line()}")
        if self._path is None:
            return
        # A run that was resumed starts with earlier epochs.
        is_new = not self._columns
        epochs = list(history) if is_new else [history[-1]]
        self._columns = self._columns or list(epochs[0])
        rows = [[epoch.get(column, "") for column in self._columns] for epoch in epochs]
        with self._path.open("wb" if is_new else "ab") as file:
            file.writelines(csv_lines([self._columns, *rows] if is_new else rows))
