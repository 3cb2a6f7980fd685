"""Automatic choice of a network and its training for given data, as in `cnnrs train`."""

from cnnrs.auto.choice import choose
from cnnrs.auto.network import network_for
from cnnrs.auto.recipe import Recipe
from cnnrs.auto.rows import label_column, sample_shape

__all__ = ["Recipe", "choose", "label_column", "network_for", "sample_shape"]


def __dir__() -> list[str]:
    return __all__
