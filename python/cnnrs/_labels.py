"""Matches users' labels to a classifier's outputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cnnrs.data.labels import Label, canonical_label, is_one_hot, natural_key


def _listed(labels: Sequence[Any], most: int = 12) -> str:
    return ", ".join(map(repr, labels[:most])) + (", …" if len(labels) > most else "")


def _plain(label: Any) -> Label:
    canonical_label(label)
    plain: Label | bytes = label.item() if isinstance(label, np.generic) else label
    return plain.decode() if isinstance(plain, bytes) else plain


def declared_classes(classes: Iterable[Any], count: int | None) -> list[Label]:
    """Check the classes that a user declares, in the order of the outputs."""
    if count is None:
        raise ValueError("classes are for classifiers, but this network regresses")
    labels = [_plain(label) for label in classes]
    if len(labels) != count:
        raise ValueError(f"there are {len(labels)} classes, but the output layer has {count}")
    if len(set(map(canonical_label, labels))) < count:
        raise ValueError(f"a label appears twice among the classes {_listed(labels)}")
    return labels


def output_numbers(labels: Any, classes: list[Label], count: int) -> tuple[np.ndarray, list[Label]]:
    """Return each label's output number, and the classes, which are found if none are known."""
    labels = np.atleast_1d(labels)
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.shape[1] != count or labels.dtype.kind not in "biuf" or not is_one_hot(labels):
            raise ValueError(
                f"labels of shape {labels.shape} must be one-hot: each row {count} values, all "
                "0 but for a single 1. To regress on them, use a linear output layer"
            )
        return labels.argmax(axis=1).astype(np.uint32), classes or list(range(count))
    if labels.size != len(labels):
        raise ValueError(f"a classifier needs one label an image, not shape {labels.shape}")
    distinct, which = _distinct(labels.reshape(-1))
    classes = classes or _found_classes(distinct, count)
    number_of = {canonical_label(label): number for number, label in enumerate(classes)}
    if unknown := [label for label in distinct if canonical_label(label) not in number_of]:
        raise ValueError(
            f"unknown label {_listed(unknown)}: the model's classes are {_listed(classes)}"
        )
    numbers = [number_of[canonical_label(label)] for label in distinct]
    return np.array(numbers, np.uint32)[which], classes


def _distinct(labels: np.ndarray) -> tuple[list[Label], np.ndarray]:
    if labels.dtype == object:
        seen: dict[Label, int] = {}
        which = [seen.setdefault(_plain(label), len(seen)) for label in labels]
        return list(seen), np.array(which, np.intp)
    distinct = np.unique(labels)
    if labels.dtype.kind == "f":
        if not np.isfinite(distinct).all():
            raise ValueError("a label is NaN or infinite")
        # Through text, so that a float32 0.1 stays 0.1.
        return [float(str(label)) for label in distinct], np.searchsorted(distinct, labels)
    return [_plain(label) for label in distinct], np.searchsorted(distinct, labels)


def _found_classes(distinct: list[Label], count: int) -> list[Label]:
    given = {canonical_label(label): label for label in distinct}
    if all(isinstance(label, int) and 0 <= label < count for label in given):
        # Absent classes are spelled like the others.
        spell = type(distinct[0]) if distinct else int
        spell = int if spell is bool and count > 2 else spell
        return [given.get(number, spell(number)) for number in range(count)]
    if len(given) != count:
        found = sorted(given.values(), key=natural_key)
        regress = any(isinstance(label, float) for label in given)
        raise ValueError(
            f"the data has {len(given)} different labels ({_listed(found)}), but the output layer "
            f"has {count} classes. Match the two, or name them all with CNN(..., classes=[...])"
            + (". To predict numbers, use a linear output layer" if regress else "")
        )
    return sorted(given.values(), key=natural_key)
