"""Reads tags from the cells of a text file."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from cnnrs.data.labels import Label, check_typed_labels, labels_from_text, spelling
from cnnrs.data.tags import samples_of, tag_lists

_USUAL_SEPARATORS = "|;,+/ "
_LABELS_COMPARED = 300
# The last three are the comma, the semicolon and the list mark of Chinese and Japanese.
_PUNCTUATION = re.compile("[,;|\uff0c\uff1b\u3001]")
# Text that is pasted from a page may carry these, which no editor shows.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
# A list, tuple, set or NumPy array of strings or numbers, as pandas saves one.
_ITEM = r"""'[^']*'|"[^"]*"|-?\d+(?:\.\d*)?"""
_COLLECTION = re.compile(rf"(?:set)?[\[({{](?:{_ITEM}|[,\s]|np\.\w+\(|\)(?!$))*+[\])}}]")


def tags_from_text(cells: Sequence[str], separator: str) -> np.ndarray:
    """Return the tags in each cell. An empty cell has none."""
    words = [_words(cell, separator) for cell in cells]
    if not (every := list(itertools.chain.from_iterable(words))):
        return tag_lists(words)
    rows = samples_of(words)
    _check_separator(every, rows, separator)
    if (labels := labels_from_text(every)).dtype.kind == "f":
        labels = np.array(every)  # Tags such as 1.1 and 1.2 are names, and never quantities.
    check_typed_labels(labels, rows)
    tags = iter(labels.tolist())
    return tag_lists(itertools.islice(tags, len(own)) for own in words)


def separator_for(tags: Sequence[Label]) -> str:
    """Return what can lie between these tags in a cell: a space, unless a tag has one."""
    return next((mark for mark in " |;," if not any(mark in str(tag) for tag in tags)), "\t")


def merged_by_file(files: Sequence[str], lists: np.ndarray) -> tuple[list[str], np.ndarray]:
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
    if _COLLECTION.fullmatch(cell := _INVISIBLE.sub("", cell)):
        items = re.findall(rf"np\.\w+|({_ITEM})", cell)
        words = [item[1:-1] if item[0] in "'\"" else item for item in items if item]
    elif cell.startswith("[") and cell.endswith("]"):
        words = cell[1:-1].split(",")
    else:
        # An apostrophe keeps a spreadsheet from running a cell as a formula.
        words = re.sub("^'(?=[=+@-])", "", cell).split(separator.strip() or None)
    return [word for word in map(str.strip, words) if word]


def _check_separator(words: list[str], rows: np.ndarray, separator: str) -> None:
    """Refuse a word that is several tags with another separator, which would become a new tag."""
    known = set(map(spelling, dict.fromkeys(words)))
    for word in dict.fromkeys(words):
        pieces = [spelling(piece) for piece in _PUNCTUATION.split(word)]
        if "," in separator and re.fullmatch(r"\d+\.\d*[1-9]\d*", word):
            problem = (
                "looks like two that a spreadsheet made a number of. Format the column as text"
            )
        elif pieces[1:] and (not all(pieces) or all(p in known or p.isdigit() for p in pieces)):
            problem = f"has another separator than {separator!r}. Use one separator throughout"
        else:
            continue
        raise ValueError(f"the tag {word!r} of sample {rows[words.index(word)] + 1} {problem}")
