"""The recipe for a network that is trained from scratch."""

from __future__ import annotations

import math
from collections.abc import Callable

from cnnrs._arrays import Shape
from cnnrs.auto import signals
from cnnrs.auto.network import network_for
from cnnrs.auto.recipe import Recipe, one_cycle
from cnnrs.auto.rows import sample_shape
from cnnrs.auto.spec import Spec
from cnnrs.auto.validation import Split
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.layers import LayerBuilder
from cnnrs.training import Augment

Builder = Callable[[tuple[int, int], int, int], LayerBuilder]

_LEAST_STEPS = 200


def default_batch(samples: int) -> int:
    """About the square root of the samples."""
    return int(min(max(2 ** round(math.log2(samples) / 2), 8), 128))


def default_rate(batch: int) -> float:
    """The peak rate for batches of that size."""
    return 0.008 * math.sqrt(min(batch, 128) / 128)


def default_epochs(samples: int, batch: int, least_steps: int = _LEAST_STEPS) -> int:
    """Fewer as the samples grow."""
    enough = math.ceil(least_steps / math.ceil(samples / batch))
    return max(min(round(900 / math.sqrt(samples)), 50), enough, 3)


def default_augment(shape: Shape, epochs: int, spec: Spec) -> Augment:
    """Shifts pay only when each image is seen often, and they may change a measurement."""
    side = min(shape[:2])
    return Augment(shift=round(side / 16) if side >= 16 and epochs >= 8 and spec.counts else 0)


def from_scratch(data: Dataset, spec: Spec, network: Builder | None, why: str = "") -> Recipe:
    """Choose a network for the data's shape, unless one is given, and its training."""
    data = data._at_default_size("plain")
    split = Split.of(data, spec.validation, len(spec.counts), spec.seed)
    training = split.training
    height, width, channels = shape = sample_shape(data)
    has_tags, outputs, rate = spec.task == "tags", spec.outputs, spec.rate
    batch, augment, least_steps = default_batch(len(training)), None, _LEAST_STEPS
    if network is None:
        layers = network_for(shape, outputs, regress=not spec.counts, tags=has_tags)
        if signals.is_signal(shape):
            layers, augment = signals.plan(training, shape, layers.layers[-1])
            batch, least_steps = max(batch, signals.LEAST_BATCH), signals.LEAST_STEPS
            rate = rate or signals.RATE
    elif not spec.counts:
        raise ValueError("the ready networks classify, but these labels are measurements")
    else:
        layers = network((height, width), channels, outputs)
        if has_tags:
            layers = LayerBuilder([*layers.layers[:-1], spec.output_layer])
    cnn = CNN(layers, spec.batch_size or batch, **spec.model_options)
    cnn.optimizer = one_cycle(rate or default_rate(cnn.batch_size))
    epochs = spec.epochs or default_epochs(len(training), cnn.batch_size, least_steps)
    augment = augment or default_augment(shape, epochs, spec)
    recipe = Recipe._of(cnn, split, epochs, augment, spec.is_imbalanced)
    recipe.start += why
    return recipe
