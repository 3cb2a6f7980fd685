"""One call of `CNN.train`: the loop over epochs. The loop over batches is in Rust."""

from __future__ import annotations

import json
import math
import os
import time
import warnings
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._checks import to_json
from cnnrs._judging import Labelled, judge
from cnnrs._snapshot import Snapshot, predicted_numbers
from cnnrs.data import Dataset
from cnnrs.evaluation import Evaluation
from cnnrs.training.history import History
from cnnrs.training.learner import Arrays, Learner, Saved
from cnnrs.training.options import Augment, ClassWeight, EarlyStopping, class_weights
from cnnrs.training.progress import ProgressBar
from cnnrs.training.ranks import Ranks

_MOST_FEATURE_BYTES = 512 << 20
_BEST = "best/"


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `CNN.train`, which documents them."""

    epochs: int
    validation: Dataset | float | None
    shuffle: bool
    progress: bool
    label_smoothing: float
    class_weight: ClassWeight | None
    clip_norm: float | None
    augment: Augment | None
    early_stopping: EarlyStopping | None
    callback: Callable[[History], object] | None
    checkpoint: str | os.PathLike[str] | None
    resume: bool
    check_scale: bool


class Run:
    """Checks everything first, so that a call that fails leaves the learner as it was."""

    def __init__(self, learner: Learner, data: Dataset, request: Request, ranks: Ranks) -> None:
        self.learner, self.request, self.ranks = learner, request, ranks
        self.history = History()
        self.best: Arrays = {}
        self._check_request()
        if ranks.group is not None:
            learner.restore(Saved.read(ranks.from_leader(lambda: learner.save().to_bytes())))

        snapshot = learner.snapshot.adopt_preparation(data)
        # From all the data, so that a class that the split holds back is still known.
        _, snapshot = snapshot.answers(data.labels, len(data))
        held_out = request.validation
        if held_out is not None and not isinstance(held_out, Dataset):
            data, held_out = data.split(held_out)
        self.data = Labelled.read(snapshot, data, request.check_scale)
        self.start = snapshot.successor(snapshot.native.fitted(self.data.images, self.data.answers))
        self.held_out = held_out and Labelled.read(self.start, held_out, request.check_scale)
        self.lesson: dict[str, Any] = {
            "epochs": request.epochs,
            "shuffle": bool(request.shuffle),
            "label_smoothing": request.label_smoothing,
            "class_weights": class_weights(
                request.class_weight, snapshot.classes, self.data.answers
            ),
            "clip_norm": request.clip_norm,
            "augment": request.augment and asdict(request.augment),
        }
        if ranks.group is not None and ranks.from_leader(self._identity) != self._identity():
            raise ValueError("every rank must train on the same data with the same settings")
        if request.resume and (content := ranks.from_leader(self._read_checkpoint)):
            self._resume(content)
        self._skip_frozen_body()

    def _check_request(self) -> None:
        request, structure = self.request, self.learner.snapshot.structure
        for name, kind in [("augment", Augment), ("early_stopping", EarlyStopping)]:
            if not isinstance(getattr(request, name), kind | None):
                raise TypeError(f"{name} must be a cnnrs.{kind.__name__}")
        if request.early_stopping and request.validation is None:
            raise ValueError("early stopping needs validation=: a Dataset, or a fraction")
        if request.early_stopping and not structure.class_count:  # noqa: SIM102
            if request.early_stopping.monitor != "loss":
                raise ValueError("a network that regresses can stop early only on its loss")
        if request.resume and request.checkpoint is None:
            raise ValueError("resume=True needs the checkpoint= to resume from")
        if request.checkpoint is not None and self.ranks.leads:
            _native.check_writable(request.checkpoint)

    def _identity(self) -> dict[str, Any]:
        """Return what must be equal for two runs to be the same one."""
        stopping, settings = self.request.early_stopping, self.learner.settings
        identity = self.lesson | {
            "layers": self.start.structure.layers,
            "batch_size": self.start.knowledge["batch_size"],
            "optimizer": settings.optimizer.to_dict(),
            "frozen": settings.frozen,
            "early_stopping": stopping and asdict(stopping),
            "data": [
                len(self.data),
                zlib.crc32(np.ascontiguousarray(self.data.answers[:4096]).data),
            ],
            "validation": self.held_out and len(self.held_out),
        }
        return dict(json.loads(to_json("train", identity)))

    def _read_checkpoint(self) -> bytes | None:
        path = Path(self.request.checkpoint or "")
        return path.read_bytes() if path.exists() else None

    def _resume(self, content: bytes) -> None:
        path = self.request.checkpoint
        try:
            saved = Saved.read(content)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        if not (run := saved.training.get("run")):
            raise ValueError(f"{path} is a model, not a checkpoint, so there is no run to resume")
        if changed := [key for key, now in self._identity().items() if run["of"].get(key) != now]:
            raise ValueError(
                f"{path} is from a run that differs in: {', '.join(changed)}. Resume with the "
                "same arguments, or train on from it with CNN.loadModel"
            )
        self.learner.restore(saved)
        self.start, self.history = self.learner.snapshot, History(**run["history"])
        self.best = {k[len(_BEST) :]: v for k, v in saved.arrays.items() if k.startswith(_BEST)}

    def _write_checkpoint(self, path: str | os.PathLike[str]) -> None:
        saved = self.learner.save()
        saved.training["run"] = {"of": self._identity(), "history": vars(self.history)}
        saved.arrays |= {_BEST + key: array for key, array in self.best.items()}
        _native.write_atomically(path, saved.to_bytes())

    def _skip_frozen_body(self) -> None:
        """Compute a frozen body's outputs once, if every epoch would find them the same."""
        structure, frozen = self.start.structure, self.learner.settings.frozen
        entry = 0
        for index in range(1, structure.last):
            learns = structure.nodes[index]["parameters"] and index not in frozen
            if learns or '"dropout"' in json.dumps(structure.layers[index]):
                break
            entry = index
        samples = len(self.data) + len(self.held_out or ())
        fits = 4 * samples * math.prod(structure.sides(entry)) <= _MOST_FEATURE_BYTES
        saves_work = any(node["parameters"] for node in structure.nodes[: entry + 1])
        if saves_work and fits and self.request.epochs > 1 and self.request.augment is None:
            self.data = self.data.features(self.start, entry)
            self.held_out = self.held_out and self.held_out.features(self.start, entry)

    def finish(self) -> History:
        """Run the epochs that are left."""
        request, history = self.request, self.history
        classifies = bool(self.start.structure.class_count)
        bar = None
        if request.progress and self.ranks.leads:
            bar = ProgressBar(request.epochs, len(history), len(self.data), classifies)
        stopping = request.early_stopping
        try:
            while len(history) < request.epochs and not (stopping and stopping.exhausted(history)):
                self._epoch(bar)
                if self.ranks.from_leader(lambda: self._report(bar)):
                    break
        finally:
            if bar is not None:
                bar.close()
        if self.best:
            latest = self.learner.snapshot
            self.learner.snapshot = latest.successor(latest.native.with_state([*self.best.items()]))
        if classifies and history and self.ranks.leads:
            self._warn_of_one_class(self.learner.snapshot)
        return history

    def _epoch(self, bar: ProgressBar | None) -> None:
        history, began = self.history, time.perf_counter()
        # A callback may have changed the settings, which makes a new snapshot.
        snapshot = self.learner.snapshot if history else self.start
        native, losses, (_, loss, accuracy, rate), failure = self.learner.trainer.epoch(
            snapshot.native,
            (self.data.images, self.data.answers),
            to_json("train", self.lesson | {"entry": self.data.entry}),
            len(history),
            bar and bar.report,
            self.ranks.group,
        )
        if losses:
            self.learner.snapshot = snapshot = snapshot.successor(native)
        if failure is not None:
            raise failure
        figures = {"loss": loss, "rate": rate}
        if snapshot.structure.class_count:
            figures["accuracy"] = accuracy
        figures |= self.ranks.from_leader(lambda: self._validate(snapshot))
        for name, value in (figures | {"seconds": time.perf_counter() - began}).items():
            getattr(history, name).append(value)
        history.batch_loss += losses
        if (stopping := self.request.early_stopping) and stopping.improved(history):
            history.best_epoch, self.best = len(history) - 1, snapshot.native.state()

    def _validate(self, snapshot: Snapshot) -> dict[str, float]:
        if self.held_out is None:
            return {}
        result = judge(snapshot, self.held_out)
        names = ["accuracy", "balanced_accuracy"] if isinstance(result, Evaluation) else []
        return {f"validation_{name}": getattr(result, name) for name in ["loss", *names]}

    def _report(self, bar: ProgressBar | None) -> bool:
        """Show and save the latest epoch, and return whether the callback asks to stop."""
        if bar is not None:
            bar.end_epoch(self.history)
        if self.request.checkpoint is not None:
            self._write_checkpoint(self.request.checkpoint)
        return self.request.callback is not None and self.request.callback(self.history) is True

    def _warn_of_one_class(self, snapshot: Snapshot) -> None:
        counts = np.bincount(self.data.answers)
        if (
            np.count_nonzero(counts) < 2
            or self.history.accuracy[-1] > counts.max() / counts.sum() + 0.3
        ):
            return
        # A few images of different classes nearly always settle it.
        examples = np.unique(self.data.answers, return_index=True)[1][:8]
        spread = np.linspace(
            0, len(self.data) - 1, np.clip(len(self.data) // 16, 64, 1024), dtype=int
        )
        predicted = set()
        for rows in (examples, np.unique(spread)):
            subset = self.data.subset(rows)
            outputs, _ = snapshot.native.judge(subset.images, subset.answers, subset.entry)
            predicted |= set(predicted_numbers(outputs).tolist())
            if len(predicted) > 1:
                return
        warnings.warn(
            f"training ended with one class, {snapshot.classes[predicted.pop()]!r}, predicted for "
            "everything. Try more epochs, the default optimiser and normalisation, a lower rate, "
            'or class_weight="balanced"',
            stacklevel=4,
        )
