"""The columns and rows that `cnnrs predict` gives for labels, tags and values."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnrs import CNN, Dataset
from cnnrs.cli.model import has_tags
from cnnrs.data.memory import pieces

Row = tuple[Any, ...]


class _Predictions(NamedTuple):
    """Columns of labels, with their confidences and perhaps all probabilities, or else values."""

    labels: list[list[Any]] | None
    numbers: np.ndarray


class PredictionTable:
    """Collects predictions as arrays, and makes rows of them only when they are written."""

    def __init__(self, cnn: CNN, probabilities: bool, top_k: int) -> None:
        self._cnn, self._probabilities, self._top_k = cnn, probabilities, top_k
        self._sources: list[Row] = []
        self._pieces: list[_Predictions] = []

    def __len__(self) -> int:
        return len(self._sources)

    def add(self, path: Path, data: Dataset) -> None:
        """Predict the samples that were read from `path`."""
        self._pieces += _predictions(self._cnn, data, self._probabilities, self._top_k)
        if data.paths:
            self._sources += [(str(file), None) for file in data.paths]
        else:
            self._sources += zip(itertools.repeat(str(path)), range(1, len(data) + 1))

    def rows(self, names_files: bool) -> tuple[list[str], Iterator[Row]]:
        """Return the header and the rows. `names_files` is for samples from several data files."""
        has_rows = any(row for _, row in self._sources)
        # Images are known by their file, and the samples of a data file by their row.
        shown = slice(1) if not has_rows else slice(2) if names_files else slice(1, 2)
        columns = _columns(self._cnn, self._pieces[0], self._probabilities)
        pairs = zip(self._sources, _cells(self._pieces), strict=True)
        return [*("file", "row")[shown], *columns], (source[shown] + own for source, own in pairs)

    def kaggle_rows(self) -> tuple[list[str], Iterator[Row]]:
        """Return the same as a submission to Kaggle has them."""
        return ["ImageId", "Label"], enumerate((cells[0] for cells in _cells(self._pieces)), 1)


def with_tags_joined(row: Row, separator: str) -> Row:
    """Put each list of tags into one cell."""
    return tuple(separator.join(map(str, cell)) if isinstance(cell, list) else cell for cell in row)


def _columns(cnn: CNN, first: _Predictions, probabilities: bool) -> list[str]:
    if (classes := cnn.classes) is None:
        count = first.numbers.shape[1]
        return [f"value{at + 1}" if count > 1 else "value" for at in range(count)]
    ranks = ["", *range(2, len(first.labels or ()) + 1)]
    answer = "tags" if has_tags(cnn) and len(ranks) == 1 else "label"
    best = [f"{column}{rank}" for rank in ranks for column in (answer, "confidence")]
    return [*best, *(f"p({label})" for label in classes if probabilities)]


def _likeliest(chances: np.ndarray, count: int) -> np.ndarray:
    if count == 1:
        return np.asarray(chances.argmax(axis=1, keepdims=True))
    return np.argsort(-chances, axis=1, kind="stable")[:, :count]


def _predictions(
    cnn: CNN, data: Dataset, probabilities: bool, top_k: int
) -> Iterator[_Predictions]:
    if (classes := cnn.classes) is None:
        yield _Predictions(None, cnn.predict(data).reshape(len(data), -1))
        return
    for chances in cnn._probability_pieces(data):
        if has_tags(cnn) and top_k == 1:
            labels = [cnn._learner.snapshot.task.decode(chances).tolist()]
            confidence = np.maximum(chances, 1 - chances).min(axis=1, keepdims=True)
        else:
            best = _likeliest(chances, top_k)
            labels = [[classes[number] for number in rank] for rank in best.T.tolist()]
            confidence = np.take_along_axis(chances, best, axis=1)
        yield _Predictions(
            labels, np.hstack([confidence, chances]) if probabilities else confidence
        )


def _cells(predictions: Iterable[_Predictions]) -> Iterator[Row]:
    """Yield each sample's cells. Python's numbers are large, so few are made at a time."""
    for labels, numbers in predictions:
        for start, piece in pieces(numbers):
            if labels is None:
                # Through text, which has float32's digits and no more.
                yield from zip(*piece.T.astype(str).astype(float).tolist(), strict=True)
            else:
                columns = piece.T.astype(float).round(6).tolist()
                for rank, names in enumerate(labels):
                    columns.insert(2 * rank, names[start : start + len(piece)])
                yield from zip(*columns, strict=True)
