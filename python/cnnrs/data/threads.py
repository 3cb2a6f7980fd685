"""Spreads the reading and writing of files over the cores."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from cnnrs import _native

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], ahead: int | None = None
) -> Iterator[Result]:
    """Yield each item's result in order, working on at most `ahead` beyond the one yielded.

    This is `Executor.map` with a bound on memory, which that gains only in Python 3.14.
    """
    threads = _native.available_threads()
    pool = ThreadPoolExecutor(threads, "cnnrs-images")
    results: collections.deque[Callable[[], Result]] = collections.deque()
    try:
        for item in items:
            try:
                results.append(pool.submit(work, item).result)
            except RuntimeError:  # No thread can start, as after the main one has ended.
                results.append(functools.partial(work, item))
            if len(results) > (4 * threads if ahead is None else ahead):
                yield results.popleft()()
        while results:
            yield results.popleft()()
    finally:
        # After Ctrl-C, nobody waits for a large file that is half decoded.
        pool.shutdown(wait=False, cancel_futures=True)
