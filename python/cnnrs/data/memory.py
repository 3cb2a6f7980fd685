"""How much memory this process may use."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

_ASSUMED_BYTES = 8 << 30
_GROUPS = Path("/sys/fs/cgroup")


def fits_easily(size: int) -> bool:
    """Tell whether so many bytes are at most an eighth of the memory."""
    return size <= min([_installed(), *_limits()]) // 8


def _installed() -> int:
    if not hasattr(os, "sysconf"):
        return _ASSUMED_BYTES
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _limits() -> list[int]:
    """The limits that a container or a job scheduler has set, on Linux."""
    limits = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[2].lstrip("/"))
            for group in (own, *own.parents):
                for name in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
                    with contextlib.suppress(OSError, ValueError):
                        limits.append(int((_GROUPS / name).read_text()))
    return limits
