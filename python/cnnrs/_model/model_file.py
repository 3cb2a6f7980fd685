"""The content of a model file or a checkpoint. `docs/model-format.md` is the specification."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._checks import to_json
from cnnrs._model.snapshot import Snapshot
from cnnrs.optim import Optimizer

Arrays = dict[str, np.ndarray]


@dataclass(eq=False, repr=False)
class ModelFile:
    """A model. `training` and `arrays` are empty unless it is a checkpoint."""

    snapshot: Snapshot
    training: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    @classmethod
    def read(cls, path: str) -> ModelFile:
        """Read a file. One that another program wrote is refused for what it is."""
        try:
            parts = _native.Model.load(path)
        except ValueError:
            from cnnrs._model.other_formats import explanation

            if reason := explanation(path):
                raise ValueError(f"{path}: {reason}") from None
            raise
        return cls._checked(path, *parts)

    @classmethod
    def from_bytes(cls, content: bytes) -> ModelFile:
        """Read what `to_bytes` returned."""
        return cls._checked("the model", *_native.Model.from_bytes(content))

    @classmethod
    def _checked(
        cls, name: str, model: _native.Model, metadata: str, info: str, arrays: Arrays
    ) -> ModelFile:
        """Check the parts that the engine stores without reading them."""
        try:
            saved = cls(Snapshot.of_file(model, metadata), json.loads(info) or {}, arrays)
            if saved.training:
                saved.optimizer()
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{name}: its description is not valid ({error})") from None
        return saved

    def optimizer(self) -> Optimizer:
        """Return a checkpoint's optimiser."""
        return Optimizer.from_dict(self.training["optimizer"])

    def to_bytes(self) -> bytes:
        """Return the file's content."""
        return self.snapshot.native.to_bytes(*self._parts())

    def write(self, path: str) -> None:
        """Replace a file atomically."""
        self.snapshot.native.save(path, *self._parts())

    def _parts(self) -> tuple[str, str, list[tuple[str, np.ndarray]]]:
        info = to_json("the checkpoint", self.training or None)
        return self.snapshot.metadata.to_json(), info, list(self.arrays.items())
