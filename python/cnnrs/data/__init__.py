"""Data sets, and the reading and preprocessing of image files."""

from cnnrs.data.dataset import Dataset
from cnnrs.data.folders import list_images
from cnnrs.data.images import prepare_images
from cnnrs.data.labels import canonical_label, natural_key
from cnnrs.data.preparation import Preparation
from cnnrs.data.sources import is_image_source

__all__ = [
    "Dataset",
    "Preparation",
    "canonical_label",
    "is_image_source",
    "list_images",
    "natural_key",
    "prepare_images",
]


def __dir__() -> list[str]:
    return __all__
