"""Turns users' arguments into the plain values that the engine takes."""

import json
import numbers
from typing import Any

import numpy as np


def count(name: str, value: Any, least: int = 0) -> int:
    """Return `value` as an int, if it is an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= int(value) < 2**63:
        raise ValueError(f"{name} must be from {least} to 2**63, not {value}")
    return int(value)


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
