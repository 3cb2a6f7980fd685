"""Loads the data that a command is given."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnnrs import CNN, Dataset, auto
from cnnrs.cli.output import note
from cnnrs.cli.pairs import remarks, with_inner_part
from cnnrs.data.folders import Folder, by_suffix
from cnnrs.data.images import SKIP_ADVICE, broken_error, read_images
from cnnrs.data.loading import ROBOFLOW_LIST
from cnnrs.data.parts import find_parts, part_for
from cnnrs.models.ready import NETWORKS, imagenet_classes

Reading = dict[str, Any]
"""The options of `Dataset.load`."""

_ASK_FOR_LABELS = (
    "Give a folder with one subfolder a class or with images/ and masks/, or name the labels' "
    "column with --label-index (first, last, a name or a number)"
)


def _warn_of_skipped(files: Iterable[dict[str, str]]) -> None:
    """Name each file that was left out, with the reason."""
    for file in files:
        warnings.warn(f"skipped {file['path']}: {file['reason']}", stacklevel=1)


def warn_of_passed_over(path: Path, counts: Mapping[str, int]) -> None:
    """Count the files in a folder that are not images."""
    if counts:
        words = f"{path}: passed over files that are not images: {by_suffix(counts)}"
        warnings.warn(words, stacklevel=1)


def part_of(path: Path, *roles: str) -> Path | None:
    """Return the first of these parts that a folder holds with labels, if it has parts at all."""
    parts = find_parts(Folder(path)) if path.is_dir() else []
    # One name alone proves too little: `train` may be a class that has folders of its own.
    if len({part.role for part in parts} - {None}) < 2:
        return None
    for role in roles:
        part = part_for(parts, role)
        if part and (len(part.folder.with_images) > 1 or (part.path / ROBOFLOW_LIST).is_file()):
            return part.path
    return None


def taking_part(path: Path, reading: Reading, *roles: str) -> Path:
    """Return `part_of` the folder and say so, or else the path itself."""
    if reading["part"] is None and (part := part_of(path, *roles)):
        note(f"{path}: taking {part}; --part names another of its parts")
        return part
    return path


def load(path: Path, reading: Reading) -> Dataset:
    """Load data, and say what was left out."""
    data = Dataset.load(path, **{name: v for name, v in reading.items() if v is not None})
    notes = data._all.notes
    _warn_of_skipped(notes.get("skipped", []))
    warn_of_passed_over(path, notes.get("passed_over", {}))
    if ignored := notes.get("ignored_columns"):
        note(f"{path}: ignoring the columns {', '.join(ignored)}")
    for remark in remarks(data):
        note(f"{path}: {remark}")
    return data


def load_unseen(path: Path, reading: Reading) -> Dataset:
    """Load data to judge or predict. Of data with several parts, that is the test part."""
    path = taking_part(path, reading, "test", "validation")
    reading = with_inner_part(path, reading, "test", "validation")
    if reading["part"] is None and path.suffix.lower() in (".npz", ".mat"):
        with contextlib.suppress(ValueError):
            data = load(path, reading | {"part": "test"})
            note(f"{path}: taking its test part; --part train takes the other")
            return data
    return load(path, reading)


def _may_hide_labels(data: Dataset, reading: Reading) -> bool:
    """Tell whether the data is bare rows, about whose labels the user has said nothing."""
    return data.labels is None and data.stored()[0].ndim == 2 and reading["label_index"] is None


def _with_label_column(data: Dataset, path: Path) -> Dataset:
    rows = data.images
    if (end := auto.label_column(rows)) is None:
        raise ValueError(
            f"{path}: it is not plain which of its {rows.shape[1]} columns holds the labels. Name "
            "it with --label-index (first, last, a name or a number)"
        )
    note(f"{path}: taking the {end} column as the labels; --label-index names another")
    values, labels = (rows[:, 1:], rows[:, 0]) if end == "first" else (rows[:, :-1], rows[:, -1])
    return Dataset(np.ascontiguousarray(values), labels.astype(np.int64))


def labelled(data: Dataset, path: Path) -> Dataset:
    """Return the data if it has labels."""
    if data.labels is None and data.pairs is None:
        raise ValueError(f"{path} has no labels. {_ASK_FOR_LABELS}")
    return data


def find_labels(data: Dataset, path: Path, reading: Reading) -> Dataset:
    """Take the labels from the first or last column of bare rows."""
    # Rows that fill a square have no column to spare.
    if _may_hide_labels(data, reading) and math.sqrt(data.images.shape[1]) % 1:
        return _with_label_column(data, path)
    return data


def load_files(cnn: CNN, files: list[str], skip_broken: bool) -> Dataset | None:
    """Load image files as the model needs them. Return None if all of them are skipped."""
    decoded = read_images(files, cnn.preparation)
    if decoded.broken and not skip_broken:
        raise broken_error(files, decoded.broken, SKIP_ADVICE)
    loaded = decoded.without_broken(files, None)
    _warn_of_skipped(loaded.notes["skipped"])
    return Dataset._of(loaded) if len(loaded.images) else None


def load_for(cnn: CNN, path: Path, reading: Reading) -> Dataset:
    """Load data as the model needs it."""
    prepare: Any = None
    # A model that cannot take image files says so itself, if it is given some.
    with contextlib.suppress(ValueError):
        prepare = cnn.preparation
    if coding := cnn.coding:
        reading = reading | {"coding": coding, "channels": cnn.input_shape[2]}
    data = load_unseen(path, reading | {"prepare": prepare})
    if _may_hide_labels(data, reading) and data.images.shape[1] == math.prod(cnn.input_shape) + 1:
        data = _with_label_column(data, path)
    return data


def has_tags(cnn: CNN) -> bool:
    """Tell whether a model gives tags."""
    return cnn._learner.snapshot.task.name == "tags"


def load_model(path: Path | str, threads: int | None, check_scale: bool, style: str | None) -> CNN:
    """Load a model file or a ready network, and give it the command's settings."""
    is_file = isinstance(path, Path)
    cnn = CNN.loadModel(path) if is_file else NETWORKS[str(path)](imagenet_classes(), True)
    cnn.threads, cnn.check_scale = threads, check_scale
    if style is not None:
        _restyle(cnn, style)
    return cnn


def _restyle(cnn: CNN, style: str) -> None:
    cnn.preparation = dataclasses.replace(cnn.preparation, style=style)


def suit_to_photos(cnn: CNN, data: Dataset, reading: Reading) -> Dataset:
    """Prepare files as digits if a model for MNIST, which is light on black, gets a light page."""
    if data.preparation is None or reading["prepare"] or cnn.preparation.style != "plain":
        return data
    if cnn.input_shape != (28, 28, 1) or set(map(str, cnn.classes or ())) != set("0123456789"):
        return data
    dark = 0.2 * cnn.preparation.white
    is_light = (data.images > dark).mean(axis=(1, 2, 3)) > 0.7
    if np.max(cnn.state_dict().get("0.mean", 0)) > dark or not is_light.any():
        return data
    note("Reading the images as photos of digits; --prepare plain takes them as they are")
    _restyle(cnn, "digit")
    return data.prepared_as(cnn.preparation)
