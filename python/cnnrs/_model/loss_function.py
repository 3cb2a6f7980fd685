"""Adapts a user's loss function to the form in which the engine calls it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cnnrs._checks import wrong_type
from cnnrs._model.snapshot import Snapshot

EngineLoss = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray]]


def engine_loss(snapshot: Snapshot, table: np.ndarray | None = None) -> EngineLoss | None:
    """Return a user's loss function, if there is one, in the form that the engine calls.

    With a `table` of labels, the targets that the engine passes are the numbers of its rows.
    """
    if (function := snapshot.loss_function) is None:
        return None

    def call(outputs: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        own = snapshot.task.for_function(targets, outputs) if table is None else table[targets]
        result = function(outputs, own)
        try:
            loss, gradient = result
            return float(loss), np.array(gradient, np.float32)
        except (TypeError, ValueError):
            raise wrong_type(
                "a loss function's result", "(a number, its gradient)", result
            ) from None

    return call
