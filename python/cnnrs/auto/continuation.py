"""The recipe that trains a saved model further, on more data or with more classes."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

import numpy as np

from cnnrs._text import shortened
from cnnrs.auto import fine_tuning, scratch
from cnnrs.auto.output_layer import output_weights, set_output_weights
from cnnrs.auto.recipe import Recipe, one_cycle
from cnnrs.auto.spec import Spec
from cnnrs.auto.validation import Split
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.data.labels import Label, canonical_label
from cnnrs.layers import Layer
from cnnrs.training import Augment, History

# Of the rate for a new network, which would soon lose what the model knows.
RATE_SHARE = 0.5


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

    def _held_out(self) -> Dataset | None:
        # Samples of some classes cannot calibrate them all.
        return None if self._absent else super()._held_out()


def is_regression_for(cnn: CNN, data: Dataset) -> bool | None:
    """Take whole numbers as the model took them. Other labels speak for themselves."""
    labels = data.labels
    if labels is None or labels.ndim != 1 or labels.dtype.kind not in "iuf" or (labels % 1).any():
        return None
    return cnn.classes is None


def continuation(data: Dataset, spec: Spec, trained: CNN) -> Recipe:
    """Choose how a copy of a model is to learn from the data."""
    if data.preparation is not None:
        data = data.prepared_as(trained.preparation)
    split = Split.of(data, spec.validation, len(spec.counts), spec.seed)
    training = split.training
    samples, wanted = len(training), {canonical_label(label): label for label in spec.counts}
    known = [canonical_label(label) for label in trained.classes or ()]
    snapshot, absent = trained._learner.snapshot, []
    is_same_task = snapshot.task.name == spec.task and (
        wanted.keys() & known if known else np.prod(snapshot.structure.sides(-1)) == spec.outputs
    )
    if is_same_task:
        added = [label for key, label in wanted.items() if key not in known]
        absent = [number for number, key in enumerate(known) if key not in wanted]
        cnn = _with_classes(trained, added, spec.seed)
        start = "the saved model" + (f", with {_listed(added)} added" if added else "")
    else:
        cnn = _with_new_output(trained, spec)
        start = "the saved model, with a new output layer, since it knows none of these labels"
    cnn.threads = spec.threads

    is_tuned = is_pretrained(trained)
    if is_tuned:
        fine_tuning.freeze_until(cnn, "stride16")
        cnn.batch_size = spec.batch_size or fine_tuning.tuning_batch(samples)
        rate, epochs = fine_tuning.tuning_rate(cnn.batch_size), fine_tuning.tuning_epochs(samples)
    else:
        cnn.batch_size = spec.batch_size or scratch.default_batch(samples)
        rate = scratch.default_rate(cnn.batch_size)
        epochs = scratch.default_epochs(samples, cnn.batch_size)
    augment = scratch.default_augment(cnn.input_shape, spec.epochs or epochs, spec)
    if absent:
        # Any change to the body would change what the absent classes' outputs read.
        cnn.frozen = range(len(cnn.layers) - 1)
        rate, epochs = (
            scratch.default_rate(cnn.batch_size),
            scratch.default_epochs(samples, cnn.batch_size),
        )
        lacking = _listed([(trained.classes or [])[number] for number in absent])
        start += f". The data lacks {lacking}, so only the other classes' outputs learn"
    cnn.optimizer = one_cycle(spec.rate or RATE_SHARE * rate, tunes=is_tuned)
    recipe = Continuation._of(
        cnn,
        split,
        spec.epochs or epochs,
        Augment() if absent or is_tuned else augment,
        spec.is_imbalanced,
        start=start,
        fixed_statistics=is_tuned,
        _absent=absent,
    )
    recipe.remarks += leak_remarks(split)
    return recipe


def leak_remarks(split: Split) -> list[str]:
    """Warn that a saved model may already know the samples that were held out."""
    if split.validation is None or isinstance(split.asked, Dataset):
        return []
    return [
        "If the saved model was trained on some of this data, the metrics are too optimistic. "
        "Validate on data that it has never seen."
    ]


def is_pretrained(cnn: CNN) -> bool:
    """Tell whether a model is built on one of the published networks."""
    return any(layer.to_dict().get("name") == "stride16" for layer in cnn.layers)


def _listed(labels: list[Label]) -> str:
    return ", ".join(shortened([repr(label) for label in labels], 5))


def _with_classes(trained: CNN, added: list[Label], seed: int) -> CNN:
    """Return a copy with further outputs, which start as the mean of the others."""
    if not added:
        return reseeded(trained, seed)
    last, classes = trained.layers[-1].to_dict(), [*(trained.classes or ()), *added]
    if last["kind"] != "output" or last["outputs"] < 2:
        raise ValueError(
            f"{_listed(added)} cannot be added, since the model does not end in an output layer "
            "with an output for each class. Give it one with with_output"
        )
    cnn = trained.with_output(Layer(last | {"outputs": len(classes)}), classes=classes, seed=seed)
    if trained._learner.snapshot.task.name == "tags":
        cnn.loss = "binary_cross_entropy"  # A function alone would not make the new outputs tags.
    cnn.loss = trained.loss
    weight, bias = (
        np.concatenate([part, part.mean(axis=0, keepdims=True).repeat(len(added), axis=0)])
        for part in output_weights(trained)
    )
    set_output_weights(cnn, weight, bias)
    return cnn


def reseeded(trained: CNN, seed: int) -> CNN:
    """Return a copy with a fresh optimiser's state and random stream."""
    cnn = copy.copy(trained)
    cnn._learner = type(trained._learner)(trained._learner.snapshot, seed)
    return cnn


def _with_new_output(trained: CNN, spec: Spec) -> CNN:
    if trained.layers[-1].to_dict()["kind"] != "output":
        raise ValueError("the model knows none of these labels, and has no output layer to replace")
    options = spec.model_options
    cnn = trained.with_output(spec.output_layer, classes=options["classes"], seed=spec.seed)
    cnn.loss = options["loss"]
    return cnn
