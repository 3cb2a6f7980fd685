"""Writes a run's checkpoints, and reads one to resume from."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnrs._checks import prefixing_errors
from cnnrs._model.model_file import ModelFile
from cnnrs._model.snapshot import Snapshot
from cnnrs.training.history import History
from cnnrs.training.identity import Identity, differences
from cnnrs.training.learner import Learner

_BEST = "best/"


class Checkpoint(NamedTuple):
    """A run at the end of an epoch."""

    saved: ModelFile
    history: History
    best: Snapshot | None

    def write(self, path: str, run: Identity) -> None:
        """Replace a file atomically."""
        history = dict(vars(self.history))
        # As a tensor, since millions of steps would outgrow the header's limit.
        arrays = self.saved.arrays | {"batch_loss": np.array(history.pop("batch_loss"), np.float32)}
        best = self.best.native.state() if self.best else {}
        arrays |= {_BEST + key: array for key, array in best.items()}
        training = self.saved.training | {"run": {"of": run, "history": history}}
        ModelFile(self.saved.snapshot, training, arrays).write(path)

    @classmethod
    def parse(cls, content: bytes, path: str, run: Identity, learner: Learner) -> Checkpoint:
        """Read the content of the file at `path`, a checkpoint of this `run` by this `learner`."""
        with prefixing_errors(f"{path}: "):
            saved = ModelFile.from_bytes(content)
            if "run" not in saved.training:
                raise ValueError("this is a model, not a checkpoint, so there is no run to resume")
            try:
                changed = differences(run, learner, saved)
                batch_loss = saved.arrays["batch_loss"].ravel().tolist()
                history = History(**saved.training["run"]["history"], batch_loss=batch_loss)
            except (KeyError, TypeError) as error:
                raise ValueError(f"the record of its run is not valid ({error})") from None
            if changed:
                raise ValueError(
                    f"this checkpoint is of a run that differs in: {', '.join(changed)}. Resume "
                    "with the same data and arguments, or leave out resume=True to start again"
                )
            named = saved.arrays.items()
            weights = {k.removeprefix(_BEST): v for k, v in named if k.startswith(_BEST)}
            best = saved.snapshot.with_state(weights) if weights else None
        return cls(saved, history, best)


class _Budget:
    """Lets some work take at most a share of the time, or with None any."""

    def __init__(self, share: float | None) -> None:
        self._share, self._next_time = share, 0.0

    def spend(self, work: Callable[[], None]) -> None:
        if (began := time.monotonic()) >= self._next_time:
            work()
            if self._share is not None:
                self._next_time = began + (time.monotonic() - began) / self._share


class CheckpointWriter:
    """Writes a run's checkpoints: all of them, or as many as fit in a `share` of its time.

    A copy in memory costs far less than a write, so it is made more often, for when the run stops.
    """

    def __init__(self, path: str, run: Identity, share: float | None) -> None:
        self._path, self._run = path, run
        self._copying, self._writing = (_Budget(share and share / 2) for _ in range(2))
        self._current: Callable[[], Checkpoint] | None = None
        self._unwritten: Checkpoint | None = None

    def offer(self, current: Callable[[], Checkpoint]) -> None:
        """Take note of an epoch's end. `current` gives its checkpoint, until `begin_epoch`."""
        self._current = current
        self._copying.spend(self._copy)
        if self._unwritten is not None:
            self._writing.spend(self._write)

    def begin_epoch(self) -> None:
        """Take note that the model is moving on."""
        self._current = None

    def flush(self) -> None:
        """Write the latest epoch that is still to be had."""
        self._copy()
        self._write()

    def _copy(self) -> None:
        if self._current is not None:
            self._unwritten, self._current = self._current(), None

    def _write(self) -> None:
        if self._unwritten is not None:
            self._unwritten.write(self._path, self._run)
            self._unwritten = None


def content_of(path: str) -> bytes | None:
    """Return a file's content, or None if there is no such file yet."""
    return Path(path).read_bytes() if Path(path).exists() else None
