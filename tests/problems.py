"""A network with random weights and data, on which the reference and its rivals are run."""

import numpy as np
from hypothesis import strategies as st
from reference.losses import balanced_weights
from reference.network import Pass
from reference.training import Trainer
from strategies import SOMETIMES, optimizers_for


def float32(values):
    """Rounded so that both sides start from the very same numbers."""
    return np.asarray(values, np.float32).astype(np.float64)


class Filling(Pass):
    """A pass that makes up each layer's weights when it gets there, none of them 0 or 1."""

    def __init__(self, layers, images, rng):
        self.rng = rng
        super().__init__(layers, {}, images)

    def fill(self, layer, name, shape):
        bound = np.sqrt(3 / np.prod(shape[1:]))
        self.state[f"{name}.weight"] = float32(self.rng.uniform(-bound, bound, shape))
        ranges = {"bias": (-0.3, 0.3)}
        if layer.get("batch_norm"):
            ranges = {
                "norm.weight": (-0.7, 1.5),  # a negative scale turns max-pooling's order round
                "norm.bias": (-0.3, 0.3),
                "norm.running_mean": (-0.3, 0.3),
                "norm.running_var": (0.5, 2),
            }
        for key, bounds in ranges.items():
            self.state[f"{name}.{key}"] = float32(self.rng.uniform(*bounds, shape[0]))

    def conv(self, layer, name, x):
        self.fill(layer, name, (layer["maps"], x.shape[1] // layer["groups"], *layer["kernel"]))
        return super().conv(layer, name, x)

    def dense(self, layer, name, x):
        self.fill(layer, name, (layer.get("units") or layer["outputs"], x[0].size))
        return super().dense(layer, name, x)

    output = dense


class Problem:
    """`state`, `images` and `labels` for the layers; `classes` is None unless they classify."""

    def __init__(self, layers, count, seed=0):
        self.layers, rng = layers, np.random.default_rng(seed)
        first, last = layers[0], layers[-1]
        self.images = float32(rng.normal(0.2, 1, (count, *first["size"], first["channels"])))
        filled = Filling(layers, self.images[:1], rng)
        self.state, shapes = filled.state, [(count, *y.shape[1:]) for y in filled.outputs]
        classifies = last["kind"] == "output" and last["activation"] != "linear"
        self.classes = max(last["outputs"], 2) if classifies else None
        self.labels = float32(rng.uniform(0.1, 0.9, shapes[-1]))
        if classifies:
            self.labels = rng.integers(self.classes, size=count)
        self.masks = {
            str(index): rng.random(shapes[index]) >= layer["rate"]
            for index, layer in enumerate(layers)
            if layer["kind"] == "dropout"
        }
        self.frozen = []

    def forward(self, numbers=None, training=False):
        return Pass(
            self.layers, self.state, self.images, training, self.masks, self.frozen, numbers
        )

    def backward(self, numbers=None, training=True, **loss_options):
        return self.forward(numbers, training).backward(self.labels, **loss_options)

    def train(self, batch, optimizer, calls, numbers=None, fresh=False, **options):
        """The state and every step's loss, after a call of `train` for each number of epochs."""
        if isinstance(weights := options.get("class_weight"), dict):
            options["class_weight"] = [weights[label] for label in range(self.classes)]
        elif weights == "balanced":
            options["class_weight"] = balanced_weights(self.labels, self.classes)
        trainer = Trainer(
            self.layers, self.state, batch, optimizer, fresh, frozen=self.frozen, numbers=numbers
        )
        for epochs in calls:
            trainer.train(self.images, self.labels, epochs, self.masks, **options)
        return trainer.state | {"losses": np.array(trainer.losses)}

    def draw_frozen(self, draw):
        """Now and then freezes some of the layers that have weights, never all."""
        weighted = sorted({int(key.split(".")[0]) for key in self.state})
        if len(weighted) > 1 and draw(SOMETIMES):
            some = st.sets(st.sampled_from(weighted), min_size=1, max_size=len(weighted) - 1)
            self.frozen = sorted(draw(some))

    def draw_loss_options(self, draw):
        if not self.classes:
            return {}
        weights = [0.5 + label % 3 for label in range(self.classes)]
        forms = [None, weights, dict(enumerate(weights))]
        if len(set(self.labels)) == self.classes:
            forms.append("balanced")
        return {
            "label_smoothing": draw(st.sampled_from([0.0, 0.2])),
            "class_weight": draw(st.sampled_from(forms)),
        }

    def draw_training(self, draw):
        """An optimiser, and options for `train`."""
        norm = float(np.sqrt(sum((g**2).sum() for g in self.backward().gradients.values())))
        clip_norm = draw(st.sampled_from([None, None, norm / 2 + 0.01, 2 * norm + 0.01]))
        return draw(optimizers_for(norm)), self.draw_loss_options(draw) | {"clip_norm": clip_norm}
