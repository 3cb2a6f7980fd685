"""Checks, before any work, that an output can be written and replaces no input."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cnnrs import _native
from cnnrs._checks import FilePath
from cnnrs.data import Dataset
from cnnrs.data.folders import IMAGE_SUFFIXES, image_paths

Content = Literal["model", "text", "binary"]


def check_output(path: FilePath, content: Content, *inputs: Any) -> None:
    """Refuse a path that cannot be written, or that holds what writing `content` would lose.

    `inputs` are whatever the call reads: paths, data sets, arrays, PIL images, or lists of them.
    """
    names = (os.fspath(path), os.path.realpath(path))
    if any(name.lower().endswith(IMAGE_SUFFIXES) for name in names):
        raise ValueError(f"{path} is an image's name, so it cannot be an output")
    if Path(path).is_file() and not (content == "model" and is_model_file(path)):
        own = Path(path).stat()
        if any(_is_same_file(own, file) for file in _files_behind(inputs)):
            raise ValueError(f"{path} is one of the inputs, so it will not be replaced")
        # A model knows its own files, but an array does not know the file that it came from.
        if content == "text" and b"\0" in _first_bytes(path) and not is_model_file(path):
            raise ValueError(f"{path} is not text, so text will not replace it")
    _native.check_writable(path)


def is_model_file(path: FilePath) -> bool:
    """Tell whether a file starts as a model or a checkpoint does."""
    return _first_bytes(path)[8:].startswith(b'{"__metadata__":{"cnnrs"')


def _first_bytes(path: FilePath) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(512)


def _is_same_file(own: os.stat_result, other: FilePath) -> bool:
    try:
        return os.path.samestat(own, os.stat(other))  # noqa: PTH116
    except OSError:
        return False


def _files_behind(source: Any) -> Iterator[FilePath]:
    """Yield the files that an input is read from."""
    from cnnrs.data.arrays import labels_file

    if isinstance(source, str | os.PathLike):
        if Path(source).is_dir():
            yield from image_paths(os.fspath(source))
        elif Path(source).is_file():
            yield from filter(None, [source, labels_file(Path(source))])
    elif isinstance(source, Dataset):
        yield from _files_behind([*source.sources, source.stored()[0]])
        yield from source.paths or ()
    elif isinstance(source, list | tuple | frozenset):
        for item in source:
            yield from _files_behind(item)
    elif name := getattr(source, "filename", None):
        yield name  # A PIL image's, or a memory map's.
    elif isinstance(source, np.ndarray):
        yield from _files_behind(source.base)
