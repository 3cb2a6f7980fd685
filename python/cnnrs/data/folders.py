"""Finds image files: in a folder, in its class folders, or by the names in a list."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from cnnrs.data.labels import canonical_label, labels_from_text, natural_key, text_key

# Some of these need a Pillow plug-in. They are listed so that they are reported, not passed over.
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".jp2", ".avif", ".heic", ".heif"),
)
_IMAGE_MAGIC = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"GIF8")
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}


def list_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Return the image files in `folder` and below it, in natural order, without hidden ones."""
    return [Path(path) for path in image_paths(os.fspath(folder))]


def image_paths(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield what `list_images` returns, as strings, which are much quicker to make."""
    real = os.path.realpath(folder)
    if real in above:
        return
    files, folders = _entries(folder)
    yield from files
    for inner in folders:
        yield from image_paths(inner, (*above, real))


def labelled_images(folder: Path) -> tuple[list[str], np.ndarray | None, list[str]]:
    """Return the files, their labels if there are class folders, and the images left out."""
    loose, folders = _entries(str(folder))
    above = (os.path.realpath(folder),)
    found = {Path(inner).name: list(image_paths(inner, above)) for inner in folders}
    classes = {name: found[name] for name in sorted(found, key=natural_key) if found[name]}
    if not classes:
        return loose, None, []
    _check_classes(folder, classes, loose)
    names = labels_from_text(list(classes))
    # A folder called 0.5 is a class, not a measurement.
    if names.dtype.kind == "f":
        names = np.array(list(classes))
    labels = np.repeat(names, [len(files) for files in classes.values()])
    return [path for files in classes.values() for path in files], labels, loose


def locate_listed(names: Sequence[str], listing: Path, folder: Path | None) -> list[str]:
    """Return the paths of the files that `listing` names, looking in and below `folder`.

    A name may lack its folders or its suffix, so long as only one file fits it.
    """
    base = folder or listing.parent
    names = [name.replace("\\", "/") for name in names]
    paths = [str(base / name) for name in names]
    missing = [at for at, path in enumerate(paths) if not Path(path).is_file()]
    if not missing:
        return paths
    # By custom, train.csv lists the files in train/, and test/ may hold the same names.
    namesake = base / listing.name.partition(".")[0]
    below = base if folder or not namesake.is_dir() else namesake
    files: dict[str, list[str]] = {}
    for path in image_paths(str(below)):
        name = _comparable(Path(path).name)
        for key in {name, name.rpartition(".")[0]}:
            files.setdefault(key, []).append(path)
    for at in missing:
        listed = PureWindowsPath(_comparable(names[at]))
        matches = files.get(listed.name, [])
        # The folders in a relative name must agree. An absolute one may be another computer's.
        if len(listed.parts) > 1 and (len(matches) > 1 or not listed.root):
            parent = listed.parent.name
            matches = [path for path in matches if _comparable(Path(path).parent.name) == parent]
        if len(matches) > 1:
            raise ValueError(
                f"{names[at]!r} may be {matches[0]} or {matches[1]}. Pass image_folder to say "
                "where the images are"
            )
        paths[at] = matches[0] if matches else paths[at]
    return paths


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _entries(folder: str) -> tuple[list[str], list[str]]:
    """The images and the folders directly in `folder`, each in natural order."""
    with os.scandir(folder) as scan:
        entries = [e for e in scan if e.name[0] != "." and e.name not in _SYSTEM_FOLDERS]
    entries.sort(key=lambda entry: text_key(entry.name))
    folders = [entry.path for entry in entries if entry.is_dir()]
    return [entry.path for entry in entries if _is_image(entry)], folders


def _is_image(entry: os.DirEntry[str]) -> bool:
    if entry.name.lower().endswith(IMAGE_SUFFIXES):
        # A link to nowhere is a broken image, to be reported.
        return entry.is_file() or (entry.is_symlink() and not Path(entry).exists())
    if "." in entry.name or not entry.is_file():
        return False
    with Path(entry).open("rb") as file:
        return file.read(4).startswith(_IMAGE_MAGIC)


def _check_classes(folder: Path, classes: dict[str, list[str]], loose: list[str]) -> None:
    first = next(iter(classes))
    if len(classes) > 1 and {name.lower() for name in classes} <= _SPLIT_NAMES:
        raise ValueError(
            f"its folders ({', '.join(classes)}) are parts of a data set, not classes. Load one "
            f"of them, such as {folder / first}"
        )
    if len(classes) == 1 and not loose and not _entries(str(folder / first))[0]:
        raise ValueError(
            f"it holds only the folder {first!r}, which holds more folders. If those are the "
            f"classes, load {folder / first}"
        )
    if len(loose) >= min(map(len, classes.values())) and (len(loose) > 3 or len(classes) == 1):
        raise ValueError(
            f"it holds {len(loose)} images of no class, such as {Path(loose[0]).name}, beside "
            f"folders such as {first!r}. Move them, or pass label_index=-1 for no labels"
        )
    seen: dict[object, str] = {}
    for name in classes:
        if (other := seen.setdefault(canonical_label(name), name)) != name:
            raise ValueError(f"the folders {other!r} and {name!r} are the same label. Rename one")
