"""Reads the files that hold arrays: IDX, .npy, .npz and .mat."""

from __future__ import annotations

import contextlib
import errno
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from cnnrs import _native
from cnnrs._extras import require
from cnnrs.data.labels import is_one_hot
from cnnrs.data.memory import fits_easily

Arrays = tuple[np.ndarray, np.ndarray | None]

_IMAGE_NAMES = {"x", "images", "image", "imgs", "data", "features", "signals"}
_LABEL_NAMES = {"y", "labels", "label", "targets", "target"}


def read_idx(path: Path, labelled: bool) -> Arrays:
    """Read an IDX images file, and the labels file beside it."""
    images = _native.read_idx(path)
    if images.ndim == 1:
        raise ValueError("this file holds labels. Load the images file, which finds it")
    if path.name.lower().startswith("emnist") and images.ndim == 3:
        images = np.ascontiguousarray(images.swapaxes(1, 2))
    beside = labels_file(path) if labelled else None
    return images, _native.read_idx(beside) if beside else None


def read_npy(path: Path, labelled: bool) -> Arrays:
    """Read a .npy file, and the labels file beside it. One too large to read is memory-mapped."""

    def read(file: Path) -> np.ndarray:
        # Saving over a mapped file destroys it, even if what is saved comes from the map.
        is_large = not fits_easily(file.stat().st_size)
        with _parsing(f"{file.name} as a NumPy file"):
            array: np.ndarray = np.load(file, mmap_mode="r" if is_large else None)
        return array

    beside = labels_file(path) if labelled else None
    return read(path), read(beside) if beside else None


def read_npz(path: Path, labelled: bool, part: str | None) -> Arrays:
    """Read the images and labels in a .npz file."""
    with path.open("rb") as file:
        with _parsing("it as a .npz file"):
            archive = np.load(file)
        members = archive.zip.infolist()
        if not members or not all(member.filename.endswith(".npy") for member in members):
            raise ValueError("this is a zip archive or a spreadsheet. Unpack it, or save it as CSV")
        _check_size(sum(member.file_size for member in members))

        def read(name: str) -> np.ndarray:
            with _parsing(f"the array {name!r}"):
                return np.asarray(archive[name])

        images, labels = _read_named(archive.files, read, labelled, part)
    beside = labels_file(path) if labelled and labels is None else None
    return images, read_npz(beside, False, None)[0] if beside else labels


def read_mat(path: Path, labelled: bool, part: str | None) -> Arrays:
    """Read DeepLearnToolbox's layout: `train_x` has a sample a row, and `train_y` is one-hot."""
    scipy_io = require("scipy.io", "mat")
    what = "it as a MATLAB file of version 7 or earlier (save -v7)"
    with _parsing(what):
        shapes = {name: shape for name, shape, _ in scipy_io.whosmat(path)}
    _check_size(sum(np.prod(shape, dtype=float) for shape in shapes.values()))

    def read(name: str) -> np.ndarray:
        with _parsing(what):
            return np.ascontiguousarray(scipy_io.loadmat(path, variable_names=[name])[name])

    images, labels = _read_named(shapes, read, labelled, part)
    if labels is not None and labels.ndim == 2:
        if labels.shape in ((1, len(images)), (len(images), 1)):
            labels = labels.reshape(-1)
        elif labels.dtype.kind in "biuf" and is_one_hot(labels):
            labels = labels.argmax(axis=1)
    return images, labels


def find_file(folder: Path, name: str) -> Path | None:
    """Return the file called `name`, in any case, with dots for dashes, and gzipped or not."""

    def plain(text: str) -> str:
        return text.lower().removesuffix(".gz").replace(".", "-")

    matches = [file for file in folder.iterdir() if plain(file.name) == plain(name)]
    files = sorted(filter(Path.is_file, matches), key=lambda file: (file.name != name, file.name))
    return files[0] if files else None


def labels_file(path: Path) -> Path | None:
    """Return the labels file that lies beside an images file, if there is one."""
    name = re.sub(r"images|imgs", "labels", path.name, flags=re.I)
    name = re.sub(r"(?<![a-z0-9])x(?![a-z0-9])", "y", name, flags=re.I)
    if name == path.name:
        return None
    return find_file(path.parent, re.sub(r"idx[2-4]-?\.?[a-z]*", "idx1-ubyte", name, flags=re.I))


def _read_named(
    names: Iterable[str], read: Callable[[str], np.ndarray], labelled: bool, part: str | None
) -> Arrays:
    """Pick the arrays by their names, such as `images`, `x_train` or `test_y`."""
    names = list(names)

    def find(kinds: set[str], part: str) -> str | None:
        wanted = {both for kind in kinds for both in (kind + part, part + kind)}
        return next((n for n in names if re.sub(r"[_-]", "", n.lower()) in wanted), None)

    for candidate in [part.lower()] if part else ["", "train", "test"]:
        if images := find(_IMAGE_NAMES, candidate):
            labels = find(_LABEL_NAMES, candidate)
            if labels is None and len(names) == 2 and not candidate and labelled:
                break
            return read(images), read(labels) if labels and labelled else None
    if not part and (len(names) == 1 or names == ["arr_0", "arr_1"]):
        return read(names[0]), read(names[1]) if names[1:] and labelled else None
    raise ValueError(
        f"cannot tell the {part + ' ' if part else ''}images and labels among the arrays "
        f"{', '.join(names)}. Name them images and labels, or x_train, y_train, x_test and y_test"
    )


def _check_size(size: float) -> None:
    if size > _native.MAX_FILE_BYTES:
        raise ValueError(
            f"the content is over the limit of {_native.MAX_FILE_BYTES >> 30} GiB. Save larger "
            "data as .npy, which is memory-mapped"
        )


@contextlib.contextmanager
def _parsing(what: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into a `ValueError`."""
    try:
        yield
    except Exception as error:
        # EINVAL comes from seeking to where a damaged directory points.
        is_system = getattr(error, "errno", None) not in (None, errno.EINVAL)
        if is_system or isinstance(error, MemoryError):
            raise
        reason = "it holds Python objects, not numbers" if "allow_pickle" in str(error) else error
        raise ValueError(f"cannot read {what}: {reason}") from error
