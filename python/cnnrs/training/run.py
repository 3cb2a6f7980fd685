"""One call of `CNN.train`: the loop over epochs. The loop over batches is in Rust."""

from __future__ import annotations

import copy
import math
import time
import warnings
from functools import partial
from typing import Any

import numpy as np

from cnnrs._checks import to_json
from cnnrs._model.inputs import adopt_preparation
from cnnrs._model.labelled import Batch, Labelled
from cnnrs._model.paired import Paired, read_samples
from cnnrs._model.prediction import evaluate
from cnnrs._model.snapshot import Snapshot
from cnnrs._progress import wanted
from cnnrs._writing import check_output
from cnnrs.data import Dataset
from cnnrs.data.splitting import split_rows
from cnnrs.errors import DivergedError
from cnnrs.tasks import Classes
from cnnrs.training.checkpoint import (
    Checkpoint,
    Identity,
    Keeper,
    content_of,
    fingerprint,
    identity,
    origin,
)
from cnnrs.training.diagnosis import check_resolution, only_class
from cnnrs.training.features import cached_layer
from cnnrs.training.history import History
from cnnrs.training.learner import Learner
from cnnrs.training.options import class_weights, has_improved, is_out_of_patience
from cnnrs.training.patches import RandomPatches
from cnnrs.training.progress import ProgressBar
from cnnrs.training.ranks import Ranks
from cnnrs.training.request import Request
from cnnrs.training.saved import Saved


class Run:
    """Checks everything first, so that a call that fails leaves the learner as it was."""

    start: Snapshot
    data: Labelled | Paired

    def __init__(self, learner: Learner, data: Dataset, request: Request, ranks: Ranks) -> None:
        self.learner, self.request, self.ranks = learner, request, ranks
        self.history = History()
        self.best: Snapshot | None = None
        task, stopping = learner.snapshot.task, request.early_stopping
        self.has_accuracy = "accuracy" in task.figures and learner.snapshot.loss_function is None
        if stopping and stopping.monitor not in (figures := ("loss", *task.figures)):
            raise ValueError(
                f"a network that {task.doing} can stop early only on its {' or '.join(figures)}"
            )
        if request.checkpoint is not None and ranks.leads:
            check_output(request.checkpoint, "model", data, request.validation, learner.sources)
        if ranks.group is not None:
            learner.restore(Saved.from_bytes(ranks.from_leader(lambda: learner.save().to_bytes())))

        self._read(data)
        targets = self.data.targets
        maps = (whole.pixels for whole in targets) if isinstance(targets, list) else targets
        weights = class_weights(request.class_weight, self.start.task, maps)
        self.options: dict[str, Any] = {
            "epochs": request.epochs,
            "shuffle": request.shuffle,
            "label_smoothing": request.label_smoothing,
            "class_weights": weights,
            "clip_norm": request.clip_norm,
            "fixed_statistics": request.fixed_statistics,
            "augment": request.augment and vars(request.augment),
        }
        self.identity = self._identity() if request.checkpoint or ranks.group else {}
        if ranks.group is not None and ranks.from_leader(lambda: self.identity) != self.identity:
            raise ValueError("every rank must train on the same data with the same settings")
        resumed = self._read_checkpoint()
        if resumed is not None:
            learner.restore(resumed.saved)
            self.start, self.history, self.best = learner.snapshot, resumed.history, resumed.best
        self._skip_frozen_body()
        self.keeper, self.origin = None, None
        if request.checkpoint is not None:
            self.keeper = Keeper(request.checkpoint, self.identity, request.checkpoint_share)
            self.origin = origin(learner) if resumed is None else learner.origin
        for part in (data, request.validation):
            learner.sources |= set(part.sources if isinstance(part, Dataset) else ())

    def _read(self, data: Dataset) -> None:
        """Read the samples, and fit a copy of the model to them."""
        request, snapshot = self.request, adopt_preparation(self.learner.snapshot, data)
        # Files are read to a stated white, so dark ones are no mistake for pretrained weights.
        is_measured = "profile" in (snapshot.value_range or {})
        check = request.check_scale and (is_measured or data.preparation is None)
        # From all the data, so that a class that the split holds back is still known.
        samples, snapshot = read_samples(snapshot, data, check)
        if request.patches is not None and not (data.pairs and isinstance(samples, Paired)):
            raise ValueError("patches is for a Dataset with masks= or targets=")
        is_first = not snapshot.task.count and snapshot.value_range is None
        if is_first and isinstance(samples, Labelled) and samples.table is None:
            check_resolution(samples.targets)
        self.held_out: Labelled | Paired | None = None
        if isinstance(request.validation, float):
            strata = data.labels if data.pairs is None else data.pairs.rarest_classes()
            rows, others = split_rows(len(data), strata, request.validation, groups=None, seed=0)
            samples, self.held_out = samples.subset(rows), samples.subset(others)
        self.data, self.patches = samples, None
        if isinstance(samples, Paired):
            self.patches = RandomPatches(samples, snapshot.native.task[1], request.patches)
        fit = self.patches.survey() if self.patches else samples.fitting(snapshot)
        self.start = snapshot.successor(snapshot.native.fitted(fit.images, fit.targets))
        if isinstance(request.validation, Dataset):
            try:
                self.held_out, _ = read_samples(self.start, request.validation, request.check_scale)
            except ValueError as error:
                raise type(error)(f"validation: {error}") from None

    def _identity(self) -> Identity:
        stopping = self.request.early_stopping
        return identity(
            self.learner,
            self.start,
            data=fingerprint(self.data),
            validation=self.held_out and fingerprint(self.held_out),
            patches=self.request.patches,
            early_stopping=stopping and vars(stopping),
            **self.options,
        )

    def _read_checkpoint(self) -> Checkpoint | None:
        if not self.request.resume or (path := self.request.checkpoint) is None:
            return None
        if (content := self.ranks.from_leader(partial(content_of, path))) is None:
            return None
        resumed = Checkpoint.parse(content, path, self.identity, self.learner)
        return resumed

    def _skip_frozen_body(self) -> None:
        """Compute a frozen body's outputs once, if every epoch would find them the same."""
        frozen = self.start.metadata.frozen
        if not frozen or self.request.epochs < 2 or self.request.augment is not None:
            return
        if isinstance(self.data, Paired) or isinstance(self.held_out, Paired):
            return
        sizes = {part.images[0].shape[1:] for part in (self.data, self.held_out) if part}
        if sizes != {self.start.structure.input}:
            return
        samples = len(self.data) + len(self.held_out or ())
        if layer := cached_layer(self.start.structure, frozen, samples):
            self.data = self.data.features(self.start, layer)
            self.held_out = self.held_out and self.held_out.features(self.start, layer)

    def finish(self) -> History:
        """Run the epochs that are left."""
        request, history, stopping = self.request, self.history, self.request.early_stopping
        bar = None
        if self.ranks.leads and wanted(request.progress):
            bar = ProgressBar(
                request.epochs, len(history), len(self.patches or self.data), self.has_accuracy
            )
        try:
            while len(history) < request.epochs and not (
                stopping and is_out_of_patience(stopping, history)
            ):
                if self.keeper is not None:
                    self.keeper.begin_epoch()
                self._epoch(bar)
                stop = self.ranks.from_leader(partial(self._report, bar))
                self.ranks.follow_optimizer(self.learner)
                if stop:
                    break
        finally:
            if bar is not None:
                bar.close()
            if self.keeper is not None:
                self.keeper.flush()
        if self.best is not None and history.best_epoch != len(history) - 1:
            self.learner.snapshot = self.learner.snapshot.with_state(self.best.native.state())
        if history:
            self.learner.snapshot = self.learner.snapshot.with_metadata(history=history.curves())
        if (
            isinstance(self.start.task, Classes)
            and self.has_accuracy
            and history
            and self.ranks.leads
        ):
            self._warn_of_one_class()
        return history

    def _epoch(self, bar: ProgressBar | None) -> None:
        history, began = self.history, time.perf_counter()
        # A callback may have changed the settings, which makes a new snapshot.
        snapshot = self.learner.snapshot if history else self.start
        batch = self._samples()
        native, losses, (_, loss, accuracy, rate), failure = self.learner.trainer.epoch(
            snapshot.native,
            snapshot.metadata.frozen,
            batch.for_training(snapshot),
            to_json("train", self.options | {"entry": batch.entry}),
            len(history),
            (None if bar is None else bar.report, self.ranks.group),
        )
        if losses:
            self.learner.snapshot = snapshot = snapshot.successor(native)
            self.learner.origin = self.origin
        if failure is not None:
            raise failure
        figures = {"loss": loss, "rate": rate} | (
            {"accuracy": accuracy} if self.has_accuracy else {}
        )
        if self.held_out is not None:
            figures |= self.ranks.from_leader(partial(self._validate, snapshot, self.held_out))
        for name, value in (figures | {"seconds": time.perf_counter() - began}).items():
            getattr(history, name).append(value)
        history.batch_loss += losses
        if (stopping := self.request.early_stopping) and has_improved(stopping, history):
            # A copy that shares the weights, without the plans that validation made.
            history.best_epoch, self.best = (
                len(history) - 1,
                self.learner.settings.applied_to(snapshot),
            )

    def _samples(self) -> Batch:
        """Return the next epoch's samples. Patches follow from the model's random stream."""
        if self.patches is None:
            return self.data.fitting(self.start)
        counters = self.learner.save().training["counters"]
        return self.patches.draw([counters["seed"], counters["epochs"]])

    def _validate(self, snapshot: Snapshot, data: Labelled | Paired) -> dict[str, float]:
        # On a copy, so that its plan and maps are not kept through the next epoch.
        result = evaluate(snapshot.with_batch_size(snapshot.native.batch_size), data)
        names = [name for name in ("loss", *snapshot.task.figures) if hasattr(result, name)]
        figures = {name: getattr(result, name) for name in names}
        if not math.isfinite(figures["loss"]):
            raise DivergedError(
                f"training diverged in epoch {len(self.history) + 1}: the validation loss is no "
                "longer finite. Try a lower rate, gradient clipping or normalised input"
            )
        return {f"validation_{name}": value for name, value in figures.items()}

    def _report(self, bar: ProgressBar | None) -> bool:
        """Show and save the latest epoch, and return whether the callback asks to stop."""
        self._write_checkpoint()
        if bar is not None:
            bar.end_epoch(self.history)
        if self.request.callback is None:
            return False
        settings = self.learner.settings
        answer = self.request.callback(self.history)
        if self.learner.settings != settings:
            self._write_checkpoint()
        # Only a truth value stops the run: a lambda may return anything by accident.
        return isinstance(answer, bool | np.bool_) and bool(answer)

    def _write_checkpoint(self) -> None:
        if self.keeper is not None:
            self.keeper.offer(self._checkpoint)

    def _checkpoint(self) -> Checkpoint:
        lists = {key: copy.copy(value) for key, value in vars(self.history).items()}
        return Checkpoint(self.learner.save(), History(**lists), self.best)

    def _warn_of_one_class(self) -> None:
        assert isinstance(self.data, Labelled)
        kept = -1 if self.history.best_epoch is None else self.history.best_epoch
        accuracy, epochs = self.history.accuracy[kept], len(self.history)
        label = only_class(self.learner.snapshot, self.data, accuracy, epochs)
        if label is not None:
            counts = np.bincount(self.data.targets)
            may_balance = not self.options["class_weights"] and np.ptp(counts[counts > 0]) > 0
            advice = (
                'a lower rate, or class_weight="balanced"' if may_balance else "or a lower rate"
            )
            warnings.warn(
                f"training ended with one class, {label!r}, predicted for everything. Try more "
                f"epochs, the default optimiser and normalisation, {advice}",
                stacklevel=4,
            )
