"""Tells what kind of data a path holds, and reads it."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cnnrs import _native
from cnnrs._text import printable_lines
from cnnrs.data import arrays, classes, folders, images, layout, lists, parts, text
from cnnrs.data.checks import are_tag_lists
from cnnrs.data.detection import read_losslessly
from cnnrs.data.duplicates import first_positions, warn_of_two_labels
from cnnrs.data.loaded import Loaded
from cnnrs.data.memory import memory_for
from cnnrs.data.options import Options, height_and_width
from cnnrs.data.preparation import Preparation
from cnnrs.data.tag_text import merged_by_file
from cnnrs.errors import OutOfMemoryError

ROBOFLOW_LIST = "_classes.csv"
_CIFAR_NAME = re.compile(r".*\.bin(\.gz)?", re.I)
_OTHER_FILES = {
    b"\xd0\xcf\x11\xe0": "an Excel file. Save it as CSV",
    b"\x89HDF": "an HDF5 file. Read its arrays with h5py, and pass them to Dataset",
    b"PAR1": "a Parquet file. Read it with pandas, and pass its arrays to Dataset",
    b"\x80": "a Python pickle, which could run code. For CIFAR-10, use the binary version",
    b"BZh": "compressed with bzip2. Unpack it first",
    b"\xfd7zXZ": "compressed with xz. Unpack it first",
    b"7z\xbc\xaf": "a 7-Zip archive. Unpack it first",
}


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Start the message of each error about the content with the path."""
    with memory_for(path):
        try:
            yield
        except (ValueError, TypeError) as error:
            text = str(error) if str(error).startswith(str(path)) else f"{path}: {error}"
            # A traceback would show a name's control codes to the terminal.
            if (text := printable_lines(text)) == str(error):
                raise
            kind = next(
                k for k in (OutOfMemoryError, TypeError, ValueError) if isinstance(error, k)
            )
            raise kind(text) from error.__cause__


def load(path: Path, options: Options) -> Loaded:
    """Read a file or a folder. A file's first bytes tell its format, where it has a signature."""
    labelled = options.is_labelled
    if options.masks and options.targets:
        raise ValueError("give masks or targets, but not both")
    if path.is_dir():
        return _load_folder(path, labelled, options)
    options.check_unpaired()
    start = _first_bytes(path)
    if start.startswith(b"PK\x03\x04"):
        found = arrays.read_npz(path, labelled, options.part)
    elif start.startswith(b"MATLAB") or path.suffix.lower() == ".mat":
        found = arrays.read_mat(path, labelled, options.part)
    elif options.part is not None:
        raise ValueError("part applies to folders, .npz and .mat files only")
    elif start.startswith(b"\x93NUMPY"):
        found = arrays.read_npy(path, labelled)
    elif re.match(rb"\0\0[\x08-\x0e][\x01-\x08]", start) and "batch" not in path.name.lower():
        found = arrays.read_idx(path, labelled)
    elif _CIFAR_NAME.fullmatch(path.name):
        pixels, labels = _native.read_cifar([path])
        found = pixels, labels if labelled else None
    elif path.name.lower().endswith(folders.IMAGE_SUFFIXES):
        return _load_images([str(path)], None, options)
    else:
        _check_is_text(start, options.encoding)
        return _load_text(path, options)
    return Loaded(*found)


def _first_bytes(path: Path) -> bytes:
    import gzip
    import zlib

    # What is read from a pipe cannot be put back.
    if path.exists() and not path.is_file():
        return b""
    with path.open("rb") as file:
        start = file.read(512)
    if not start.startswith(b"\x1f\x8b"):
        return start
    # The format's own reader reports any damage.
    with contextlib.suppress(OSError, EOFError, zlib.error), gzip.open(path) as unzipped:
        return unzipped.read(512)
    return b""


def _check_is_text(start: bytes, encoding: str | None) -> None:
    for magic, what in _OTHER_FILES.items():
        if start.startswith(magic):
            raise ValueError(f"this is {what}")
    if start[257:262] == b"ustar":
        raise ValueError("this is a tar archive. Unpack it first")
    is_declared = encoding is not None or start.startswith((b"\xff\xfe", b"\xfe\xff"))
    if start.count(0) > len(start) / 4 and not is_declared:
        raise ValueError(
            "this is not a known data format, nor UTF-8 text. Save text as UTF-8, or name its "
            'encoding, such as encoding="utf-16-le"'
        )


def _load_text(path: Path, options: Options) -> Loaded:
    table = text.read_table(path, options)
    loaded = (
        _load_listed(table, path, options) if table.files else Loaded(table.values, table.labels)
    )
    loaded.notes |= {"ignored_columns": table.ignored, "has_classes": table.has_class_columns}
    return loaded


def _load_listed(table: text.Table, listing: Path, options: Options) -> Loaded:
    if options.image_folder is not None and not options.image_folder.is_dir():
        raise ValueError(f"the image_folder {options.image_folder} is not a folder")
    labels, has_tags = table.labels, are_tag_lists(table.labels)
    names = [] if labels is None or has_tags else labels.astype(str).tolist()
    paths, absent = lists.locate(table.files, names, listing, options.image_folder)
    if labels is not None and has_tags:
        reasons = {paths[at]: reason for at, reason in absent.items()}
        paths, labels = merged_by_file(paths, labels)
        absent = {at: reasons[path] for at, path in enumerate(paths) if path in reasons}
    loaded = _load_images(paths, labels, options, absent)
    if labels is not None and labels.dtype.kind != "f":
        warn_of_two_labels(first_positions(paths), labels, paths)
    return loaded


def _load_folder(path: Path, labelled: bool, options: Options) -> Loaded:
    folder = folders.Folder(path)
    found = parts.find_parts(folder) if labelled or options.part else []
    are_inside = any(layout.named_folders(part.folder) for part in found)
    if labelled and not are_inside:
        if paired := layout.find_layout(folder, options.masks, options.targets):
            from cnnrs.data.pair_files import load_pairs

            return load_pairs(paired, options)
        options.check_unpaired()
    if found and options.part and (part := parts.part_for(found, options.part)):
        return _load_folder(part.path, labelled, dataclasses.replace(options, part=None))
    if found:
        raise parts.parts_error(found, options.part)
    if labelled and not folder.with_images and (path / ROBOFLOW_LIST).is_file():
        return _load_roboflow(folder, path / ROBOFLOW_LIST, options)
    if labelled:
        paths, labels, left_out = classes.labelled_images(folder, options.skip_broken)
    else:
        paths, labels, left_out = folder.images(), None, {}
    others = folder.passed_over()
    if not paths:
        only = f", only {folders.by_suffix(others)}" if others else ""
        raise ValueError(
            f"there are no images in this folder{only}. To read a CSV, IDX or NumPy file, give "
            "the file's own path"
        )
    loaded = _load_images(paths, labels, options)
    loaded.notes["skipped"] += [{"path": path, "reason": why} for path, why in left_out.items()]
    loaded.notes |= {"passed_over": others, "has_classes": labels is not None}
    return loaded


def _load_roboflow(folder: folders.Folder, listing: Path, options: Options) -> Loaded:
    """Read a folder of images through the list that lies among them."""
    with naming(listing):
        loaded = _load_text(listing, options)
    skipped = loaded.notes.setdefault("skipped", [])
    listed = {*(() if loaded.paths is None else loaded.paths), *(file["path"] for file in skipped)}
    unlisted = [path for path in folder.images() if str(Path(path)) not in listed]
    skipped += [{"path": path, "reason": f"not in {listing.name}"} for path in unlisted]
    others = Counter(folder.passed_over()) - Counter([listing.suffix])
    loaded.notes |= {"passed_over": dict(others), "sources": [listing.absolute()]}
    return loaded


def _load_images(
    paths: list[str],
    labels: np.ndarray | None,
    options: Options,
    absent: dict[int, str] | None = None,
) -> Loaded:
    if isinstance(options.prepare, Preparation):
        decoded, median_size = images.read_images(paths, options.prepare), None
    else:
        size = None if options.size is None else height_and_width(options.size)
        decoded, median_size = read_losslessly(paths, size, options.channels, options.prepare)
    decoded.broken |= absent or {}
    if len(decoded.broken) == len(paths):
        raise images.broken_error(paths, decoded.broken)
    if decoded.broken and not options.skip_broken:
        raise images.broken_error(paths, decoded.broken, images.SKIP_ADVICE)
    loaded = decoded.without_broken(paths, labels)
    loaded.notes["usual_size"] = median_size
    return loaded
