"""Hypothesis strategies for networks, as lists of layer descriptions, and for ways to train."""

from math import ceil

from hypothesis import strategies as st
from reference import optimizers

ACTIVATIONS = st.sampled_from(["linear", "relu", "sigmoid", "tanh", "leaky_relu", "silu"])
MODES = st.sampled_from(["max", "mean"])
# Small counts, and those on either side of a whole number of vectors of any width.
WIDTHS = st.integers(1, 9) | st.sampled_from([12, 15, 16, 17, 24, 31, 32, 33, 49, 65])
SEEDS = st.integers(0, 2**16)
SOMETIMES = st.sampled_from([False, False, True])


def output_size(size, kernel, stride, padding):
    if padding == "same":
        return [ceil(n / s) for n, s in zip(size, stride, strict=True)]
    axes = zip(size, kernel, stride, padding, strict=True)
    return [(n + 2 * p - k) // s + 1 for n, k, s, p in axes]


def input_layer(size, channels=1, normalize=None):
    return {"kind": "input", "size": list(size), "channels": channels, "normalize": normalize}


def conv(maps, kernel, activation, stride=(1, 1), padding=(0, 0), groups=1, batch_norm=False):
    return {
        "kind": "conv",
        "maps": maps,
        "kernel": list(kernel),
        "activation": activation,
        "stride": list(stride),
        "padding": padding if padding == "same" else list(padding),
        "groups": groups,
        "batch_norm": batch_norm,
    }


def samp(size, mode, stride=None, padding=(0, 0)):
    window = {"size": list(size), "stride": list(stride or size), "padding": list(padding)}
    return {"kind": "samp", "mode": mode} | window


def dense(units, activation, batch_norm=False):
    return {"kind": "dense", "units": units, "activation": activation, "batch_norm": batch_norm}


def residual(body, shortcut, activation):
    return {"kind": "residual", "body": body, "shortcut": shortcut, "activation": activation}


def output(outputs, activation):
    return {"kind": "output", "outputs": outputs, "activation": activation, "initial_bias": None}


class Drawing:
    """Draws one valid layer after another, keeping track of the shape that they leave."""

    def __init__(self, draw, size, channels, widths=WIDTHS):
        self.draw, self.size, self.channels, self.widths = draw, list(size), channels, widths

    def pair(self, low, highs):
        """A number for each axis; often the same one."""
        pair = [self.draw(st.integers(low, high)) for high in highs]
        return pair if self.draw(SOMETIMES) or pair[0] > highs[1] else [pair[0], pair[0]]

    def grouping(self):
        """Maps and groups: ungrouped, grouped, or depthwise with or without a multiplier."""
        if not self.draw(SOMETIMES):
            return self.draw(self.widths), 1
        divisors = [n for n in range(self.channels, 0, -1) if self.channels % n == 0]
        groups = self.draw(st.sampled_from(divisors))
        most = max(2, min(9, 66 // groups)) if groups < 66 else 1
        return groups * self.draw(st.integers(1, most)), groups

    def window(self, layer, kernel, channels):
        self.size = output_size(self.size, kernel, layer["stride"], layer["padding"])
        self.channels = channels
        return layer

    def weighted(self):
        return {"activation": self.draw(ACTIVATIONS), "batch_norm": self.draw(SOMETIMES)}

    def conv(self, kernel=None, stride=None, padding=None, grouping=None):
        kernel = kernel or self.pair(1, [1 if n == 1 else min(n + 2, 7) for n in self.size])
        stride = stride or (self.pair(1, [3, 3]) if self.draw(SOMETIMES) else [1, 1])
        if padding is None:
            least = [max(0, ceil((k - n) / 2)) for k, n in zip(kernel, self.size, strict=True)]
            cells = [st.integers(low, k - 1) for low, k in zip(least, kernel, strict=True)]
            padding = self.draw(st.just(least) | st.just("same") | st.tuples(*cells))
        maps, groups = grouping or self.grouping()
        layer = conv(maps, kernel, stride=stride, padding=padding, groups=groups, **self.weighted())
        return self.window(layer, kernel, maps)

    def samp(self, mode=None, tiled=False):
        size = self.pair(1, [min(n, 4) for n in self.size])
        layer = samp(size, mode or self.draw(MODES))
        if not tiled and self.draw(st.booleans()):
            layer["stride"] = self.pair(1, [4, 4])
            layer["padding"] = self.pair(0, [k // 2 for k in size])
        return self.window(layer, size, self.channels)

    def global_samp(self):
        self.size = [1, 1]
        return {"kind": "global_samp", "mode": self.draw(MODES)}

    def dense(self, units=None):
        self.size, self.channels = [1, 1], units or self.draw(self.widths)
        return dense(self.channels, **self.weighted())

    def dropout(self):
        return {"kind": "dropout", "rate": self.draw(st.sampled_from([0.5, 0.1, 0.25]))}

    def residual(self, most_stride=2):
        """A block with an identity shortcut or a projection, which may hold another block."""
        shortcut, size = [], self.size
        stride, channels = [1, 1], self.channels
        if self.draw(st.booleans()):
            stride, channels = self.pair(1, [most_stride] * 2), self.draw(self.widths)
            side = Drawing(self.draw, size, self.channels)
            if self.draw(SOMETIMES):
                shortcut.append(samp([1, 1], self.draw(MODES)))
            shortcut.append(side.conv([1, 1], stride, [0, 0], (channels, 1)))
        body = []
        if stride != [1, 1] or self.draw(st.booleans()):
            body.append(self.conv(stride=stride, padding="same"))
            if self.draw(SOMETIMES):
                body.append(self.residual(most_stride=1))
        if size == [1, 1] and self.draw(st.booleans()):
            body.append(self.dense(channels))
        else:
            body.append(self.conv(stride=[1, 1], padding="same", grouping=(channels, 1)))
        if self.draw(SOMETIMES):
            body.append(samp([3, 3], self.draw(MODES), [1, 1], [1, 1]))
        return residual(body, shortcut, self.draw(ACTIVATIONS))

    def layers(self, most):
        kinds = ["conv"] * 5 + ["samp"] * 3 + ["residual"] * 2 + ["dense", "dropout", "global_samp"]
        drawn = self.draw(st.lists(st.sampled_from(kinds), max_size=most))
        return [getattr(self, kind)() for kind in drawn]

    def ending(self):
        """An output layer of any kind, or the last convolution of an image-to-image network."""
        activation = self.draw(st.sampled_from(["softmax", "sigmoid", "linear", None]))
        if activation is None:
            return self.conv()
        return output(self.draw(st.integers(2 if activation == "softmax" else 1, 11)), activation)


def start(draw, sides, channels, widths=WIDTHS):
    """An input layer, 2-D or 1-D, and a drawing that carries on from it."""
    size = draw(st.tuples(sides, sides) | st.tuples(st.just(1), sides.map(lambda n: 3 * n - 2)))
    count = draw(channels)
    explicit = {"mean": [0.25 * n for n in range(count)], "std": [0.5 + n for n in range(count)]}
    normalize = draw(st.sampled_from([None, "standard", 2.0, explicit]))
    return input_layer(size, count, normalize), Drawing(draw, size, count, widths)


@st.composite
def networks(draw, depth=5):
    """Any layers in any order."""
    first, drawing = start(draw, st.integers(1, 15), st.integers(1, 6))
    return [first, *drawing.layers(depth), drawing.ending()]


@st.composite
def networks_around(draw, middle):
    """Networks that hold the layers drawn by `middle(drawing)`, with or without others about."""
    first, drawing = start(draw, st.integers(7, 20), WIDTHS)
    before = [drawing.conv(stride=[1, 1], padding="same")] if draw(st.booleans()) else []
    return [first, *before, *middle(drawing), *drawing.layers(1), drawing.ending()]


@st.composite
def large_networks(draw):
    """A network and a batch that outgrow a block of work: in pixels, in maps or in images."""
    sides, widths, counts = draw(
        st.sampled_from(
            [
                (st.integers(50, 130), st.integers(3, 20), st.integers(1, 3)),
                (st.integers(4, 9), st.integers(100, 270), st.integers(1, 5)),
                (st.integers(4, 12), st.integers(3, 20), st.integers(60, 300)),
            ]
        )
    )
    first, drawing = start(draw, sides, st.integers(1, 4), widths)
    stem = drawing.conv([min(3, drawing.size[0]), 3], [1, 1], grouping=(draw(widths), 1))
    return [first, stem, *drawing.layers(3), drawing.ending()], draw(counts)


def schedules(rate):
    return st.one_of(
        st.just(rate),
        st.builds(optimizers.OneCycle, st.just(rate), st.sampled_from([0.15, 0.3, 0.45])),
        st.just(optimizers.OneCycle(rate, 0.4, div_factor=3, final_div_factor=2)),
        st.builds(optimizers.Cosine, st.just(rate), st.sampled_from([0, rate / 4])),
        st.builds(optimizers.Step, st.just(rate), st.integers(1, 2), st.sampled_from([0.1, 0.5])),
    )


def optimizers_for(gradient_norm):
    """Optimisers that move the weights by a few hundredths a step, given the first gradient.

    With its default epsilon, Adam turns the rounding error of a vanishing gradient into a whole
    step, which no reference can follow; that default is tested on gradients that stay clear of 0.
    """
    scale = max(gradient_norm, 1.0)
    plain = {"rate": schedules(0.1 / scale), "weight_decay": st.sampled_from([0, 0.1])}
    momentum = st.sampled_from([0.9, 0.5])
    adaptive = plain | {
        "rate": schedules(0.005),
        "betas": st.sampled_from([(0.9, 0.999), (0.8, 0.95), (0.0, 0.5)]),
        "eps": st.just(1e-3 * scale),
        "amsgrad": st.booleans(),
    }
    return st.one_of(
        st.builds(optimizers.SGD, **plain),
        st.builds(optimizers.SGD, **plain, momentum=momentum, dampening=st.sampled_from([0, 0.3])),
        st.builds(optimizers.SGD, **plain, momentum=momentum, nesterov=st.just(True)),
        st.builds(optimizers.Adam, **adaptive),
        st.builds(optimizers.AdamW, **adaptive),
    )
