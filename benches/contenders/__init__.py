"""One module a contender, each imported only in that contender's process.

A module's `training(case)` and `prediction(case, batch, onnx)` return the ways in which it can do
the work, of which the fastest is timed.
"""

import os
from collections.abc import Callable
from typing import Any

Work = Callable[[int], object]
"""Does so many training steps or prediction calls."""

CORES = len(os.sched_getaffinity(0))

# Both are on unless refused before the library is imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def repeating(call: Callable[..., object], *arguments: Any) -> Work:
    """The work of making one call over and over."""

    def work(count: int) -> None:
        for _ in range(count):
            call(*arguments)

    return work
