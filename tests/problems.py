"""A network with random weights and data, on which the reference and its rivals are run."""

import numpy as np
from drawing import SOMETIMES
from hypothesis import strategies as st
from reference.losses import balanced_weights
from reference.network import Pass
from reference.training import Trainer
from reference.wiring import activation_of, task_of
from strategies import SEEDS, optimizers_for


def float32(values):
    """Rounded so that both sides start from the very same numbers."""
    return np.asarray(values, np.float32).astype(np.float64)


def mask_shape(layer, shape):
    """The shape of a dropout layer's mask: that of its values, with 1 where a draw is shared."""
    own = {"value": range(len(shape)), "channel": [0, len(shape) - 1], "sample": [0]}[layer["per"]]
    return [side if axis in own else 1 for axis, side in enumerate(shape)]


def root_mean_square(outputs, targets):
    """A user's loss. It is no sum over the samples, so it is right only for a whole batch."""
    if targets.ndim < outputs.ndim:
        targets = targets[..., None] == np.arange(outputs.shape[-1])
    error = outputs - targets
    loss = np.sqrt(np.mean(error**2) + 0.01)
    return loss, error / (error.size * loss)


class Filling(Pass):
    """A pass that makes up each layer's weights when it gets there, none of them 0 or 1."""

    def __init__(self, layers, images, rng):
        self.rng = rng
        super().__init__(layers, {}, images)

    def stored(self, key, shape):
        if len(shape) > 1:
            bound = np.sqrt(3 / self.fan_in(key, shape))
            bounds = -bound, bound
        else:
            # A negative scale turns max-pooling's order round.
            ranges = {"weight": (-0.7, 1.5), "running_var": (0.5, 2)}
            bounds = ranges.get(key.split(".")[-1], (-0.3, 0.3))
        self.state[key] = float32(self.rng.uniform(*bounds, shape))
        return self.state[key]

    def fan_in(self, key, shape):
        layer = self.layers[int(key.split(".")[0])]
        if layer["kind"] == "transposed_conv":
            return shape[0] // layer["groups"] * np.prod(shape[2:])
        return np.prod(shape[1:])


class Problem:
    """`state`, `images` and `labels` for the layers; `classes` is None unless labels number them.

    The images have the input layer's size unless another is given.
    """

    def __init__(self, layers, count, seed=0, loss=None, size=None, frozen=()):
        self.layers, self.seed, self.loss, self.frozen = layers, seed, loss, list(frozen)
        rng, self.size = np.random.default_rng(seed), size or layers[0]["size"]
        self.images = float32(rng.normal(0.2, 1, (count, *self.size, layers[0]["channels"])))
        filled = Filling(layers, self.images[:1], np.random.default_rng([seed, 1]))
        self.state, self.learned = filled.state, list(filled.weights)
        self.shapes = [(count, *y.shape[1:]) for y in filled.outputs]
        self.task = task_of(layers, self.shapes[-1][-1], loss)
        self.classes = max(self.shapes[-1][-1], 2) if self.task in ("classes", "masks") else None
        self.labels = self.random_labels(rng, self.shapes[-1])
        self.masks = {
            str(index): rng.random(mask_shape(layer, self.shapes[index])) >= layer["rate"]
            for index, layer in enumerate(layers)
            if layer["kind"] == "dropout"
        }

    def random_labels(self, rng, shape):
        if self.task == "values":
            return float32(rng.uniform(0.1, 0.9, shape))
        if self.task == "tags":
            return rng.integers(2, size=shape)
        labels = rng.integers(self.classes, size=shape[:-1])
        if self.task == "masks":
            # An image has none of its pixels ignored, or some, or all.
            ignored = rng.random(labels.shape) < rng.choice([0, 0.3, 0.8, 1], (len(labels), 1, 1))
            ignored.flat[0] = False
            labels[ignored] = rng.choice([-1, -100])
        return labels

    def resized(self, size):
        """The same network and weights on images of another size, or None if they do not fit."""
        try:
            return Problem(self.layers, len(self.images), self.seed, self.loss, size, self.frozen)
        except ValueError:
            return None

    def keeps_size(self):
        return list(self.shapes[-1][1:-1]) == list(self.size)

    def __repr__(self):
        loss = self.loss.__name__ if callable(self.loss) else repr(self.loss)
        given = f"{self.layers}, {len(self.images)}, {self.seed}, {loss}"
        return f"Problem({given}, {self.size}, {self.frozen})"

    def forward(self, numbers=None, training=False):
        return Pass(
            self.layers, self.state, self.images, training, self.masks, self.frozen, numbers
        )

    def backward(self, numbers=None, training=True, **loss_options):
        return self.forward(numbers, training).backward(self.labels, self.loss, **loss_options)

    def train(
        self, batch, optimizer, calls, numbers=None, fresh=False, fixed_statistics=False, **options
    ):
        """The state and every step's loss, after a call of `train` for each number of epochs."""
        if isinstance(weights := options.get("class_weight"), dict):
            options["class_weight"] = [weights[label] for label in range(self.classes)]
        elif weights == "balanced":
            options["class_weight"] = balanced_weights(self.labels[self.labels >= 0], self.classes)
        passes = {"frozen": self.frozen, "numbers": numbers, "fixed_statistics": fixed_statistics}
        trainer = Trainer(self.layers, self.state, batch, optimizer, fresh, **passes)
        for epochs in calls:
            trainer.train(self.images, self.labels, epochs, self.masks, loss=self.loss, **options)
        return trainer.state | {"losses": np.array(trainer.losses)}

    def losses(self):
        """Every loss that the network can have."""
        activation = activation_of(self.layers[-1])
        if self.task == "masks":
            named = ["cross_entropy", "cross_entropy+dice", "cross_entropy+dice"]
        else:
            own = {"softmax": ["cross_entropy"], "sigmoid": ["binary_cross_entropy"] * 3}
            named = [*own.get(activation, []), "squared_error", "absolute_error", "huber"]
        return [None, *named, root_mean_square]

    def draw_frozen(self, draw):
        """Now and then freezes some of the layers that have a state, never all that learn."""
        learning = sorted({int(key.split(".")[0]) for key in self.learned})
        stateful = sorted({int(key.split(".")[0]) for key in self.state})
        if len(stateful) > 1 and draw(SOMETIMES):
            stateful.remove(draw(st.sampled_from(learning)))
            self.frozen = sorted(draw(st.sets(st.sampled_from(stateful), min_size=1)))

    def draw_loss_options(self, draw):
        if not self.classes or callable(self.loss):
            return {}
        weights = [0.5 + label % 3 for label in range(self.classes)]
        forms = [None, weights, dict(enumerate(weights))]
        if set(self.labels.flat) >= set(range(self.classes)):
            forms.append("balanced")
        return {
            "label_smoothing": draw(st.sampled_from([0.0, 0.2])),
            "class_weight": draw(st.sampled_from(forms)),
        }

    def draw_training(self, draw, fixing=SOMETIMES):
        """An optimiser, and options for `train`."""
        fixed = draw(fixing)
        # Prediction, too, uses the running statistics.
        gradients = self.backward(training=not fixed).gradients.values()
        norm = float(np.sqrt(sum((gradient**2).sum() for gradient in gradients)))
        clip_norm = draw(st.sampled_from([None, None, norm / 2 + 0.01, 2 * norm + 0.01]))
        options = {"clip_norm": clip_norm, "fixed_statistics": fixed}
        return draw(optimizers_for(norm)), self.draw_loss_options(draw) | options


@st.composite
def problems(draw, networks, counts, freezes=True):
    """A problem with any loss that suits it, and perhaps some frozen layers."""
    layers, count, seed = draw(networks), draw(counts), draw(SEEDS)
    problem = Problem(layers, count, seed)
    if loss := draw(st.sampled_from(problem.losses())):
        problem = Problem(layers, count, seed, loss)
    if freezes:
        problem.draw_frozen(draw)
    return problem
