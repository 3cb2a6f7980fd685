"""A model with all that carries from one training to the next, and its saved form."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._checks import count, to_json
from cnnrs._snapshot import Snapshot
from cnnrs.optim import Optimizer

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Settings:
    optimizer: Optimizer
    frozen: tuple[int, ...] = ()
    threads: int | None = None
    simd: str | None = None
    force: tuple[str, ...] = ()


@dataclass
class Saved:
    """The content of a model file. `training` and `arrays` are empty unless it is a checkpoint."""

    model: _native.Model
    training: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    @classmethod
    def read(cls, source: str | os.PathLike[str] | bytes) -> Saved:
        if isinstance(source, bytes):
            model, info, arrays = _native.Model.from_bytes(source)
        else:
            model, info, arrays = _native.Model.load(source)
        return cls(model, json.loads(info) or {}, arrays)

    def to_bytes(self) -> bytes:
        info = to_json("the checkpoint", self.training or None)
        return self.model.to_bytes(info, list(self.arrays.items()))


class Learner:
    """The latest snapshot, the optimiser's state and the random stream."""

    def __init__(self, snapshot: Snapshot, seed: int) -> None:
        self.snapshot = snapshot
        self.trainer = _native.Trainer(snapshot.native, seed)
        self.settings = Settings(Optimizer.from_dict(snapshot.structure.default_optimizer))

    def configure(self, **changes: Any) -> None:
        """Change some of the `Settings`, or on an error none."""
        settings = replace(self.settings, **changes)
        if not isinstance(settings.optimizer, Optimizer):
            raise TypeError(f"optimizer must come from cnnrs.optim, not be {settings.optimizer!r}")
        threads = None if settings.threads is None else count("threads", settings.threads)
        force = to_json("force", settings.force)
        native = self.snapshot.native.with_engine(threads, settings.simd, force)
        optimizer = to_json("optimizer", settings.optimizer.to_dict())
        self.trainer.configure(native, optimizer, list(settings.frozen))
        self.snapshot, self.settings = self.snapshot.successor(native), settings

    def save(self) -> Saved:
        """Return all that training needs to carry on."""
        counters, moments = self.trainer.export(self.snapshot.native)
        training = {
            "counters": json.loads(counters),
            "optimizer": self.settings.optimizer.to_dict(),
            "frozen": self.settings.frozen,
        }
        return Saved(self.snapshot.native, training, moments)

    def restore(self, saved: Saved) -> None:
        """Take up a saved model, and its training state if it has one. Threads stay as they are."""
        changes = {}
        if saved.training:
            try:
                counters = json.dumps(saved.training["counters"])
                changes["optimizer"] = Optimizer.from_dict(saved.training["optimizer"])
                frozen = tuple(count("frozen", layer) for layer in saved.training["frozen"])
            except (KeyError, TypeError) as error:
                raise ValueError(f"the checkpoint's training state is damaged: {error}") from None
            self.trainer.restore(saved.model, counters, list(saved.arrays.items()))
            self.settings = replace(self.settings, frozen=frozen)
        self.snapshot = Snapshot(saved.model)
        self.configure(**changes)
