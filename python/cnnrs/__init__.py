"""Train and run convolutional networks fast on a CPU."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from cnnrs import errors, optim
from cnnrs._native import __version__
from cnnrs.cnn import CNN, LayerTrace
from cnnrs.data import Dataset, Preparation
from cnnrs.evaluation import Evaluation, MaskEvaluation, RegressionEvaluation, TagEvaluation
from cnnrs.layers import Layer, LayerBuilder, Size
from cnnrs.training import Augment, EarlyStopping, History

if TYPE_CHECKING:
    from cnnrs import datasets, models

__all__ = [
    "CNN",
    "Augment",
    "Dataset",
    "EarlyStopping",
    "Evaluation",
    "History",
    "Layer",
    "LayerBuilder",
    "LayerTrace",
    "MaskEvaluation",
    "Preparation",
    "RegressionEvaluation",
    "Size",
    "TagEvaluation",
    "__version__",
    "datasets",
    "errors",
    "models",
    "optim",
]


def __getattr__(name: str) -> ModuleType:
    # Imported on first use, so that `import cnnrs` stays quick and needs no extra.
    if name in ("auto", "datasets", "models", "plot"):
        return importlib.import_module(f"cnnrs.{name}")
    raise AttributeError(f"module 'cnnrs' has no attribute {name!r}")
