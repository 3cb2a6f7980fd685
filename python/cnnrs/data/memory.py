"""Keeps large arrays within the memory that the process may use, in pieces or on disk."""

from __future__ import annotations

import contextlib
import errno
import math
import mmap
import os
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from cnnrs.errors import OutOfMemoryError

_ASSUMED_BYTES = 8 << 30
_ALWAYS_FITS = 1 << 24
_VALUES_AT_A_TIME = 1 << 18
_MOST_SELDOM_READ_BYTES = 1 << 27
_RELEASE_SECONDS = 0.015
_GROUPS = Path("/sys/fs/cgroup")
_MOUNTS = Path("/proc/self/mountinfo")


@contextlib.contextmanager
def memory_for(what: object) -> Iterator[None]:
    """Turn a bare `MemoryError` into one that says what did not fit."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        raise OutOfMemoryError(f"{what} does not fit in memory{detail}") from None


def pieces(array: np.ndarray, rows: np.ndarray | None = None) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the array, or its `rows`, in cache-sized pieces, each with where it starts."""
    step = max(1, _VALUES_AT_A_TIME * len(array) // array.size)
    for start in range(0, len(array if rows is None else rows), step):
        part = slice(start, start + step)
        yield start, array[part if rows is None else rows[part]]


def fits_easily(size: int) -> bool:
    """Tell whether so many bytes are at most an eighth of the memory."""
    return size <= _ALWAYS_FITS or size <= _allowed() // 8


def roomy_array(
    shape: tuple[int, ...], dtype: DTypeLike, is_seldom_read: bool = False
) -> np.ndarray:
    """Return an empty array: in memory if it fits easily, and otherwise in a mapped file.

    The file has no name, so the system removes it with the array, however the process ends. An
    array that `is_seldom_read` goes there sooner, and stays out of the process's resident memory.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if fits_easily(size) and not (is_seldom_read and size > _MOST_SELDOM_READ_BYTES):
        return np.empty(shape, dtype)
    import tempfile

    folders = [tempfile.gettempdir(), "/var/tmp", os.path.expanduser("~")]  # noqa: PTH111
    for folder in folders:
        try:
            if not _is_disk_with_room(folder, size):
                continue
            with tempfile.TemporaryFile(dir=folder) as file:
                file.truncate(size)
                content = mmap.mmap(file.fileno(), size)
                # A disk that filled up later would end the process with a bus error.
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, size)
            if fits_easily(size) and hasattr(mmap, "MADV_DONTNEED"):
                _keep_releasing(weakref.ref(content))
            return np.ndarray(shape, dtype, content)
        except OSError as error:
            if error.errno == errno.ENOMEM:
                raise MemoryError(
                    f"it takes {size / 1e9:.1f} GB, and a limit on the address space, such as "
                    "ulimit -v, counts a mapped file too. Raise that, or choose a smaller size"
                ) from None
    if size > _allowed():
        raise MemoryError(
            f"it takes {size / 1e9:,.1f} GB, and no disk has room for it at {', '.join(folders)}. "
            "Set TMPDIR to a folder that has, or choose a smaller size"
        )
    return np.empty(shape, dtype)


def _keep_releasing(reference: weakref.ref[mmap.mmap]) -> None:
    """Hand a mapped file's pages back to the system's file cache, for as long as it is mapped.

    The values stay as they are. The engine reads a whole epoch in one call, so a thread does this.
    """

    def release() -> None:
        while (content := reference()) is not None:
            content.madvise(mmap.MADV_DONTNEED)
            del content
            time.sleep(_RELEASE_SECONDS)

    # With no thread to spare, the pages just stay.
    with contextlib.suppress(RuntimeError):
        threading.Thread(target=release, name="cnnrs-memory", daemon=True).start()


def _is_disk_with_room(folder: str, size: int) -> bool:
    import shutil

    if _MOUNTS.exists():
        device = Path(folder).stat().st_dev
        for line in _MOUNTS.read_bytes().splitlines():
            is_own = line.split()[2] == b"%d:%d" % (os.major(device), os.minor(device))
            if is_own and line.partition(b" - ")[2].startswith((b"tmpfs", b"ramfs", b"devtmpfs")):
                return False
    return size <= 0.9 * shutil.disk_usage(folder).free


def _allowed() -> int:
    if not hasattr(os, "sysconf"):
        return _ASSUMED_BYTES
    import resource

    own = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(limit for limit in own if limit > 0), *_group_limits()])


def _group_limits() -> list[int]:
    """The limits that a container or a job scheduler has set, on Linux."""
    limits = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[2].lstrip("/"))
            for group in (own, *own.parents):
                names = [group / "memory.max", group / "memory.high"]
                for name in [*names, "memory" / group / "memory.limit_in_bytes"]:
                    with contextlib.suppress(OSError, ValueError):
                        limits.append(int((_GROUPS / name).read_text()))
    return limits
