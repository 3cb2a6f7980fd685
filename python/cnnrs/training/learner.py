"""A model with all that carries from one training to the next."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cnnrs import _native
from cnnrs._checks import count, to_json, wrong_type
from cnnrs._model.model_file import ModelFile
from cnnrs._model.snapshot import LossFunction, Snapshot
from cnnrs.errors import BusyError
from cnnrs.optim import Optimizer

# A forked child may inherit the lock from a thread that it does not have.
_PATIENCE_SECONDS = 30


class Settings(NamedTuple):
    """The settings that a model file does not keep. None stands for a default."""

    optimizer: Optimizer | None = None
    threads: int | None = None
    simd: str | None = None
    force: tuple[str, ...] = ()
    profile: bool = False

    def applied_to(self, snapshot: Snapshot) -> Snapshot:
        """Return the same model on these threads and instructions."""
        threads = None if self.threads is None else count("threads", self.threads, 1)
        force = to_json("force", self.force)
        return snapshot.successor(
            snapshot.native.with_engine(threads, self.simd, force, self.profile)
        )


class Learner:
    """The latest snapshot, the optimiser's state and the random stream.

    Any thread may read `snapshot` and `sources` at any time. All else needs `held` or `training`.

    Attributes:
        is_seeded: Whether the seed was chosen. One that was drawn does not tell runs apart.
        origin: The start of the checkpointed run that the weights come from, if they do.
        sources: Its own files and the data files that it has trained on, which outputs must spare.
    """

    def __init__(self, snapshot: Snapshot, seed: int) -> None:
        self.snapshot = snapshot
        self.trainer = _native.Trainer(snapshot.native, seed)
        self.settings = Settings()
        self.is_seeded = True
        self.origin: dict[str, Any] | None = None
        self.sources: frozenset[Path] = frozenset()
        self._lock = threading.RLock()
        self._training_thread: int | None = None

    @classmethod
    def of(cls, saved: ModelFile) -> Learner:
        """Start from a file. The seed is fixed, so that training on from it is repeatable."""
        learner = cls(saved.snapshot, 0)
        if saved.training:
            learner.restore(saved)
        return learner

    @contextmanager
    def held(self, *, in_callback: bool = False) -> Iterator[Learner]:
        """Keep other threads out. Short calls wait for each other, but none waits for training."""
        if not self._lock.acquire(timeout=_PATIENCE_SECONDS):
            raise BusyError("another thread is in a long call on this model")
        try:
            if (thread := self._training_thread) not in (None, threading.get_ident()):
                raise BusyError(
                    "another thread is training this model. Predicting, evaluating and saveModel "
                    "work meanwhile, but this must wait"
                )
            if thread is not None and not in_callback:
                raise BusyError("this cannot be done from a callback, while the model trains")
            yield self
        finally:
            self._lock.release()

    @contextmanager
    def training(self) -> Iterator[Learner]:
        """Mark the model as being trained by this thread. No lock is held meanwhile."""
        began = False
        try:
            with self.held():
                began, self._training_thread = True, threading.get_ident()
            yield self
        finally:
            if began:
                self._training_thread = None

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser in use."""
        return self.settings.optimizer or self._default_optimizer()

    def _default_optimizer(self) -> Optimizer:
        return Optimizer.from_dict(self.snapshot.structure.default_optimizer)

    def configure(self, **changes: Any) -> None:
        """Change some of the `Settings`, or on an error none."""
        self._commit(self.snapshot, self.trainer, self.settings._replace(**changes))

    def _commit(self, snapshot: Snapshot, trainer: _native.Trainer, settings: Settings) -> None:
        if not isinstance(settings.optimizer, Optimizer | None):
            raise wrong_type("optimizer", "like cnnrs.optim.Adam(0.001)", settings.optimizer)
        snapshot = settings.applied_to(snapshot)
        optimizer = (settings.optimizer or self._default_optimizer()).to_dict()
        trainer.configure(snapshot.native, to_json("optimizer", optimizer))
        self.snapshot, self.trainer, self.settings = snapshot, trainer, settings

    def random_state(self) -> tuple[int, int]:
        """Return the seed and the number of epochs begun, which decide the next random draws."""
        counters = self.save().training["counters"]
        return counters["seed"], counters["epochs"]

    def save(self) -> ModelFile:
        """Return all that training needs to carry on."""
        counters, moments = self.trainer.export(self.snapshot.native)
        training = {
            "counters": json.loads(counters),
            "optimizer": self.optimizer.to_dict(),
            "seeded": self.is_seeded,
            "origin": self.origin,
        }
        return ModelFile(self.snapshot, training, moments)

    def restore(self, saved: ModelFile) -> None:
        """Take up all that `save` returned, or on an error none. Threads stay as they are."""
        native, counters = saved.snapshot.native, json.dumps(saved.training.get("counters"))
        trainer = _native.Trainer(native, 0)
        trainer.restore(native, counters, list(saved.arrays.items()))
        # A file cannot keep a loss function.
        function = self.snapshot.loss_function
        snapshot = saved.snapshot.with_loss(function) if function else saved.snapshot
        self._commit(snapshot, trainer, self.settings._replace(optimizer=saved.optimizer()))
        self.is_seeded = saved.training.get("seeded", True)
        self.origin = saved.training.get("origin")

    def __deepcopy__(self, _: object) -> Learner:
        # A snapshot never changes, so only the optimiser's state need be copied.
        with self.held(in_callback=True):
            twin = Learner(self.snapshot, 0)
            twin.settings, twin.sources = self.settings, self.sources
            twin.restore(self.save())
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        with self.held(in_callback=True):
            content = self.save().to_bytes()
            return _unpickled, (content, self.settings.threads, self.snapshot.loss_function)


# Pickles name this function, so it keeps its name and its module.
def _unpickled(content: bytes, threads: int | None, loss: LossFunction | None = None) -> Learner:
    learner = Learner.of(ModelFile.from_bytes(content))
    learner.configure(threads=threads)
    if loss is not None:
        learner.snapshot = learner.snapshot.with_loss(loss)
    return learner
