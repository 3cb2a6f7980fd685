"""Calibrates probabilities by temperature scaling (Guo et al., 2017)."""

from __future__ import annotations

import math

import numpy as np

_BOUNDS = (0.05, 100.0)
_BISECTIONS = 16


def _log_probabilities(logits: np.ndarray, task: str) -> np.ndarray:
    if task == "tags":
        return np.asarray(-np.logaddexp(0, -logits))
    lowered = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(lowered - np.log(np.exp(lowered).sum(axis=1, keepdims=True)))


def mean_loss(
    outputs: np.ndarray, targets: np.ndarray, task: str, weights: np.ndarray | None = None
) -> float:
    """Return the usual loss of a task, from the outputs before their activation."""
    if task == "values":
        losses = np.square(outputs - targets).sum(axis=1) / 2
    elif task == "tags":
        losses = (np.logaddexp(0, outputs) - targets * outputs).mean(axis=1)
    else:
        losses = -(targets * _log_probabilities(outputs, task)).sum(axis=1)
    return float(np.average(losses, weights=weights))


def best_logit_scale(
    logits: np.ndarray, targets: np.ndarray, task: str, weights: np.ndarray | None = None
) -> float:
    """Return the factor for the logits, one over the temperature, that gives the least loss."""
    # Laplace smoothing, since a few right answers do not prove certainty.
    smoothing = 1 / (len(targets) + 2)
    targets = (1 - smoothing) * targets + smoothing / (2 if task == "tags" else targets.shape[1])
    low, high = _BOUNDS
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        slopes = ((np.exp(_log_probabilities(middle * logits, task)) - targets) * logits).sum(
            axis=1
        )
        low, high = (middle, high) if np.average(slopes, weights=weights) < 0 else (low, middle)
    return math.sqrt(low * high)
