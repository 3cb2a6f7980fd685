"""Samples of one size with their targets, in the engine's form."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cnnrs._model.inputs import Stack, image_count, sliced
from cnnrs._model.loss_function import EngineLoss, engine_loss
from cnnrs._model.patches import Patches
from cnnrs._model.snapshot import Snapshot
from cnnrs._progress import counting
from cnnrs.data.memory import roomy_array
from cnnrs.tasks import Values

_VALUES_AT_A_TIME = 1 << 23


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """Samples of one size with their targets.

    Attributes:
        entry: The layer whose outputs the images are.
        table: Labels that only a user's loss function can read. The targets are then its rows.
    """

    images: Stack | Patches
    targets: np.ndarray | Patches
    entry: int = 0
    table: np.ndarray | None = None

    def for_training(
        self, snapshot: Snapshot
    ) -> tuple[Stack | Patches, np.ndarray | Patches, EngineLoss | None]:
        """Return what the engine's trainer takes."""
        return self.images, self.targets, engine_loss(snapshot, self.table)


@dataclass(frozen=True, eq=False, repr=False)
class Labelled(Batch):
    """Samples that are rows of one array."""

    images: Stack
    targets: np.ndarray

    @classmethod
    def of(
        cls, snapshot: Snapshot, images: Stack, labels: Any, check_scale: bool
    ) -> tuple[Labelled, Snapshot]:
        """Return the samples, and a snapshot that knows the labels' classes or shape."""
        if check_scale:
            snapshot.native.check_scale(images)
        samples, output = image_count(images), snapshot.structure.output_for(images[0].shape[1:])
        may_have_any_labels = snapshot.loss_function is not None and isinstance(
            snapshot.task, Values
        )
        if may_have_any_labels and (table := np.asarray(labels)).size != samples * math.prod(
            output
        ):
            return cls(images, np.arange(len(table), dtype=np.uint32), table=table), snapshot
        targets, task = snapshot.task.encode(labels, samples, output)
        if len(targets) != samples:
            raise ValueError(f"there are {samples} images but {len(targets)} labels")
        is_first = task is not snapshot.task and isinstance(task, Values)
        if is_first and snapshot.structure.keeps_size and isinstance(labels, np.ndarray):
            snapshot = snapshot.with_metadata(target_type=labels.dtype.name)
        return cls(images, targets), snapshot.with_task(task)

    def __len__(self) -> int:
        return image_count(self.images)

    def subset(self, rows: np.ndarray) -> Labelled:
        """Return some of the samples, without copying their images."""
        array, own = self.images
        chosen = rows.astype(np.uintp) if own is None else own[rows]
        return replace(self, images=(array, chosen), targets=self.targets[rows])

    def fitting(self, snapshot: Snapshot) -> Batch:
        """Return the samples at a size that the network takes, which they already have."""
        return self

    def features(self, snapshot: Snapshot, layer: int) -> Labelled:
        """Return the same samples as they leave a layer."""
        shaped = roomy_array((len(self), *snapshot.structure.sides(layer)), np.float32, True)
        step = max(_VALUES_AT_A_TIME // max(self.images[0][0].size, shaped[0].size), 1)
        with counting("features", len(self)) as finished:
            for start in range(0, len(self), step):
                part = slice(start, start + step)
                outputs = snapshot.native.forward(
                    sliced(self.images, part), self.entry, layer, False
                )
                shaped[part] = outputs.reshape(shaped[part].shape)
                finished(len(outputs))
        return replace(self, images=(shaped, None), entry=layer)

    def outputs_and_loss(self, snapshot: Snapshot) -> tuple[np.ndarray, float, float]:
        """Return a model's outputs for the samples, their total loss, and their total weight."""
        if (function := engine_loss(snapshot, self.table)) is None:
            return snapshot.native.evaluate(self.images, self.targets, self.entry)
        outputs = snapshot.native.forward(self.images, self.entry, snapshot.structure.last, False)
        targets = (
            snapshot.task.in_network_units(self.targets) if self.table is None else self.targets
        )
        return outputs, function(outputs.copy(), targets)[0] * len(self), len(self)
