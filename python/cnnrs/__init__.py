"""Train and run convolutional networks fast on a CPU."""

from cnnrs import datasets
from cnnrs.data import Dataset

__all__ = ["Dataset", "datasets"]
