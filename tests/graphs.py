"""Wires drawn layers into a graph."""

from functools import partial

import descriptions as layer
from drawing import MODES, MOST_CHANNELS, Drawing
from hypothesis import strategies as st

LONE = ["conv"] * 4 + ["samp", "transposed_conv", "norm", "activation"] * 2 + ["residual"]
LONE += ["global_samp", "upsample", "pad", "scale", "dropout", "slice", "shuffle"]
FIXING_THE_SIZE = ["dense", "reshape"]
# What an engine may fuse with the layer before, fold into its weights, or swap with a neighbour.
FUSIBLE = ["batch_norm", "activation", "max_pool"] * 2 + ["scale", "dropout", "samp", "norm"]


class Graph:
    """Grows from its `head`, the index of the value that the next layer reads.

    `owed` lists the values that must still be joined to the head: ends of branches that were left,
    and values that are to get a second reader.
    """

    def __init__(self, draw, first, widths, any_size=False):
        self.drawing = Drawing(draw, first["size"], first["channels"], widths)
        self.choice, self.sometimes = self.drawing.choice, self.drawing.sometimes
        self.layers, self.shapes, self.owed, self.any_size = [], {}, [], any_size
        self.extend([first])

    def extend(self, chain):
        """Appends layers that were just drawn, each of which reads the one before."""
        self.layers += chain
        self.head = len(self.layers) - 1
        self.shapes[self.head] = [*self.drawing.size, self.drawing.channels]
        return self.head

    def append(self, drawn, inputs=None):
        inputs, wiring = inputs or [self.head], {}
        if inputs != [len(self.layers) - 1] or self.drawing.number(0, 9) == 9:
            wiring["inputs"] = [self.key(index) for index in inputs]
        return self.extend([drawn | wiring])

    def key(self, index):
        """One of the three ways to refer to a layer."""
        form = self.choice("index", "negative", "name")
        if form == "name":
            return self.layers[index].setdefault("name", f"layer {index}")
        return index if form == "index" else index - len(self.layers)

    def move_to(self, index):
        self.head, (*self.drawing.size, self.drawing.channels) = index, self.shapes[index]

    def grow(self, most):
        steps = [self.lone] * 6 + [self.fusible, self.join] * 3 + [self.branch, self.gate]
        for _ in range(self.choice(*range(most + 1), *range(2, most + 1))):
            self.choice(*steps)()
        while self.owed:
            self.join()

    def lone(self):
        kind = self.choice(*LONE, *([] if self.any_size else FIXING_THE_SIZE))
        options = {"dense": not self.any_size} if kind == "residual" else {}
        self.append(getattr(self.drawing, kind)(**options))

    def fusible(self):
        """A chain that tempts rewrites, which a second reader in its middle may forbid."""
        start = len(self.layers)
        if self.sometimes():
            self.append(self.drawing.pad())
        kinds = ["conv", "conv", "conv", "transposed_conv", "conv" if self.any_size else "dense"]
        first = getattr(self.drawing, self.choice(*kinds))()
        bare = {"activation": "linear", "batch_norm": False}
        self.append(first if self.sometimes() else first | bare)
        for _ in range(self.drawing.number(1, 3)):
            drawn = getattr(self.drawing, self.choice(*FUSIBLE))()
            is_bare = drawn["kind"] == "norm" and not self.sometimes()
            self.append(drawn | {"activation": "linear"} if is_bare else drawn)
        if self.choice(False, True):
            self.owed.append(self.drawing.number(start, self.head - 1))

    def branch(self):
        """Leaves the head, to carry on from an earlier value."""
        self.owed.append(self.head)
        self.move_to(self.choice(*self.shapes))
        self.lone()

    def gate(self):
        """The head times a function of itself, as in squeeze-and-excitation or a spelt-out SiLU."""
        gated, size, channels = self.head, self.drawing.size, self.drawing.channels
        if not self.sometimes():
            self.append(self.drawing.global_samp())
            self.append(self.choice(self.drawing.dense, self.drawing.pointwise)(channels))
        self.append(layer.activation(self.choice("sigmoid", "hardsigmoid")))
        self.drawing.size = size
        self.append(layer.multiply(), self.choice([gated, self.head], [self.head, gated]))

    def join(self):
        """Joins the head to other values, which may be the head again."""
        kind = self.choice("add", "add", "multiply", "concat", "concat")
        inputs = [self.head, self.owed.pop() if self.owed else self.choice(*reversed(self.shapes))]
        if kind != "multiply" and self.sometimes():
            inputs.append(self.choice(*self.shapes))
        if sum(self.shapes[index][2] for index in inputs) > MOST_CHANNELS:
            kind = "add"
        shape = self.shapes[self.head]
        if kind == "concat":
            inputs = [self.fitted(index, [*shape[:2], self.shapes[index][2]]) for index in inputs]
        else:
            inputs = [self.fitted(index, self.broadcast(index, shape)) for index in inputs]
        inputs = self.drawing.draw(st.permutations(inputs))
        heights, widths, channels = zip(*(self.shapes[index] for index in inputs), strict=True)
        self.drawing.size = [max(heights), max(widths)]
        self.drawing.channels = sum(channels) if kind == "concat" else max(channels)
        activation = {"activation": self.drawing.function()} if kind == "add" else {}
        self.append({"kind": kind} | activation, inputs)

    def broadcast(self, index, shape):
        """A shape that is broadcast to `shape`. A value keeps its sides of 1, and may get more."""
        more = self.drawing.number(0, 3) == 3
        sides = zip(self.shapes[index], shape, strict=True)
        return [1 if own == 1 or (more and self.choice(False, True)) else n for own, n in sides]

    def fitted(self, index, shape):
        """The value, after any layers that it needs to have this shape."""
        self.move_to(index)
        drawing, (*size, channels) = self.drawing, shape
        axes = list(zip(drawing.size, size, strict=True))
        if drawing.size == size:
            pass
        elif all(own % side == 0 for own, side in axes) and not self.sometimes():
            window, drawing.size = [own // side for own, side in axes], size
            self.append(layer.samp(window, self.choice(*MODES)))
        elif self.choice(True, False):
            self.append(drawing.upsample([side / own for own, side in axes]))
        else:
            self.append(drawing.pad([[(n - own) // 2, (n - own + 1) // 2] for own, n in axes]))
        if drawing.channels != channels:
            slices = drawing.channels > channels and self.choice(True, False)
            self.append(drawing.slice(channels) if slices else drawing.pointwise(channels))
        return self.head

    def end(self):
        """Adds the last layers for any task, and returns the network."""
        fixed = [] if self.any_size else [self.output] * 3
        lone = [partial(self.lone_ending, name) for name in ("softmax", "sigmoid")]
        self.choice(*fixed, self.pixel_output, *lone, self.values)()
        return self.layers

    def output(self):
        activation = self.choice("softmax", "sigmoid", "linear")
        outputs = self.drawing.number(2 if activation == "softmax" else 1, 11)
        self.append(layer.output(outputs, activation))

    def pixel_output(self):
        self.append(layer.pixel_output(self.choice(2, 3, 5, 8, 9, 17)))

    def lone_ending(self, name):
        if self.choice(False, True):
            self.append(self.drawing.global_samp())
        self.have_weights(least_channels=2 if name == "softmax" else 1)
        self.append(layer.activation(name))

    def values(self):
        """Whatever came last, or the convolution of an image-to-image network."""
        if self.sometimes():
            self.append(self.drawing.conv())
        self.have_weights()

    def have_weights(self, least_channels=1):
        learns = any("batch_norm" in drawn or drawn["kind"] == "residual" for drawn in self.layers)
        if not learns or self.drawing.channels < least_channels:
            self.append(self.drawing.pointwise(self.drawing.number(least_channels, 11)))
