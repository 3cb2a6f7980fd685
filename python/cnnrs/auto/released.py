"""Reads the run in a checkpoint of cnnrs 0.1, whose recipes made other choices."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cnnrs._checks import FilePath, file_path
from cnnrs._model.model_file import ModelFile
from cnnrs._writing import is_model_file
from cnnrs.auto.validation import Split, default_fraction
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.data.splitting import split_rows
from cnnrs.training import Augment


@dataclass(frozen=True)
class ReleasedRun:
    """A checkpoint's model, and the arguments of `CNN.train` that its recipe chose."""

    cnn: CNN
    epochs: int
    options: dict[str, Any]

    def sides(self, split: Split) -> tuple[Dataset, Dataset | None]:
        """Divide the data as 0.1 did, which knew nothing of duplicates."""
        data, fraction = split.data, split.asked
        if fraction is None:
            fraction = default_fraction(len(data), len(self.cnn.classes or ()))
        if isinstance(fraction, Dataset):
            return data, fraction
        if not fraction:
            return data, None
        training, held_out = split_rows(len(data), data.labels, fraction, None, split.seed)
        return data[training], data[held_out]


def released_run(checkpoint: FilePath | None) -> ReleasedRun | None:
    """Return the run in a checkpoint, if there is one and cnnrs 0.1 began it."""
    if checkpoint is None or not Path(path := file_path("checkpoint", checkpoint)).is_file():
        return None
    training = ModelFile.read(path).training if is_model_file(path) else {}
    # Every later version records what a run started from.
    if "run" not in training or training.get("origin") is not None:
        return None
    try:
        run = training["run"]["of"]
        options = {
            "augment": run["augment"] and Augment(**run["augment"]),
            "class_weight": run["class_weights"] or None,
            "label_smoothing": run["label_smoothing"],
        }
        return ReleasedRun(CNN.loadModel(path), run["epochs"], options)
    except (KeyError, TypeError):  # `CNN.train` reports a damaged record.
        return None
