"""One pass through a list of layer descriptions, with weights keyed like `state_dict`."""

import numpy as np

from . import layers as ops
from .losses import loss


class Exact:
    """Arithmetic with no rounding to speak of. `agreement` has the kinds that mimic float32."""

    def choose(self, scores):
        """Takes each discrete decision: a ReLU's side, a window's winner."""
        return ops.first_largest(scores)

    def round(self, values):
        """Sees every intermediate result."""
        return values


def channels_first(values):
    """From cnnrs's (N, H, W, C) or (N, units)."""
    values = np.asarray(values, np.float64)
    return values.transpose(0, 3, 1, 2) if values.ndim == 4 else values[:, :, None, None]


def channels_last(values, flat):
    return values[:, :, 0, 0] if flat else values.transpose(0, 2, 3, 1)


def gives_units(layer, takes_units):
    """Whether a layer's output is (N, units) rather than maps."""
    if layer["kind"] == "residual":
        for inner in layer["body"]:
            takes_units = gives_units(inner, takes_units)
    if layer["kind"] in ("residual", "dropout"):
        return takes_units
    return layer["kind"] in ("dense", "output", "global_samp")


class Pass:
    """Runs forward when made. `masks` holds each dropout layer's kept cells, by the layer's name.

    Each method named after a kind of layer returns an output and its backward function.
    """

    def __init__(self, layers, state, images, training=False, masks=None, frozen=(), numbers=None):
        self.layers, self.state, self.training, self.masks = layers, state, training, masks
        self.frozen, self.numbers = {str(index) for index in frozen}, numbers or Exact()
        self.statistics, self.gradients = {}, {}
        self.values, self.backwards = self.chain(layers, channels_first(images), "")

    def backward(self, labels, **loss_options):
        """Fills in `loss`, `gradients` and the deltas."""
        if np.issubdtype(labels.dtype, np.floating):
            labels = channels_first(labels)
        self.loss, delta = loss(self.layers[-1], self.values[-1], labels, **loss_options)
        self.delta_values = self.chain_back(self.backwards, delta)[1:]
        self.gradients = {
            key: self.numbers.round(value)
            for key, value in self.gradients.items()
            if not self.is_frozen(key)
        }
        return self

    @property
    def outputs(self):
        return self.as_cnnrs_shows(self.values)

    @property
    def deltas(self):
        return self.as_cnnrs_shows(self.delta_values)

    def as_cnnrs_shows(self, arrays):
        shown, flat = [], False
        for layer, values in zip(self.layers, arrays, strict=True):
            flat = gives_units(layer, flat)
            shown.append(channels_last(values, flat))
        return shown

    def is_frozen(self, name):
        return name.split(".")[0] in self.frozen

    def chain(self, layers, x, prefix):
        values, backwards = [], []
        for index, layer in enumerate(layers):
            x, backward = getattr(self, layer["kind"])(layer, f"{prefix}{index}", x)
            x = self.numbers.round(x)
            activation = layer.get("activation", "linear")
            x, through_activation = ops.activate(activation, x, self.numbers.choose)
            x = self.numbers.round(x)
            values.append(x)
            backwards.append((through_activation, backward))
        return values, backwards

    def chain_back(self, backwards, delta):
        """The gradient at the chain's input, then at each layer's output."""
        deltas = [delta]
        for through_activation, backward in reversed(backwards):
            before_activation = self.numbers.round(through_activation(deltas[0]))
            deltas.insert(0, self.numbers.round(backward(before_activation)))
        return deltas

    def input(self, layer, name, x):
        rule = layer["normalize"]
        if rule == "standard":
            rule = {"mean": self.state.get("0.mean", 0), "std": self.state.get("0.std", 1)}
        elif not isinstance(rule, dict):
            rule = {"mean": 0, "std": rule or 1}
        deviation = ops.per_channel(rule["std"])
        return (x - ops.per_channel(rule["mean"])) / deviation, lambda delta: delta / deviation

    def conv(self, layer, name, x):
        weight = self.state[f"{name}.weight"]
        sums = ops.convolve(x, weight, layer["stride"], layer["padding"], layer["groups"])
        return self.shifted(layer, name, *sums)

    def dense(self, layer, name, x):
        return self.shifted(layer, name, *ops.connect(x, self.state[f"{name}.weight"]))

    output = dense

    def shifted(self, layer, name, sums, through_sums):
        shift = self.batch_norm if layer.get("batch_norm") else self.bias
        y, through_shift = shift(name, self.numbers.round(sums))

        def backward(delta):
            delta = self.numbers.round(through_shift(delta))
            delta, self.gradients[f"{name}.weight"] = through_sums(delta)
            return delta

        return y, backward

    def bias(self, name, x):
        def backward(delta):
            self.gradients[f"{name}.bias"] = delta.sum(ops.PIXELS)
            return delta

        return x + ops.per_channel(self.state[f"{name}.bias"]), backward

    def batch_norm(self, name, x):
        name = f"{name}.norm"
        running = f"{name}.running_mean", f"{name}.running_var"
        if self.training and not self.is_frozen(name) and x[:, 0].size > 1:
            standard, through_standard = ops.standardise_by_batch(x, self.numbers.round)
            self.statistics[running[0]] = x.mean(ops.PIXELS)
            self.statistics[running[1]] = x.var(ops.PIXELS, ddof=1)
        else:
            standard, through_standard = ops.standardise_by(x, *map(self.state.get, running))
        scale = ops.per_channel(self.state[f"{name}.weight"])
        y, through_bias = self.bias(name, standard * scale)

        def backward(delta):
            self.gradients[f"{name}.weight"] = (delta * standard).sum(ops.PIXELS)
            return through_standard(through_bias(delta) * scale)

        return y, backward

    def samp(self, layer, name, x):
        window = layer["size"], layer["stride"], layer["padding"]
        if layer["mode"] == "mean":
            return ops.mean_pool(x, *window)
        return ops.max_pool(x, *window, self.numbers.choose)

    def global_samp(self, layer, name, x):
        whole = {"size": x.shape[2:], "stride": (1, 1), "padding": (0, 0)}
        return self.samp(layer | whole, name, x)

    def dropout(self, layer, name, x):
        factor = channels_first(self.masks[name]) / (1 - layer["rate"]) if self.training else 1
        return x * factor, lambda delta: delta * factor

    def residual(self, layer, name, x):
        branches = [self.chain(layer[part], x, f"{name}.{part}.") for part in ("body", "shortcut")]
        y = sum(values[-1] if values else x for values, _ in branches)
        return y, lambda delta: sum(self.chain_back(back, delta)[0] for _, back in branches)
