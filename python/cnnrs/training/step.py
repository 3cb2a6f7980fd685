"""One call of `CNN.step`."""

from __future__ import annotations

from typing import Any

from cnnrs._model.samples import read_samples
from cnnrs.training.learner import Learner

_IN_ORDER = '{"shuffle": false}'


def take_step(learner: Learner, images: Any, labels: Any, check_scale: bool) -> float:
    """Train on the samples as one batch, and return its loss. A call that fails changes nothing."""
    samples, snapshot = read_samples(learner.snapshot, images, check_scale, labels)
    batch, native = samples.fitting(snapshot), snapshot.native
    start = native.fitted(batch.images, batch.targets).with_batch_size(len(samples))
    data, frozen = batch.for_training(snapshot), snapshot.metadata.frozen
    stepped, losses, _, failure = learner.trainer.epoch(
        start, frozen, data, _IN_ORDER, 0, (None, None)
    )
    if losses:
        learner.snapshot = snapshot.successor(stepped.with_batch_size(native.batch_size))
        learner.origin = None
    if failure is not None:
        raise failure
    return losses[0]
