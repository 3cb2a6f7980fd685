"""Writes CSV in which a spreadsheet takes no name for a formula."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from cnnrs.data.labels import canonical_label


def as_cell(value: Any) -> Any:
    """Put a quote before text that a spreadsheet would take for a formula."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    # A sign alone, such as the class "+", is no formula.
    has_sign = len(text) > 1 and text[0] in "=+-@"
    return f"'{value}" if has_sign and isinstance(canonical_label(value), str) else value


def csv_lines(rows: Iterable[Iterable[Any]]) -> Iterator[bytes]:
    """Yield the rows as CSV, a few at a time, in which names stay text."""
    import csv

    # The writer quotes only the line ends that it uses itself, so it must use both.
    writer = csv.writer(SimpleNamespace(write=str), lineterminator="\r\n")
    lines = (writer.writerow(map(as_cell, row))[:-2] for row in rows)
    while some := list(itertools.islice(lines, 256)):
        # A file's name keeps its bytes, even if they are not UTF-8.
        yield "\n".join([*some, ""]).encode(errors="surrogateescape")


def answer_lines(answers: np.ndarray) -> Iterator[bytes]:
    """Yield what `predict` returned as CSV, a sample a line."""
    if answers.ndim > 1:
        return csv_lines(map(np.ravel, answers))
    # Python's floats would show a float32 0.1 as 0.10000000149011612.
    cells = answers if answers.dtype == np.float32 else answers.tolist()
    return csv_lines(cell if isinstance(cell, list) else [cell] for cell in cells)
