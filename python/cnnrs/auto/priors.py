"""Corrects a model of masks for scribbles, which cover some classes more densely than others."""

from __future__ import annotations

import math

import numpy as np

from cnnrs.cnn import CNN
from cnnrs.data import Dataset

# Masks that label more of their pixels than this show the classes' true shares.
_ENOUGH_LABELLED = 0.5
_SURVEYED_PIXELS = 8_000_000
# A class's odds fall by no more than e to this power, so that a rare one is still found.
_MOST_CHANGE = 2.0


def correct_priors(cnn: CNN, data: Dataset) -> None:
    """Lower the odds of each class that was labelled more densely than the images as a whole.

    It would otherwise spread into its neighbours. Its area is taken from the predictions.
    """
    pairs, bias = data.pairs, f"{len(cnn.layers) - 1}.bias"
    if pairs is None or pairs.masks is None or cnn.layers[-1].to_dict()["kind"] != "pixel_output":
        return
    pixels = sum(mask.size for mask in pairs.masks)
    if np.sum(pairs.areas or pixels) >= _ENOUGH_LABELLED * pixels:
        return
    some, task = data[:: math.ceil(pixels / _SURVEYED_PIXELS)], cnn._learner.snapshot.task
    assert some.pairs is not None
    labelled = np.sum(some.pairs.matched(cnn.coding).areas or 0, axis=0)
    masks = map(cnn._positions, cnn.predict(some, check_scale=False))
    found = np.sum([np.bincount(mask.ravel(), minlength=task.count) for mask in masks], axis=0)
    densities = np.log(np.maximum(labelled, 1) / np.maximum(np.maximum(found, labelled), 1))
    changes = np.where(labelled > 0, densities - np.average(densities, weights=found), 0)
    state = cnn.state_dict()
    state[bias] -= task.for_outputs(changes.clip(0, _MOST_CHANGE).tolist())
    cnn.load_state_dict(state)
