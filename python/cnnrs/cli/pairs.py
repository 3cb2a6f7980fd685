"""What the commands say of images with masks or targets, and where they look for them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from cnnrs import Dataset
from cnnrs._tables import Table
from cnnrs.data.folders import Folder
from cnnrs.data.layout import named_folders
from cnnrs.data.parts import find_parts, part_for


def with_inner_part(path: Path, reading: dict[str, Any], *roles: str) -> dict[str, Any]:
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


def beside(path: Path, reading: dict[str, Any]) -> dict[str, Any]:
    """Point `--masks` or `--targets` at the folder of the same name that goes with other data."""
    for option in ("masks", "targets"):
        if given := reading.get(option):
            for place in (path / given.name, path.parent / given.name):
                if place.is_dir():
                    return reading | {option: place.absolute()}
    return reading


def remarks(data: Dataset) -> list[str]:
    """Say what was made of the masks, where a user might have meant otherwise."""
    if (pairs := data.pairs) is None:
        return []
    lines = []
    if unpaired := data._all.notes.get("unpaired"):
        lines.append(f"files with no image, such as {unpaired[0]}: {len(unpaired):,}")
    if pairs.instances:
        lines.append("the masks number their objects")
    if ignored := pairs.coding.get("ignore"):
        lines.append(f"{' or '.join(map(str, ignored))} in a mask means not labelled")
    if strays := sum(pairs.strays or ()):
        lines.append(f"ignoring {strays:,} pixels of stray colours along the masks' edges")
    return lines


def class_lines(facts: dict[str, Any]) -> list[str]:
    """Put the masks or targets in `Dataset.describe` into words."""
    if facts["classes"] is None:
        dtype, channels = facts["coding"]["dtype"], facts["coding"]["channels"]
        return [f"the targets are {dtype} images of {channels} channel{'s' * (channels > 1)}"]
    labelled = sum(row["pixels"] for row in facts["classes"])
    total = labelled + facts["unlabelled_pixels"] + facts["stray_pixels"]
    rows = [
        [
            str(row["label"]),
            f"{row['count']:,}",
            f"{row['pixels']:,}",
            f"{row['pixels'] / total:.2%}",
        ]
        for row in facts["classes"]
    ]
    footer = [f"{facts['objects']:,} objects"] if facts["objects"] else []
    if facts["unlabelled_pixels"]:
        footer.append(f"{facts['unlabelled_pixels'] / total:.2%} of the pixels are not labelled")
    return ["", *Table(["class", "images", "pixels", "share"], rows).text().splitlines(), *footer]


def coding_line(coding: dict[str, Any]) -> str:
    """Say what a model writes."""
    if "classes" not in coding:
        return f"restores images of any size, to {coding['dtype']}"
    form = {"grey": "grey values", "rgb": "RGB colours", "palette": "a palette"}[coding["form"]]
    content = "numbered objects" if coding["instances"] else form
    return f"segments images of any size, to masks of {content}"
