"""Loads the data that a command is given."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnnrs import CNN, Dataset
from cnnrs.cli.options import Reading
from cnnrs.cli.output import note
from cnnrs.cli.parts import select_part, with_inner_part
from cnnrs.data.folders import by_suffix
from cnnrs.data.images import SKIP_ADVICE, broken_error, read_images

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


def load(path: Path, reading: Reading) -> Dataset:
    """Load data, and say what was left out."""
    data = Dataset.load(path, **{name: v for name, v in reading.items() if v is not None})
    notes = data._all.notes
    _warn_of_skipped(notes.get("skipped", []))
    warn_of_passed_over(path, notes.get("passed_over", {}))
    if ignored := notes.get("ignored_columns"):
        note(f"{path}: ignoring the columns {', '.join(ignored)}")
    for remark in mask_remarks(data):
        note(f"{path}: {remark}")
    return data


def load_test_part(path: Path, reading: Reading) -> Dataset:
    """Load data to evaluate or predict. Of data with several parts, that is the test part."""
    path = select_part(path, reading, "test", "validation")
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
    from cnnrs.auto import label_column

    rows = data.images
    if (end := label_column(rows)) is None:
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
    data = load_test_part(path, reading | {"prepare": prepare})
    if _may_hide_labels(data, reading) and data.images.shape[1] == math.prod(cnn.input_shape) + 1:
        data = _with_label_column(data, path)
    return data


def mask_remarks(data: Dataset) -> list[str]:
    """Say how the masks were interpreted, where a user might have meant otherwise."""
    if (pairs := data.pairs) is None:
        return []
    lines = []
    if unpaired := data._all.notes.get("unpaired"):
        lines.append(f"files with no image, such as {unpaired[0]}: {len(unpaired):,}")
    if pairs.instances:
        lines.append("the masks number their objects")
    if ignored := pairs.coding.get("ignore"):
        lines.append(f"{' or '.join(map(str, ignored))} in a mask means not labelled")
    if strays := sum(pairs.strays or ()):
        lines.append(f"ignoring {strays:,} pixels of stray colours along the masks' edges")
    return lines
