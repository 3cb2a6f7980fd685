"""Reads delimited text: rows of values, or a list of image files."""

from __future__ import annotations

import contextlib
import dataclasses
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs.data.labels import check_typed_labels, class_labels, labels_from_text
from cnnrs.data.options import Options
from cnnrs.data.tag_text import check_holds_no_tags, tags_from_text
from cnnrs.data.tags import tag_lists

_MOST_TYPOS = 0.02
_CHARACTERS_AT_A_TIME = 1 << 16


@dataclasses.dataclass(frozen=True)
class Table:
    """A text file's columns, by what they hold. A list of files has no values."""

    values: np.ndarray
    labels: np.ndarray | None
    has_class_columns: bool
    files: list[str]
    ignored: list[str]


def read_table(path: Path, options: Options) -> Table:
    """Parse a file in Rust, and make labels or tags of its text."""
    settings, encoding, tags = options.for_text(), options.encoding, options.tags
    with contextlib.nullcontext() if encoding is None else _recoded(path, encoding) as pieces:
        values, flags, columns = _native.read_text(path, settings, pieces)
    texts, classes, files, ignored = (column.split("\n")[:-1] for column in columns)
    # The reader goes line by line, so the rest of such a cell passes for a file's name.
    if rest := next((name for name in files if name.endswith('"') and name.count('"') % 2), None):
        raise ValueError(
            f"a cell that ends in {rest[:-1]!r} spans several lines. Remove its line breaks"
        )
    labels = None
    if classes:
        labels = _from_flags(class_labels(classes), flags.reshape(len(values), -1), tags)
    elif texts and tags:
        labels = tags_from_text(texts, tags)
    elif texts:
        if tags is None:
            check_holds_no_tags(texts)
        check_typed_labels(labels := labels_from_text(texts))
    return Table(values, labels, bool(classes), files, ignored)


def _from_flags(names: np.ndarray, flags: np.ndarray, tags: str | None) -> np.ndarray:
    """Read columns of 0 and 1 as one-hot classes, or as tags if many rows are not one-hot."""
    odd = np.flatnonzero(flags.sum(axis=1) != 1)
    if tags or (tags is None and odd.size > max(1, _MOST_TYPOS * len(flags))):
        return tag_lists(names[row].tolist() for row in flags.astype(bool))
    if odd.size:
        chosen = " and ".join(map(repr, names[np.flatnonzero(flags[odd[0]])].tolist()))
        raise ValueError(
            f"its columns of 0 and 1 stand for classes, so each sample needs a single 1, but "
            f"sample {odd[0] + 1} has a 1 under {chosen or 'none of them'}. If they are tags, pass "
            'tags=" ". To learn one column alone, name it with label_index'
        )
    labels: np.ndarray = names[flags.argmax(axis=1)]
    return labels


@contextlib.contextmanager
def _recoded(path: Path, encoding: str) -> Iterator[Callable[[], bytes]]:
    """Give a function that returns the file's next piece, as UTF-8."""
    with path.open("rb") as file:
        content: Any = gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file  # noqa: SIM115
        try:
            text = io.TextIOWrapper(content, encoding, newline="")
        except LookupError:
            raise ValueError(f'{encoding!r} is not an encoding, as "cp1252" is') from None
        try:
            with text:
                yield lambda: text.read(_CHARACTERS_AT_A_TIME).encode()
        except UnicodeError as error:
            raise ValueError(f"this is not {encoding} text: {error}") from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"the gzip data is damaged or cut short ({error})") from None
