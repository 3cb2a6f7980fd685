"""Images of any sizes with their masks or target images, in the engine's form."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cnnrs._arrays import Shape
from cnnrs._model.labelled import Batch, Labelled, labels_of
from cnnrs._model.patches import Patches, Whole, top_left
from cnnrs._model.snapshot import Snapshot
from cnnrs._model.wholes import adopt_depth, read_any, wholes_of
from cnnrs.data import Dataset


@dataclass(frozen=True)
class Paired:
    """Images, each with a target of its own size.

    Attributes:
        size: That of the patches to train on.
        outside: The target of a pixel outside an image. None repeats the edge.
    """

    images: list[Whole]
    targets: list[Whole]
    size: Shape
    outside: float | None

    def __len__(self) -> int:
        return len(self.images)

    def subset(self, rows: np.ndarray) -> Paired:
        """Return some of the images."""
        images, targets = ([side[at] for at in rows] for side in (self.images, self.targets))
        return replace(self, images=images, targets=targets)

    def cut(self, corners: np.ndarray, size: Shape) -> Batch:
        """Return the patches at these corners, each an image's index, a top and a left."""
        images = Patches.of(self.images, corners, size)
        return Batch(images, Patches.of(self.targets, corners, size, self.outside))

    def fitting(self, snapshot: Snapshot) -> Batch:
        """Return the whole images, padded to one size that the network takes."""
        largest = tuple(np.max([image.shape for image in self.images], axis=0).tolist())
        return self.cut(top_left(len(self)), snapshot.structure.fitting_size(largest))


def read_samples(
    snapshot: Snapshot, data: Any, check_scale: bool, labels: Any = None
) -> tuple[Labelled | Paired, Snapshot]:
    """Read a Dataset with its own labels, masks or targets, or any images with `labels`.

    The snapshot that is returned knows the labels' classes, shape or coding.
    """
    if labels is None and isinstance(data, Dataset) and data.pairs is not None:
        return _read_pairs(snapshot, data, check_scale)
    labels, images = labels_of(data, labels), read_any(snapshot, data, check=check_scale)
    if not isinstance(images, list):
        return Labelled.of(snapshot, images, labels, check_scale)
    if len({image.shape for image in images}) > 1:
        raise ValueError(
            "images of mixed sizes go in Dataset(images, masks=...) or Dataset(images, targets=...)"
        )
    shape, structure = images[0].shape, snapshot.structure
    targets, task = snapshot.task.encode(labels, len(images), structure.output_for(shape))
    if len(targets) != len(images):
        raise ValueError(f"there are {len(images)} images but {len(targets)} labels")
    wholes, size = list(map(Whole.of, targets)), structure.fitting_size(shape)
    return Paired(images, wholes, size, task.outside), snapshot.with_task(task)


def _read_pairs(
    snapshot: Snapshot, data: Dataset, check_scale: bool
) -> tuple[Labelled | Paired, Snapshot]:
    pairs, structure = data.pairs, snapshot.structure
    assert pairs is not None
    targets, task = snapshot.task.encode_pairs(pairs, structure.sides(-1)[2])
    snapshot = snapshot.with_task(task)
    if not structure.keeps_size:
        if {image.shape for image in pairs.images} != {structure.input}:
            raise ValueError(
                f"this network takes only images of {' × '.join(map(str, structure.input))}. To "
                'train on patches, leave out dense layers and pad the others with "same"'
            )
        stack = np.stack(pairs.images), None
        return Labelled.of(snapshot, stack, np.stack(targets), check_scale)
    snapshot = adopt_depth(snapshot, pairs.images)
    images = wholes_of(snapshot, pairs.images, check_scale, are_files=data.paths is not None)
    return Paired(images, list(map(Whole.of, targets)), structure.input[:2], task.outside), snapshot
