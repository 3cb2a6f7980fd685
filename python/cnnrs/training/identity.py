"""Tells whether two training runs are the same one, by their settings, data and start."""

from __future__ import annotations

import itertools
import json
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._checks import to_json
from cnnrs._model.model_file import ModelFile
from cnnrs._model.paired import Paired
from cnnrs._model.samples import Samples
from cnnrs._model.snapshot import Snapshot
from cnnrs.data.memory import pieces
from cnnrs.training.learner import Learner

_FINGERPRINTED = 16

Identity = dict[str, Any]
"""What must be equal for two runs to be the same one."""


def identity(learner: Learner, start: Snapshot, **arguments: Any) -> Identity:
    """Describe a run by its model's settings and its own `arguments`, as plain JSON values."""
    settings = {
        "classes": start.task.classes,
        "loss": start.native.loss,
        "batch_size": start.native.batch_size,
        "optimizer": learner.optimizer.to_dict(),
        "frozen": start.metadata.frozen,
    }
    return dict(json.loads(to_json("train", settings | arguments)))


def fingerprint(data: Samples) -> list[int]:
    """Return the number of samples, a checksum of a few, and one of them all.

    The checkpoints of cnnrs 0.1 have only the first two.
    """
    if isinstance(data, Paired):
        images = (*data.images, *data.targets)
        bands = ((np.array(one.shape), *np.array_split(one.pixels, 8)) for one in images)
        return [len(data), _checksum(itertools.chain.from_iterable(bands))]
    few = data.subset(np.arange(0, len(data), max(1, len(data) // _FINGERPRINTED)))
    array, rows = few.images
    some = [array[rows], data.targets if data.targets.ndim == 1 else few.targets]
    every = (
        _by_value(piece) for part in (data.images, (data.targets,)) for _, piece in pieces(*part)
    )
    return [len(data), _checksum(np.asarray(one, np.float32) for one in some), _checksum(every)]


def origin(learner: Learner) -> Identity:
    """Describe what a run starts from: the seed, and a checksum of the weights.

    A script that gives no seed draws another each time, so that seed is left out, with the weights
    that it drew.
    """
    snapshot, (seed, _) = learner.snapshot, learner.random_state()
    weights = snapshot.native.state()
    if not learner.is_seeded:
        drawn = _native.Model(json.dumps(snapshot.structure.layers), 1, seed).state()
        weights = {k: v for k, v in weights.items() if not np.array_equal(v, drawn.get(k, ()))}
    return {
        "seed": seed if learner.is_seeded else None,
        "starting weights": _checksum(weights.values()),
    }


def _by_value(values: np.ndarray) -> np.ndarray:
    """Return equal values in one form, whatever their type: as bytes if they fit, or as float32."""
    if values.dtype == np.uint8:
        return values
    floats = np.asarray(values, np.float32)
    with np.errstate(invalid="ignore"):
        narrow = floats.astype(np.uint8)
    return narrow if np.array_equal(narrow, floats) else floats


def _checksum(arrays: Iterable[np.ndarray]) -> int:
    """Return the CRC-32 of the arrays' values, in their own types."""
    checksum = 0
    for values in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(values).data, checksum)
    return checksum


def differences(run: Identity, learner: Learner, checkpoint: ModelFile) -> list[str]:
    """Name all in which a learner's run differs from the one that wrote a checkpoint."""
    layers = [] if _unnamed(checkpoint.snapshot) == _unnamed(learner.snapshot) else ["layers"]
    return layers + _changes(run, checkpoint.training) + _changes_of_origin(learner, checkpoint)


def _in_use(option: Any) -> Any:
    """An option that is off is the same as one that a checkpoint's version did not have."""
    if isinstance(option, dict):
        return {key: value for key, value in option.items() if value}
    return option or None


def _unnamed(snapshot: Snapshot) -> list[dict[str, Any]]:
    """Return the layers without their names, which change nothing that is computed."""
    return [layer | {"name": None} for layer in snapshot.structure.layers]


def _changes(run: Identity, training: dict[str, Any]) -> list[str]:
    theirs = training["run"]["of"]
    run = run | {
        k: run[k][: len(theirs[k])] for k in ("data", "validation") if run[k] and theirs[k]
    }
    changed = [key for key, own in run.items() if _in_use(own) != _in_use(theirs.get(key))]
    # A callback may have changed the optimiser, and the same model may now be resuming.
    if "optimizer" in changed and run["optimizer"] == training["optimizer"]:
        changed.remove("optimizer")
    return changed


def _changes_of_origin(learner: Learner, saved: ModelFile) -> list[str]:
    theirs = saved.training.get("origin")
    # cnnrs 0.1 recorded none. A model that is part of the way through the run has moved on from it.
    if theirs in (None, learner.origin):
        return []
    own, latest = (_checksum(of.snapshot.native.state().values()) for of in (learner, saved))
    return [] if own == latest else [k for k, v in origin(learner).items() if v != theirs[k]]
