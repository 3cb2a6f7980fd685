"""The arrays behind a Dataset."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnrs.data.preparation import Preparation

if TYPE_CHECKING:
    from cnnrs.data.pairs import Pairs


@dataclasses.dataclass
class Loaded:
    """What a path held, or the arrays that a user gave."""

    images: np.ndarray
    labels: np.ndarray | None
    paths: np.ndarray | None = None
    sizes: np.ndarray | None = None
    preparation: Preparation | None = None
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    pairs: Pairs | None = None

    @classmethod
    def of_pairs(cls, pairs: Pairs, **fields: Any) -> Loaded:
        """Hold images of mixed sizes, as an array of arrays."""
        sizes = np.array([image.shape[:2] for image in pairs.images])
        return cls(np.fromiter(pairs.images, object), None, sizes=sizes, pairs=pairs, **fields)
