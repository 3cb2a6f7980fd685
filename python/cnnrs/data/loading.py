"""Tells what kind of data a path holds, and reads it."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import operator
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._tables import printable_lines
from cnnrs.data import arrays, classes, folders, images, layout, lists, parts, text
from cnnrs.data.checks import are_tag_lists, memory_for
from cnnrs.data.copies import first_places, warn_of_two_labels
from cnnrs.data.loaded import Loaded
from cnnrs.data.preparation import Preparation
from cnnrs.data.tags import gathered

_NO_LABELS = -1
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


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `Dataset.load`."""

    separator: str | None
    label_index: int | str | None
    size: Any
    channels: int | None
    skip_broken: bool
    prepare: str | Preparation
    header: bool | None
    decimal: str | None
    file_column: str | None
    image_folder: Path | None
    part: str | None
    masks: Path | None
    targets: Path | None
    ignore: Any
    instances: bool | None
    coding: dict[str, Any] | None
    encoding: str | None
    tags: str | None


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Make each complaint about the content start with the path."""
    with memory_for(path):
        try:
            yield
        except (ValueError, TypeError) as error:
            text = str(error) if str(error).startswith(str(path)) else f"{path}: {error}"
            # A traceback would show a name's control codes to the terminal.
            if isinstance(error, MemoryError) or (text := printable_lines(text)) == str(error):
                raise
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(text) from error.__cause__


def load(path: Path, options: Options) -> Loaded:
    """Read a file or a folder. A file's first bytes tell its format, where it has a signature."""
    labelled = _label_index(options.label_index) != _NO_LABELS
    if options.masks and options.targets:
        raise ValueError("give masks or targets, but not both")
    if path.is_dir():
        return _load_folder(path, labelled, options)
    _check_unpaired(options)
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


def shaped(pixels: np.ndarray, size: Any, channels: int | None) -> np.ndarray:
    """Give flat rows the size and channels asked for. Arrays are never resized."""
    if size is None:
        is_square = pixels.ndim == 4 and pixels.shape[2] == pixels.shape[3] > 4
        if is_square and pixels.shape[1] <= 4 and channels != pixels.shape[3]:
            raise ValueError(
                f"its shape {pixels.shape} looks like (N, C, H, W). Pass channels_first=True, or "
                f"channels={pixels.shape[3]} if the channels do come last"
            )
        if pixels.ndim == 3 and channels == pixels.shape[2] > 1:
            return pixels[:, None]
        if channels not in (None, pixels.shape[3] if pixels.ndim == 4 else 1):
            raise ValueError(f"its shape is {pixels.shape}, so channels={channels} needs a size")
        return pixels
    height, width = _height_and_width(size)
    shape = (height, width, channels or max(1, math.prod(pixels.shape[1:]) // (height * width)))
    sides = [side for side in pixels.shape[1:] if side != 1]
    if sides not in ([side for side in shape if side != 1], [math.prod(shape)]):
        raise ValueError(
            f"a sample's shape is {pixels.shape[1:]}, which is not {shape}. Only image files are "
            "resized. If a column holds labels, pass label_index"
        )
    return pixels.reshape(-1, *shape)


def as_planes(rows: np.ndarray, size: Any, channels: int | None) -> np.ndarray:
    """Return flat rows that hold one channel after another as (N, C, H, W)."""
    count, height, width, channels = shaped(rows, size, channels).shape
    return rows.reshape(count, channels, height, width)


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
    # The reader proper reports any damage.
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


def _label_index(value: Any) -> int | str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__") or not -1 <= value < 2**31:
        raise ValueError(
            'label_index must be a column\'s number from 0, its name, "first", "last", or -1 for '
            f"no labels, not {value!r}"
        )
    return operator.index(value)


def _height_and_width(size: Any) -> tuple[int, int]:
    if hasattr(size, "height"):
        size = size.height, size.width
    try:
        height, width = (size, size) if np.ndim(size) == 0 else size
    except ValueError:
        raise ValueError(f"size must be a number or (height, width), not {size!r}") from None
    return Preparation(height, width).shape[:2]


def _byte(name: str, value: str | None, allowed: str) -> int | None:
    if value is None:
        return None
    if not isinstance(value, str) or len(value) != 1 or value not in allowed:
        raise ValueError(f"{name} must be one of the characters {allowed!r}, not {value!r}")
    return ord(value)


def _load_text(path: Path, options: Options) -> Loaded:
    # A shell passes a tab as a backslash and a t.
    separator = "\t" if options.separator == "\\t" else options.separator
    settings = {
        "separator": _byte("separator", separator, ",;\t |:/~^!@#$%&*=_"),
        "label_index": _label_index(options.label_index),
        "header": options.header,
        "decimal": _byte("decimal", options.decimal, ".,"),
        "file_column": options.file_column,
        "lists_files": options.image_folder is not None,
        "image_suffixes": folders.IMAGE_SUFFIXES,
    }
    table = text.read_table(path, settings, options.encoding, options.tags)
    loaded = (
        _load_listed(table, path, options) if table.files else Loaded(table.values, table.labels)
    )
    loaded.notes |= {"ignored_columns": table.ignored, "has_classes": table.has_class_columns}
    return loaded


def _load_listed(table: text.Table, listing: Path, options: Options) -> Loaded:
    if options.image_folder is not None and not options.image_folder.is_dir():
        raise ValueError(f"the image_folder {options.image_folder} is not a folder")
    labels = table.labels
    files, has_tags = table.files, are_tag_lists(labels)
    if labels is not None and has_tags:
        files, labels = gathered(files, labels)
    names = [] if labels is None or has_tags else labels.astype(str).tolist()
    paths, absent = lists.locate(files, names, listing, options.image_folder)
    loaded = _load_images(paths, labels, options, absent)
    if labels is not None and labels.dtype.kind != "f":
        warn_of_two_labels(first_places(paths), labels, paths)
    return loaded


def _load_folder(path: Path, labelled: bool, options: Options) -> Loaded:
    folder = folders.Folder(path)
    found = parts.find_parts(folder) if labelled or options.part else []
    are_inside = any(layout.named_folders(part.folder) for part in found)
    if labelled and not are_inside:
        if paired := layout.find_layout(folder, options.masks, options.targets):
            from cnnrs.data.pair_files import load_pairs

            return load_pairs(paired, options)
        _check_unpaired(options)
    if found and options.part and (part := parts.part_for(found, options.part)):
        return _load_folder(part.path, labelled, dataclasses.replace(options, part=None))
    if found:
        raise parts.parts_error(found, options.part)
    if labelled and not folder.filled and (path / ROBOFLOW_LIST).is_file():
        return _load_export(folder, path / ROBOFLOW_LIST, options)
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


def _check_unpaired(options: Options) -> None:
    if options.masks or options.targets:
        raise ValueError("masks and targets go with a folder of images")
    if options.ignore is not None or options.instances is not None:
        raise ValueError("ignore and instances apply only to masks, and there are none")


def _load_export(folder: folders.Folder, listing: Path, options: Options) -> Loaded:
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
        decoded = images.read_images(paths, options.prepare)
    else:
        size = None if options.size is None else _height_and_width(options.size)
        decoded = images.read_unknown_images(paths, size, options.channels, options.prepare)
    broken = decoded.broken | (absent or {})
    if len(broken) == len(paths):
        raise images.broken_error(paths, broken)
    if broken and not options.skip_broken:
        raise images.broken_error(paths, broken, " Pass skip_broken=True to leave them out.")
    kept = np.delete(np.arange(len(paths)), list(broken))
    # Closing the gaps in place needs no second copy of the images.
    for row in range(min(broken, default=len(kept)), len(kept)):
        decoded.images[row] = decoded.images[kept[row]]
    return Loaded(
        decoded.images[: len(kept)],
        None if labels is None else labels[kept],
        np.array(paths, object)[kept],
        decoded.sizes[kept],
        decoded.preparation,
        {
            "skipped": [{"path": paths[at], "reason": broken[at]} for at in sorted(broken)],
            "usual_size": decoded.usual_size,
        },
    )
