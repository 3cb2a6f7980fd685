"""Saves a run after each epoch, and finds it again."""

from __future__ import annotations

import json
import time
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._checks import to_json
from cnnrs._model.labelled import Labelled
from cnnrs._model.paired import Paired
from cnnrs._model.snapshot import Snapshot
from cnnrs.data.checks import pieces
from cnnrs.training.history import History
from cnnrs.training.learner import Learner
from cnnrs.training.saved import Saved

_BEST = "best/"
_FINGERPRINTED = 16

Identity = dict[str, Any]
"""What must be equal for two runs to be the same one."""


def identity(learner: Learner, start: Snapshot, **arguments: Any) -> Identity:
    """Describe a run by its model's settings and its own `arguments`, as plain JSON values."""
    settings = {
        "classes": start.task.classes,
        "loss": start.native.loss,
        "batch_size": start.native.batch_size,
        "optimizer": learner.optimizer.to_dict(),
        "frozen": start.metadata.frozen,
    }
    return dict(json.loads(to_json("train", settings | arguments)))


def fingerprint(data: Labelled | Paired) -> list[int]:
    """Return the number of samples, a checksum of a few, and one of them all.

    The checkpoints of cnnrs 0.1 have only the first two.
    """
    if isinstance(data, Paired):
        checksum = 0
        for whole in (*data.images, *data.targets):
            for line in (np.array(whole.shape), *np.array_split(whole.pixels, 8)):
                checksum = zlib.crc32(np.ascontiguousarray(line).data, checksum)
        return [len(data), checksum]
    few = data.subset(np.arange(0, len(data), max(1, len(data) // _FINGERPRINTED)))
    array, rows = few.images
    some = [array[rows], data.targets if data.targets.ndim == 1 else few.targets]
    every = (piece for part in (data.images, (data.targets,)) for _, piece in pieces(*part))
    return [len(data), _checksum(some), _checksum(every)]


def origin(learner: Learner) -> Identity:
    """Describe what a run starts from: the seed, and a checksum of the weights.

    A script that gives no seed draws another each time, so that seed is left out, with the weights
    that it drew.
    """
    snapshot, seed = learner.snapshot, learner.save().training["counters"]["seed"]
    weights = snapshot.native.state()
    if not learner.is_seeded:
        drawn = _native.Model(json.dumps(snapshot.structure.layers), 1, seed).state()
        weights = {k: v for k, v in weights.items() if not np.array_equal(v, drawn.get(k, ()))}
    return {
        "seed": seed if learner.is_seeded else None,
        "starting weights": _checksum(weights.values()),
    }


def _checksum(arrays: Iterable[np.ndarray]) -> int:
    checksum = 0
    for values in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(values, np.float32).data, checksum)
    return checksum


@dataclass
class Checkpoint:
    """A run at the end of an epoch."""

    saved: Saved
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
        Saved(self.saved.snapshot, training, arrays).write(path)

    @classmethod
    def parse(cls, content: bytes, path: str, run: Identity, learner: Learner) -> Checkpoint:
        """Read the content of the file at `path`, a checkpoint of this `run` by this `learner`."""
        try:
            saved = Saved.from_bytes(content)
            if "run" not in saved.training:
                raise ValueError("this is a model, not a checkpoint, so there is no run to resume")
            is_same = _unnamed(saved.snapshot) == _unnamed(learner.snapshot)
            changed = ([] if is_same else ["layers"]) + _changes(run, saved.training)
            _refuse(changed + _changes_of_origin(learner, saved))
            batch_loss = saved.arrays["batch_loss"].ravel().tolist()
            history = History(**saved.training["run"]["history"], batch_loss=batch_loss)
            named = saved.arrays.items()
            weights = {k.removeprefix(_BEST): v for k, v in named if k.startswith(_BEST)}
            best = saved.snapshot.with_state(weights) if weights else None
        except (KeyError, TypeError) as error:
            raise ValueError(f"{path}: the record of its run is not valid ({error})") from None
        except ValueError as error:
            raise type(error)(f"{path}: {error}") from None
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


class Keeper:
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


def _in_use(option: Any) -> Any:
    """An option that is off is the same as one that a checkpoint's version did not have."""
    if isinstance(option, dict):
        return {key: value for key, value in option.items() if value}
    return option or None


def _unnamed(snapshot: Snapshot) -> list[dict[str, Any]]:
    """Return the layers without their names, which change nothing that is computed."""
    return [layer | {"name": None} for layer in snapshot.structure.layers]


def _changes(run: Identity, training: dict[str, Any]) -> list[str]:
    theirs = training["run"]["of"]
    run = run | {
        k: run[k][: len(theirs[k])] for k in ("data", "validation") if run[k] and theirs[k]
    }
    changed = [key for key, own in run.items() if _in_use(own) != _in_use(theirs.get(key))]
    # A callback may have changed the optimiser, and the same model may now be resuming.
    if "optimizer" in changed and run["optimizer"] == training["optimizer"]:
        changed.remove("optimizer")
    return changed


def _changes_of_origin(learner: Learner, saved: Saved) -> list[str]:
    theirs = saved.training.get("origin")
    # cnnrs 0.1 recorded none. A model that is part of the way through the run has moved on from it.
    if theirs in (None, learner.origin):
        return []
    own, latest = (_checksum(of.snapshot.native.state().values()) for of in (learner, saved))
    return [] if own == latest else [k for k, v in origin(learner).items() if v != theirs[k]]


def _refuse(changed: list[str]) -> None:
    if changed:
        raise ValueError(
            f"this checkpoint is of a run that differs in: {', '.join(changed)}. Resume with the "
            "same data and arguments, or leave out resume=True to start again"
        )
