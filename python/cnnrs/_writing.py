"""Predictions as text that a spreadsheet will not run."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

from cnnrs.data import canonical_label


def as_cell(value: Any) -> Any:
    """Put a quote before text that a spreadsheet would take for a formula."""
    text = value.strip() if isinstance(value, str) else ""
    # A sign alone, such as the class "+", is no formula.
    has_sign = len(text) > 1 and text[0] in "=+-@"
    return f"'{value}" if has_sign and isinstance(canonical_label(value), str) else value


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Return the rows as CSV, in which names stay text."""
    import csv

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_cell, row) for row in rows)
    return text.getvalue()
