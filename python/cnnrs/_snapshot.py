"""A model at one moment, and the translation between users' data and its arrays.

A snapshot never changes. `CNN` swaps one for the next in a single assignment, so a thread that
predicts always has weights, classes and preparation that belong together.
"""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._arrays import ENGINE_TYPES, Shape, lone_shapes, shaped
from cnnrs._checks import to_json
from cnnrs._labels import class_array, output_numbers
from cnnrs.data import Dataset, Preparation, is_image_source
from cnnrs.data.depth import check_depth
from cnnrs.data.images import listed_images, read_all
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
        self.lone_shapes, self.batch_of_one = lone_shapes(self.input), (1, *self.input)
        self.last = len(self.layers) - 1

    def sides(self, layer: int) -> Shape:
        """Return the height, width and channels of a layer's output."""
        return (1, 1, *self.nodes[layer]["shape"])[-3:]


class Snapshot:
    """The engine's model, with what Python has worked out about it."""

    def __init__(self, native: _native.Model, structure: Structure | None = None) -> None:
        self.native = native
        self.structure = structure or Structure(native)

    def successor(self, native: _native.Model) -> Snapshot:
        """Return a snapshot of another model of the same network."""
        return Snapshot(native, self.structure)

    def told(self, **knowledge: Any) -> Snapshot:
        """Return a copy with other `classes`, `target_shape`, `preparation` or `value_range`."""
        texts: dict[str, Any] = {key: to_json(key, value) for key, value in knowledge.items()}
        return self.successor(self.native.with_knowledge(**texts))

    @cached_property
    def knowledge(self) -> dict[str, Any]:
        """What the model has been told or has learned, besides its weights."""
        return dict(json.loads(self.native.knowledge()))

    @cached_property
    def classes(self) -> list[Label]:
        """The labels by output, which are the outputs' numbers until others are known."""
        return list(self.knowledge["classes"] or range(self.structure.class_count or 0))

    @cached_property
    def _class_array(self) -> np.ndarray:
        return class_array(self.classes)

    @cached_property
    def _target_scaling(self) -> tuple[np.ndarray, np.ndarray]:
        scaling = self.knowledge["target_scaling"]
        return np.array(scaling["mean"], np.float32), np.array(scaling["std"], np.float32)

    @cached_property
    def stored_preparation(self) -> Preparation | None:
        """The preparation that was recorded in training, or set."""
        stored = self.knowledge["preparation"]
        return None if stored is None else Preparation.from_dict(stored)

    def preparation(self, style: str | None = None) -> Preparation:
        """Return how image files are read: as in training, or else onto the training's scale."""
        preparation = self.stored_preparation or self._inferred_preparation()
        return preparation if style is None else dataclasses.replace(preparation, style=style)

    def _inferred_preparation(self) -> Preparation:
        height, width, channels = self.structure.input
        if self.knowledge["input_pending"]:
            return Preparation(height, width, channels)
        mean, std = (max(self.knowledge["input_scaling"][key]) for key in ("mean", "std"))
        if self.knowledge["value_range"] or (mean, std) != (0, 1):
            return Preparation(height, width, channels, **self.knowledge["file_scale"])
        raise ValueError(
            "this model does not know the scale of its images. Say what white should be, as "
            f"in cnn.preparation = Preparation({height}, {width}, {channels}, white=1.0)"
        )

    def adopt_preparation(self, data: Dataset) -> Snapshot:
        """Return a snapshot that remembers how its first training images were prepared."""
        if data.preparation is None or self.stored_preparation or self.knowledge["value_range"]:
            return self
        height, width, channels = self.structure.input
        own = dataclasses.replace(data.preparation, height=height, width=width, channels=channels)
        # A normalisation that is already fixed expects a certain white.
        if (
            not self.knowledge["input_pending"]
            and self.structure.layers[0]["normalize"] is not None
        ):
            expected = self._inferred_preparation()
            own = dataclasses.replace(own, white=expected.white, keep=expected.keep)
        return self.told(preparation=own.to_dict())

    def images(self, data: Any, style: str | None = None, check: bool = False) -> Images:
        """Read a Dataset, an array, image paths or PIL images against the input layer.

        `check` does the part of the scale check that needs the files.
        """
        structure = self.structure
        # For one image, the general path would take a good part of the call's time.
        if (
            type(data) is np.ndarray
            and data.shape in structure.lone_shapes
            and data.dtype in ENGINE_TYPES
            and data.flags.aligned
            and style is None
        ):
            return (data if data.ndim == 4 else data.reshape(structure.batch_of_one)), None
        if isinstance(data, Dataset):
            if data.preparation is not None:
                data, style = data.prepared_as(self.preparation(style)), None
            _refuse_style(style)
            array, rows = data.stored()
            rows = None if rows is None else np.ascontiguousarray(rows).view(np.uintp)
            if check and data.preparation and (files := data._select(data._all.paths)) is not None:
                check_depth(files, (array, rows), data.preparation, self.knowledge["value_range"])
            return shaped(array, structure.input), rows
        if is_image_source(data := unpacked(data)):
            sources, preparation = listed_images(data), self.preparation(style)
            images = read_all(sources, preparation).images, None
            if check:
                check_depth(sources, images, preparation, self.knowledge["value_range"])
            return images
        _refuse_style(style)
        return shaped(data, structure.input, lone=True), None

    def answers(self, labels: Any, images: int) -> tuple[np.ndarray, Snapshot]:
        """Return class numbers or targets, and a snapshot that knows their classes or shape."""
        if labels is None:
            raise ValueError(
                "this needs labels, and the data has none. Use Dataset(images, labels), or load "
                'the file with label_index="first", "last", or the number or name of a column'
            )
        if (count := self.structure.class_count) is None:
            sides = self.structure.sides(-1)
            targets = shaped(labels, sides, "targets", lone=images == 1)
            given = np.shape(labels)[1:]
            is_first = self.knowledge["target_shape"] is None
            is_stack = math.prod(given) == math.prod(sides)
            return targets, self.told(target_shape=given) if is_first and is_stack else self
        known = self.knowledge["classes"]
        if images == 1 and np.shape(labels) == (count,):
            labels = [labels]
        numbers, classes = output_numbers(labels, known, count)
        return numbers, self if known else self.told(classes=classes)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the last layer's outputs into labels, or into the targets' units."""
        if self.structure.class_count is not None:
            labels: np.ndarray = self._class_array[predicted_numbers(outputs)]
            return labels
        mean, std = self._target_scaling
        values: np.ndarray = outputs * std + mean
        if (shape := self.knowledge["target_shape"]) is not None:
            # In any other shape, `predicted - targets` would broadcast without a word.
            return values.reshape(len(values), *shape)
        # With loaded weights, signals lose their height and single values their axis.
        values = values[:, 0] if values.ndim == 4 and values.shape[1] == 1 else values
        return values[..., 0] if values.shape[-1] == 1 else values


def unpacked(data: Any) -> Any:
    """Make a list of a generator, such as `Path.glob`'s, or of an array or column of paths."""
    kind = getattr(getattr(data, "dtype", None), "kind", None)
    is_column = kind in ("U", "O", "T") and data.ndim == 1
    return list(data) if is_column or isinstance(data, Iterator) else data


def _refuse_style(style: str | None) -> None:
    if style is not None:
        raise ValueError(f"prepare={style!r} is for image files and PIL images, not for arrays")


def image_count(images: Images) -> int:
    """Return how many images there are."""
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
