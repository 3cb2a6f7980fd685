"""Draws each epoch's random patches: round labelled pixels, and more often round rare classes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cnnrs._model.labelled import Batch
from cnnrs._model.paired import Paired
from cnnrs._model.patches import top_left

# This share of the patches is drawn round a class, and most of it round the rare ones.
_BY_CLASS = 1 / 3
_PATCHES_TO_FIT = 512
_PIXELS_AT_A_TIME = 1 << 20


class RandomPatches:
    """The source of an epoch's samples. `len` is their number.

    By default, an epoch has as many patches as would cover the images.
    """

    def __init__(self, data: Paired, classes: int, count: int | None = None) -> None:
        self._data = data
        sizes = np.array([image.shape[:2] for image in data.images])
        self._spare = sizes - data.size
        self._count = count or math.ceil(np.maximum(sizes / data.size, 1).prod(axis=1).sum())
        self._are_whole = self._count == len(data) and (self._spare <= 0).all()
        self._has_masks = classes > 0
        # For each image, line and class: its pixels up to the end of that line.
        self._running = [
            _by_line(target.pixels[..., 0], classes).cumsum(axis=0)
            if classes
            else target.shape[1] * np.arange(1, target.shape[0] + 1)[:, None]
            for target in data.targets
        ]
        areas = np.array([running[-1] for running in self._running])
        self.class_counts: np.ndarray = areas.sum(axis=0)
        if not self.class_counts.any():
            raise ValueError("no pixel of the training masks is labelled")
        self._probabilities = np.cumsum(_probabilities(areas))

    def __len__(self) -> int:
        return self._count

    def draw(self, key: Sequence[int]) -> Batch:
        """Return the patches that `key` decides."""
        return self._draw(key, self._count)

    def for_fitting(self) -> Batch:
        """Return the patches that the scalings are fitted to, whatever the seed."""
        return self._draw([0], _PATCHES_TO_FIT)

    def _draw(self, key: Sequence[int], count: int) -> Batch:
        data = self._data
        if self._are_whole:
            return data.cut(top_left(len(data)), data.size)
        random = np.random.default_rng(key)
        # One draw from each equal slice of the probabilities, so that every image gets its share.
        draws = (np.arange(count) + random.random(count)) / count * self._probabilities[-1]
        chosen = self._probabilities.searchsorted(draws, "right").clip(
            max=self._probabilities.argmax()
        )
        images, classes = np.divmod(chosen, len(self.class_counts))
        shares, offsets = random.random(count), random.random((count, 2))
        anchors = np.array([*map(self._pixel, images.tolist(), classes.tolist(), shares.tolist())])
        corners = anchors - (offsets * data.size).astype(np.intp)
        corners = np.minimum(corners, self._spare[images]).clip(min=0)
        return data.cut(np.column_stack([images, corners]), data.size)

    def _pixel(self, image: int, number: int, share: float) -> tuple[int, int]:
        """Return the place of the pixel that so large a share of a class's pixels come before."""
        running = self._running[image][:, number]
        rank = int(share * running[-1])
        line = int(running.searchsorted(rank, "right"))
        # Counting back from the line's end.
        rank -= running[line]
        target = self._data.targets[image].pixels
        if not self._has_masks:
            return line, target.shape[1] + rank
        return line, np.flatnonzero(target[line, :, 0] == number)[rank]


def _by_line(mask: np.ndarray, classes: int) -> np.ndarray:
    """Count each line's pixels of each class."""
    step = max(_PIXELS_AT_A_TIME // mask.shape[1], 1)
    bands = []
    for top in range(0, len(mask), step):
        band = mask[top : top + step]
        counts = np.zeros((len(band), classes), np.int64)
        for number in range(max(int(band.min()), 0), int(band.max()) + 1):
            counts[:, number] = (band == number).sum(axis=1, dtype=np.uint32)
        bands.append(counts)
    return np.concatenate(bands)


def _probabilities(areas: np.ndarray) -> np.ndarray:
    """Return the probability of each image and class, from their pixels.

    Square roots give a large image more patches than a small one, but not all of them.
    """
    plain = areas / np.sqrt(np.maximum(areas.sum(axis=1, keepdims=True), 1))
    roots = np.sqrt(areas)
    by_class = roots / np.maximum(roots.sum(axis=0), 1) / np.sqrt(np.maximum(areas.sum(axis=0), 1))
    return np.asarray((1 - _BY_CLASS) * plain / plain.sum() + _BY_CLASS * by_class / by_class.sum())
