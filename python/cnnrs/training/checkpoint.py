"""Saves a run after each epoch, and finds it again."""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cnnrs._checks import to_json
from cnnrs._judging import Labelled
from cnnrs._snapshot import Snapshot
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
        "layers": start.structure.layers,
        "classes": start.classes,
        "batch_size": start.knowledge["batch_size"],
        "optimizer": learner.optimizer.to_dict(),
        "frozen": learner.settings.frozen,
    }
    return dict(json.loads(to_json("train", settings | arguments)))


def fingerprint(data: Labelled) -> list[int]:
    """Return the number of samples, and a checksum of all class numbers and of a few samples."""
    few = data.subset(np.arange(0, len(data), max(1, len(data) // _FINGERPRINTED)))
    array, rows = few.images
    checksum = 0
    for values in (array[rows], data.answers if data.answers.ndim == 1 else few.answers):
        checksum = zlib.crc32(np.ascontiguousarray(values, np.float32).data, checksum)
    return [len(data), checksum]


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
    def parse(cls, content: bytes, path: str, run: Identity) -> Checkpoint:
        """Read the content of the file at `path`, which must be a checkpoint of this `run`."""
        try:
            saved = Saved.from_bytes(content)
            if "run" not in saved.training:
                raise ValueError("this is a model, not a checkpoint, so there is no run to resume")
            _check_same(run, saved.training)
            batch_loss = saved.arrays["batch_loss"].ravel().tolist()
            history = History(**saved.training["run"]["history"], batch_loss=batch_loss)
            named = saved.arrays.items()
            weights = [(k.removeprefix(_BEST), v) for k, v in named if k.startswith(_BEST)]
            latest = saved.snapshot
            best = latest.successor(latest.native.with_state(weights)) if weights else None
        except (KeyError, TypeError) as error:
            raise ValueError(f"{path}: the record of its run is not valid ({error})") from None
        except ValueError as error:
            raise type(error)(f"{path}: {error}") from None
        return cls(saved, history, best)


def content_of(path: str) -> bytes | None:
    """Return a file's content, or None if there is no such file yet."""
    return Path(path).read_bytes() if Path(path).exists() else None


def _check_same(run: Identity, training: dict[str, Any]) -> None:
    theirs = training["run"]["of"]
    changed = [key for key, own in run.items() if own != theirs[key]]
    # A callback may have changed the optimiser, and the same model may now be resuming.
    if "optimizer" in changed and run["optimizer"] == training["optimizer"]:
        changed.remove("optimizer")
    if changed:
        raise ValueError(
            f"this checkpoint is of a run that differs in: {', '.join(changed)}. Resume with the "
            "same arguments, or train on from it with CNN.loadModel"
        )
