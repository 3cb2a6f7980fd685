"""The recipe that goes on from a trained model, on more data or with more classes."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

import numpy as np

from cnnrs.auto import fine_tuning, scratch
from cnnrs.auto.output import output_weights, set_output_weights
from cnnrs.auto.recipe import Recipe, one_cycle
from cnnrs.auto.validation import sides
from cnnrs.auto.wishes import Wishes
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.data.labels import Label, canonical_label
from cnnrs.layers import Layer
from cnnrs.training import Augment, History

# Of the rate for a new network, which would soon lose what the model knows.
_RATE_SHARE = 0.5


@dataclasses.dataclass(repr=False)
class Continuation(Recipe):
    """A `Recipe` that leaves the outputs of the classes that the data lacks as they are."""

    _absent: list[int] = dataclasses.field(kw_only=True)

    def _run(self, data: Dataset, epochs: int, options: dict[str, Any]) -> History:
        if not self._absent:
            return super()._run(data, epochs, options)
        before = output_weights(self.cnn)
        # Smoothing would teach it that every sample is a little like the absent classes.
        history = super()._run(data, epochs, {"label_smoothing": 0.0} | options)
        after = output_weights(self.cnn)
        for old, new in zip(before, after, strict=True):
            new[self._absent] = old[self._absent]
        set_output_weights(self.cnn, *after)
        return history

    def _own_validation(self) -> Dataset | None:
        # Samples of some classes cannot calibrate them all.
        return None if self._absent else super()._own_validation()


def is_regression_for(cnn: CNN, data: Dataset) -> bool | None:
    """Take whole numbers as the model took them. Other labels speak for themselves."""
    labels = data.labels
    if labels is None or labels.ndim != 1 or labels.dtype.kind not in "iuf" or (labels % 1).any():
        return None
    return cnn.classes is None


def going_on(data: Dataset, wishes: Wishes, trained: CNN) -> Recipe:
    """Choose how a copy of a model is to learn from the data."""
    if data.preparation is not None:
        data = data.prepared_as(trained.preparation)
    training, held_out = sides(data, wishes.validation, len(wishes.counts), wishes.seed)
    samples, wanted = len(training), {canonical_label(label): label for label in wishes.counts}
    known = [canonical_label(label) for label in trained.classes or ()]
    snapshot, absent = trained._learner.snapshot, []
    is_same_task = snapshot.task.name == wishes.task and (
        wanted.keys() & known if known else np.prod(snapshot.structure.sides(-1)) == wishes.outputs
    )
    if is_same_task:
        added = [label for key, label in wanted.items() if key not in known]
        absent = [number for number, key in enumerate(known) if key not in wanted]
        cnn = _with_classes(trained, added, wishes.seed)
        start = "the saved model" + (f", with {_listed(added)} added" if added else "")
    else:
        cnn = _with_new_output(trained, wishes)
        start = "the saved model, with a new output layer, since it knows none of these labels"
    cnn.threads = wishes.threads

    is_ready_network = any(layer.get("name") == "stride16" for layer in snapshot.structure.layers)
    if is_ready_network:
        fine_tuning.freeze_until(cnn, "stride16")
        cnn.batch_size = wishes.batch_size or fine_tuning.tuning_batch(samples)
        rate, epochs = fine_tuning.tuning_rate(cnn.batch_size), fine_tuning.tuning_epochs(samples)
    else:
        cnn.batch_size = wishes.batch_size or scratch.usual_batch(samples)
        rate = scratch.usual_rate(cnn.batch_size)
        epochs = scratch.usual_epochs(samples, cnn.batch_size)
    augment = scratch.usual_augment(cnn.input_shape, wishes.epochs or epochs, wishes)
    if absent:
        # Any change to the body would change what the absent classes' outputs read.
        cnn.frozen = range(len(cnn.layers) - 1)
        rate, epochs = (
            scratch.usual_rate(cnn.batch_size),
            scratch.usual_epochs(samples, cnn.batch_size),
        )
        lacking = _listed([(trained.classes or [])[number] for number in absent])
        start += f". The data lacks {lacking}, so only the other classes' outputs learn"
    cnn.optimizer = one_cycle(wishes.rate or _RATE_SHARE * rate, tunes=is_ready_network)
    recipe = Continuation(
        cnn,
        training,
        held_out,
        wishes.epochs or epochs,
        Augment() if absent or is_ready_network else augment,
        wishes.are_unequal,
        start=start,
        fixed_statistics=is_ready_network,
        _absent=absent,
    )
    if held_out is not None and not isinstance(wishes.validation, Dataset):
        recipe.remarks.append(
            "If the saved model was trained on some of this data, the figures flatter it. "
            "Validate on data that it has never seen."
        )
    return recipe._split_as(wishes.validation)


def _listed(labels: list[Label]) -> str:
    more = f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
    return ", ".join(map(repr, labels[:5])) + more


def _with_classes(trained: CNN, added: list[Label], seed: int) -> CNN:
    """Return a copy with further outputs, which start as the mean of the others."""
    if not added:
        return _reseeded(trained, seed)
    last, classes = trained.layers[-1].to_dict(), [*(trained.classes or ()), *added]
    if last["kind"] != "output" or last["outputs"] < 2:
        raise ValueError(
            f"{_listed(added)} cannot be added, since the model does not end in an output layer "
            "with an output for each class. Give it one with with_output"
        )
    cnn = trained.with_output(Layer(last | {"outputs": len(classes)}), classes=classes, seed=seed)
    cnn.loss = trained.loss
    weight, bias = (
        np.concatenate([part, part.mean(axis=0, keepdims=True).repeat(len(added), axis=0)])
        for part in output_weights(trained)
    )
    set_output_weights(cnn, weight, bias)
    return cnn


def _reseeded(trained: CNN, seed: int) -> CNN:
    """Return a copy with a fresh optimiser's state and random stream."""
    cnn = copy.copy(trained)
    cnn._learner = type(trained._learner)(trained._learner.snapshot, seed)
    return cnn


def _with_new_output(trained: CNN, wishes: Wishes) -> CNN:
    if trained.layers[-1].to_dict()["kind"] != "output":
        raise ValueError("the model knows none of these labels, and has no output layer to replace")
    options = wishes.model_options
    cnn = trained.with_output(wishes.output_layer, classes=options["classes"], seed=wishes.seed)
    cnn.loss = options["loss"]
    return cnn
