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
    """What a path held, or the arrays that a user gave. Pickles of a Dataset hold these fields.

    Attributes:
        images, labels: One for each sample. With `pairs`, the images are an array of arrays.
        paths, sizes, preparation: Each image file, its own size, and how the files were read.
        notes: What else is known, under any of these keys:
            `skipped`, `passed_over` and `ignored_columns`, as in `Dataset.describe`;
            `sources`, the data files; `unpaired`, the masks or targets that have no image;
            `usual_size`, the files' median size, if the images' size was chosen from it;
            `has_classes`, whether the labels are the names of folders or columns;
            `has_channels`, whether the user said which axis has the channels.
        pairs: The images with their masks or targets, if they have any.
    """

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
