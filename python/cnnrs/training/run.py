"""One call of `CNN.train`: the loop over epochs. The loop over batches is in Rust."""

from __future__ import annotations

import copy
import itertools
import math
import time
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from cnnrs._checks import to_json
from cnnrs._model.labelled import Batch, Labelled
from cnnrs._model.model_file import ModelFile
from cnnrs._model.prediction import evaluate
from cnnrs._model.samples import Samples
from cnnrs._model.snapshot import Snapshot
from cnnrs._progress import wanted
from cnnrs._writing import check_output
from cnnrs.data import Dataset
from cnnrs.errors import DivergedError
from cnnrs.tasks import Classes
from cnnrs.training.arguments import Arguments
from cnnrs.training.checkpoint import Checkpoint, CheckpointWriter, content_of
from cnnrs.training.data import read_run_data
from cnnrs.training.diagnosis import warn_of_one_class
from cnnrs.training.features import with_cached_features
from cnnrs.training.history import History
from cnnrs.training.identity import Identity, fingerprint, identity, origin
from cnnrs.training.learner import Learner
from cnnrs.training.options import class_weights, has_improved, is_out_of_patience
from cnnrs.training.progress import ProgressBar
from cnnrs.training.ranks import Ranks


class Run:
    """Checks everything first, so that a call that fails leaves the learner as it was."""

    def __init__(self, learner: Learner, data: Dataset, arguments: Arguments, ranks: Ranks) -> None:
        self.learner, self.arguments, self.ranks = learner, arguments, ranks
        self.history = History()
        self.best: Snapshot | None = None
        task, stopping = learner.snapshot.task, arguments.early_stopping
        self.has_accuracy = "accuracy" in task.metrics and learner.snapshot.loss_function is None
        if stopping and stopping.monitor not in (metrics := ("loss", *task.metrics)):
            raise ValueError(
                f"a network that {task.doing} can stop early only on its {' or '.join(metrics)}"
            )
        if arguments.checkpoint is not None and ranks.is_root:
            check_output(arguments.checkpoint, "model", data, arguments.validation, learner.sources)
        if ranks.group is not None:
            content = ranks.from_root(lambda: learner.save().to_bytes())
            learner.restore(ModelFile.from_bytes(content))

        self.data = read_run_data(learner.snapshot, data, arguments)
        self.options = self._engine_options()
        run = self._identity() if arguments.checkpoint or ranks.group else {}
        if ranks.group is not None and ranks.from_root(lambda: run) != run:
            raise ValueError("every rank must train on the same data with the same settings")
        is_resumed = self._resume(run)
        if self.data.start.metadata.frozen and arguments.epochs > 1 and arguments.augment is None:
            self.data = with_cached_features(self.data)
        self.writer, self.origin = None, None
        if arguments.checkpoint is not None:
            self.writer = CheckpointWriter(arguments.checkpoint, run, arguments.checkpoint_share)
            self.origin = learner.origin if is_resumed else origin(learner)
        for part in (data, arguments.validation):
            learner.sources |= set(part.sources if isinstance(part, Dataset) else ())

    def _engine_options(self) -> dict[str, Any]:
        arguments, targets = self.arguments, self.data.training.targets
        maps = (image.pixels for image in targets) if isinstance(targets, list) else targets
        return {
            "epochs": arguments.epochs,
            "shuffle": arguments.shuffle,
            "label_smoothing": arguments.label_smoothing,
            "class_weights": class_weights(arguments.class_weight, self.data.start.task, maps),
            "clip_norm": arguments.clip_norm,
            "fixed_statistics": arguments.fixed_statistics,
            "augment": arguments.augment and vars(arguments.augment),
        }

    def _identity(self) -> Identity:
        stopping, validation = self.arguments.early_stopping, self.data.validation
        return identity(
            self.learner,
            self.data.start,
            data=fingerprint(self.data.training),
            validation=validation and fingerprint(validation),
            patches=self.arguments.patches,
            early_stopping=stopping and vars(stopping),
            **self.options,
        )

    def _resume(self, run: Identity) -> bool:
        """Go on from the checkpoint, if that is asked for, and return whether there was one."""
        if not self.arguments.resume or (path := self.arguments.checkpoint) is None:
            return False
        if (content := self.ranks.from_root(partial(content_of, path))) is None:
            return False
        saved, self.history, self.best = Checkpoint.parse(content, path, run, self.learner)
        self.learner.restore(saved)
        self.data = self.data._replace(start=self.learner.snapshot)
        return True

    def finish(self) -> History:
        """Run the epochs that are left."""
        learner, history, bar = self.learner, self.history, None
        if self.ranks.is_root and wanted(self.arguments.progress):
            images = len(self.data.patches or self.data.training)
            bar = ProgressBar(self.arguments.epochs, len(history), images, self.has_accuracy)
        try:
            while not self._is_over():
                if self.writer is not None:
                    self.writer.begin_epoch()
                self._epoch(bar)
                stop = self.ranks.from_root(partial(self._report, bar))
                self.ranks.follow_optimizer(learner)
                if stop:
                    break
        finally:
            if bar is not None:
                bar.close()
            if self.writer is not None:
                self.writer.flush()
        if not history:
            return history
        if self.best is not None and history.best_epoch != len(history) - 1:
            learner.snapshot = learner.snapshot.with_state(self.best.native.state())
        learner.snapshot = learner.snapshot.with_metadata(history=history.curves())
        if isinstance(self.data.start.task, Classes) and self.has_accuracy and self.ranks.is_root:
            assert isinstance(self.data.training, Labelled)
            is_weighted = bool(self.options["class_weights"])
            warn_of_one_class(learner.snapshot, self.data.training, history, is_weighted)
        return history

    def _is_over(self) -> bool:
        stopping = self.arguments.early_stopping
        is_stopped = stopping is not None and is_out_of_patience(stopping, self.history)
        return is_stopped or len(self.history) >= self.arguments.epochs

    def _epoch(self, bar: ProgressBar | None) -> None:
        history, began = self.history, time.perf_counter()
        # A callback may have changed the settings, which makes a new snapshot.
        snapshot = self.learner.snapshot if history else self.data.start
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
        metrics = {"loss": loss, "rate": rate}
        if self.has_accuracy:
            metrics["accuracy"] = accuracy
        if (validation := self.data.validation) is not None:
            metrics |= self.ranks.from_root(partial(self._validate, snapshot, validation))
        for name, value in (metrics | {"seconds": time.perf_counter() - began}).items():
            getattr(history, name).append(value)
        history.batch_loss += losses
        if (stopping := self.arguments.early_stopping) and has_improved(stopping, history):
            history.best_epoch, self.best = len(history) - 1, snapshot.without_plans()

    def _samples(self) -> Batch:
        """Return the next epoch's samples. Patches follow from the model's random stream."""
        if self.data.patches is None:
            return self.data.training.fitting(self.data.start)
        return self.data.patches.draw(next(self._patch_keys))

    @cached_property
    def _patch_keys(self) -> Iterator[tuple[int, int]]:
        """The random state of each coming epoch. It is read once, as that copies the moments."""
        seed, epochs = self.learner.random_state()
        return zip(itertools.repeat(seed), itertools.count(epochs))

    def _validate(self, snapshot: Snapshot, data: Samples) -> dict[str, float]:
        # On a copy, so that its plan and maps are not kept through the next epoch.
        result = evaluate(snapshot.without_plans(), data)
        names = [name for name in ("loss", *snapshot.task.metrics) if hasattr(result, name)]
        if not math.isfinite(result.loss):
            raise DivergedError(
                f"training diverged in epoch {len(self.history) + 1}: the validation loss is no "
                "longer finite. Try a lower rate, gradient clipping or normalised input"
            )
        return {f"validation_{name}": getattr(result, name) for name in names}

    def _report(self, bar: ProgressBar | None) -> bool:
        """Show and save the latest epoch, and return whether the callback asks to stop."""
        self._offer_checkpoint()
        if bar is not None:
            bar.end_epoch(self.history)
        if self.arguments.callback is None:
            return False
        settings = self.learner.settings
        answer = self.arguments.callback(self.history)
        if self.learner.settings != settings:
            self._offer_checkpoint()
        # Only a truth value stops the run: a lambda may return anything by accident.
        return isinstance(answer, bool | np.bool_) and bool(answer)

    def _offer_checkpoint(self) -> None:
        if self.writer is not None:
            self.writer.offer(self._checkpoint)

    def _checkpoint(self) -> Checkpoint:
        lists = {key: copy.copy(value) for key, value in vars(self.history).items()}
        return Checkpoint(self.learner.save(), History(**lists), self.best)
