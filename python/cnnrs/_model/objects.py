"""Numbers the objects in a predicted mask."""

from __future__ import annotations

import numpy as np

from cnnrs._extras import require

# An object grows from pixels that are at least this surely inside it, out of 255.
_SURE = 128
_LEAST_SEED = 4


def numbered_objects(classes: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return a number from 1 for each connected patch of one class, divided between its seeds."""
    label = require("skimage.measure", "objects").label
    patches: np.ndarray = label(classes, connectivity=2).astype(np.int32, copy=False)
    if seeds.min() >= _SURE:
        return patches
    regions = require("skimage.measure", "objects").regionprops(patches)
    watershed = require("skimage.segmentation", "objects").watershed
    objects, count = np.zeros_like(patches), 0
    for region in regions:
        inside, sureness = region.image, seeds[region.slice]
        cores = label(inside & (sureness >= _SURE), connectivity=1)
        kept = np.flatnonzero(np.bincount(cores.ravel())[1:] >= _LEAST_SEED) + 1
        if len(kept) > 1:
            markers = np.where(np.isin(cores, kept), kept.searchsorted(cores) + 1, 0)
            parts = watershed(255 - sureness, markers, connectivity=2, mask=inside)
            objects[region.slice][inside] = count + parts[inside]
        else:
            objects[region.slice][inside] = count + 1
        count += max(len(kept), 1)
    return objects
