"""Labels the images in a folder by the names of its subfolders."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from cnnrs.data.folders import IMAGE_SUFFIXES, Folder, by_suffix, is_dead_link
from cnnrs.data.labels import class_labels, natural_key
from cnnrs.data.parts import nested_copy

# A folder of nothing but these was never meant for a class.
_DOCUMENTS = {".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".html", ".xlsx"}
_DOCUMENTS |= {".py", ".ipynb", ".log", ".cnn", ".onnx"}


def labelled_images(
    folder: Folder, skip_broken: bool
) -> tuple[list[str], np.ndarray | None, dict[str, str]]:
    """Return the files, their labels if there are class folders, and why any path is left out."""
    loose = folder.own_images()
    classes = sorted(folder.with_images, key=lambda inner: natural_key(inner.name))
    if not classes:
        return loose, None, {}
    empty = _without_images(folder)
    loose = [path for path in loose if path not in empty]
    files = [inner.images() for inner in classes]
    _check_layout(folder, classes, min(map(len, files)), loose)
    if empty and not skip_broken:
        heading = "a class folder gives no image. Pass skip_broken=True to go on without it."
        raise ValueError("\n  ".join([heading, *(f"{path}: {why}" for path, why in empty.items())]))
    labels = np.repeat(class_labels([inner.name for inner in classes]), list(map(len, files)))
    left_out = empty | dict.fromkeys(loose, "in no class folder")
    return [path for own in files for path in own], labels, left_out


def _without_images(folder: Folder) -> dict[str, str]:
    reasons = {
        entry.path: f"a link to {Path(entry).readlink()}, which is not there"
        for entry in folder.files + folder.others
        if is_dead_link(entry) and not entry.name.lower().endswith((*IMAGE_SUFFIXES, *_DOCUMENTS))
    }
    for inner in set(folder.folders) - set(folder.with_images):
        if not (others := inner.passed_over()):
            reasons[inner.path] = "the folder is empty"
        elif not others.keys() <= _DOCUMENTS:
            reasons[inner.path] = f"the folder holds no images, only {by_suffix(others)}"
    return dict(sorted(reasons.items()))


def _check_layout(folder: Folder, classes: list[Folder], fewest: int, loose: list[str]) -> None:
    first = classes[0]
    if len(classes) == 1 and not loose and not first.files:
        raise ValueError(
            f"it holds only the folder {first.name!r}, which holds more folders. If those are the "
            f"classes, load {first.path}"
        )
    if copy := nested_copy(folder):
        raise ValueError(
            f"{copy.path} holds the same class folders again, so it is a copy or another part, "
            "not a class. Move it away, or load it alone"
        )
    if len(loose) >= fewest and (len(loose) > 3 or len(classes) == 1):
        raise ValueError(
            f"it holds {len(loose)} images of no class, such as {Path(loose[0]).name}, beside "
            f"folders such as {first.name!r}. Move them, or pass label_index=-1 for no labels"
        )
