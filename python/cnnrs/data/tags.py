"""Labels of which a sample may have any number."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from cnnrs.data.checks import are_tag_lists
from cnnrs.data.labels import (
    Label,
    class_numbers,
    in_natural_order,
    is_one_hot,
)


def tag_table(labels: np.ndarray | None) -> tuple[list[Label], np.ndarray] | None:
    """Return the tags in natural order and which samples have each, or None for other labels.

    Tags are a collection for each sample, or rows of 0 and 1 that are not all one-hot.
    """
    if labels is None:
        return None
    is_table = labels.ndim == 2 and labels.shape[1] > 1
    if is_table and labels.dtype.kind in "biuf":
        if ((labels != 0) & (labels != 1)).any() or is_one_hot(labels):
            return None
        return list(range(labels.shape[1])), labels.astype(bool)
    if not is_table and not are_tag_lists(labels):
        return None
    every = np.array(list(itertools.chain.from_iterable(labels)))
    if (found := class_numbers(every) if every.size else ([], every.astype(int))) is None:
        return None
    table = np.zeros((len(labels), len(found[0])), bool)
    table[samples_of(labels), found[1]] = True
    return found[0], table


def rarest_tags(table: np.ndarray) -> np.ndarray:
    """Return a number for each sample's rarest tag, and one more for the samples that have none."""
    by_rarity = table[:, np.argsort(table.sum(axis=0), kind="stable")]
    return np.asarray(np.column_stack([by_rarity, np.ones(len(table), bool)]).argmax(axis=1))


def tag_lists(samples: Iterable[Iterable[Label]]) -> np.ndarray:
    """Return a list for each sample, with each of its tags once and in natural order."""
    return np.fromiter((in_natural_order(set(tags)) for tags in samples), object)


def samples_of(lists: Sequence[Sequence[object]] | np.ndarray) -> np.ndarray:
    """Return the row of each tag, when all the lists are joined."""
    return np.repeat(np.arange(len(lists)), list(map(len, lists)))
