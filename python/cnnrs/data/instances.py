"""Tells masks that number their objects from masks of class numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cnnrs.data.regions import Regions

_MANY, _SEVERAL = 32, 8
_MASKS_SURVEYED = 32


def are_instances(masks: Sequence[Regions], strays: set[int]) -> bool:
    """Tell whether each value is one object, or raise if that cannot be told.

    It is if nearly every value is one connected piece, and either there are many values, or each
    mask counts from 1 to a number of its own.
    """
    left_out = np.array([-1, 0, *strays])
    kept = [~np.isin(mask.values, left_out) for mask in masks]
    held = [mask.values[own] for mask, own in zip(masks, kept, strict=True) if own.any()]
    if not held or (most := max(map(len, held))) < 3:
        return False
    surveyed = [at for at, own in enumerate(kept) if own.sum() > 1]
    surveyed = surveyed[:: -(-len(surveyed) // _MASKS_SURVEYED)]
    if np.concatenate([masks[at].euler_numbers()[kept[at]] <= 1 for at in surveyed]).mean() < 0.9:
        return False
    counts_up = np.mean([values[-1] == len(values) for values in held]) >= 0.9
    spread = most - min(map(len, held)) if counts_up else 0
    if spread > 2 or len(np.unique(np.concatenate(held))) > _MANY:
        return True
    if most < _SEVERAL and spread < 2:
        return False
    name = masks[int(np.argmax([own.sum() for own in kept]))].name
    raise ValueError(
        f"each of the {most} values in {name} is one piece, so they may be objects or classes. "
        "Pass instances=True if they number objects, or instances=False if they are classes"
    )
