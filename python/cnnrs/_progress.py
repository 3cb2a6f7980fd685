"""When progress is shown, and the bar that long reading shows."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

_PATIENCE = 1.0
_is_hidden = ContextVar("is_hidden", default=False)


def wanted(progress: bool | None) -> bool:
    """By default, progress shows on a terminal and in a notebook."""
    if progress is not None:
        return bool(progress)
    # A program may have put a logger, or nothing, in its place.
    is_watched = "ipykernel" in sys.modules or bool(getattr(sys.stderr, "isatty", bool)())
    return is_watched and not _is_hidden.get()


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """Show no bar that was not asked for."""
    token = _is_hidden.set(True)
    try:
        yield
    finally:
        _is_hidden.reset(token)


def new_bar(total: int, done: int, layout: str) -> Any:
    """Return a tqdm bar over images, on standard error, which leaves no trace when it is closed."""
    from tqdm import tqdm

    bar = tqdm(
        total=total,
        initial=done,
        unit=" images",
        unit_scale=True,
        leave=False,
        # tqdm would read TQDM_ASCII=1 as a bar drawn with the one character "1", and fail.
        ascii=None,
        bar_format=layout,
    )
    # Room for the terminal to echo ^C. On a full line that would wrap, and strand the bar.
    if not bar.disable and bar.ncols:
        bar.ncols -= 2
        bar.clear()
    return bar


@contextlib.contextmanager
def counting(doing: str, total: int) -> Iterator[Callable[[int], None]]:
    """Give a function that counts finished images. If they take long, one bar shows them."""
    began, is_wanted, done, bar = time.monotonic(), wanted(None), 0, None

    def count(images: int) -> None:
        nonlocal done, bar
        done += images
        if bar is not None:
            bar.update(images)
        elif is_wanted and done < total and time.monotonic() > began + _PATIENCE:
            bar = new_bar(total, done, doing + " |{bar}| {n:,} of {total:,}, {remaining} left")

    try:
        yield count
    finally:
        if bar is not None:
            bar.close()
