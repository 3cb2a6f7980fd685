"""A model at one moment.

A snapshot never changes. `CNN` swaps one for the next in a single assignment, so a thread that
predicts always has weights, classes and preparation that belong together.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Final, Literal

import numpy as np

from cnnrs import _native
from cnnrs._arrays import Shape
from cnnrs._checks import choice, count, to_json
from cnnrs._model.structure import Structure
from cnnrs.data import Preparation
from cnnrs.data.labels import Label
from cnnrs.tasks import TASKS, BorderedMasks, Images, Task
from cnnrs.tasks.labels import declared_classes

LossName = Literal[
    "cross_entropy",
    "squared_error",
    "binary_cross_entropy",
    "absolute_error",
    "huber",
    "cross_entropy+dice",
]
LossFunction = Callable[[np.ndarray, np.ndarray], tuple[float, Any]]
Loss = LossName | LossFunction
UNSTATED: Final = "unstated"
"""The preparation of an imported model, until its user says what scale its images have."""


@dataclass(frozen=True, eq=False, repr=False)
class Metadata:
    """What a model file keeps besides the engine's model. `docs/model-format.md` has the fields."""

    classes: list[Label] = field(default_factory=list)
    target_shape: Shape | None = None
    preparation: Preparation | Literal["unstated"] | None = None
    history: dict[str, Any] | None = None
    frozen: tuple[int, ...] = ()
    coding: dict[str, Any] | None = None
    borders: bool = False
    target_type: str | None = None
    """That of target images that came as plain arrays. The file keeps it in `coding`."""

    def to_json(self) -> str:
        """Return it as the file has it."""
        of_borders = self.classes[1:] if self.borders else []
        fields = asdict(self) | {"classes": self.classes + of_borders}
        if (dtype := fields.pop("target_type")) and not self.coding:
            fields["coding"] = {"dtype": dtype}
        return to_json("the model", fields)


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """The engine's model, with what only Python knows of it."""

    native: _native.Model
    structure: Structure
    metadata: Metadata = field(default_factory=Metadata)
    loss_function: LossFunction | None = None

    @classmethod
    def new(cls, layers: list[dict[str, Any]], batch_size: int, seed: int) -> Snapshot:
        """Return a model with fresh weights."""
        native = _native.Model(to_json("the layers", layers), batch_size, seed)
        return cls(native, Structure(native.network))

    @classmethod
    def of_file(cls, native: _native.Model, metadata: str) -> Snapshot:
        """Return a file's model, after checking the part that the engine stores without reading."""
        snapshot, fields = cls(native, Structure(native.network)), json.loads(metadata)
        structure = snapshot.structure
        shape, preparation = fields["target_shape"], fields["preparation"]
        if fields["borders"]:
            snapshot = snapshot.with_borders()
        if (coding := fields["coding"]) is not None and list(coding) == ["dtype"]:
            snapshot = snapshot.with_metadata(target_type=coding["dtype"])
        elif coding is not None:
            if len(coding.get("classes", ())) != snapshot.task.count:
                raise ValueError("its coding does not fit its last layer")
            snapshot = snapshot.with_metadata(coding=coding)
        if fields["classes"]:
            snapshot = snapshot.with_classes(fields["classes"][: snapshot.task.count])
        if preparation == UNSTATED:
            snapshot = snapshot.with_metadata(preparation=UNSTATED)
        elif preparation is not None:
            snapshot = snapshot.with_preparation(Preparation.from_dict(preparation))
        is_fixed = shape is not None and not structure.takes_any_size
        if is_fixed and math.prod(shape) != math.prod(structure.sides(-1)):
            raise ValueError("its targets' shape does not fit its last layer")
        return snapshot.with_metadata(
            target_shape=None if shape is None else tuple(shape),
            history=fields["history"],
            frozen=tuple(map(structure.index, fields["frozen"])),
        )

    @cached_property
    def task(self) -> Task:
        """What its labels and outputs mean."""
        name, labels, is_softmax = self.native.task
        mean, std = (np.array(part, np.float32) for part in self.native.target_scaling)
        kind, known = TASKS[name], self.metadata
        if known.borders:
            kind, labels = BorderedMasks, (labels + 1) // 2
        elif name == "values" and self.structure.keeps_size:
            kind = Images
        return kind(
            labels, known.classes, known.target_shape, (mean, std), is_softmax, known.coding
        )

    @cached_property
    def value_range(self) -> dict[str, Any] | None:
        """The scale of the images that it was trained on."""
        known: dict[str, Any] | None = json.loads(self.native.value_range)
        return known

    @property
    def output_coding(self) -> dict[str, Any]:
        """How its masks or images are written to files, even if it trained on plain arrays."""
        from cnnrs.data.coding import numbered

        if not self.structure.keeps_size:
            raise ValueError("this model neither segments nor restores images of any size")
        if self.metadata.coding:
            return self.metadata.coding
        if self.task.count:
            return numbered(self.task.count)
        dtype = self.metadata.target_type or "float32"
        return {"dtype": dtype, "channels": self.structure.sides(-1)[2]}

    @property
    def loss(self) -> Loss:
        """The loss that it trains on."""
        return self.loss_function or self.native.loss

    def successor(self, native: _native.Model) -> Snapshot:
        """Return a snapshot of another model of the same network."""
        return Snapshot(native, self.structure, self.metadata, self.loss_function)

    def without_plans(self) -> Snapshot:
        """Return a copy that shares the weights, but not the plans and buffers of prediction."""
        return self.with_batch_size(self.native.batch_size)

    def with_metadata(self, **changes: Any) -> Snapshot:
        """Return a copy with other fields of `Metadata`."""
        return replace(self, metadata=replace(self.metadata, **changes))

    def with_task(self, task: Task) -> Snapshot:
        """Return a copy that knows what its task has learned from some labels."""
        if task is self.task:
            return self
        return self.with_metadata(
            classes=task.labels, target_shape=task.target_shape, coding=task.coding
        )

    def with_borders(self) -> Snapshot:
        """Return a copy whose later outputs are the borders of each class but the background."""
        name, outputs, _ = self.native.task
        if name != "masks" or outputs % 2 == 0:
            raise ValueError("its last layer has no outputs for borders")
        return self.with_metadata(borders=True)

    def with_classes(self, classes: Any) -> Snapshot:
        """Return a copy whose outputs have these labels."""
        return self.with_metadata(classes=declared_classes(classes, self.task.count))

    def with_preparation(self, preparation: Preparation) -> Snapshot:
        """Return a copy that reads image files so."""
        if preparation.shape != self.structure.input:
            raise ValueError(
                f"images prepared as {preparation.shape} do not fit {self.structure.input}"
            )
        return self.with_metadata(preparation=preparation)

    def with_value_range(self, value_range: dict[str, Any] | None) -> Snapshot:
        """Return a copy that checks images against this scale."""
        return self.successor(self.native.with_value_range(to_json("value_range", value_range)))

    def with_batch_size(self, size: int) -> Snapshot:
        """Return a copy that trains on so many samples at a time."""
        return self.successor(self.native.with_batch_size(count("batch_size", size, 1)))

    def with_loss(self, loss: Loss | None) -> Snapshot:
        """Return a copy that trains on this loss, or on its task's default."""
        if callable(loss):
            return replace(self, native=self.native.with_loss("function"), loss_function=loss)
        name = None if loss is None else choice("loss", loss, LossName)
        return replace(self, native=self.native.with_loss(name), loss_function=None)

    def with_state(self, arrays: dict[str, np.ndarray]) -> Snapshot:
        """Return a copy with other weights."""
        return self.successor(self.native.with_state([*arrays.items()]))
