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

_CHARACTERS_AT_A_TIME = 1 << 16


@dataclasses.dataclass(frozen=True)
class Table:
    """A text file's columns, by what they hold. A list of files has no values."""

    values: np.ndarray
    labels: np.ndarray | None
    has_class_columns: bool
    files: list[str]
    ignored: list[str]


def read_table(path: Path, settings: dict[str, Any], encoding: str | None) -> Table:
    """Read a file with the settings of the native reader."""
    with contextlib.nullcontext() if encoding is None else _recoded(path, encoding) as pieces:
        values, flags, columns = _native.read_text(path, settings, pieces)
    texts, classes, files, ignored = (column.split("\n")[:-1] for column in columns)
    labels = None
    if classes:
        labels = _chosen_classes(classes, flags.reshape(len(values), -1))
    elif texts:
        check_typed_labels(labels := labels_from_text(texts))
    return Table(values, labels, bool(classes), files, ignored)


def _chosen_classes(classes: list[str], flags: np.ndarray) -> np.ndarray:
    if (wrong := np.flatnonzero(flags.sum(axis=1) != 1)).size:
        chosen = " and ".join(repr(classes[at]) for at in np.flatnonzero(flags[wrong[0]]))
        raise ValueError(
            f"its columns of 0 and 1 stand for classes, so each sample needs a single 1, but "
            f"sample {wrong[0] + 1} has a 1 under {chosen or 'none of them'}. To learn one column "
            "alone, name it with label_index"
        )
    labels: np.ndarray = class_labels(classes)[flags.argmax(axis=1)]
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
