"""Draws single layers that fit the shape before them."""

from math import ceil, prod

import descriptions as layer
from hypothesis import strategies as st
from reference.activations import CORNERED, SMOOTH
from reference.windows import borders, spans

ACTIVATIONS = [*SMOOTH, *CORNERED]
MODES = ["max", "mean"]
# Small counts, and those on either side of a whole number of vectors of any width.
WIDTHS = st.integers(1, 9) | st.sampled_from([12, 15, 16, 17, 24, 31, 32, 33, 49, 65])
SOMETIMES = st.sampled_from([False, False, True])
LONGEST_ENLARGED = 12  # a longer side is left as it is, to keep the tests quick
MOST_CHANNELS = 300


def divisors(number):
    return [n for n in range(number, 0, -1) if number % n == 0]


def output_size(size, span, stride, padding):
    axes = zip(size, span, stride, borders(size, span, stride, padding), strict=True)
    return [(n + sum(ends) - k) // s + 1 for n, k, s, ends in axes]


class Drawing:
    """Draws one valid layer after another, keeping track of the shape that they leave."""

    def __init__(self, draw, size, channels, widths=WIDTHS):
        self.draw, self.size, self.channels, self.widths = draw, list(size), channels, widths

    def choice(self, *options):
        return options[self.number(0, len(options) - 1)]

    def number(self, low, high):
        return self.draw(st.integers(low, high))

    def sometimes(self):
        return self.draw(SOMETIMES)

    def pair(self, low, highs):
        """A number for each axis; often the same one."""
        pair = [self.number(low, high) for high in highs]
        return pair if self.sometimes() or pair[0] > highs[1] else [pair[0], pair[0]]

    def grouping(self):
        """Maps and groups: ungrouped, grouped, or depthwise with or without a multiplier."""
        if not self.sometimes():
            return self.draw(self.widths), 1
        groups = self.choice(*divisors(self.channels))
        most = max(2, min(9, 66 // groups)) if groups < 66 else 1
        return groups * self.number(1, most), groups

    def window(self, drawn, span, channels):
        self.size = output_size(self.size, span, drawn["stride"], drawn["padding"])
        self.channels = channels
        return drawn

    def function(self):
        """An activation; most often one of the two that the engine treats apart."""
        return self.choice("linear", "linear", "linear", "relu", "relu", *ACTIVATIONS)

    def weighted(self):
        batch_norm, bias = self.sometimes(), not self.sometimes()
        return {"activation": self.function(), "batch_norm": batch_norm, "bias": bias}

    def padding(self, least, most):
        """Of any form. On each axis both ends have at least `least`, and at most `most`."""
        form = self.choice("least", "same", "even", "uneven")
        if form in ("least", "same"):
            return least if form == "least" else form
        axes = zip(least, most, strict=True)
        ends = [[self.number(low, high) for high in highs] for low, highs in axes]
        return ends if form == "uneven" else [min(pair) for pair in ends]

    def conv(self, kernel=None, stride=None, padding=None, grouping=None, dilation=None):
        """A kernel that is given is not dilated unless that is given too."""
        dilation = dilation or (self.pair(1, [3, 3]) if not kernel and self.sometimes() else [1, 1])
        reach = zip(self.size, dilation, strict=True)
        kernel = kernel or self.pair(1, [1 if n == 1 else min(n // d + 2, 7) for n, d in reach])
        stride = stride or (self.pair(1, [3, 3]) if self.sometimes() else [1, 1])
        span = spans(kernel, dilation)
        if padding is None:
            least = [max(0, ceil((k - n) / 2)) for k, n in zip(span, self.size, strict=True)]
            padding = self.padding(least, [(k, k) for k in span])
        maps, groups = grouping or self.grouping()
        window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return self.window(layer.conv(maps, kernel, **window, **self.weighted()), span, maps)

    def pointwise(self, maps):
        return self.conv([1, 1], [1, 1], [0, 0], (maps, 1))

    def transposed_conv(self):
        kernel, (maps, groups) = self.pair(1, [4, 4]), self.grouping()
        stride = self.pair(1, [3 if n <= LONGEST_ENLARGED else 1 for n in self.size])
        dilation = self.pair(1, [3, 3]) if self.sometimes() else [1, 1]
        extra = [self.number(0, max(pair) - 1) for pair in zip(stride, dilation, strict=True)]
        span = spans(kernel, dilation)
        whole = [(n - 1) * s + k for n, s, k in zip(self.size, stride, span, strict=True)]
        most = [[min(k - 1, (n - 1) // 2)] * 2 for n, k in zip(whole, span, strict=True)]
        padding = self.padding([0, 0], most)
        if padding == "same":
            kept = [n * s for n, s in zip(self.size, stride, strict=True)]
        else:
            cuts = borders(self.size, span, stride, padding)
            kept = [n - sum(ends) for n, ends in zip(whole, cuts, strict=True)]
        self.size, self.channels = [n + e for n, e in zip(kept, extra, strict=True)], maps
        window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return layer.transposed_conv(
            maps, kernel, output_padding=extra, **window, **self.weighted()
        )

    def samp(self, mode=None, tiled=False):
        size, mode = self.pair(1, [min(n, 4) for n in self.size]), mode or self.choice(*MODES)
        drawn = layer.samp(size, mode)
        if not tiled and self.choice(False, True):
            padding = self.padding([0, 0], [(k // 2, k - 1) for k in size])
            drawn = layer.samp(size, mode, self.pair(1, [4, 4]), padding, self.choice(True, False))
        return self.window(drawn, size, self.channels)

    def max_pool(self):
        return self.samp("max", tiled=not self.sometimes())

    def global_samp(self):
        self.size = [1, 1]
        return layer.global_samp(self.choice(*MODES))

    def upsample(self, scale=None):
        def factor(n):
            factors = [2.0, 3.0, 1.0, 1.5, 2.3] if n <= LONGEST_ENLARGED else [1.0, 1.1]
            return self.choice(*factors, *([0.5, 0.7] if n > 1 else []))

        scale, mode = scale or [factor(n) for n in self.size], self.choice("nearest", "bilinear")
        self.size = [int(n * by + 1e-6) for n, by in zip(self.size, scale, strict=True)]
        return layer.upsample(scale, mode, mode == "bilinear" and self.choice(False, True))

    def pad(self, padding=None):
        if padding is None:
            crops = self.sometimes()
            lows = [-min(3, (n - 1) // 2) if crops else 0 for n in self.size]
            padding = [[self.number(low, 3), self.number(low, 3)] for low in lows]
        axes = list(zip(self.size, padding, strict=True))
        reflects = all(max(ends) < n for n, ends in axes)
        self.size = [n + sum(ends) for n, ends in axes]
        return layer.pad(padding, self.choice("zeros", "edge", "reflect" if reflects else "zeros"))

    def dense(self, units=None):
        self.size, self.channels = [1, 1], units or self.draw(self.widths)
        return layer.dense(self.channels, **self.weighted())

    def activation(self):
        name = self.choice("relu", "leaky_relu", "leaky_relu", *ACTIVATIONS)
        slope = self.choice(None, 0.2, 0.0, -0.5, 1.5) if name == "leaky_relu" else None
        return layer.activation(name, slope)

    def norm(self, kind=None):
        kind = kind or self.choice("batch", "layer", "group")
        groups = self.choice(*divisors(self.channels)) if kind == "group" else 1
        eps = self.choice(1e-5, 1e-3, 1e-6, 0.1)
        momentum = self.choice(0.1, 0.01, 0.6) if kind == "batch" else 0.1
        return layer.norm(kind, self.function(), groups, eps, momentum, not self.sometimes())

    def batch_norm(self):
        return self.norm("batch")

    def scale(self):
        return layer.scale(self.choice(1.0, 0.1), self.choice(False, True), not self.sometimes())

    def dropout(self):
        return layer.dropout(self.choice(0.5, 0.1, 0.25), self.choice("value", "channel", "sample"))

    def slice(self, channels=None):
        channels = channels or self.number(1, self.channels)
        start, self.channels = self.number(0, self.channels - channels), channels
        return layer.channel_slice(start, start + channels)

    def shuffle(self):
        proper = divisors(self.channels)[1:-1]
        return layer.shuffle(self.choice(*proper or [1, self.channels]))

    def reshape(self):
        values, longest = prod(self.size) * self.channels, max(30, *self.size)
        shapes = [
            ([height, width], values // (height * width))
            for height in range(1, longest + 1)
            for width in range(1, longest + 1)
            if values % (height * width) == 0
            and values // (height * width) <= max(MOST_CHANNELS, self.channels)
        ]
        self.size, self.channels = shapes[0] if self.sometimes() else self.choice(*shapes)
        return layer.reshape(self.size, self.channels)

    def residual(self, most_stride=2, dense=True):
        """A block with an identity shortcut or a projection, which may hold another block."""
        shortcut, size = [], self.size
        stride, channels = [1, 1], self.channels
        if self.choice(False, True):
            stride, channels = self.pair(1, [most_stride] * 2), self.draw(self.widths)
            side = Drawing(self.draw, size, self.channels)
            if self.sometimes():
                shortcut.append(layer.samp([1, 1], self.choice(*MODES)))
            shortcut.append(side.conv([1, 1], stride, [0, 0], (channels, 1)))
        body = [self.same_shape()] if self.sometimes() else []
        if stride != [1, 1] or self.choice(False, True):
            body.append(self.conv(stride=stride, padding="same"))
            if self.sometimes():
                body.append(self.residual(1, dense))
        if dense and size == [1, 1] and self.choice(False, True):
            body.append(self.dense(channels))
        else:
            body.append(self.conv(stride=[1, 1], padding="same", grouping=(channels, 1)))
        if self.sometimes():
            body.append(self.same_shape())
        return layer.residual(body, shortcut, self.function())

    def same_shape(self):
        if self.sometimes():
            return layer.samp([3, 3], self.choice(*MODES), [1, 1], [1, 1])
        return self.choice(self.norm, self.activation, self.scale, self.shuffle)()
