"""Labels of which a sample may have any number."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from cnnrs.data.checks import are_tag_lists
from cnnrs.data.labels import (
    Label,
    check_typed_labels,
    class_numbers,
    in_natural_order,
    is_one_hot,
    labels_from_text,
)

_USUAL_SEPARATORS = "|;,+/ "
_LABELS_COMPARED = 300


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
    table[_samples_of(labels), found[1]] = True
    return found[0], table


def rarest_tags(table: np.ndarray) -> np.ndarray:
    """Return a number for each sample's rarest tag, and one more for the samples that have none."""
    by_rarity = table[:, np.argsort(table.sum(axis=0), kind="stable")]
    return np.asarray(np.column_stack([by_rarity, np.ones(len(table), bool)]).argmax(axis=1))


def tag_lists(samples: Iterable[Iterable[Label]]) -> np.ndarray:
    """Return a list for each sample, with each of its tags once and in natural order."""
    return np.fromiter((in_natural_order(set(tags)) for tags in samples), object)


def tags_from_text(cells: Sequence[str], separator: str) -> np.ndarray:
    """Return the tags in each cell. An empty cell has none."""
    words = [_words(cell, separator) for cell in cells]
    if not (every := list(itertools.chain.from_iterable(words))):
        return tag_lists(words)
    check_typed_labels(labels := labels_from_text(every), _samples_of(words))
    tags = iter(labels.tolist())
    return tag_lists(itertools.islice(tags, len(own)) for own in words)


def separator_for(tags: Sequence[Label]) -> str:
    """Return what can lie between these tags in a cell: a space, unless a tag has one."""
    return next((mark for mark in " |;," if not any(mark in str(tag) for tag in tags)), "\t")


def gathered(files: Sequence[str], lists: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return each file once with all its tags, since a list may give it a line for each."""
    tags: dict[str, list[Label]] = {}
    for file, own in zip(files, lists, strict=True):
        tags.setdefault(file, []).extend(own)
    return list(tags), tag_lists(tags.values())


def check_holds_no_tags(cells: Sequence[str]) -> None:
    """Refuse labels of which many are others put together, since each would become a class."""
    common = [cell for cell, _ in Counter(cells).most_common(_LABELS_COMPARED)]
    for separator in _USUAL_SEPARATORS:
        words = {cell: frozenset(_words(cell, separator)) for cell in common}
        several = [cell for cell in common if len(words[cell]) > 1]
        combined = [cell for cell in several if _is_made_of_others(cell, words)]
        if 10 * len(combined) >= len(common):
            raise ValueError(
                f"labels such as {combined[0]!r} seem to hold several tags. Pass "
                f'tags="{separator}" if they do, or tags="" if each is a class of its own'
            )


def _is_made_of_others(cell: str, words: dict[str, frozenset[str]]) -> bool:
    parts = (part for other, part in words.items() if other != cell and part <= words[cell])
    return frozenset().union(*parts) == words[cell]


def _words(cell: str, separator: str) -> list[str]:
    if cell.startswith("[") and cell.endswith("]"):  # A list, as pandas saves one.
        words = [word.strip(" '\"") for word in cell[1:-1].split(",")]
    else:
        words = [word.strip() for word in cell.split(separator.strip() or None)]
    return [word for word in words if word]


def _samples_of(lists: Sequence[Sequence[object]] | np.ndarray) -> np.ndarray:
    """Return the row of each tag, when all the lists are joined."""
    return np.repeat(np.arange(len(lists)), list(map(len, lists)))
