"""Matches users' labels to a classifier's outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cnnrs._checks import wrong_type
from cnnrs.data.labels import (
    Label,
    canonical_label,
    identities,
    in_natural_order,
    is_one_hot,
    spelling,
)

_MOST_COUNTED = 1 << 16


def _listed(labels: Sequence[Any], most: int = 12) -> str:
    return ", ".join(map(repr, labels[:most])) + (", …" if len(labels) > most else "")


def _plain(label: Any) -> Label:
    canonical_label(label)
    plain: Label | bytes = label.item() if isinstance(label, np.generic) else label
    if isinstance(plain, int) and not -(2**63) <= plain < 2**64:
        raise ValueError(f"the label {plain} does not fit in 64 bits. Give it as a string")
    return plain.decode() if isinstance(plain, bytes) else plain


def declared_classes(classes: Iterable[Any], count: int) -> list[Label]:
    """Check the classes that a user declares, in the order of the outputs."""
    if not count:
        raise ValueError("classes are for classifiers, but this network regresses")
    if isinstance(classes, set | frozenset | Mapping) or not isinstance(classes, Iterable):
        raise wrong_type("classes", "a list in the order of the outputs", classes)
    labels = [_plain(label) for label in classes]
    if len(labels) != count:
        raise ValueError(f"there are {len(labels)} classes, but the output layer has {count}")
    if len(set(identities(labels))) < count:
        raise ValueError(f"a label appears twice among the classes {_listed(labels)}")
    return labels


def class_array(classes: list[Label]) -> np.ndarray:
    """Return the classes in an array that changes none of them."""
    array = np.array(classes)
    return array if array.tolist() == classes else np.array(classes, object)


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
    return np.array(_matched(distinct, classes), np.uint32).take(which), classes


def _matched(labels: list[Label], classes: list[Label]) -> list[int]:
    """Match text by its spelling where a class has it, and all else by its value."""
    if labels == classes:
        return list(range(len(classes)))
    by_spelling = {spelling(label): number for number, label in enumerate(classes)}
    by_value: dict[Label, list[int]] = {}
    for number, label in enumerate(classes):
        by_value.setdefault(canonical_label(label), []).append(number)
    numbers, unknown = [], []
    taken: dict[int, Label] = {}
    for label, identity in zip(labels, identities(labels), strict=True):
        fits = by_value.get(canonical_label(label), [])
        if isinstance(label, str) and spelling(label) in by_spelling:
            fits = [by_spelling[spelling(label)]]
        if not fits:
            unknown.append(label)
        elif len(fits) > 1:
            names = _listed([classes[number] for number in fits])
            raise ValueError(
                f"the label {label!r} may be any of the classes {names}. Give the labels as "
                "strings, spelled as the classes are"
            )
        elif (other := taken.setdefault(fits[0], identity)) != identity:
            raise ValueError(
                f"the labels {other!r} and {identity!r} differ, but the model has only the class "
                f"{classes[fits[0]]!r} for both"
            )
        numbers += fits
    if unknown:
        raise ValueError(
            f"unknown label {_listed(unknown)}: the model's classes are {_listed(classes)}"
        )
    return numbers


def _distinct(labels: np.ndarray) -> tuple[list[Label], np.ndarray]:
    if labels.dtype == object:
        seen: dict[Label, int] = {}
        which = [seen.setdefault(_plain(label), len(seen)) for label in labels]
        return list(seen), np.array(which, np.intp)
    if (
        labels.dtype.kind in "iu"
        and labels.size
        and 0 <= labels.min() <= labels.max() < _MOST_COUNTED
    ):
        # Counting is many times faster than sorting.
        labels = labels.astype(np.intp, copy=False)
        present = np.bincount(labels) > 0
        found: list[Any] = np.flatnonzero(present).tolist()
        return found, (present.cumsum() - 1).take(labels)
    distinct = np.unique(labels)
    if labels.dtype.kind == "f":
        if not np.isfinite(distinct).all():
            raise ValueError("a label is NaN or infinite")
        # Through text, so that a float32 0.1 stays 0.1.
        return [float(str(label)) for label in distinct], np.searchsorted(distinct, labels)
    return [_plain(label) for label in distinct], np.searchsorted(distinct, labels)


def _found_classes(distinct: list[Label], count: int) -> list[Label]:
    given = dict(zip(identities(distinct), distinct, strict=True))
    if all(isinstance(label, int) and 0 <= label < count for label in given):
        # Absent classes are spelled like the others.
        spell = type(distinct[0]) if distinct else int
        if spell is bool and count > 2:
            return list(range(count))
        return [given.get(number, spell(number)) for number in range(count)]
    if len(given) != count:
        found = in_natural_order(given.values())
        regress = any(isinstance(label, float) for label in given)
        raise ValueError(
            f"the data has {len(given)} different labels ({_listed(found)}), but the output layer "
            f"has {count} classes. Match the two, or name them all with CNN(..., classes=[...])"
            + (". To predict numbers, use a linear output layer" if regress else "")
        )
    return in_natural_order(given.values())
