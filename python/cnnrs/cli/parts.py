"""Chooses among the parts of a data set, such as `train/` and `test/`."""

from __future__ import annotations

from pathlib import Path

from cnnrs.cli.options import Reading
from cnnrs.cli.output import note
from cnnrs.data.folders import Folder
from cnnrs.data.layout import named_folders
from cnnrs.data.loading import ROBOFLOW_LIST
from cnnrs.data.parts import find_parts, part_for


def part_of(path: Path, *roles: str) -> Path | None:
    """Return the first of these parts that a folder holds with labels, if it has parts at all."""
    parts = find_parts(Folder(path)) if path.is_dir() else []
    # One name alone proves too little: `train` may be a class that has folders of its own.
    if len({part.role for part in parts} - {None}) < 2:
        return None
    for role in roles:
        part = part_for(parts, role)
        if part and (len(part.folder.with_images) > 1 or (part.path / ROBOFLOW_LIST).is_file()):
            return part.path
    return None


def select_part(path: Path, reading: Reading, *roles: str) -> Path:
    """Return `part_of` the folder and say so, or else the path itself."""
    if reading["part"] is None and (part := part_of(path, *roles)):
        note(f"{path}: taking {part}; --part names another of its parts")
        return part
    return path


def with_inner_part(path: Path, reading: Reading, *roles: str) -> Reading:
    """Choose a part that lies inside the images' folder, as in images/train and masks/train."""
    if reading["part"] is not None or not path.is_dir():
        return reading
    named = named_folders(folder := Folder(path))
    if len(named) > 1 or reading.get("masks") or reading.get("targets"):
        parts = find_parts(Folder(named["images"]) if named else folder)
        for role in roles:
            if part := part_for(parts, role):
                return reading | {"part": part.name}
    return reading


def with_matching_masks(path: Path, reading: Reading) -> Reading:
    """Point `--masks` or `--targets` at the folder of the same name in or beside `path`."""
    for option in ("masks", "targets"):
        if given := reading.get(option):
            for place in (path / given.name, path.parent / given.name):
                if place.is_dir():
                    return reading | {option: place.absolute()}
    return reading
