"""The recipe for a network that has learned from ImageNet.

Its output layer is fitted first, to the frozen features. How well that does, and how many samples
there are, decide how much of the rest is tuned.
"""

from __future__ import annotations

import dataclasses
import math
import os
import time
from typing import Any

import numpy as np

from cnnrs._arrays import Shape, shaped
from cnnrs._model.inputs import read_images
from cnnrs._model.labelled import Labelled
from cnnrs._model.snapshot import Snapshot
from cnnrs.auto.calibration import mean_loss
from cnnrs.auto.output_layer import (
    features_and_targets,
    linear,
    outputs_and_targets,
    set_output_weights,
)
from cnnrs.auto.probe import Probe, fit_probe
from cnnrs.auto.recipe import Recipe, joined, one_cycle
from cnnrs.auto.rows import sample_shape
from cnnrs.auto.spec import Spec
from cnnrs.auto.validation import Split
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.layers import Layer
from cnnrs.models.ready import Network
from cnnrs.training import Augment, History
from cnnrs.training.options import class_weights

_LEAST_SIDE, _LEAST_COLOUR_SIDE = 48, 32
_SMALL_SIDE, _ENLARGED_SIDE, _MOST_ENLARGEMENT = 160, 192, 4
# If a linear probe has this skill score, the images are much like ImageNet's.
_FAMILIAR = 0.72
_FEW, _SOME, _MANY = 400, 1000, 5000
_PROBED, _PROBED_A_CLASS, _MOST_PROBED = 600, 25, 3000
_THUMBNAIL_SIDE = 12


def suits_pretrained(shape: Shape) -> bool:
    """Tell whether samples are pictures of which ImageNet's features can make something."""
    return min(shape[:2]) >= (_LEAST_COLOUR_SIDE if shape[2] == 3 else _LEAST_SIDE)


def tuning_batch(samples: int) -> int:
    """The batch in which a pretrained network is tuned."""
    return 16 if samples < _SOME else 32


def tuning_rate(batch: int, most: float = 0.001) -> float:
    """The peak rate for batches of that size."""
    return min(most, 0.001) * min(batch, 32) / 32


def tuning_epochs(samples: int) -> int:
    """Fewer as the samples grow."""
    return min(max(round(200 / math.sqrt(samples)), 2), 12)


def freeze_until(cnn: CNN, name: str) -> None:
    """Let only the layers after this one learn."""
    cnn.frozen = range(cnn._learner.snapshot.structure.index(name) + 1)


class _FeatureCache:
    """The pretrained network, with its features for each sample that has been read."""

    def __init__(self, cnn: CNN) -> None:
        self.snapshot: Snapshot = cnn._learner.snapshot
        self._data: object = None
        self._rows: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def read(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the targets."""
        if data._all is not self._data:
            self._data, self._rows = data._all, {}
        own = data.stored()[1]
        rows = range(len(data)) if own is None else own.tolist()
        if new := [at for at, row in enumerate(rows) if row not in self._rows]:
            found = zip(*features_and_targets(self.snapshot, data[new]), strict=True)
            self._rows |= zip((rows[at] for at in new), found, strict=True)
        features, targets = zip(*(self._rows[row] for row in rows), strict=True)
        return np.array(features), np.array(targets)


@dataclasses.dataclass(repr=False)
class FineTuning(Recipe):
    """A `Recipe` that fits the output layer, and then tunes for `epochs`, which may be 0.

    If tuning does worse on held-out samples than the output layer alone, it is undone.
    """

    _body: _FeatureCache = dataclasses.field(kw_only=True)
    _is_tuned: bool = dataclasses.field(default=False, init=False)

    def _train(self, options: dict[str, Any]) -> History:
        if not self.epochs:
            return self._fit_output_alone(options)
        training, held_out = self.training, self._held_out()
        if is_inner_split := held_out is None:
            # Validation data that the user gave must have no say in the model.
            inner = Split.of(training, None, len(self.cnn.classes or ()), self._seed)
            training, held_out = inner.training, inner.validation
        probe = self._fit_output(training, self._probed())
        history, self._is_tuned = self._run(training, self.epochs, options), True
        if held_out is not None:
            task = self._body.snapshot.task.name
            outputs, targets = outputs_and_targets(self.cnn, held_out)
            self._calibrate(outputs, targets)
            frozen = linear(self._body.read(held_out)[0], probe.weight, probe.bias)
            losses = [
                mean_loss(own, targets, task) for own in (self._logit_scale * outputs, frozen)
            ]
            if losses[1] < losses[0]:
                self._is_tuned = False
                self._fit_output(self.training)
                self.remarks.append("Tuning did worse than the output layer alone, and was undone.")
            elif is_inner_split:
                self._learn_from(held_out, training)
        return history

    def _is_small_set(self, samples: int) -> bool:
        return samples < _MANY

    def _learn_from(self, new: Dataset, old: Dataset) -> None:
        if self._is_tuned:
            super()._learn_from(new, old)
        else:
            self._fit_output(joined(old, new))

    def _probed(self) -> int:
        """How many samples the output layer is fitted to when tuning follows."""
        return min(max(_PROBED, _PROBED_A_CLASS * len(self.cnn.classes or ())), _MOST_PROBED)

    def _probe(self, data: Dataset, most: int) -> Probe:
        data = self._at_most(data, most)
        (features, targets), task = self._body.read(data), self._body.snapshot.task
        weights = None
        if task.name == "classes" and (wanted := self._class_weight()):
            numbers = targets.argmax(axis=1)
            weights = np.array(class_weights(wanted, task, numbers))[numbers]
        return fit_probe(features, targets, task.name, weights)

    def _fit_output(self, data: Dataset, most: int = _MOST_PROBED) -> Probe:
        probe = self._probe(data, most)
        set_output_weights(self.cnn, probe.weight, probe.bias, self._body.snapshot)
        return probe

    def _fit_output_alone(self, options: dict[str, Any]) -> History:
        """Fit the output layer, and record that as one epoch."""
        began, task, self._is_tuned = time.perf_counter(), self._body.snapshot.task, False
        probe = self._fit_output(self.training)
        metrics = {"loss": probe.loss} | ({"accuracy": probe.accuracy} if task.count else {})
        if self.validation is not None:
            result = self.cnn.evaluate(self.validation)
            metrics |= {f"validation_{k}": getattr(result, k) for k in ("loss", *task.metrics)}
        history = History()
        for name, value in (metrics | {"seconds": time.perf_counter() - began}).items():
            getattr(history, name).append(value)
        self._keep_history(history.curves())
        if callback := options.get("callback"):
            callback(self.cnn, history)
        return history

    def depends_on_position(self) -> bool:
        """Tell whether thumbnails explain measurements better than the features do.

        The features are means over the image, so they have all but lost where things are.
        """
        if self.cnn.classes:
            return False
        data = self._at_most(self.training, _PROBED)
        (features, targets), (height, width, _) = self._body.read(data), self.cnn.input_shape
        rows, columns = (np.arange(_THUMBNAIL_SIDE) * n // _THUMBNAIL_SIDE for n in (height, width))
        thumbnails = [
            np.add.reduceat(np.add.reduceat(image, rows, 0, np.float32), columns, 1).ravel()
            for at in range(len(data))
            for image in shaped(data[at].images, self.cnn.input_shape)
        ]
        own, plain = (fit_probe(x, targets, "values") for x in (features, np.array(thumbnails)))
        return plain.skill > max(own.skill, 0.3)

    def _schedule(self) -> str:
        if not self.epochs:
            return "the output layer alone, fitted to the frozen features"
        if not self.cnn.frozen:
            return super()._schedule()
        first = max(self.cnn.frozen) + 1
        return f"the output layer, then layers {first} and on for {super()._schedule()}"


def fine_tuning(
    data: Dataset,
    spec: Spec,
    network: Network,
    weights: bool | str | os.PathLike[str],
) -> FineTuning:
    """Try the network's frozen features on the data, and choose how to tune it."""
    data = data._at_default_size("photo")
    split = Split.of(data, spec.validation, len(spec.counts), spec.seed)
    training = split.training
    cnn, samples = _model(training, spec, network, weights), len(training)
    cnn.batch_size = spec.batch_size or tuning_batch(samples)
    cnn.optimizer = one_cycle(spec.rate or tuning_rate(cnn.batch_size, network.rate), tunes=True)
    epochs, body = spec.epochs or tuning_epochs(samples), _FeatureCache(cnn)
    recipe = FineTuning._of(cnn, split, epochs, Augment(), spec.is_imbalanced, _body=body)
    recipe.fixed_statistics, recipe.start = True, network.description(weights)

    is_familiar = _are_photos(data) and recipe._probe(training, recipe._probed()).skill >= _FAMILIAR
    if is_familiar and samples < _FEW and not (spec.epochs or spec.rate or spec.batch_size):
        recipe.epochs = 0
    freeze_until(cnn, "stride16" if is_familiar and samples < _MANY else "stride8")
    # Without augmentation the frozen layers run only once, which halves the time. A crop could
    # cut off a tag, a flaw or a thing that is measured, but seldom the subject of a photograph.
    if is_familiar and spec.task == "classes" and (recipe.epochs >= 8 or samples >= _MANY):
        recipe.augment = Augment(crop=0.5)
    return recipe


def _are_photos(data: Dataset) -> bool:
    """Tell whether the images are in 8-bit colour, as ImageNet's are."""
    return bool(data.stored()[0].dtype == np.uint8 and sample_shape(data)[2] == 3)


def _model(
    data: Dataset, spec: Spec, network: Network, weights: bool | str | os.PathLike[str]
) -> CNN:
    """Return the pretrained network, made to suit the images' size and scale."""
    height, width, channels = shape = sample_shape(data)
    ready = network(2, weights, size=(height, width), channels=channels)
    first, *body, _ = ready.layers
    if not _are_photos(data):
        # Such images may use any part of their range, as 12 bits do in a 16-bit file.
        some = shaped(data[:: -(-len(data) // 64)].images, shape)
        mean, std = (measure(some, (0, 1, 2), np.float64) for measure in (np.mean, np.std))
        scale = (mean, np.where(std > 0, std, 1))
        first = Layer.buildInputLayer((height, width), channels=channels, normalize=scale)
    front = [first, *_enlargement(data, math.sqrt(height * width))]
    cnn = CNN([*front, *body, spec.output_layer], **spec.model_options)

    snapshot = cnn._learner.snapshot
    if data.preparation is not None:
        snapshot = snapshot.with_preparation(data.preparation)
    samples, snapshot = Labelled.of(snapshot, read_images(snapshot, data), data.labels, False)
    snapshot = snapshot.successor(snapshot.native.fitted(samples.images, samples.targets))
    state = snapshot.native.state()
    for key, array in ready.state_dict().items():
        layer, _, name = key.partition(".")
        if 0 < int(layer) <= len(body):
            state[f"{int(layer) + len(front) - 1}.{name}"] = array
    cnn._learner.snapshot = snapshot.with_state(state)
    return cnn


def _enlargement(data: Dataset, side: float) -> list[Layer]:
    """Small images are enlarged, since the network would shrink them to a few pixels."""
    sizes = data._all.sizes
    was_reduced = sizes is not None and np.median(sizes.prod(axis=1)) > 1.1 * side**2
    if side >= _SMALL_SIDE or was_reduced:
        return []
    return [Layer.buildUpsampleLayer(min(_ENLARGED_SIDE / side, _MOST_ENLARGEMENT), "bilinear")]
