"""Samples with their labels, and a model's mistakes on them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from cnnrs._arrays import shaped
from cnnrs._checks import count as checked
from cnnrs.auto import sample_shape
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.data.labels import Label
from cnnrs.evaluation import Evaluation, TagEvaluation
from cnnrs.plot.drawing import Tile, display_limits, grid
from cnnrs.plot.pairs import overlays, paired_samples
from cnnrs.plot.selection import as_seen, source, varied_rows


def _listed(tags: list[Label], present: np.ndarray) -> str:
    return ", ".join(str(tags[at]) for at in np.flatnonzero(present)) or "no tag"


def samples(data: Dataset, count: int = 24, *, cnn: CNN | None = None) -> Figure:
    """Draw samples from each class in turn, with their labels and file names.

    Images that have masks or targets are drawn beside them.

    Args:
        data: The samples.
        count: The most samples to draw.
        cnn: A model. If it is given, the samples are drawn as it sees them.

    Returns:
        The figure.

    Raises:
        ValueError: If `count` is below 1, or the samples do not fit the model.
    """
    if data.pairs:
        return paired_samples(data, data.pairs, checked("count", count, 1))
    rows = varied_rows(data, checked("count", count, 1))
    if cnn is None:
        images = shaped(data[rows].images, sample_shape(data))
    else:
        images = as_seen(cnn, data[rows], count)
    labels = data[rows].labels
    names = [[str(label)] for label in labels] if labels is not None and labels.ndim == 1 else None
    if tagged := data._tags:
        names = [[_listed(tagged[0], tagged[1][row])] for row in rows]
    tiles = [
        Tile(image, [*(names[at] if names else ()), source(data, row).name])
        for at, (row, image) in enumerate(zip(rows, images, strict=True))
    ]
    return grid(tiles, f"{len(rows)} of {len(data):,} samples", limits=display_limits(images))


class Mistake(NamedTuple):
    """A wrong answer. For tags, the confidence is that in the one that is most wrong."""

    row: int
    actual: object
    predicted: object
    confidence: float


def surest_mistakes(result: Evaluation | TagEvaluation, count: int) -> list[Mistake]:
    """Return the most confident wrong answers, from the surest."""
    has_tags, wrong, predicted = isinstance(result, TagEvaluation), result.wrong, result.predicted
    if isinstance(result, TagEvaluation):
        confidence = np.abs(result.probabilities - result.actual).max(axis=1)
    else:
        confidence = result.confidence

    def named(answer: Any) -> object:
        return _listed(result.classes, answer) if has_tags else result.classes[answer]

    return [
        Mistake(row, named(result.actual[row]), named(predicted[row]), confidence[row])
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")[:count]]
    ]


def mistakes(
    cnn: CNN, data: Dataset, count: int = 24, *, result: Evaluation | TagEvaluation | None = None
) -> Figure:
    """Draw the most confident mistakes, which are often wrong labels.

    For a model that segments or restores images, this draws what `overlays` does.

    Args:
        cnn: The model.
        data: The samples, with their labels.
        count: The most samples to draw.
        result: What `cnn.evaluate(data)` returned, to save evaluating again.

    Returns:
        The figure.

    Raises:
        ValueError: If the model predicts numbers, or `CNN.evaluate` refuses the data.
    """
    if cnn._learner.snapshot.structure.keeps_size:
        return overlays(cnn, data, count, result=result)
    metrics = result or cnn.evaluate(data)
    if not isinstance(metrics, Evaluation | TagEvaluation):
        raise ValueError("only a classifier makes mistakes of class, and this network regresses")
    surest = surest_mistakes(metrics, checked("count", count, 1))
    if not (rows := [mistake.row for mistake in surest]):
        return grid([], f"No mistakes in {len(data):,} samples")
    images, tiles = as_seen(cnn, data[rows], count), []
    for (row, actual, predicted, confidence), image in zip(surest, images, strict=True):
        guess = f"→ {predicted} ({confidence:.0%})"
        tiles.append(Tile(image, [f"is {actual}", guess, source(data, row).name]))
    title = f"The {len(rows)} most confident of {len(metrics.wrong):,} mistakes"
    return grid(tiles, title, limits=display_limits(images))
