"""The blocks that drawn networks are made of.

Each block adds its layers to a draft, and returns its shorthand: `c16k3s2` is a convolution with 16
maps, a kernel of 3 and a stride of 2, `r2` a dilation, `dw` depthwise, and `se`
squeeze-and-excitation.
"""

from collections.abc import Callable
from math import ceil, gcd
from random import Random

from cnnrs import Layer, LayerBuilder

ACTIVATIONS = ["relu"] * 5 + ["silu", "gelu", "hardswish"] * 2
ACTIVATIONS += ["relu6", "leaky_relu", "tanh", "sigmoid"]
NORMS = ["batch"] * 3 + ["no"] * 2 + ["group"]


class Draft:
    """A network in the making, with the size and the channels of its latest maps."""

    def __init__(self, rng: Random, size: tuple[int, int]) -> None:
        self.rng, self.size, self.signal = rng, size, size[0] == 1
        self.channels = rng.choice([1, 1, 2, 3, 3, 4])
        self.activation, self.norm = rng.choice(ACTIVATIONS), rng.choice(NORMS)
        self.builder = LayerBuilder(Layer.buildInputLayer(size, channels=self.channels))

    @property
    def last(self) -> int:
        """The index of the latest layer."""
        return len(self.builder) - 1

    def add(self, layer: Layer, *inputs: int) -> int:
        """Adds a layer that reads `inputs`, or else the latest, and returns its index."""
        self.builder.addLayer(layer, inputs=inputs or None)
        return self.last

    def window(self, side: int) -> tuple[int, int]:
        """A square, or a signal's 1 × side."""
        return (1 if self.signal else side, side)

    def conv(
        self,
        maps: int | None,
        kernel: int,
        stride: int = 1,
        *inputs: int,
        dilation: int = 1,
        activation: str = "",
        normed: bool = True,
    ) -> str:
        """A padded convolution, depthwise if it has no `maps`, with its norm and activation."""
        word = (f"c{maps}" if maps else "dw") + f"k{kernel}" + "s2" * (stride == 2)
        groups, maps = 1 if maps else self.channels, maps or self.channels
        norm, activation = normed and self.norm, activation or self.activation
        reach = dilation * (kernel // 2)
        layer = Layer.buildConvLayer(
            maps,
            self.window(kernel),
            activation="linear" if norm == "group" else activation,
            stride=self.window(stride),
            padding=(0 if self.signal else reach, reach),
            dilation=self.window(dilation),
            groups=groups,
            batch_norm=norm == "batch",
        )
        self.add(layer, *inputs)
        if norm == "group":
            self.add(Layer.buildNormLayer("group", groups=gcd(maps, 8), activation=activation))
        self.size, self.channels = tuple(ceil(side / stride) for side in self.size), maps
        return word + f"r{dilation}" * (dilation > 1)

    def pool(self) -> str:
        """Halves the maps."""
        mode = self.rng.choice(["max", "max", "mean"])
        self.add(Layer.buildSampLayer(self.window(2), mode=mode))
        self.size = tuple(max(side // 2, 1) for side in self.size)
        return mode

    def join(self, earlier: int, channels: int) -> None:
        """Puts the `channels` of an earlier layer before those of the latest."""
        self.add(Layer.buildConcatLayer(), earlier, self.last)
        self.channels += channels

    def kernel(self) -> int:
        """Large kernels are common only on signals and in first layers."""
        return self.rng.choice([3, 5, 7] if self.signal or self.channels <= 4 else [3, 3, 3, 5])


Block = Callable[[Draft, int, int], str]
"""Takes a draft to so many maps, at a stride."""


def plain(d: Draft, maps: int, stride: int) -> str:
    """One convolution or two."""
    first = d.conv(maps, d.kernel(), stride)
    return f"{first} {d.conv(maps, d.rng.choice([1, 3, 3]))}" if d.rng.random() < 0.3 else first


def dilated(d: Draft, maps: int, stride: int) -> str:
    """A convolution, then one that reaches further."""
    return f"{d.conv(maps, 3, stride)} {d.conv(maps, 3, dilation=d.rng.choice([2, 2, 4]))}"


def separable(d: Draft, maps: int, stride: int) -> str:
    """MobileNet's first kind."""
    return f"{d.conv(None, d.kernel(), stride)} {d.conv(maps, 1)}"


def residual(d: Draft, maps: int, stride: int) -> str:
    """ResNet's basic block."""
    shortcut, size, projects = d.last, d.size, stride > 1 or maps != d.channels
    words = f"{d.conv(maps, 3, stride)} {d.conv(maps, 3, activation='linear')}"
    body = d.last
    if projects:
        d.size = size
        d.conv(maps, 1, stride, shortcut, activation="linear")
        shortcut = d.last
    d.add(Layer.buildAddLayer(d.activation), body, shortcut)
    return f"res({words})"


def excite(d: Draft) -> str:
    """Squeeze-and-excitation."""
    maps, gate = d.last, "hardsigmoid" if d.activation == "hardswish" else "sigmoid"
    d.add(Layer.buildGlobalSampLayer())
    d.add(Layer.buildDenseLayer(max(d.channels // 4, 4), activation=d.activation))
    d.add(
        Layer.buildMultiplyLayer(), maps, d.add(Layer.buildDenseLayer(d.channels, activation=gate))
    )
    return "se"


def inverted(d: Draft, maps: int, stride: int) -> str:
    """An inverted residual, and where that changes the shape perhaps a second that does not."""
    start, keeps_shape = d.last, stride == 1 and maps == d.channels
    words = [d.conv(d.rng.choice([2, 3, 4, 6]) * d.channels, 1), d.conv(None, d.kernel(), stride)]
    words += [excite(d)] if d.rng.random() < 0.6 else []
    text = " ".join([*words, d.conv(maps, 1, activation="linear")])
    if keeps_shape:
        d.add(Layer.buildAddLayer(), start, d.last)
        return f"res({text})"
    return f"{text} {inverted(d, maps, 1)}" if d.rng.random() < 0.6 else text


def concatenated(d: Draft, maps: int, stride: int) -> str:
    """DenseNet's: each convolution adds channels to all that came before."""
    words = [d.conv(max(maps // 2, 2), d.rng.choice([1, 3]) if stride == 1 else 3, stride)]
    for _ in range(d.rng.randint(2, 3)):
        earlier = d.last, d.channels
        words.append(f"cat({d.conv(max(maps // 4, 2), 3)})")
        d.join(*earlier)
    return " ".join(words)


def shuffled(d: Draft, maps: int, stride: int) -> str:
    """ShuffleNet V2's: half the channels go round, and the halves are then interleaved."""
    half = ceil(maps / 2)
    first, whole = separable(d, 2 * half, stride), d.last
    kept = d.add(Layer.buildSliceLayer(0, half))
    d.add(Layer.buildSliceLayer(half, 2 * half), whole)
    words = [d.conv(half, 1), d.conv(None, 3, activation="linear"), d.conv(half, 1)]
    d.join(kept, half)
    d.add(Layer.buildShuffleLayer(2))
    return f"{first} shuffle({' '.join(words)})"


def convnext(d: Draft, maps: int, stride: int) -> str:
    """ConvNeXt's: a large depthwise kernel, layer norm, a wide GELU and a scale."""
    bare = {"activation": "linear", "normed": False}
    first, start = d.conv(maps, 2 * stride - 1, stride, **bare), d.last
    depthwise = d.conv(None, d.rng.choice([5, 7]), **bare)
    d.add(Layer.buildNormLayer("layer"))
    wide, narrow = d.conv(4 * maps, 1, activation="gelu", normed=False), d.conv(maps, 1, **bare)
    d.add(Layer.buildAddLayer(), start, d.add(Layer.buildScaleLayer(0.1)))
    return f"{first} res({depthwise} layernorm {wide} gelu {narrow})"


def enlarge(d: Draft, maps: int, how: str) -> str:
    """Doubles the maps, by a "transposed" convolution or by interpolation."""
    d.size = (1 if d.signal else 2 * d.size[0], 2 * d.size[1])
    if how != "transposed":
        d.add(Layer.buildUpsampleLayer(d.window(2), how))
        return how
    two, d.channels = d.window(2), maps
    d.add(Layer.buildTransposedConvLayer(maps, two, stride=two, activation="linear"))
    return f"t{maps}"
