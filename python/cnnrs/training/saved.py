"""The content of a model file or a checkpoint. `docs/model-format.md` is the specification."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._checks import count, to_json
from cnnrs._labels import declared_classes
from cnnrs._snapshot import Snapshot
from cnnrs.optim import Optimizer

Arrays = dict[str, np.ndarray]


@dataclass
class Saved:
    """A model. `training` and `arrays` are empty unless it is a checkpoint."""

    snapshot: Snapshot
    training: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    @classmethod
    def read(cls, path: str) -> Saved:
        """Read a file."""
        return cls._checked(path, *_native.Model.load(path))

    @classmethod
    def from_bytes(cls, content: bytes) -> Saved:
        """Read what `to_bytes` returned."""
        return cls._checked("the model", *_native.Model.from_bytes(content))

    @classmethod
    def _checked(cls, name: str, model: _native.Model, info: str, arrays: Arrays) -> Saved:
        """Check the parts that the engine stores without reading them."""
        saved = cls(snapshot := Snapshot(model), json.loads(info) or {}, arrays)
        try:
            if classes := snapshot.knowledge["classes"]:
                declared_classes(classes, snapshot.structure.class_count)
            preparation = snapshot.stored_preparation
            if preparation and preparation.shape != snapshot.structure.input:
                raise ValueError("its image preparation does not fit its input layer")
            shape = snapshot.knowledge["target_shape"]
            if shape is not None and math.prod(shape) != math.prod(snapshot.structure.sides(-1)):
                raise ValueError("its targets' shape does not fit its last layer")
            if max(saved.frozen(), default=0) > snapshot.structure.last:
                raise ValueError("it freezes a layer that it does not have")
            if saved.training:
                saved.settings()
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{name}: its description is not valid ({error})") from None
        return saved

    def settings(self) -> dict[str, Any]:
        """Return a checkpoint's optimiser and frozen layers."""
        optimizer = Optimizer.from_dict(self.training["optimizer"])
        return {"optimizer": optimizer, "frozen": self.frozen()}

    def frozen(self) -> tuple[int, ...]:
        """Return the frozen layers, which cnnrs 0.1 kept in checkpoints alone."""
        layers = self.training.get("frozen", self.snapshot.knowledge["frozen"])
        return tuple(count("frozen", layer) for layer in layers)

    def to_bytes(self) -> bytes:
        """Return the file's content."""
        info = to_json("the checkpoint", self.training or None)
        return self.snapshot.native.to_bytes(info, list(self.arrays.items()))

    def write(self, path: str) -> None:
        """Replace a file atomically."""
        _native.write_atomically(path, self.to_bytes())
