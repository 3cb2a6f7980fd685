"""Finds the image files that a list names.

A list may have been written elsewhere, so its names may start with folders that are not here, or
lack some that are. But its files have all moved together: one that would have to be sought in
another way than the rest is absent, and what lies there is only a namesake.
"""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cnnrs.data.folders import image_paths
from cnnrs.data.parts import role_of

_Steps = tuple[str, ...]
_ANYWHERE = ("/",)
_ABSOLUTE = re.compile(r"/|[a-z]:/", re.I)


class _Match(NamedTuple):
    path: str
    dropped: _Steps = ()
    """The folders that the name starts with, and the path does not."""
    added: _Steps = ()
    """The folders that the path starts with, and the name does not."""


def locate(
    names: Sequence[str], labels: Sequence[str], listing: Path, folder: Path | None
) -> tuple[list[str], dict[int, str]]:
    """Return each name's path, in or below `folder`, and the reason where a namesake was refused.

    The path of an absent file is where it should have been.
    """
    base = folder or listing.parent
    names = [name.replace("\\", "/") for name in names]
    paths = [str(base / name) for name in names]
    matches = {at: _Match(path) for at, path in enumerate(paths) if Path(path).is_file()}
    if len(matches) == len(paths):
        return paths, {}
    # By custom, train.csv lists the files in train/, and test/ may hold the same names.
    own = base / listing.name.partition(".")[0]
    index = _Index(base, base if folder or not own.is_dir() else own)
    for at, name in enumerate(names):
        if at in matches:
            continue
        # pandas and spreadsheets may write the id 7 as 7.0.
        if match := index.find(name) or index.find(re.sub(r"^(\d+)\.0+$", r"\1", name)):
            matches[at] = match
    namesakes = _taken_twice(matches, names)
    for is_bare in (True, False):
        alike = {at: match for at, match in matches.items() if ("/" not in names[at]) == is_bare}
        namesakes |= _moved_otherwise(alike, labels, may_spread=folder is not None)
    reasons = {}
    for at, match in matches.items():
        if at in namesakes and match.path != paths[at]:
            reasons[at] = (
                f"No such file. {match.path} has its name, but lies apart from the other files. If "
                "that is the one, correct the list or pass image_folder"
            )
        else:
            paths[at] = match.path
    return paths, reasons


class _Index:
    """The images below a folder, by name, with and without the suffix."""

    def __init__(self, base: Path, root: Path) -> None:
        self.base, self.root = (_steps(os.path.abspath(folder)) for folder in (base, root))  # noqa: PTH100
        self.files: dict[_Steps, list[tuple[str, _Steps]]] = defaultdict(list)
        for path in image_paths(str(root)):
            *below, name = _steps(path.removeprefix(str(root)))
            folders = (*self.root, *below)
            for key in {name, name.rpartition(".")[0]}:
                self.files[key,].append((path, folders))
                # Each of a thousand class folders may hold a 1.png.
                self.files[*folders[-1:], key].append((path, folders))

    def find(self, name: str) -> _Match | None:
        """Return the file whose folders agree best with those in `name`."""
        steps = _steps(name)
        listed, ranked = steps[:-1], defaultdict(list)
        for path, folders in self.files.get(steps[-2:]) or self.files.get(steps[-1:], []):
            pairs = zip(reversed(listed), reversed(folders), strict=False)
            shared = next((n for n, (a, b) in enumerate(pairs) if a != b), None)
            shared = min(len(listed), len(folders)) if shared is None else shared
            dropped, before = listed[: len(listed) - shared], folders[: len(folders) - shared]
            if dropped and (len(before) > len(self.root) or _are_other_parts(dropped, before)):
                continue
            if dropped and not shared:
                # Another computer's folders may have been poured into one here.
                if not _ABSOLUTE.match(name):
                    continue
                dropped = _ANYWHERE
            added = () if dropped else before[len(self.base) :]
            ranked[shared, not added].append(_Match(path, dropped, added))
        best = ranked[max(ranked)] if ranked else []
        if len(best) > 1:
            raise ValueError(
                f"{name!r} may be {best[0].path} or {best[1].path}. Pass image_folder to say "
                "where the images are"
            )
        return best[0] if best else None


def _steps(path: str) -> _Steps:
    text = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    return tuple(step for step in text.split("/") if step not in ("", ".", ".."))


def _are_other_parts(*paths: _Steps) -> bool:
    """Tell whether the paths end in different parts of a data set, such as train and test."""
    return len({role_of(path[-1]) for path in paths if path} - {None}) > 1


def _taken_twice(matches: dict[int, _Match], names: list[str]) -> set[int]:
    """Return the names in different folders that lead to one file."""
    folders = defaultdict(set)
    for at, match in matches.items():
        if match.dropped:
            folders[match.path].add(_steps(names[at])[:-1])
    return {at for at, match in matches.items() if len(folders.get(match.path, ())) > 1}


def _moved_otherwise(
    matches: dict[int, _Match], labels: Sequence[str], may_spread: bool
) -> set[int]:
    moves = Counter(match[1:] for match in matches.values())
    if len(moves) < 2:
        return set()
    # Files that are where the list says settle the matter.
    usual = ((), ()) if ((), ()) in moves else moves.most_common(1)[0][0]
    namesakes = {at: match for at, match in matches.items() if match[1:] != usual}
    if not usual[1]:
        return set(namesakes)
    # Bare names may lie in class folders, or in several batches of like size.
    is_spread = may_spread or (
        moves[usual] < 0.75 * len(matches) and not _are_other_parts(*(m[1][:1] for m in moves))
    )

    def is_in_class_folder(at: int) -> bool:
        return bool(labels) and namesakes[at].added == (*usual[1][:-1], *_steps(labels[at]))

    return {
        at for at in namesakes if namesakes[at].dropped or not (is_spread or is_in_class_folder(at))
    }
