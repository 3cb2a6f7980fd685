"""Fits an output layer to fixed features in closed form, and judges it on samples left out.

This is ridge regression. One eigendecomposition gives, for every penalty, the answer that each
sample would get from a fit to all the others (Rifkin and Lippert, 2007).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cnnrs.auto.calibration import best_sharpness, mean_loss
from cnnrs.data.duplicates import first_positions

# As multiples of the mean squared length of the centred features.
_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)


@dataclass(frozen=True)
class Probe:
    """An output layer.

    Attributes:
        weight, bias: As in `state_dict`.
        loss, accuracy: Over the samples, each left out in its turn.
        skill: On the same answers, 1 if all are right, and 0 if they are no better than guesses.
    """

    weight: np.ndarray
    bias: np.ndarray
    loss: float
    accuracy: float
    skill: float


def fit_probe(
    features: np.ndarray, targets: np.ndarray, task: str, weights: np.ndarray | None = None
) -> Probe:
    """Fit (N, F) features to (N, K) targets: one-hot "classes", 0/1 "tags", or "values"."""
    # A copy would give away the label of the sample that is left out.
    kept = np.unique(first_positions(map(np.ndarray.tobytes, features)))
    features, targets = features[kept].astype(float), targets[kept].astype(float)
    weights = np.ones(len(kept)) if weights is None else weights[kept] / weights[kept].mean()
    centre, level = (np.average(part, 0, weights) for part in (features, targets))
    root = np.sqrt(weights)[:, None]
    spread, wanted = root * (features - centre), root * (targets - level)
    if len(spread) <= spread.shape[1]:
        squares, vectors = np.linalg.eigh(spread @ spread.T)
        squares = squares.clip(1e-12)
        scores = vectors * np.sqrt(squares)
    else:
        squares, vectors = np.linalg.eigh(spread.T @ spread)
        squares, scores = squares.clip(1e-12), spread @ vectors
    projected, leverages = scores.T @ wanted, np.square(scores)

    probes = []
    for penalty in squares.sum() / len(kept) * np.array(_PENALTIES):
        shrink = 1 / (squares + penalty)
        residuals = wanted - scores @ (shrink[:, None] * projected)
        own_share = leverages @ shrink + weights / len(kept)
        left_out = targets - residuals / root / (1 - own_share).clip(1e-9)[:, None]
        weight = residuals.T @ spread / penalty
        probes.append(
            _calibrated(weight, level - weight @ centre, left_out, targets, task, weights)
        )
    return min(probes, key=lambda probe: probe.loss)


def _calibrated(
    weight: np.ndarray,
    bias: np.ndarray,
    answers: np.ndarray,
    targets: np.ndarray,
    task: str,
    weights: np.ndarray,
) -> Probe:
    """Scale a fit's outputs so that its `answers` for samples left out become honest logits."""
    gain, shift = np.ones(len(bias)), np.zeros(len(bias))
    if task == "tags":
        gain, shift = _log_odds(answers, targets)
    if task != "values":
        sharpness = best_sharpness(answers * gain + shift, targets, task, weights)
        gain, shift = sharpness * gain, sharpness * shift
    outputs = answers * gain + shift
    loss = mean_loss(outputs, targets, task, weights)
    if task == "classes":
        is_right = outputs.argmax(1) == targets.argmax(1)
        error = np.average(~is_right, weights=weights)
        blind = 1 - np.square(np.average(targets, 0, weights)).sum()
    else:
        guesses = outputs > 0 if task == "tags" else outputs
        is_right = (guesses == targets).all(axis=1)
        error = np.square(guesses - targets).mean()
        blind = targets.var(axis=0).mean() * (2 if task == "tags" else 1)
    skill = float(1 - error / max(blind, 1e-12))
    return Probe(gain[:, None] * weight, gain * bias + shift, loss, float(is_right.mean()), skill)


def _log_odds(answers: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each tag's gain and shift, taking its two kinds of sample for equal Gaussians."""
    counts = np.array([(1 - targets).sum(axis=0), targets.sum(axis=0)])
    low, high = [
        ((1 - targets) * answers).sum(axis=0),
        (targets * answers).sum(axis=0),
    ] / np.maximum(counts, 1)
    variance = np.square(answers - np.where(targets > 0.5, high, low)).mean(axis=0)
    gain = (high - low).clip(0) * counts.all(axis=0) / (variance + 1e-4)
    return gain, np.log((counts[1] + 0.5) / (counts[0] + 0.5)) - gain * (high + low) / 2
