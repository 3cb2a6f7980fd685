"""Loads the model that a command is given, and sets how it reads image files."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np

from cnnrs import CNN, Dataset
from cnnrs.cli.options import Reading
from cnnrs.cli.output import note
from cnnrs.models.ready import NETWORKS, imagenet_classes


def load_model(path: Path | str, threads: int | None, check_scale: bool, style: str | None) -> CNN:
    """Load a model file or a ready network, and give it the command's settings."""
    is_file = isinstance(path, Path)
    cnn = CNN.loadModel(path) if is_file else NETWORKS[str(path)](imagenet_classes(), True)
    cnn.threads, cnn.check_scale = threads, check_scale
    if style is not None:
        _restyle(cnn, style)
    return cnn


def has_tags(cnn: CNN) -> bool:
    """Tell whether a model gives tags."""
    return cnn._learner.snapshot.task.name == "tags"


def as_digits_if_photos(cnn: CNN, data: Dataset, reading: Reading) -> Dataset:
    """Prepare files as digits if a model for MNIST, which is light on black, gets a light page."""
    if data.preparation is None or reading["prepare"] or cnn.preparation.style != "plain":
        return data
    if cnn.input_shape != (28, 28, 1) or set(map(str, cnn.classes or ())) != set("0123456789"):
        return data
    dark = 0.2 * cnn.preparation.white
    is_light = (data.images > dark).mean(axis=(1, 2, 3)) > 0.7
    if np.max(cnn.state_dict().get("0.mean", 0)) > dark or not is_light.any():
        return data
    note("Reading the images as photos of digits; --prepare plain takes them as they are")
    _restyle(cnn, "digit")
    return data.prepared_as(cnn.preparation)


def _restyle(cnn: CNN, style: str) -> None:
    cnn.preparation = dataclasses.replace(cnn.preparation, style=style)
