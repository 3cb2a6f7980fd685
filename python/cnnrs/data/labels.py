"""When two labels are the same, how they sort, and how they are read from text."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cnnrs.data.checks import are_tag_lists

Label = int | float | str | bool

_INTEGER = re.compile(r"([+-]?[0-9]{1,18})(?:\.0*)?")
# An exponent needs a point or a sign, since "4e01" is more likely a character's code than 40.
_FRACTION = re.compile(r"[+-]?(?:(?:\d+\.\d*|\.\d+)(?:e[+-]?\d+)?|\d+e[+-]\d+)", re.I | re.A)
_SURELY_CLASSES = 20
_DIGITS = re.compile(r"([0-9]{1,100})")


def canonical_label(label: object) -> Label:
    """Convert a label to a plain Python value that is the same however it was written.

    Args:
        label: A number, a boolean or a string, from Python or NumPy.

    Returns:
        An int, a float, a bool or a str. Text that spells a number becomes that number. Other
        text loses the spaces around it, and gets Unicode's composed form (NFC).

    Raises:
        TypeError: If the label is neither a number nor a string.

    Examples:
        >>> from cnnrs.data import canonical_label
        >>> [canonical_label(label) for label in (7.0, "07", "7.0", " cat ")]
        [7, 7, 7, 'cat']
    """
    if isinstance(label, bool | np.bool_):
        return bool(label)
    if isinstance(label, int | np.integer):
        return int(label)
    if isinstance(label, float | np.floating):
        # Through text, so that 0.1 is the same label in every precision.
        number = float(str(label))
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    if not isinstance(label, str | bytes):
        raise TypeError(f"a label must be a number or a string, not {label!r}")
    text = spelling(label)
    if whole := _INTEGER.fullmatch(text):
        return int(whole[1])
    return canonical_label(float(text)) if _FRACTION.fullmatch(text) else text


def spelling(label: object) -> str:
    """Return a label as text, with its accents composed and no spaces around it."""
    if isinstance(label, bytes):
        label = label.decode()
    if not isinstance(label, str):
        return str(canonical_label(label))
    return unicodedata.normalize("NFC", str(label).strip())


def identities(labels: Sequence[object]) -> list[Label]:
    """Return values that are equal where two of these labels are the same class.

    Text stands for numbers only if all of it is whole numbers. Otherwise it is names, so that 1.1
    and 1.10, or 007 and 7 beside V10, stay apart.
    """
    meanings = [canonical_label(label) for label in labels]
    has_text = any(isinstance(label, str | bytes) for label in labels)
    if has_text and not all(isinstance(meaning, int) for meaning in meanings):
        return [spelling(label) for label in labels]
    return meanings


def in_natural_order(labels: Iterable[Label]) -> list[Label]:
    """Return the labels sorted, in an order that does not depend on the one they came in."""
    return sorted(labels, key=lambda label: (natural_key(label), str(label)))


def natural_key(label: object) -> tuple[Any, ...]:
    """Give the key by which classes are sorted.

    Args:
        label: A number or a string.

    Returns:
        A sort key that puts numbers before text, ignores case, and compares runs of digits as
        numbers.

    Raises:
        TypeError: If the label is neither a number nor a string.

    Examples:
        >>> from cnnrs.data import natural_key
        >>> sorted(["a10", "a2", "10", "2"], key=natural_key)
        ['2', '10', 'a2', 'a10']
    """
    value = canonical_label(label)
    return (1, *text_key(value)) if isinstance(value, str) else (0, value)


def text_key(text: str) -> tuple[list[Any], str]:
    """Return a sort key that ignores case and reads runs of digits as numbers."""
    parts: list[Any] = _DIGITS.split(text.casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts, text


def class_numbers(labels: np.ndarray | None) -> tuple[list[Label], np.ndarray] | None:
    """Return the classes in natural order and each sample's class number, or None for targets."""
    if labels is None or labels.ndim > 2 or are_tag_lists(labels):
        return None
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.dtype.kind not in "biuf" or not is_one_hot(labels):
            return None
        return list(range(labels.shape[1])), labels.argmax(axis=1)
    labels = labels.reshape(-1)
    if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
        return None
    spellings, numbers = np.unique(
        labels.astype(str) if labels.dtype == object else labels, return_inverse=True
    )
    meanings = identities(list(spellings))
    classes = in_natural_order(set(meanings))
    number_of = {label: number for number, label in enumerate(classes)}
    return classes, np.array([number_of[label] for label in meanings])[numbers]


def are_measurements(labels: np.ndarray) -> bool:
    """Tell whether labels are quantities, such as counts or ages, by how seldom values repeat."""
    if labels.dtype.kind not in "iuf" or labels.size != len(labels):
        return False
    values, counts = np.unique(labels, return_counts=True)
    if len(values) <= _SURELY_CLASSES:
        return False
    # Classes are numbered from 0 or 1 without gaps, however rare some of them are.
    are_numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if are_numbered:
        return bool(counts[counts <= 2].sum() >= len(labels) / 2)
    return bool((counts <= 2).mean() >= 0.1)


def is_one_hot(rows: np.ndarray) -> bool:
    """Tell whether each row is zeros and a single 1."""
    return bool((np.count_nonzero(rows, axis=1) == 1).all() and (rows.max(axis=1) == 1).all())


def class_labels(names: Sequence[str]) -> np.ndarray:
    """Return the labels that the names of folders or columns stand for, one for each."""
    labels = identities(names)
    first: dict[Label, int] = {}
    for at, label in enumerate(labels):
        if (other := first.setdefault(label, at)) != at:
            raise ValueError(f"{names[other]!r} and {names[at]!r} are the same label. Rename one")
    return np.array(labels)


def labels_from_text(texts: Sequence[str]) -> np.ndarray:
    """Return integers or floats if every text is one, and otherwise strings as they are spelled."""
    counts = Counter(texts)
    meaning = {text: canonical_label(text) for text in counts}
    if any(isinstance(label, str) for label in meaning.values()):
        meaning = {text: spelling(text) for text in counts}
        # NumPy gives every string the room of the longest.
        longest = max(map(str, meaning.values()), key=len)
        if len(longest) > 255:
            raise ValueError(f"the label {longest[:40]!r}... is over the limit of 255 characters")
    elif min(counts.values()) > 2:
        # Fractions that all repeat so may be codes, in which 1.10 comes after 1.9.
        first: dict[Label, str] = {}
        for text, label in meaning.items():
            if isinstance(label, float) and (other := first.setdefault(label, text)) != text:
                raise ValueError(
                    f"the labels {other} and {text} may be one number or two classes. Spell them "
                    "alike, or put a letter in front of each label"
                )
    return np.array([meaning[text] for text in texts])


def check_typed_labels(labels: np.ndarray, rows: np.ndarray | None = None) -> None:
    """Refuse what would quietly become a class of its own: a typo, or a row of totals.

    `rows` gives each label's sample, where a sample may have several.
    """
    if labels.dtype.kind != "U":
        return
    texts: list[str] = labels.tolist()
    counts = Counter(texts)

    def refuse(label: str, problem: str) -> ValueError:
        row = texts.index(label) if rows is None else rows[texts.index(label)]
        return ValueError(f"the label {label!r} of sample {row + 1} {problem}")

    last = texts[-1]
    if counts[last] == 1 and last.casefold().rstrip(":") in {"total", "totals", "grand total"}:
        raise refuse(last, "looks like a row of totals. Remove that row")
    words = [label for label in counts if isinstance(canonical_label(label), str)]
    if len(words) == 1 < len(counts):
        is_alone = counts[words[0]] == 1 and len(texts) >= 10
        if is_alone or words[0].lstrip("-").casefold() == "inf":
            raise refuse(words[0], "is not a number, as all the other labels are")
    usual: dict[str, str] = {}
    for label, count in counts.most_common():
        loose = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        first = usual.setdefault(loose, label)
        # Editors capitalise the first of a cell's tags, so there another spelling need not be rare.
        is_suspect = rows is not None or count <= max(1, counts[first] // 10)
        # "a" and "A", or "Co" and "CO", may well be two classes.
        if first != label and len(loose) > 2 and is_suspect:
            raise refuse(label, f"is nearly the same as {first!r}. Spell each class one way")
