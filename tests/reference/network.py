"""One pass through a graph of layer descriptions, with weights keyed like `state_dict`."""

from collections import defaultdict
from functools import partial

import numpy as np

from . import joins, linear, norms, pooling, rearranging
from .activations import activate, first_largest
from .linear import PIXELS
from .losses import named_loss
from .wiring import activation_of, are_vectors, channels_first, channels_last, sources, task_of

BUILT_IN_NORM = {"norm": "batch", "eps": 1e-5, "momentum": 0.1, "affine": True}


class Exact:
    """Arithmetic with no rounding to speak of. `agreement` has the kinds that mimic float32."""

    def choose(self, scores):
        """Takes each discrete decision: a ReLU's side, a window's winner."""
        return first_largest(scores)

    def round(self, values):
        """Sees every intermediate result."""
        return values


class Node:
    """An operator's result, with the nodes that it was made from and its backward function."""

    def __init__(self, value, inputs=(), backward=None):
        self.value, self.inputs, self.backward = value, inputs, backward
        self.delta = 0  # the gradient of the loss at `value`


def options(layer, *names):
    return {name: layer[name] for name in names}


class Pass:
    """Runs forward when made. `masks` holds each dropout layer's kept cells, by the layer's name.

    Each method that is named after a kind of layer applies that layer's operators, up to its
    activation. Every result goes on the `tape`, which `backward` then reads in reverse.
    """

    def __init__(
        self,
        layers,
        state,
        images,
        training=False,
        masks=None,
        frozen=(),
        numbers=None,
        fixed_statistics=False,
    ):
        self.layers, self.state, self.training, self.masks = layers, state, training, masks
        self.frozen, self.numbers = {str(index) for index in frozen}, numbers or Exact()
        self.takes_statistics = training and not fixed_statistics
        self.tape, self.weights, self.statistics = [], {}, defaultdict(dict)
        self.nodes = self.run(layers, Node(channels_first(images)), "")[1:]

    def run(self, layers, x, prefix):
        """The input, and then each layer's output."""
        nodes = [x]
        for index, (layer, read) in enumerate(zip(layers, sources(layers), strict=True)):
            inputs = [nodes[source + 1] for source in read]
            x = getattr(self, layer["kind"])(layer, f"{prefix}{index}", *inputs)
            activation = partial(activate, activation_of(layer), leak=layer.get("slope"))
            nodes.append(self.apply(activation, x, choose=self.numbers.choose))
        return nodes

    def apply(self, operator, *inputs, **settings):
        value, backward = operator(*(node.value for node in inputs), **settings)
        self.tape.append(Node(self.numbers.round(value), inputs, backward))
        return self.tape[-1]

    def backward(self, labels, loss=None, **loss_options):
        """Fills in `loss`, `gradients` and the deltas."""
        self.loss, self.nodes[-1].delta = self.judge(labels, loss, **loss_options)
        for node in reversed(self.tape):
            deltas = node.backward(node.delta)
            deltas = deltas if len(node.inputs) > 1 else [deltas]
            for source, delta in zip(node.inputs, deltas, strict=True):
                # A value that is read several times collects a gradient from each reader.
                source.delta = source.delta + self.numbers.round(delta)
        self.gradients = {key: node.delta for key, node in self.weights.items()}
        return self

    def judge(self, labels, loss, **loss_options):
        """The loss, and its gradient at the last layer's output."""
        if callable(loss):
            value, gradient = loss(self.outputs[-1], labels)
            return value, channels_first(gradient)
        y, logits = self.nodes[-1].value, self.nodes[-1].inputs[0].value
        if task_of(self.layers, y.shape[1], loss) in ("tags", "values"):
            labels = channels_first(labels)
        default = (
            "cross_entropy" if activation_of(self.layers[-1]) == "softmax" else "squared_error"
        )
        return named_loss(loss or default, y, logits, labels, self.numbers.choose, **loss_options)

    @property
    def outputs(self):
        return self.as_cnnrs_shows(node.value for node in self.nodes)

    @property
    def deltas(self):
        return self.as_cnnrs_shows(node.delta for node in self.nodes)

    def as_cnnrs_shows(self, arrays):
        return list(map(channels_last, arrays, are_vectors(self.layers)))

    def is_frozen(self, name):
        return name.split(".")[0] in self.frozen

    def stored(self, key, shape):
        assert self.state[key].shape == shape, key
        return self.state[key]

    def weight(self, key, *shape, learned=True):
        node = Node(self.stored(key, shape))
        if learned and not self.is_frozen(key):
            self.weights[key] = node
        return node

    def input(self, layer, name, x):
        rule = layer["normalize"]
        if rule in ("per_image", "per_channel"):
            return self.apply(norms.image_norm, x, apart=rule == "per_channel")
        if rule == "standard":
            rule = {"mean": self.state.get("0.mean", 0), "std": self.state.get("0.std", 1)}
        elif not isinstance(rule, dict):
            rule = {"mean": 0, "std": rule or 1}
        variance = np.square(rule["std"])
        return self.apply(norms.fixed_norm, x, mean=rule["mean"], variance=variance, eps=0)

    def conv(self, layer, name, x):
        shape = layer["maps"], x.value.shape[1] // layer["groups"], *layer["kernel"]
        window = options(layer, "stride", "padding", "dilation", "groups")
        sums = self.apply(linear.convolve, x, self.weight(f"{name}.weight", *shape), **window)
        return self.shifted(layer, name, sums)

    def transposed_conv(self, layer, name, x):
        shape = x.value.shape[1], layer["maps"] // layer["groups"], *layer["kernel"]
        window = options(layer, "stride", "padding", "dilation", "groups", "output_padding")
        weight = self.weight(f"{name}.weight", *shape)
        return self.shifted(
            layer, name, self.apply(linear.convolve_transposed, x, weight, **window)
        )

    def dense(self, layer, name, x):
        shape = layer.get("units") or layer["outputs"], x.value[0].size
        sums = self.apply(linear.connect, x, self.weight(f"{name}.weight", *shape))
        return self.shifted(layer, name, sums)

    output = dense

    def pixel_output(self, layer, name, x):
        weight = self.weight(f"{name}.weight", layer["classes"], x.value.shape[1], 1, 1)
        return self.shifted(layer, name, self.apply(linear.convolve, x, weight))

    def shifted(self, layer, name, x, learned=True):
        """What follows a layer's sums: batch norm, a bias, or nothing."""
        if layer.get("batch_norm"):
            return self.norm(BUILT_IN_NORM, f"{name}.norm", x)
        if not layer.get("bias", True):
            return x
        bias = self.weight(f"{name}.bias", x.value.shape[1], learned=learned)
        return self.apply(linear.shift, x, bias)

    def scale(self, layer, name, x):
        weight = self.weight(f"{name}.weight", x.value.shape[1], learned=layer["learned"])
        return self.shifted(layer, name, self.apply(linear.scale, x, weight), layer["learned"])

    def norm(self, layer, name, x):
        settings = {"eps": layer["eps"], "rounded": self.numbers.round}
        if layer["norm"] == "layer":
            x = self.apply(norms.layer_norm, x, **settings)
        elif layer["norm"] == "group":
            x = self.apply(norms.group_norm, x, groups=layer["groups"], **settings)
        elif self.takes_statistics and not self.is_frozen(name) and x.value[:, 0].size > 1:
            seen = self.statistics[layer["momentum"]]
            seen[f"{name}.running_mean"] = x.value.mean(PIXELS)
            seen[f"{name}.running_var"] = x.value.var(PIXELS, ddof=1)
            x = self.apply(norms.batch_norm, x, **settings)
        else:
            mean = self.stored(f"{name}.running_mean", x.value.shape[1:2])
            variance = self.stored(f"{name}.running_var", x.value.shape[1:2])
            x = self.apply(norms.fixed_norm, x, mean=mean, variance=variance, eps=layer["eps"])
        return self.scale({"bias": True, "learned": True}, name, x) if layer["affine"] else x

    def samp(self, layer, name, x):
        window = options(layer, "size", "stride", "padding")
        if layer["mode"] == "mean":
            return self.apply(pooling.mean_pool, x, **window, **options(layer, "count_padding"))
        return self.apply(pooling.max_pool, x, **window, choose=self.numbers.choose)

    def global_samp(self, layer, name, x):
        whole = {"size": x.value.shape[2:], "stride": (1, 1), "padding": (0, 0)}
        return self.samp(layer | whole | {"count_padding": True}, name, x)

    def dropout(self, layer, name, x):
        """A mask that is drawn per channel or per sample has sides of 1, and is broadcast."""
        if not self.training:
            return x
        factor = channels_first(self.masks[name]) / (1 - layer["rate"])
        return self.apply(joins.multiply, x, Node(factor))

    def activation(self, layer, name, x):
        return x

    def upsample(self, layer, name, x):
        settings = options(layer, "scale", "mode", "align_corners")
        return self.apply(rearranging.upsample, x, **settings)

    def pad(self, layer, name, x):
        return self.apply(rearranging.pad, x, **options(layer, "padding", "mode"))

    def slice(self, layer, name, x):
        return self.apply(rearranging.slice_channels, x, **options(layer, "start", "stop"))

    def shuffle(self, layer, name, x):
        return self.apply(rearranging.shuffle, x, **options(layer, "groups"))

    def reshape(self, layer, name, x):
        return self.apply(rearranging.reshape, x, **options(layer, "size", "channels"))

    def concat(self, layer, name, *inputs):
        return self.apply(joins.concat, *inputs)

    def add(self, layer, name, *inputs):
        return self.apply(joins.add, *inputs)

    def multiply(self, layer, name, a, b):
        return self.apply(joins.multiply, a, b)

    def residual(self, layer, name, x):
        ends = [self.run(layer[part], x, f"{name}.{part}.")[-1] for part in ("body", "shortcut")]
        return self.apply(joins.add, *ends)
