"""Train and run convolutional networks fast on a CPU."""

import importlib
from typing import TYPE_CHECKING

from cnnrs._native import __version__

__all__ = [
    "CNN",
    "Augment",
    "Dataset",
    "EarlyStopping",
    "Evaluation",
    "History",
    "ImageEvaluation",
    "Layer",
    "LayerBuilder",
    "LayerTrace",
    "MaskEvaluation",
    "Preparation",
    "RegressionEvaluation",
    "Size",
    "TagEvaluation",
    "__version__",
    "auto",
    "datasets",
    "errors",
    "models",
    "optim",
    "predictions",
]

# Each name is imported when it is first used. Type checkers read the imports below instead.
_MODULES = ("auto", "data", "datasets", "errors", "models", "optim", "predictions")
_NEEDING_AN_EXTRA = {"plot": "matplotlib", "sklearn": "sklearn"}
_CLASSES = {
    "cnn": ("CNN", "LayerTrace"),
    "data": ("Dataset", "Preparation"),
    "evaluation": (
        "Evaluation",
        "ImageEvaluation",
        "MaskEvaluation",
        "RegressionEvaluation",
        "TagEvaluation",
    ),
    "layers": ("Layer", "LayerBuilder", "Size"),
    "training": ("Augment", "EarlyStopping", "History"),
}

if TYPE_CHECKING:
    from cnnrs import auto, datasets, errors, models, optim, predictions
    from cnnrs import data as data
    from cnnrs import plot as plot
    from cnnrs import sklearn as sklearn
    from cnnrs.cnn import CNN, LayerTrace
    from cnnrs.data import Dataset, Preparation
    from cnnrs.evaluation import (
        Evaluation,
        ImageEvaluation,
        MaskEvaluation,
        RegressionEvaluation,
        TagEvaluation,
    )
    from cnnrs.layers import Layer, LayerBuilder, Size
    from cnnrs.training import Augment, EarlyStopping, History
else:

    def __getattr__(name: str) -> object:
        if name in _MODULES or name in _NEEDING_AN_EXTRA:
            return importlib.import_module(f"cnnrs.{name}")
        for module, names in _CLASSES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"cnnrs.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'cnnrs' has no attribute {name!r}")


def __dir__() -> list[str]:
    from importlib.util import find_spec

    # `help` fetches every name, and would fail on a module whose extra is not installed.
    usable = [name for name, library in _NEEDING_AN_EXTRA.items() if find_spec(library)]
    return [*{*__all__, *_MODULES, *usable}]
