"""Reads and splits a run's samples, and fits the model's normalisation to them."""

from __future__ import annotations

from typing import NamedTuple

from cnnrs._checks import prefixing_errors
from cnnrs._model.labelled import Labelled
from cnnrs._model.paired import Paired
from cnnrs._model.preparation import adopt_preparation
from cnnrs._model.samples import Samples, read_samples
from cnnrs._model.snapshot import Snapshot
from cnnrs.data import Dataset
from cnnrs.data.splitting import split_rows
from cnnrs.training.arguments import Arguments
from cnnrs.training.diagnosis import check_resolution
from cnnrs.training.patches import RandomPatches


class RunData(NamedTuple):
    """What a run trains and validates on.

    Attributes:
        start: The model, once it knows the data's classes, preparation and statistics.
        patches: What draws each epoch's samples from `training`, if those are not its own.
    """

    start: Snapshot
    training: Samples
    validation: Samples | None
    patches: RandomPatches | None


def read_run_data(snapshot: Snapshot, data: Dataset, arguments: Arguments) -> RunData:
    """Return the samples in the engine's form, with a copy of the model that is fitted to them."""
    snapshot = adopt_preparation(snapshot, data)
    # Files are read to a stated white, so dark ones are no mistake for pretrained weights.
    is_measured = "profile" in (snapshot.value_range or {})
    check = arguments.check_scale and (is_measured or data.preparation is None)
    # From all the data, so that a class that the split holds back is still known.
    samples, snapshot = read_samples(snapshot, data, check)
    if arguments.patches is not None and not (data.pairs and isinstance(samples, Paired)):
        raise ValueError("patches is for a Dataset with masks= or targets=")
    is_first = not snapshot.task.count and snapshot.value_range is None
    if is_first and isinstance(samples, Labelled) and samples.table is None:
        check_resolution(samples.targets)

    validation, patches = None, None
    if isinstance(arguments.validation, float):
        strata = data.labels if data.pairs is None else data.pairs.rarest_classes()
        rows, others = split_rows(len(data), strata, arguments.validation, groups=None, seed=0)
        samples, validation = samples.subset(rows), samples.subset(others)
    if isinstance(samples, Paired):
        _, outputs, _ = snapshot.native.task
        patches = RandomPatches(samples, outputs, arguments.patches)
    fit = patches.for_fitting() if patches else samples.fitting(snapshot)
    start = snapshot.successor(snapshot.native.fitted(fit.images, fit.targets))
    if isinstance(arguments.validation, Dataset):
        with prefixing_errors("validation: "):
            validation, _ = read_samples(start, arguments.validation, arguments.check_scale)
    return RunData(start, samples, validation, patches)
