"""A linear probe: an output layer that is fitted to fixed features in closed form.

This is ridge regression. One eigendecomposition gives the leave-one-out predictions for every
penalty (Rifkin and Lippert, 2007).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cnnrs.auto.blas import one_blas_thread
from cnnrs.auto.calibration import best_logit_scale, mean_loss
from cnnrs.data.duplicates import first_positions

# As multiples of the mean squared length of the centred features.
_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)


@dataclass(frozen=True)
class Probe:
    """An output layer.

    Attributes:
        weight, bias: As in `state_dict`.
        loss, accuracy: Those of the leave-one-out predictions.
        skill: Their skill score: 1 if all are right, and 0 if they are no better than chance.
    """

    weight: np.ndarray
    bias: np.ndarray
    loss: float
    accuracy: float
    skill: float


@one_blas_thread()
def fit_probe(
    features: np.ndarray, targets: np.ndarray, task: str, weights: np.ndarray | None = None
) -> Probe:
    """Fit (N, F) features to (N, K) targets: one-hot "classes", 0/1 "tags", or "values"."""
    # A copy would give away the label of the sample that is left out.
    kept = np.unique(first_positions(map(np.ndarray.tobytes, features)))
    features, targets = features[kept].astype(float), targets[kept].astype(float)
    weights = np.ones(len(kept)) if weights is None else weights[kept] / weights[kept].mean()
    mean_feature, mean_target = (np.average(part, 0, weights) for part in (features, targets))
    root = np.sqrt(weights)[:, None]
    centred, centred_targets = root * (features - mean_feature), root * (targets - mean_target)
    if len(centred) <= centred.shape[1]:
        eigenvalues, vectors = np.linalg.eigh(centred @ centred.T)
        eigenvalues = eigenvalues.clip(1e-12)
        scores = vectors * np.sqrt(eigenvalues)
    else:
        eigenvalues, vectors = np.linalg.eigh(centred.T @ centred)
        eigenvalues, scores = eigenvalues.clip(1e-12), centred @ vectors
    projected, leverages = scores.T @ centred_targets, np.square(scores)

    probes = []
    for penalty in eigenvalues.sum() / len(kept) * np.array(_PENALTIES):
        shrink = 1 / (eigenvalues + penalty)
        residuals = centred_targets - scores @ (shrink[:, None] * projected)
        hat_diagonal = leverages @ shrink + weights / len(kept)
        left_out = targets - residuals / root / (1 - hat_diagonal).clip(1e-9)[:, None]
        weight = residuals.T @ centred / penalty
        probes.append(
            _calibrated(
                weight, mean_target - weight @ mean_feature, left_out, targets, task, weights
            )
        )
    return min(probes, key=lambda probe: probe.loss)


def _calibrated(
    weight: np.ndarray,
    bias: np.ndarray,
    predictions: np.ndarray,
    targets: np.ndarray,
    task: str,
    weights: np.ndarray,
) -> Probe:
    """Scale a fit's outputs so that its leave-one-out `predictions` become calibrated logits."""
    gain, shift = np.ones(len(bias)), np.zeros(len(bias))
    if task == "tags":
        gain, shift = _log_odds(predictions, targets)
    if task != "values":
        scale = best_logit_scale(predictions * gain + shift, targets, task, weights)
        gain, shift = scale * gain, scale * shift
    outputs = predictions * gain + shift
    loss = mean_loss(outputs, targets, task, weights)
    if task == "classes":
        is_right = outputs.argmax(1) == targets.argmax(1)
        error = np.average(~is_right, weights=weights)
        chance_error = 1 - np.square(np.average(targets, 0, weights)).sum()
    else:
        guesses = outputs > 0 if task == "tags" else outputs
        is_right = (guesses == targets).all(axis=1)
        error = np.square(guesses - targets).mean()
        chance_error = targets.var(axis=0).mean() * (2 if task == "tags" else 1)
    skill = float(1 - error / max(chance_error, 1e-12))
    return Probe(gain[:, None] * weight, gain * bias + shift, loss, float(is_right.mean()), skill)


def _log_odds(predictions: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each tag's gain and shift, taking its two kinds of sample for equal Gaussians."""
    counts = np.array([(1 - targets).sum(axis=0), targets.sum(axis=0)])
    low, high = [
        ((1 - targets) * predictions).sum(axis=0),
        (targets * predictions).sum(axis=0),
    ] / np.maximum(counts, 1)
    variance = np.square(predictions - np.where(targets > 0.5, high, low)).mean(axis=0)
    gain = (high - low).clip(0) * counts.all(axis=0) / (variance + 1e-4)
    return gain, np.log((counts[1] + 0.5) / (counts[0] + 0.5)) - gain * (high + low) / 2
