"""Finds the folders of images and of their masks or targets, and pairs their files by name."""

from __future__ import annotations

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PurePath

from cnnrs.data.folders import Folder

_FOLDERS = {
    "images": "images?|imgs?|inputs?|jpegimages",
    "masks": r"masks?|labels?|annotations?|segmentations?|segmentationclass|gt|ground[\W_]?truth",
    "instances": "instances?",
    "targets": "targets?",
}
_MASK_WORDS = "masks?|labels?|annotations?|ann|segmentation|seg|gt|instances?|targets?|clean"
_ROLE_WORDS = re.compile(f"{_MASK_WORDS}|images?|img|inputs?|raw|noisy|png|jpe?g|tiff?")
_MASK_NAME = re.compile(rf".+[\W_](?:{_MASK_WORDS})\.\w+", re.I)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where the files are. `kind` says what the others are: masks, instances or targets."""

    images: Path
    others: Path
    kind: str

    def files(self) -> tuple[list[str], list[str]]:
        """Return the images and the others, even if one folder holds both."""
        images, others = Folder(self.images).images(), Folder(self.others).images()
        if self.images.samefile(self.others):
            others = [path for path in images if _MASK_NAME.fullmatch(Path(path).name)]
            return [path for path in images if not _MASK_NAME.fullmatch(Path(path).name)], others
        return outside(images, self.images, self.others), outside(others, self.others, self.images)


def outside(files: list[str], folder: Path, inner: Path) -> list[str]:
    """Return the files of `folder` that are not in `inner`, if that lies below it."""
    if folder.resolve() not in inner.resolve().parents:
        return files
    left_out = folder / inner.resolve().relative_to(folder.resolve())
    return [path for path in files if not Path(path).is_relative_to(left_out)]


def named_folders(folder: Folder) -> dict[str, Path]:
    """Return the folders in `folder` by their roles, if one of them is that of the images."""
    found = {
        role: Path(inner.path)
        for role, names in _FOLDERS.items()
        for inner in folder.with_images
        if re.fullmatch(names, inner.name, re.I)
    }
    return found if "images" in found else {}


def find_layout(folder: Folder, masks: Path | None, targets: Path | None) -> Layout | None:
    """Return the folders that were given, or else those that `folder` plainly holds."""
    path, named = Path(folder.path), named_folders(folder)
    if given := masks or targets:
        # A bare name may be that of a folder beside images/, in each part of a data set.
        if len(given.parts) == 1 and (path / given).is_dir() and given.name != "..":
            given = path / given
        if not given.is_dir():
            raise ValueError(f"{given} is not a folder")
        are_numbered = re.fullmatch(_FOLDERS["instances"], given.name, re.I)
        kind = "targets" if targets else "instances" if are_numbered else "masks"
        return Layout(named.get("images", path), given, kind)
    for kind in ("masks", "instances", "targets"):
        if kind in named:
            return Layout(named["images"], named[kind], kind)
    if not folder.with_images and folder.files:
        marked = sum(bool(_MASK_NAME.fullmatch(entry.name)) for entry in folder.files)
        if 0.4 <= marked / len(folder.files) <= 0.5:
            layout = Layout(path, path, "masks")
            return layout if len(paired(layout, *layout.files())) == marked else None
    return None


def paired(layout: Layout, images: list[str], others: list[str]) -> dict[str, list[str]]:
    """Return the others that go with each image, by the strictest match of names that finds any.

    Subfolders count as part of the name if both sides have them.
    """
    sides = [
        {path: PurePath(os.path.relpath(path, folder).casefold()) for path in paths}
        for paths, folder in [(images, layout.images), (others, layout.others)]
    ]
    if not all(any(len(name.parts) > 1 for name in side.values()) for side in sides):
        sides = [{path: PurePath(name.name) for path, name in side.items()} for side in sides]
    endings = [_shared_ending([name.stem for name in side.values()]) for side in sides]
    keys: list[Callable[[PurePath, int], object]] = [
        lambda name, _: name.name,
        lambda name, _: name.stem,
        lambda name, _: _without_roles(name.stem),
        lambda name, side: name.stem.removesuffix(endings[side] if side else ""),
        lambda name, side: name.stem.removesuffix(endings[side]),
    ]
    found: dict[str, list[str]] = {}
    for key in keys:
        groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, names in enumerate(sides):
            for path, name in names.items():
                groups[name.parent, key(name, side)][side].append(path)
        for own, matches in filter(all, groups.values()):
            if len(own) > 1:
                raise ValueError(f"{matches[0]} could go with {own[0]} or {own[1]}. Rename them")
            found[own[0]] = matches
            del sides[0][own[0]]
            for path in matches:
                del sides[1][path]
    return found


def _without_roles(stem: str) -> tuple[str, ...]:
    return tuple(w for w in re.findall(r"\d+|[^\W\d_]+", stem) if not _ROLE_WORDS.fullmatch(w))


def _shared_ending(stems: list[str]) -> str:
    """Return the words that all the names end in, such as `_manual1`."""
    ending = os.path.commonprefix([stem[::-1] for stem in stems])[::-1]  # noqa: RUF071
    words = re.search(r"[\W_][^\W\d].*|_0000$", ending)
    return words[0] if words else ""
