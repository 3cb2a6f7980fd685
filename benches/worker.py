"""A contender's process: answers pickled calls from standard input until it is closed."""

import os
import pickle
import re
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from contenders import Work


def seconds_per_unit(work: Work, count: int) -> float:
    """Times `count` steps or calls."""
    start = time.perf_counter()
    work(count)
    return (time.perf_counter() - start) / count


def warm_up(work: Work, seconds: float) -> float:
    """Runs longer and longer until a run fills half of `seconds`; returns its time a unit."""
    work(1)
    count = 1
    while (unit := seconds_per_unit(work, count)) * count < seconds / 2:
        count = max(2 * count, round(min(0.7 * seconds / unit, 20 * count)))
    return unit


class Worker:
    """The calls that a process answers."""

    def __init__(self, module: str) -> None:
        self.module = import_module(f"contenders.{module}")
        self.prepared: tuple[Work, int] | None = None

    def call(self, function: str, *arguments: Any) -> Any:
        """Calls a function of the contender's module."""
        return getattr(self.module, function)(*arguments)

    def prepare(self, seconds: float, least: int, function: str, *arguments: Any) -> None:
        """Keeps the fastest way to do a task, and the units that fill `seconds`, or `least`."""
        self.prepared = None
        ways = {work: warm_up(work, seconds) for work in self.call(function, *arguments)}
        fastest = min(ways, key=ways.__getitem__)
        self.prepared = fastest, max(least, round(seconds / ways[fastest]))

    def repeat(self) -> float:
        """Steps or calls a second, over one repeat of the prepared task."""
        return 1 / seconds_per_unit(*self.prepared)

    def peak_megabytes(self) -> float:
        """The most memory resident so far (`getrusage` would count the parent's too)."""
        status = Path("/proc/self/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6


def main() -> None:
    """Serves the module named on the command line."""
    # Whatever a library prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    worker = Worker(sys.argv[1])
    while sys.stdin.buffer.peek():
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(worker, method)(*arguments), answers)
        answers.flush()


if __name__ == "__main__":
    main()
