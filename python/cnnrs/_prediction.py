"""The part of `CNN` that predicts and evaluates. It takes no lock: each call reads one snapshot."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._checks import FilePath, file_path
from cnnrs._judging import Labelled, answers_for, judge, output_pieces, require_dataset
from cnnrs._settings import WithSettings
from cnnrs._snapshot import probabilities, unpacked
from cnnrs._writing import check_output, csv_lines
from cnnrs.data import Dataset, prepare_images
from cnnrs.evaluation import Evaluation, RegressionEvaluation


def _rows(answers: np.ndarray) -> Any:
    # Python's floats would show a float32 0.1 as 0.10000000149011612.
    if answers.ndim == 1:
        return zip(answers if answers.dtype == np.float32 else answers.tolist(), strict=True)
    return map(np.ravel, answers)


class WithPrediction(WithSettings):
    """A model's answers, and how good they are."""

    check_scale: bool

    def forward(
        self,
        data: Any,
        layer: int | None = None,
        *,
        prepare: str | None = None,
        check_scale: bool = True,
    ) -> np.ndarray:
        """Return the last layer's output after its activation, or another layer's by its index.

        Maps are (N, height, width, channels). An inner layer's output serves as an embedding.
        """
        snapshot = self._learner.snapshot
        index = snapshot.structure.last if layer is None else self._index(layer)
        check = check_scale and self.check_scale
        return snapshot.native.forward(snapshot.images(data, prepare, check), index, check)

    def predict(
        self,
        data: Any,
        path: FilePath | None = None,
        *,
        prepare: str | None = None,
        check_scale: bool = True,
    ) -> np.ndarray:
        """Return labels as they were given in training, or values in the targets' units and shape.

        Several images go in one list. With `path`, also write the answers there, one sample a line.
        `prepare="digit"` makes a photo of a handwritten digit look like MNIST's.
        """
        if path is not None:
            data, path = unpacked(data), file_path("path", path)
            check_output(path, "text", data, self._learner.sources)
        snapshot = self._learner.snapshot
        check = check_scale and self.check_scale
        images = snapshot.images(data, prepare, check)
        answers = answers_for(snapshot, images, check)
        if path is not None:
            _native.write_atomically(path, b"".join(csv_lines(_rows(answers))))
        return answers

    def predict_proba(
        self, data: Any, *, prepare: str | None = None, check_scale: bool = True
    ) -> np.ndarray:
        """Return (N, classes) probabilities, in the order of `classes`. Each row sums to 1."""
        self._require_classifier("predict_proba", "predict")
        return self._probabilities(self.forward(data, prepare=prepare, check_scale=check_scale))

    def _probability_pieces(self, data: Any) -> Iterator[np.ndarray]:
        """Yield the rows of `predict_proba`, a few at a time."""
        snapshot = self._learner.snapshot
        images = snapshot.images(data, check=self.check_scale)
        pieces = output_pieces(snapshot, images, self.check_scale)
        return map(self._probabilities, pieces)

    def _probabilities(self, outputs: np.ndarray) -> np.ndarray:
        softmax = self._learner.snapshot.structure.layers[-1]["activation"] == "softmax"
        return outputs if softmax else probabilities(outputs)

    def prepare(self, source: Any, *, prepare: str | None = None) -> np.ndarray:
        """Return an image file or a PIL image as the network will see it, before normalisation.

        One image gives (height, width, channels); a list or a folder gives a stack of them.
        """
        source = unpacked(source)
        images = prepare_images(source, self._learner.snapshot.preparation(prepare))
        many = isinstance(source, list | tuple) or (
            isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112
        )
        return images if many else images[0]

    def evaluate(
        self, data: Dataset, *, check_scale: bool = True
    ) -> Evaluation | RegressionEvaluation:
        """Return the loss with a classifier's or a regressor's figures on labelled data."""
        require_dataset("the data", data)
        answers, snapshot = self._learner.snapshot.answers(data.labels, len(data))
        images = snapshot.images(data, check=(check := check_scale and self.check_scale))
        if check:
            snapshot.native.check_scale(images)
        return judge(snapshot, Labelled(images, answers))

    def test(self, data: Dataset, *, check_scale: bool = True) -> float:
        """Return the accuracy, from 0 to 1."""
        self._require_classifier("test", "evaluate")
        result = self.evaluate(data, check_scale=check_scale)
        assert isinstance(result, Evaluation)
        return result.accuracy

    def _require_classifier(self, method: str, instead: str) -> None:
        if self._learner.snapshot.structure.class_count is None:
            raise ValueError(
                f"{method} is for classifiers; this network regresses, so use {instead}"
            )
