"""Train and run convolutional networks fast on a CPU."""

from cnnrs import datasets, errors, models, optim
from cnnrs._native import __version__
from cnnrs.cnn import CNN, LayerTrace
from cnnrs.data import Dataset, Preparation
from cnnrs.evaluation import Evaluation, RegressionEvaluation
from cnnrs.layers import Layer, LayerBuilder, Size
from cnnrs.training import Augment, EarlyStopping, History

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
    "Preparation",
    "RegressionEvaluation",
    "Size",
    "__version__",
    "datasets",
    "errors",
    "models",
    "optim",
]
