"""A model at one moment, and the translation between users' data and its arrays.

A snapshot never changes. `CNN` swaps one for the next in a single assignment, so a thread that
predicts always has weights, classes and preparation that belong together.
"""

from __future__ import annotations

import dataclasses
import json
from functools import cached_property
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._arrays import Shape, shaped
from cnnrs._checks import to_json
from cnnrs._labels import output_numbers
from cnnrs.data import Dataset, Preparation, is_image_source, prepare_images
from cnnrs.data.labels import Label

Images = tuple[np.ndarray, np.ndarray | None]
"""An (N, height, width, channels) array, and the rows of it to use."""


class Structure:
    """What never changes in a network."""

    def __init__(self, native: _native.Model) -> None:
        described = json.loads(native.structure())
        self.layers: list[dict[str, Any]] = described["layers"]
        self.nodes: list[dict[str, Any]] = described["nodes"]
        self.class_count: int | None = described["classes"]
        self.default_optimizer: dict[str, Any] = described["optimizer"]
        self.input = self.sides(0)
        self.last = len(self.layers) - 1

    def sides(self, layer: int) -> Shape:
        """Return the height, width and channels of a layer's output."""
        return (1, 1, *self.nodes[layer]["shape"])[-3:]


class Snapshot:
    def __init__(self, native: _native.Model, structure: Structure | None = None) -> None:
        self.native = native
        self.structure = structure or Structure(native)

    def successor(self, native: _native.Model) -> Snapshot:
        return Snapshot(native, self.structure)

    def told(self, **knowledge: Any) -> Snapshot:
        """Return a snapshot with other `classes`, `preparation` or `value_range`."""
        texts: dict[str, Any] = {key: to_json(key, value) for key, value in knowledge.items()}
        return self.successor(self.native.with_knowledge(**texts))

    @cached_property
    def knowledge(self) -> dict[str, Any]:
        return dict(json.loads(self.native.knowledge()))

    @cached_property
    def classes(self) -> list[Label]:
        """The labels by output, which are the outputs' numbers until others are known."""
        return list(self.knowledge["classes"] or range(self.structure.class_count or 0))

    @cached_property
    def class_array(self) -> np.ndarray:
        mixed = len({isinstance(label, str) for label in self.classes}) > 1
        return np.array(self.classes, object if mixed else None)

    @cached_property
    def stored_preparation(self) -> Preparation | None:
        stored = self.knowledge["preparation"]
        return None if stored is None else Preparation.from_dict(stored)

    def preparation(self, style: str | None = None) -> Preparation:
        """Return how image files are read: as in training, or else onto the training's scale."""
        preparation = self.stored_preparation or self._inferred_preparation()
        return preparation if style is None else dataclasses.replace(preparation, style=style)

    def _inferred_preparation(self) -> Preparation:
        height, width, channels = self.structure.input
        if known := self.knowledge["value_range"]:
            return Preparation.for_values(height, width, channels, known["low"], known["high"])
        if self.knowledge["input_pending"]:
            return Preparation(height, width, channels)
        mean, std = (max(self.knowledge["input_scaling"][key]) for key in ("mean", "std"))
        if (mean, std) == (0, 1):
            raise ValueError(
                "this model does not know the scale of its images. Say what white should be, as "
                f"in cnn.preparation = Preparation({height}, {width}, {channels}, white=1.0)"
            )
        return Preparation.for_values(height, width, channels, 0, mean + std)

    def adopt_preparation(self, data: Dataset) -> Snapshot:
        """Return a snapshot that remembers how its first training images were prepared."""
        if data.preparation is None or self.stored_preparation or self.knowledge["value_range"]:
            return self
        height, width, channels = self.structure.input
        own = dataclasses.replace(data.preparation, height=height, width=width, channels=channels)
        if not self.knowledge["input_pending"] and self.knowledge["input_scaling"]["std"][0] != 1:
            own = dataclasses.replace(own, white=self._inferred_preparation().white)
        return self.told(preparation=own.to_dict())

    def images(self, data: Any, style: str | None = None) -> Images:
        """Read a Dataset, an array, image paths or PIL images against the input layer."""
        if type(data) is not np.ndarray:
            if isinstance(data, Dataset):
                if data.preparation is not None:
                    data = data.prepared_as(self.preparation(style))
                    style = None
                array, rows = data.stored()
                _refuse_style(style)
                rows = None if rows is None else np.ascontiguousarray(rows).view(np.uintp)
                return shaped(array, self.structure.input), rows
            if is_image_source(data):
                return prepare_images(data, self.preparation(style)), None
        if style is not None:
            _refuse_style(style)
        return shaped(data, self.structure.input, lone=True), None

    def answers(self, labels: Any, images: int) -> tuple[np.ndarray, Snapshot]:
        """Return class numbers or targets, and a snapshot that knows the classes they imply."""
        if labels is None:
            raise ValueError(
                "this needs labels, and the data has none. Use Dataset(images, labels), or load "
                'the file with label_index="first", "last", or the number or name of a column'
            )
        if (count := self.structure.class_count) is None:
            sides = self.structure.sides(-1)
            return shaped(labels, sides, "targets", lone=images == 1), self
        known = self.knowledge["classes"]
        if images == 1 and np.shape(labels) == (count,):
            labels = [labels]
        numbers, classes = output_numbers(labels, known, count)
        return numbers, self if known else self.told(classes=classes)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the last layer's outputs into labels, or into the targets' units."""
        if self.structure.class_count is not None:
            return self.class_array.take(predicted_numbers(outputs))
        scaling = self.knowledge["target_scaling"]
        values: np.ndarray = outputs * np.float32(scaling["std"]) + np.float32(scaling["mean"])
        return values[..., 0] if values.shape[-1] == 1 else values


def _refuse_style(style: str | None) -> None:
    if style is not None:
        raise ValueError(f"prepare={style!r} is for image files and PIL images, not for arrays")


def image_count(images: Images) -> int:
    array, rows = images
    return len(array if rows is None else rows)


def predicted_numbers(outputs: np.ndarray) -> np.ndarray:
    """Return the winning class of each row. A single output is the chance of class 1."""
    numbers: np.ndarray
    numbers = (outputs[:, 0] > 0.5).astype(np.intp) if outputs.shape[1] == 1 else outputs.argmax(1)
    return numbers


def probabilities(outputs: np.ndarray) -> np.ndarray:
    """Return a column for each class, with rows that sum to 1."""
    if outputs.shape[1] == 1:
        return np.hstack([1 - outputs, outputs])
    shares: np.ndarray = outputs / outputs.sum(axis=1, keepdims=True)
    return shares
