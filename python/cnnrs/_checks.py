"""Turns users' arguments into the plain values that the engine takes.

Types are checked here, where an argument's name is known. The engine checks their ranges.
"""

import contextlib
import json
import math
import numbers
import os
import reprlib
from collections.abc import Callable, Iterator
from typing import Any, get_args

import numpy as np

FilePath = str | os.PathLike[str]


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    """Return the error for an argument of the wrong type, short however large the value is."""
    value = value.item() if isinstance(value, np.generic) else value
    is_plain = isinstance(value, str | numbers.Number | type | None)
    shown = reprlib.repr(value) if is_plain else f"an object of type {type(value).__name__}"
    return TypeError(f"{name} must be {wanted}, not {shown}")


def count(name: str, value: Any, least: int = 0) -> int:
    """Return `value` as an int, if it is an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise wrong_type(name, "an integer", value)
    if not least <= int(value) < 2**64:
        bound = f"at least {least}" if value < least else "below 2**64"
        raise ValueError(f"{name} must be {bound}, not {value}")
    return int(value)


def number(name: str, value: Any) -> float:
    """Return `value` as a float, if it is a finite number."""
    if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
        raise wrong_type(name, "a number", value)
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    """Return `value` as a bool. Text is refused, since "no" would be true."""
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise wrong_type(name, "True or False", value)
    return bool(value)


def choice(name: str, value: Any, choices: Any) -> str:
    """Return `value`, if it is one of the strings of the `Literal` type `choices`."""
    if not isinstance(value, str) or value not in get_args(choices):
        listed = ", ".join(map(repr, get_args(choices)))
        raise ValueError(f"{name} must be one of {listed}, not {reprlib.repr(value)}")
    return str(value)


def file_path(name: str, value: Any) -> str:
    """Return a path as text, with a leading ~ expanded."""
    if not isinstance(value, str | bytes | os.PathLike):
        raise wrong_type(name, "a file's path", value)
    if not (path := os.fsdecode(value)):
        raise ValueError(f"{name} is empty")
    # `Path` would drop a final slash, and so take a missing folder's name for a file's.
    return os.path.expanduser(path)  # noqa: PTH111


_CHECKS: dict[str, Callable[[str, Any], Any]] = {"int": count, "float": number, "bool": flag}


def check_fields(settings: Any) -> None:
    """Check the int, float and bool fields of a frozen dataclass, and make them plain values."""
    for name, field in settings.__dataclass_fields__.items():
        if check := _CHECKS.get(field.type):
            object.__setattr__(settings, name, check(name, getattr(settings, name)))


def to_json(what: str, settings: Any) -> str:
    """Serialise settings, which may hold NumPy's numbers but not NaN or infinity."""

    def plain(value: object) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise TypeError(f"{what}: {value!r} cannot be used here")

    try:
        return json.dumps(settings, default=plain, allow_nan=False)
    except ValueError:
        raise ValueError(f"{what}: every number must be finite") from None


@contextlib.contextmanager
def prefixing_errors(prefix: str) -> Iterator[None]:
    """Say where a `ValueError` comes from. One of `cnnrs.errors` keeps its class."""
    try:
        yield
    except ValueError as error:
        # Others, such as UnicodeDecodeError, cannot be made from a message alone.
        kind = type(error) if type(error).__module__ == "cnnrs.errors" else ValueError
        raise kind(f"{prefix}{error}") from None
