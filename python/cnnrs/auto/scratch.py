"""The recipe for a network that starts from nothing."""

from __future__ import annotations

import math
from collections.abc import Callable

from cnnrs._arrays import Shape
from cnnrs.auto import signals
from cnnrs.auto.network import network_for
from cnnrs.auto.recipe import Recipe, one_cycle
from cnnrs.auto.rows import sample_shape
from cnnrs.auto.validation import sides
from cnnrs.auto.wishes import Wishes
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.layers import LayerBuilder
from cnnrs.training import Augment

Builder = Callable[[tuple[int, int], int, int], LayerBuilder]

_LEAST_STEPS = 200


def usual_batch(samples: int) -> int:
    """About the square root of the samples."""
    return int(min(max(2 ** round(math.log2(samples) / 2), 8), 128))


def usual_rate(batch: int) -> float:
    """The peak rate for batches of that size."""
    return 0.008 * math.sqrt(min(batch, 128) / 128)


def usual_epochs(samples: int, batch: int, least_steps: int = _LEAST_STEPS) -> int:
    """Fewer as the samples grow."""
    enough = math.ceil(least_steps / math.ceil(samples / batch))
    return max(min(round(900 / math.sqrt(samples)), 50), enough, 3)


def usual_augment(shape: Shape, epochs: int, wishes: Wishes) -> Augment:
    """Shifts pay only when each image is seen often, and they may change a measurement."""
    side = min(shape[:2])
    return Augment(shift=round(side / 16) if side >= 16 and epochs >= 8 and wishes.counts else 0)


def from_scratch(data: Dataset, wishes: Wishes, network: Builder | None, why: str = "") -> Recipe:
    """Choose a network for the data's shape, unless one is given, and its training."""
    data = data._at_default_size("plain")
    training, held_out = sides(data, wishes.validation, len(wishes.counts), wishes.seed)
    height, width, channels = shape = sample_shape(data)
    has_tags, outputs, rate = wishes.task == "tags", wishes.outputs, wishes.rate
    batch, augment, least_steps = usual_batch(len(training)), None, _LEAST_STEPS
    if network is None:
        layers = network_for(shape, outputs, regress=not wishes.counts, tags=has_tags)
        if signals.is_signal(shape):
            layers, augment = signals.plan(training, shape, layers.layers[-1])
            batch, least_steps = max(batch, signals.LEAST_BATCH), signals.LEAST_STEPS
            rate = rate or signals.RATE
    elif not wishes.counts:
        raise ValueError("the ready networks classify, but these labels are measurements")
    else:
        layers = network((height, width), channels, outputs)
        if has_tags:
            layers = LayerBuilder([*layers.layers[:-1], wishes.output_layer])
    cnn = CNN(layers, wishes.batch_size or batch, **wishes.model_options)
    cnn.optimizer = one_cycle(rate or usual_rate(cnn.batch_size))
    epochs = wishes.epochs or usual_epochs(len(training), cnn.batch_size, least_steps)
    augment = augment or usual_augment(shape, epochs, wishes)
    recipe = Recipe(cnn, training, held_out, epochs, augment, wishes.are_unequal)
    recipe.start += why
    return recipe._split_as(wishes.validation)
