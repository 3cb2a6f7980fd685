"""Chooses the samples of a test set."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from cnnrs.data.checks import checked_labels
from cnnrs.data.labels import class_numbers
from cnnrs.data.tags import rarest_tags, tag_table


def split_rows(
    count: int, labels: np.ndarray | None, fraction: float, groups: Any, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the shuffled row numbers of the training side and of the test side."""
    if not isinstance(fraction, numbers.Real) or not 0 < fraction < 1:
        raise ValueError(f"the test fraction must lie between 0 and 1, not {fraction!r}")
    if count < 2:
        raise ValueError("a single sample cannot be split")
    random = np.random.default_rng(seed)
    strata = _strata(count, labels)
    order = random.permutation(count)
    if groups is None:
        in_test = _choose_samples(strata[order], fraction, random)
    else:
        in_test = _choose_groups(strata, _group_numbers(groups, count), fraction, random)[order]
    return order[~in_test], order[in_test]


def _strata(count: int, labels: np.ndarray | None) -> np.ndarray:
    if tagged := tag_table(labels):
        # Each sample goes with its rarest tag, since that is the one that a side could lack.
        return np.unique(rarest_tags(tagged[1]), return_inverse=True)[1]
    found = class_numbers(labels)
    # Whole numbers that seldom repeat are measurements, not classes.
    if found is None or (len(found[0]) > count / 2 and not isinstance(found[0][-1], str)):
        return np.zeros(count, np.intp)
    return np.unique(found[1], return_inverse=True)[1]


def _choose_samples(strata: np.ndarray, fraction: float, random: np.random.Generator) -> np.ndarray:
    """Mark the first few of each class, by the largest-remainder method."""
    count = len(strata)
    sizes = np.bincount(strata)
    by_class = np.argsort(strata, kind="stable")
    rank = np.empty(count, np.intp)
    rank[by_class] = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    # How much of its class's share is still unmet when each sample's turn comes.
    claim = sizes[strata] * fraction - rank
    # A class's last sample stays for training, unless the test side would be empty.
    spare = rank < sizes[strata] - 1
    wanted = max(1, min(round(count * fraction), int(spare.sum())))
    in_test = np.zeros(count, bool)
    in_test[np.lexsort((random.random(count), -claim, ~spare))[:wanted]] = True
    return in_test


def _group_numbers(groups: Any, count: int) -> np.ndarray:
    if np.shape(groups) != (count,):
        raise ValueError(f"there are {count} samples, but groups has the shape {np.shape(groups)}")
    try:
        names, numbers = np.unique(checked_labels(groups, count), return_inverse=True)
    except ValueError as error:
        raise ValueError("every sample needs a group, but groups has a gap or a NaN") from error
    if len(names) < 2:
        raise ValueError("all samples are in one group, so they cannot be split")
    return numbers


def _choose_groups(
    strata: np.ndarray, groups: np.ndarray, fraction: float, random: np.random.Generator
) -> np.ndarray:
    """Take groups in random order, each if it brings the classes nearer to their shares."""
    sizes = np.bincount(strata)
    pairs, counts = np.unique(groups * len(sizes) + strata, return_counts=True)
    starts = np.searchsorted(pairs // len(sizes), np.arange(groups.max() + 2))
    classes = pairs % len(sizes)
    taken = np.zeros(len(sizes))
    chosen = np.zeros(len(starts) - 1, bool)
    error_change = np.zeros(len(chosen))
    for group in random.permutation(len(chosen)):
        part = slice(starts[group], starts[group + 1])
        its, added = classes[part], counts[part]
        excess = taken[its] - fraction * sizes[its]
        # The change in the sum of squared errors, in which a small class weighs more.
        error_change[group] = (added * (2 * excess + added) / sizes[its]).sum()
        if (taken[its] + added == sizes[its]).any():
            error_change[group] = len(strata) + added.sum()
        if error_change[group] < 0:
            chosen[group] = True
            taken[its] += added
    if not chosen.any():
        chosen[error_change.argmin()] = True
    in_test: np.ndarray = chosen[groups]
    return in_test
