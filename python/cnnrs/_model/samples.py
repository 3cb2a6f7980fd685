"""Reads users' images together with their labels, masks or targets."""

from __future__ import annotations

from typing import Any

import numpy as np

from cnnrs._checks import wrong_type
from cnnrs._model.full_size import full_images, read_input
from cnnrs._model.labelled import Labelled
from cnnrs._model.paired import Paired
from cnnrs._model.patches import FullImage
from cnnrs._model.preparation import adopt_depth
from cnnrs._model.snapshot import Snapshot
from cnnrs.data import Dataset
from cnnrs.tasks import Masks

Samples = Labelled | Paired


def read_samples(
    snapshot: Snapshot, data: Any, check_scale: bool, labels: Any = None
) -> tuple[Samples, Snapshot]:
    """Read a Dataset with its own labels, masks or targets, or any images with `labels`.

    The snapshot that is returned knows the labels' classes, shape or coding.
    """
    if labels is None and isinstance(data, Dataset) and data.pairs is not None:
        return _read_pairs(snapshot, data, check_scale)
    labels, images = _labels_of(data, labels), read_input(snapshot, data, check=check_scale)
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
    size = structure.fitting_size(shape)
    paired = Paired(images, list(map(FullImage.of, targets)), size, task.outside)
    return paired, snapshot.with_task(task)


def _read_pairs(snapshot: Snapshot, data: Dataset, check_scale: bool) -> tuple[Samples, Snapshot]:
    pairs, structure = data.pairs, snapshot.structure
    assert pairs is not None
    targets, task = snapshot.task.encode_pairs(pairs, structure.sides(-1)[2])
    snapshot = snapshot.with_task(task)
    if structure.keeps_size:
        snapshot = adopt_depth(snapshot, pairs.images)
        images = full_images(snapshot, pairs.images, check_scale, are_files=data.paths is not None)
        size = structure.input[:2]
        return Paired(images, list(map(FullImage.of, targets)), size, task.outside), snapshot
    if {image.shape for image in pairs.images} != {structure.input}:
        raise ValueError(
            f"this network takes only images of {' × '.join(map(str, structure.input))}. To "
            'train on patches, leave out dense layers and pad the others with "same"'
        )
    labels = np.stack(targets)
    if isinstance(task, Masks):
        # Labels are given as `predict` gives them.
        labels = np.where(labels < 0, np.int8(-1), task.mask_values[labels])
    return Labelled.of(snapshot, (np.stack(pairs.images), None), labels, check_scale)


def _labels_of(data: Any, labels: Any) -> Any:
    """Return the labels that were given, or else a Dataset's own."""
    labels = data.labels if labels is None and isinstance(data, Dataset) else labels
    if labels is None:
        raise ValueError(
            "this needs labels, and the data has none. Use Dataset(images, labels), or load "
            'the file with label_index="first", "last", or the number or name of a column'
        )
    return labels


def require_dataset(name: str, data: Any) -> None:
    """Refuse data that cannot hold labels."""
    if not isinstance(data, Dataset):
        raise wrong_type(name, "a Dataset(images, labels) or a Dataset.load(path)", data)
