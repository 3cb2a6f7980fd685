"""Images of any sizes with their masks or target images, in the engine's form."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cnnrs._arrays import Shape
from cnnrs._model.labelled import Batch
from cnnrs._model.patches import FullImage, Patches, top_left
from cnnrs._model.snapshot import Snapshot


@dataclass(frozen=True, eq=False, repr=False)
class Paired:
    """Images, each with a target of its own size.

    Attributes:
        size: That of the patches to train on.
        outside: The target of a pixel outside an image. None repeats the edge.
    """

    images: list[FullImage]
    targets: list[FullImage]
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
