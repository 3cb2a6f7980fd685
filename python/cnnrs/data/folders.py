"""Finds the image files in a folder, and counts the files that are something else."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from cnnrs.data.labels import text_key

# Some of these need a Pillow plug-in. They are listed so that they are reported, not passed over.
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".jp2", ".avif", ".heic", ".heif"),
)
_IMAGE_MAGIC = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"GIF8")
_SYSTEM_ENTRIES = {
    *("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"),
    *("Thumbs.db", "desktop.ini"),
}


class Folder:
    """A folder's entries, without hidden ones. Those below it are read when they are asked for.

    Paths are strings, which are much quicker to make.
    """

    def __init__(self, path: str | os.PathLike[str], above: tuple[str, ...] = ()) -> None:
        self.path = os.fspath(path)
        self.name = Path(path).name
        self.files: list[os.DirEntry[str]] = []
        """The images directly in it, in no order. A link to nowhere is a broken image."""
        self.others: list[os.DirEntry[str]] = []
        self._above = (*above, os.path.realpath(path))
        self._inner: list[os.DirEntry[str]] = []
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.name[0] == "." or entry.name in _SYSTEM_ENTRIES:
                    continue
                if entry.is_dir():
                    self._inner.append(entry)
                else:
                    (self.files if _is_image(entry) else self.others).append(entry)

    @functools.cached_property
    def folders(self) -> list[Folder]:
        """The folders directly in it, in natural order, without links that lead back up."""
        paths = [
            path for path in _in_order(self._inner) if os.path.realpath(path) not in self._above
        ]
        return [Folder(path, self._above) for path in paths]

    @functools.cached_property
    def with_images(self) -> list[Folder]:
        """Those of `folders` that have an image in or below them."""
        return [folder for folder in self.folders if folder.files or folder.with_images]

    def walk(self) -> Iterator[Folder]:
        """Yield this folder and all below it."""
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def own_images(self) -> list[str]:
        """Return the images directly in it, in natural order."""
        return _in_order(self.files)

    def images(self) -> list[str]:
        """Return the images in and below it."""
        return [path for folder in self.walk() for path in folder.own_images()]

    def passed_over(self) -> dict[str, int]:
        """Count the other files in and below it by suffix, commonest first."""
        names = (entry.name for folder in self.walk() for entry in folder.others)
        return dict(Counter(sorted(map(_suffix, names))).most_common())


def list_images(folder: str | os.PathLike[str]) -> list[Path]:
    """List the image files in a folder and in all the folders below it.

    Hidden entries are left out, and so are the system's own, such as `__MACOSX`.

    Args:
        folder: The folder to search.

    Returns:
        The paths, in the order in which `CNN.predict` reads the folder: each folder's own files
        and then its subfolders, both in natural order, so that 2 comes before 10.

    Raises:
        OSError: If the folder does not exist or cannot be read.
    """
    return [Path(path) for path in image_paths(os.fspath(folder))]


def image_paths(folder: str) -> list[str]:
    """Return what `list_images` does, as strings."""
    return Folder(folder).images()


def by_suffix(counts: Mapping[str, int]) -> str:
    """Put `Folder.passed_over` into words."""
    return ", ".join(f"{count:,} {suffix or 'with no suffix'}" for suffix, count in counts.items())


def is_dead_link(entry: os.DirEntry[str]) -> bool:
    """Tell whether an entry is a link to nowhere."""
    return entry.is_symlink() and not Path(entry).exists()


def _in_order(entries: list[os.DirEntry[str]]) -> list[str]:
    return [entry.path for entry in sorted(entries, key=lambda entry: text_key(entry.name))]


def _suffix(name: str) -> str:
    # Scanners name their files by dotted numbers, which are no suffixes.
    suffix = "".join(Path(name.lower()).suffixes[-2 if name.endswith(".gz") else -1 :])
    return "" if suffix[1:].isdigit() else suffix


def _is_image(entry: os.DirEntry[str]) -> bool:
    if entry.name.lower().endswith(IMAGE_SUFFIXES):
        return entry.is_file() or is_dead_link(entry)
    if "." in entry.name:
        return False
    if not entry.is_file():
        return is_dead_link(entry)
    with Path(entry).open("rb") as file:
        return file.read(4).startswith(_IMAGE_MAGIC)
