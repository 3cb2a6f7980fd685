"""`sampler.py FILE ARGUMENT...` runs a cnnrs command, and saves where its main thread's time went.

Work in other threads counts only while the main thread waits for it, as it does for the user.
"""

import json
import re
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from traceback import walk_stack
from types import FrameType

INTERVAL = 0.004
# The first of these to match names the part. It is tried on each `module:function` of the stack,
# and on the innermost two of cnnrs, which show what a wait for other threads is for.
PARTS = {
    "Arithmetic": r"^__main__:arithmetic$",
    "Start-up": r"^importlib\._bootstrap:|:load_?[mM]odel$|^cnnrs\.(models|interop)\.",
    "Writing": r"^cnnrs.*:(save(Model|_\w+)|_?write\w*|_print\w+|csv_lines)$|\.checkpoint:"
    r"|in_threads < predictions:save",
    "Reading": r"^cnnrs.*:(_?load\w*|read_whole|prepare_images)$|in_threads < predictions:answers",
}
OTHER = "Other"


class Sampler:
    """Charges the time since the last sample to a part, and to the innermost function of cnnrs."""

    def __init__(self) -> None:
        self.stacks: Counter[tuple[str, ...]] = Counter()
        self.last = time.perf_counter()

    def sample(self, _: int, frame: FrameType) -> None:
        """Python handles a signal when a native call returns, so its caller gets that time."""
        stack = (f"{f.f_globals.get('__name__')}:{f.f_code.co_name}" for f, _ in walk_stack(frame))
        self.last, before = time.perf_counter(), self.last
        self.stacks[tuple(stack)] += self.last - before

    def rows(self) -> list[tuple[str, str, float]]:
        """Each part and function, with its seconds."""
        seconds: Counter[tuple[str, str]] = Counter()
        for stack, taken in self.stacks.items():
            ours = [name.removeprefix("cnnrs.") for name in stack if name.startswith("cnnrs.")]
            names = [place := " < ".join(list(dict.fromkeys(ours))[:2]), *stack]
            parts = (part for part, rule in PARTS.items() if any(re.search(rule, n) for n in names))
            seconds[next(parts, OTHER), place or "importing"] += taken
        return [(*key, taken) for key, taken in seconds.items()]


def mark_as_arithmetic(owner: type, name: str) -> None:
    """Gives one of the engine's methods a frame on the stack."""
    method = getattr(owner, name)

    def arithmetic(*arguments, **options):
        return method(*arguments, **options)

    setattr(owner, name, arithmetic)


def main() -> None:
    """Runs the command."""
    sampler, path = Sampler(), Path(sys.argv[1])
    signal.signal(signal.SIGALRM, sampler.sample)
    signal.setitimer(signal.ITIMER_REAL, INTERVAL, INTERVAL)
    from cnnrs import _native, cli

    mark_as_arithmetic(_native.Trainer, "epoch")
    mark_as_arithmetic(_native.Model, "forward")
    mark_as_arithmetic(_native.Model, "evaluate")
    try:
        cli.main(sys.argv[2:], "cnnrs")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        path.write_text(json.dumps(sampler.rows()), encoding="utf-8")


if __name__ == "__main__":
    main()
