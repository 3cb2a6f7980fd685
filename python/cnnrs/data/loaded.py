"""The arrays behind a Dataset."""

import dataclasses
from typing import Any

import numpy as np

from cnnrs.data.preparation import Preparation


@dataclasses.dataclass
class Loaded:
    """What a path held, or the arrays that a user gave."""

    images: np.ndarray
    labels: np.ndarray | None
    paths: np.ndarray | None = None
    sizes: np.ndarray | None = None
    preparation: Preparation | None = None
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
