"""The arguments of `Dataset.load`, and their checks."""

from __future__ import annotations

import dataclasses
import operator
from pathlib import Path
from typing import Any

import numpy as np

from cnnrs.data.folders import IMAGE_SUFFIXES
from cnnrs.data.preparation import Preparation

_NO_LABELS = -1


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `Dataset.load`."""

    separator: str | None
    label_index: int | str | None
    size: Any
    channels: int | None
    skip_broken: bool
    prepare: str | Preparation
    header: bool | None
    decimal: str | None
    file_column: str | None
    image_folder: Path | None
    part: str | None
    masks: Path | None
    targets: Path | None
    ignore: Any
    instances: bool | None
    coding: dict[str, Any] | None
    encoding: str | None
    tags: str | None

    @property
    def is_labelled(self) -> bool:
        """Whether labels are to be read."""
        return _label_index(self.label_index) != _NO_LABELS

    def check_unpaired(self) -> None:
        """Refuse the options for masks and targets, where the data has neither."""
        if self.masks or self.targets:
            raise ValueError("masks and targets go with a folder of images")
        if self.ignore is not None or self.instances is not None:
            raise ValueError("ignore and instances apply only to masks, and there are none")

    def for_text(self) -> dict[str, Any]:
        """Return the settings of the native reader of delimited text."""
        if not isinstance(tags := self.tags, str | None):
            raise TypeError(f'tags must be the text between two tags, such as " ", not {tags!r}')
        # A shell passes a tab as a backslash and a t.
        separator = "\t" if self.separator == "\\t" else self.separator
        return {
            "separator": _byte("separator", separator, ",;\t |:/~^!@#$%&*=_"),
            "label_index": _label_index(self.label_index),
            "header": self.header,
            "decimal": _byte("decimal", self.decimal, ".,"),
            "file_column": self.file_column,
            "lists_files": self.image_folder is not None,
            "image_suffixes": IMAGE_SUFFIXES,
            "tags": (tags.strip() or " ") if tags else None,
        }


def height_and_width(size: Any) -> tuple[int, int]:
    """Read the argument `size`: one side, two, or a `Size`."""
    if hasattr(size, "height"):
        size = size.height, size.width
    try:
        height, width = (size, size) if np.ndim(size) == 0 else size
    except ValueError:
        raise ValueError(f"size must be a number or (height, width), not {size!r}") from None
    return Preparation(height, width).shape[:2]


def _label_index(value: Any) -> int | str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__") or not -1 <= value < 2**31:
        raise ValueError(
            'label_index must be a column\'s number from 0, its name, "first", "last", or -1 for '
            f"no labels, not {value!r}"
        )
    return operator.index(value)


def _byte(name: str, value: str | None, allowed: str) -> int | None:
    if value is None:
        return None
    if not isinstance(value, str) or len(value) != 1 or value not in allowed:
        raise ValueError(f"{name} must be one of the characters {allowed!r}, not {value!r}")
    return ord(value)
