"""Helpers for the text of messages."""

from __future__ import annotations

import re
from collections.abc import Sequence

# Control codes, line breaks, changes of direction, and what is no character at all.
_UNPRINTABLE = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def printable(value: object) -> str:
    """Return a value as one line that a terminal or a page will only show, with escapes as text."""
    return re.sub(_UNPRINTABLE, lambda found: ascii(found[0])[1:-1], str(value))


def printable_lines(value: object) -> str:
    """Apply `printable` to each line, and keep the line breaks."""
    return "\n".join(map(printable, str(value).split("\n")))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun, as in "1 epoch" and "1,000 epochs"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def shortened(items: Sequence[object], most: int) -> list[str]:
    """Return at most `most` items as text, followed by a count of any others."""
    more = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return [*map(str, items[:most]), *more]
