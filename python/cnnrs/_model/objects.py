"""Numbers the objects in a predicted mask."""

from __future__ import annotations

import numpy as np

from cnnrs._extras import require

# An object grows from a seed: a few pixels that are at least this surely inside it, out of 255.
_SURE, _LEAST_SEED = 204, 4
# A patch with no seed is a speck, if it is under this many pixels and this share of a usual one.
_LEAST_AREA, _LEAST_SHARE = 10, 0.1


def numbered_objects(classes: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return a number from 1 for each connected patch of one class, divided between its seeds."""
    measure = require("skimage.measure", "objects")
    patches: np.ndarray = measure.label(classes, connectivity=2).astype(np.int32, copy=False)
    if seeds.min() >= _SURE or not (regions := measure.regionprops(patches)):
        return patches
    watershed = require("skimage.segmentation", "objects").watershed
    areas = np.array([region.area for region in regions])
    least = min(_LEAST_AREA, _LEAST_SHARE * np.average(areas, weights=areas))
    objects, count = np.zeros_like(patches), 0
    for region in regions:
        inside, sureness = region.image, seeds[region.slice]
        cores = measure.label(inside & (sureness >= _SURE), connectivity=1)
        kept = np.flatnonzero(np.bincount(cores.ravel())[1:] >= _LEAST_SEED) + 1
        if len(kept) > 1:
            markers = np.where(np.isin(cores, kept), kept.searchsorted(cores) + 1, 0)
            parts = watershed(255 - sureness, markers, connectivity=2, mask=inside)
            objects[region.slice][inside] = count + parts[inside]
            count += len(kept)
        elif len(kept) or region.area >= least:
            objects[region.slice][inside] = count = count + 1
    return objects
