"""Draws ordinary networks from a seed."""

from math import ceil
from random import Random

from cases import Case

from cnnrs import Layer

ACTIVATIONS = ["relu"] * 4 + ["leaky_relu", "silu", "tanh", "sigmoid"]
SIDES = [16, 24, 28, 32, 48, 64, 96, 128, 224]
BATCHES = [8, 16, 32, 50, 64, 100, 128, 256]
# These keep a peer's slowest call under about half a second.
MOST_OPERATIONS_AN_IMAGE = 250e6
MOST_OPERATIONS_A_STEP = 15e9
MOST_VALUES_A_LAYER = 2**18


class Draft:
    """A network in the making: blocks that widen as the maps shrink, then a head."""

    def __init__(self, rng: Random, size: tuple[int, int]) -> None:
        self.rng, self.size, self.signal = rng, size, size[0] == 1
        self.channels = rng.choice([1, 1, 2, 3, 3, 4])
        self.activation, self.batch_norm = rng.choice(ACTIVATIONS), rng.random() < 0.5
        self.layers = [Layer.buildInputLayer(self.size, channels=self.channels)]

    def window(self, side: int) -> tuple[int, int]:
        """A square, or a signal's 1 × side."""
        return (1 if self.signal else side, side)

    def conv(
        self, maps: int, kernel: int, stride: int = 1, groups: int = 1, activation: str = ""
    ) -> Layer:
        """A padded convolution."""
        return Layer.buildConvLayer(
            maps,
            self.window(kernel),
            activation=activation or self.activation,
            stride=self.window(stride),
            padding=(0 if self.signal else kernel // 2, kernel // 2),
            groups=groups,
            batch_norm=self.batch_norm,
        )

    def block(self, kind: str, maps: int, stride: int) -> list[Layer]:
        """One block's layers."""
        kernel = self.rng.choice([3, 5, 7] if self.signal or self.channels <= 4 else [3, 3, 3, 5])
        if kind == "separable":
            return [self.conv(self.channels, kernel, stride, self.channels), self.conv(maps, 1)]
        if kind == "residual":
            body = [self.conv(maps, 3, stride), self.conv(maps, 3, activation="linear")]
            projects = stride > 1 or maps != self.channels
            shortcut = [self.conv(maps, 1, stride, activation="linear")] if projects else None
            return [Layer.buildResidualLayer(body, shortcut=shortcut, activation=self.activation)]
        more = [self.conv(maps, self.rng.choice([1, 3, 3]))] if self.rng.random() < 0.3 else []
        return [self.conv(maps, kernel, stride), *more]

    def add_stage(self, kind: str, maps: int) -> None:
        """A block, halving the maps by its stride, by pooling, or when they are large by both."""
        large = self.size[0] * self.size[1] * maps > MOST_VALUES_A_LAYER
        stride = 2 if large or self.rng.random() < 0.3 else 1
        self.layers += self.block(kind, maps, stride)
        self.size, self.channels = tuple(ceil(side / stride) for side in self.size), maps
        if large or stride == 1:
            mode = self.rng.choice(["max", "max", "mean"])
            self.layers.append(Layer.buildSampLayer(self.window(2), mode=mode))
            self.size = tuple(max(side // 2, 1) for side in self.size)

    def finish(self) -> tuple[Layer, ...]:
        """Draws the stages and the head."""
        rng = self.rng
        kind = rng.choice(["plain", "plain", "separable", "residual"])
        maps = rng.choice([4, 6, 8, 11, 16, 16, 20, 24, 32, 32, 45, 64, 64])
        for stage in range(rng.randint(2, 5)):
            if self.size[1] >= 4 and (self.signal or self.size[0] >= 4):
                self.add_stage(kind if stage else "plain", maps)
                maps = min(256, rng.choice([maps, 2 * maps, 2 * maps, 3 * maps // 2 + 1]))
        if self.size[0] * self.size[1] * self.channels > 20_000 or rng.random() < 0.35:
            self.layers.append(Layer.buildGlobalSampLayer())
        if units := rng.choice([0, 0, 64, 100, 256, 512, 1024]):
            self.layers.append(Layer.buildDenseLayer(units, activation=self.activation))
            if rng.random() < 0.3:
                self.layers.append(Layer.buildDropoutLayer(0.5))
        classes = rng.choice([2, 5, 10, 10, 37, 100])
        return (*self.layers, Layer.buildOutputLayer(classes, activation="softmax"))


def draw_case(seed: int, number: int) -> Case:
    """One network of a draw, which does not depend on the others."""
    rng = Random(f"{seed}/{number}")
    # The size is drawn once, or the limits on work would weed out the large ones.
    side = rng.choice(SIDES)
    size = (side, rng.choice([side, side, side, max(16, 3 * side // 4)]))
    if rng.random() < 0.15:
        size = (1, rng.choice([128, 500, 1024, 3000]))
    while True:
        case = Case(str(number), Draft(rng, size).finish(), rng.choice(BATCHES))
        cnn = case.build()
        step = cnn.training_operations * case.batch
        if cnn.operations <= MOST_OPERATIONS_AN_IMAGE and step <= MOST_OPERATIONS_A_STEP:
            return case


def shorthand(layer: dict) -> str:
    """`c16k3s2` is a convolution with 16 maps, a kernel of 3 and a stride of 2; `dw`, depthwise."""
    match layer["kind"]:
        case "input":
            return "×".join(map(str, [*layer["size"], layer["channels"]]))
        case "conv":
            maps = "dw" if layer["groups"] > 1 else f"c{layer['maps']}"
            return f"{maps}k{layer['kernel'][1]}" + "s2" * (layer["stride"][1] == 2)
        case "residual":
            return f"res({' '.join(map(shorthand, layer['body']))})"
        case "samp":
            return layer["mode"]
        case "dense" | "output":
            return f"d{layer.get('units') or layer['outputs']}"
    return layer["kind"].removesuffix("_samp")


def describe(case: Case) -> str:
    """A drawn network on one line."""
    first = case.descriptions[1]
    notes = [first["activation"], *["batch norm"] * first["batch_norm"], f"batch {case.batch}"]
    return f"{' '.join(map(shorthand, case.descriptions))}; {', '.join(notes)}"
