"""Finds the parts of a data set, such as `train/` and `test/`, which are never classes."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import Counter
from pathlib import Path

from cnnrs.data.folders import Folder

_ROLES = {
    "train": "train|training|trn",
    "validation": "val|valid|validate|validation|dev",
    "test": "test|testing|eval|evaluation|holdout",
}
_FILLER = r"(?:[\W_\d]|sets?|data|images?|imgs?|split)*"


@dataclasses.dataclass(frozen=True)
class Part:
    """One of the folders that a data set is divided into."""

    name: str
    role: str | None
    """"train", "validation" or "test", if its name says so."""
    folder: Folder
    """Where its content starts. Archives often unpack to `train/train/`."""

    @property
    def path(self) -> Path:
        """The folder to load."""
        return Path(self.folder.path)


def role_of(name: str) -> str | None:
    """Return the role in a name such as `seg_train`, `TestSet` or `val2017`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    found = [
        role
        for role, spellings in _ROLES.items()
        if re.search(rf"(?<![a-z])(?:{spellings}){_FILLER}(?![a-z])", words)
    ]
    return found[0] if len(found) == 1 else None


def find_parts(folder: Folder) -> list[Part]:
    """Return the folders in `folder` if they are parts, and nothing if they may be classes.

    They are parts if they hold the same class folders, or if their names leave no doubt: a class
    may well be called `train` or `test_tube`.
    """
    parts = [
        Part(inner.name, role_of(inner.name), _unwrapped(inner)) for inner in folder.with_images
    ]
    plain = [part for part in parts if _says_only_its_role(part.name)]
    roles = {part.role for part in parts}
    nested = [part for part in parts if len(part.folder.with_images) > 1]
    are_named = len(plain) > max(1, len(parts) / 3) or (len(roles) > 1 and None not in roles)
    only_they_nest = len(nested) > 0 and all(part in plain for part in nested)
    return parts if are_named or only_they_nest or _share_classes(nested) else []


def part_for(parts: list[Part], wanted: str) -> Part | None:
    """Return the part with this name, or else the only one with the role that the name has."""
    role = role_of(wanted)
    found = [part for part in parts if part.name == wanted]
    found = found or [part for part in parts if role and part.role == role]
    if len(found) > 1:
        found = [part for part in found if _says_only_its_role(part.name)]
    return found[0] if len(found) == 1 else None


def parts_error(parts: list[Part], wanted: str | None) -> ValueError:
    """Return the error for a folder of parts, of which none or a missing one was asked for."""
    names = ", ".join(part.name for part in parts[:8]) + (", ..." if len(parts) > 8 else "")
    if wanted is not None:
        return ValueError(f"no one part is called {wanted!r}. Its parts are {names}")
    which = "the one that you mean"
    if training := part_for(parts, "train"):
        which = f'one of them: to train, that is {training.path}, or pass part="train"'
    return ValueError(
        f"its folders ({names}) are taken for parts of a data set, not classes. Load {which}. If "
        "the labels are in a CSV, load that; if these are classes, list their files in one"
    )


def nested_copy(folder: Folder) -> Folder | None:
    """Return the folder in `folder` that holds the same class folders as `folder` itself."""
    names = _class_names(folder)
    for inner in map(_unwrapped, folder.with_images):
        own = _class_names(inner)
        if len(own & names) > max(1, len(own) / 2):
            return inner
    return None


def _says_only_its_role(name: str) -> bool:
    spellings = "|".join(_ROLES.values())
    return bool(re.fullmatch(f"{_FILLER}(?:{spellings}){_FILLER}", name, re.I))


def _unwrapped(folder: Folder) -> Folder:
    while not folder.files and len(folder.with_images) == 1:
        inner = folder.with_images[0]
        if inner.name != folder.name and not inner.with_images:
            break
        folder = inner
    return folder


def _class_names(folder: Folder) -> set[str]:
    # In cat/train and cat/test, the outer folder is the class.
    return {
        inner.name.casefold() for inner in folder.with_images if not _says_only_its_role(inner.name)
    }


def _share_classes(parts: list[Part]) -> bool:
    """Tell whether at least two parts have most of their folders' names in common with others."""
    names = [_class_names(part.folder) for part in parts]
    counts = Counter(itertools.chain(*names))
    shared = [sum(counts[name] > 1 for name in own) for own in names]
    return sum(n > max(1, len(own) / 2) for n, own in zip(shared, names, strict=True)) > 1
