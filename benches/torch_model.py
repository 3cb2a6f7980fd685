"""Builds the PyTorch module for a list of cnnrs layer descriptions, with the same state keys."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from wiring import Description, sources_of

Ends = tuple[int, int]

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": partial(nn.ReLU, inplace=True),
    "leaky_relu": partial(nn.LeakyReLU, inplace=True),
    "relu6": partial(nn.ReLU6, inplace=True),
    "elu": nn.ELU,
    "silu": nn.SiLU,
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, approximate="tanh"),
    "hardsigmoid": nn.Hardsigmoid,
    "hardswish": nn.Hardswish,
    "linear": nn.Identity,
    "softmax": nn.Identity,  # the loss takes logits
}
MONOTONIC = {"sigmoid", "tanh", "relu", "leaky_relu"}


def as_maps(x: Tensor) -> Tensor:
    """Views units as 1 × 1 maps."""
    return x[:, :, None, None] if x.dim() == 2 else x


def on_maps(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Applies a function of maps, and gives units if every input was units."""
    y = function(*map(as_maps, inputs))
    return y.flatten(1) if all(x.dim() == 2 for x in inputs) else y


def pad(x: Tensor, borders: Sequence[Sequence[int]], **options: Any) -> Tensor:
    """Adds cells before and after the rows and the columns. Negative numbers crop."""
    return functional.pad(x, (*borders[1], *borders[0]), **options)


def same_padding(size: int, span: int, stride: int) -> Ends:
    """The cells before and after one axis that leave ceil(size / stride) outputs."""
    total = max(span - (size % stride or stride), 0)
    return total // 2, total - total // 2


def same_cut(size: int, span: int, stride: int) -> Ends:
    """The cells to cut from a transposed convolution that leave size × stride outputs."""
    before = max(span - stride, 0) // 2
    return before, span - stride - before


def borders_of(layer: Description, x: Tensor) -> list[Ends]:
    """The padding of a layer with a window, before and after each axis."""
    if layer["padding"] != "same":
        return [(n, n) if isinstance(n, int) else (n[0], n[1]) for n in layer["padding"]]
    axes = zip(layer.get("kernel") or layer["size"], layer.get("dilation", (1, 1)), strict=True)
    spans = [dilation * (kernel - 1) + 1 for kernel, dilation in axes]
    rule = same_cut if layer["kind"] == "transposed_conv" else same_padding
    return list(map(rule, as_maps(x).shape[2:], spans, layer["stride"]))


def split_padding(layer: Description, x: Tensor) -> tuple[Ends, list[Ends] | None]:
    """The padding that PyTorch's own layer can do, and any uneven borders that it cannot."""
    (top, bottom), (left, right) = borders = borders_of(layer, x)
    return ((top, left), None) if (top, left) == (bottom, right) else ((0, 0), borders)


def conv_options(layer: Description, x: Tensor) -> dict[str, Any]:
    """The arguments that both kinds of convolution take."""
    return {
        "in_channels": x.shape[1],
        "out_channels": layer["maps"],
        "kernel_size": tuple(layer["kernel"]),
        "stride": tuple(layer["stride"]),
        "dilation": tuple(layer["dilation"]),
        "groups": layer["groups"],
        "bias": layer["bias"] and not layer["batch_norm"],
    }


class Conv(nn.Conv2d):
    """A convolution, its batch norm and its activation."""

    def __init__(self, layer: Description, x: Tensor) -> None:
        padding, uneven = split_padding(layer, x)
        super().__init__(padding=padding, **conv_options(layer, x))
        self.uneven = uneven
        self.norm = nn.BatchNorm2d(layer["maps"]) if layer["batch_norm"] else nn.Identity()
        self.activation = ACTIVATIONS[layer["activation"]]()

    def forward(self, x: Tensor) -> Tensor:
        x = pad(as_maps(x), self.uneven) if self.uneven else as_maps(x)
        return self.activation(self.norm(super().forward(x)))


class TransposedConv(nn.ConvTranspose2d):
    """A transposed convolution, its batch norm and its activation."""

    def __init__(self, layer: Description, x: Tensor) -> None:
        (padding, uneven), extra = split_padding(layer, x), tuple(layer["output_padding"])
        super().__init__(padding=padding, output_padding=extra, **conv_options(layer, x))
        self.uneven = uneven
        self.norm = nn.BatchNorm2d(layer["maps"]) if layer["batch_norm"] else nn.Identity()
        self.activation = ACTIVATIONS[layer["activation"]]()

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(as_maps(x))
        if self.uneven:
            # Cells that no window reaches hold the bias alone.
            bias = 0 if self.bias is None else self.bias[:, None, None]
            y = pad(y - bias, [(-before, -after) for before, after in self.uneven]) + bias
        return self.activation(self.norm(y))


class PixelOutput(nn.Conv2d):
    """Each pixel's logits."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(as_maps(x))


class Dense(nn.Linear):
    """A dense or output layer, its batch norm and its activation."""

    def __init__(self, layer: Description, x: Tensor) -> None:
        units, batch_norm = layer.get("units") or layer["outputs"], layer.get("batch_norm")
        super().__init__(x[0].numel(), units, bias=layer.get("bias", True) and not batch_norm)
        self.norm = nn.BatchNorm1d(units) if batch_norm else nn.Identity()
        self.activation = ACTIVATIONS[layer["activation"]]()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(super().forward(x.flatten(1))))


class Pool(nn.Module):
    """A sampling layer, which may take over the activation of the layer before it."""

    def __init__(self, layer: Description, x: Tensor) -> None:
        super().__init__()
        padding, self.uneven = split_padding(layer, x)
        window = tuple(layer["size"]), tuple(layer["stride"]), padding
        self.is_max, self.counts = layer["mode"] == "max", layer["count_padding"]
        mean = nn.AvgPool2d(*window, count_include_pad=self.counts)
        self.pool = nn.MaxPool2d(*window) if self.is_max else mean
        self.activation: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = as_maps(x)
        if not self.uneven:
            return self.activation(self.pool(x))
        y = self.pool(pad(x, self.uneven, value=-torch.inf if self.is_max else 0))
        if not (self.is_max or self.counts):
            y = y / self.pool(pad(torch.ones_like(x), self.uneven))
        return self.activation(y)


class Norm(nn.BatchNorm2d):
    """A norm of any kind, and its activation. Batch norm's class holds the state of all three."""

    def __init__(self, layer: Description, x: Tensor) -> None:
        options = {key: layer[key] for key in ("eps", "momentum", "affine")}
        super().__init__(x.shape[1], track_running_stats=layer["norm"] == "batch", **options)
        self.kind, self.groups = layer["norm"], layer["groups"]
        self.activation = ACTIVATIONS[layer["activation"]]()

    def normalise(self, x: Tensor) -> Tensor:
        rest = self.weight, self.bias, self.eps
        if self.kind == "layer":
            pixels = functional.layer_norm(x.permute(0, 2, 3, 1), [self.num_features], *rest)
            return pixels.permute(0, 3, 1, 2)
        if self.kind == "group":
            return functional.group_norm(x, self.groups, *rest)
        return super().forward(x)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(on_maps(self.normalise, x))


class Scale(nn.Module):
    """A factor for each channel, and perhaps a bias."""

    def __init__(self, layer: Description, x: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full(x.shape[1:2], float(layer["initial"])))
        self.bias = nn.Parameter(torch.zeros(x.shape[1])) if layer["bias"] else None
        self.requires_grad_(layer["learned"])

    def forward(self, x: Tensor) -> Tensor:
        shape = (-1, *[1] * (x.dim() - 2))
        y = x * self.weight.view(shape)
        return y if self.bias is None else y + self.bias.view(shape)


class Dropout(nn.Dropout):
    """Drops values, channels or samples."""

    def __init__(self, layer: Description) -> None:
        super().__init__(layer["rate"])
        self.own_axes = {"value": None, "channel": 2, "sample": 1}[layer["per"]]

    def forward(self, x: Tensor) -> Tensor:
        if self.own_axes is None:
            return super().forward(x)
        shape = [side if axis < self.own_axes else 1 for axis, side in enumerate(x.shape)]
        return x * super().forward(x.new_ones(shape))


class Function(nn.Module):
    """A layer with no state."""

    def __init__(self, function: Callable[..., Tensor], activation: str = "linear") -> None:
        super().__init__()
        self.function, self.activation = function, ACTIVATIONS[activation]()

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.activation(self.function(*inputs))


class Residual(nn.Module):
    """The activated sum of a body and a shortcut."""

    def __init__(self, layer: Description, x: Tensor, pool_first: bool) -> None:
        super().__init__()
        self.body = connect(layer["body"], x, pool_first)
        self.shortcut = connect(layer["shortcut"], x, pool_first)
        self.activation = ACTIVATIONS[layer["activation"]]()

    def forward(self, x: Tensor) -> Tensor:
        body = self.body(x)
        return self.activation(body + self.shortcut(x).reshape_as(body))


def lone_activation(layer: Description) -> nn.Module:
    """An activation that leaves its input whole, since other layers may read that too."""
    if layer["slope"] is not None:
        return nn.LeakyReLU(layer["slope"])
    module = ACTIVATIONS[layer["activation"]]()
    module.inplace = False
    return module


def global_pool(mode: str, x: Tensor) -> Tensor:
    """One value a map."""
    if mode == "max":
        return functional.max_pool2d(as_maps(x), as_maps(x).shape[2:]).flatten(1)
    return functional.adaptive_avg_pool2d(as_maps(x), 1).flatten(1)


def upsample(layer: Description, x: Tensor) -> Tensor:
    """Interpolates to the size that the scale gives."""
    x, corners = as_maps(x), layer["align_corners"] if layer["mode"] == "bilinear" else None
    size = [int(n * by + 1e-6) for n, by in zip(x.shape[2:], layer["scale"], strict=True)]
    return functional.interpolate(x, size, mode=layer["mode"], align_corners=corners)


def shuffle(groups: int, x: Tensor) -> Tensor:
    """As torchvision's ShuffleNet does it, since `nn.ChannelShuffle` has no ONNX export."""
    batch, channels, *size = x.shape
    return x.view(batch, groups, channels // groups, *size).transpose(1, 2).flatten(1, 2)


def translate(layer: Description, x: Tensor, pool_first: bool) -> nn.Module:
    """The module for one layer, whose first input is shaped like `x`."""
    match layer["kind"]:
        case "input":
            return nn.Identity()
        case "conv":
            return Conv(layer, x)
        case "transposed_conv":
            return TransposedConv(layer, x)
        case "dense" | "output":
            return Dense(layer, x)
        case "pixel_output":
            return PixelOutput(x.shape[1], layer["classes"], 1)
        case "samp":
            return Pool(layer, x)
        case "global_samp":
            return Function(partial(global_pool, layer["mode"]))
        case "upsample":
            return Function(partial(upsample, layer))
        case "pad":
            mode = {"zeros": "constant", "edge": "replicate", "reflect": "reflect"}[layer["mode"]]
            return Function(lambda x: pad(as_maps(x), layer["padding"], mode=mode))
        case "activation":
            return lone_activation(layer)
        case "norm":
            return Norm(layer, x)
        case "scale":
            return Scale(layer, x)
        case "dropout":
            return Dropout(layer)
        case "slice":
            return Function(lambda x: x[:, layer["start"] : layer["stop"]])
        case "shuffle":
            return Function(partial(shuffle, layer["groups"]))
        case "reshape":
            size = () if tuple(layer["size"]) == (1, 1) else layer["size"]
            return Function(lambda x: x.reshape(-1, layer["channels"], *size))
        case "concat":
            return Function(partial(on_maps, lambda *inputs: torch.cat(inputs, 1)))
        case "add":
            total = partial(on_maps, lambda *inputs: reduce(torch.add, inputs))
            return Function(total, layer["activation"])
        case "multiply":
            return Function(partial(on_maps, torch.mul))
        case "residual":
            return Residual(layer, x, pool_first)
    raise ValueError(f"no PyTorch module for a {layer['kind']} layer")


class Graph(nn.Sequential):
    """Modules in order. Each reads the one before it, unless `sources` lists others for it."""

    sources: dict[int, list[int]]

    def forward(self, x: Tensor) -> Tensor:
        values = {-1: x}
        for index, module in enumerate(self):
            x = values[index] = module(*(values[n] for n in self.sources.get(index, [index - 1])))
        return x


def connect(layers: Sequence[Description], x: Tensor, pool_first: bool) -> nn.Sequential:
    """The layers, each sized by passing `x` through those before it."""
    sources, values = sources_of(layers), {-1: x}
    readers = Counter(source for read in sources.values() for source in read)
    # A plain chain frees each value once it has been read.
    modules = Graph() if any("inputs" in layer for layer in layers) else nn.Sequential()
    modules.sources = sources
    for index, layer in enumerate(layers):
        inputs, source = [values[n] for n in sources[index]], sources[index][0]
        modules.append(module := translate(layer, inputs[0], pool_first).eval())
        is_max_pool = layer["kind"] == "samp" and layer["mode"] == "max"
        if pool_first and is_max_pool and source >= 0 and readers[source] == 1:
            before = modules[source]
            if layers[source].get("activation") in MONOTONIC and hasattr(before, "activation"):
                module.activation, before.activation = before.activation, module.activation
        values[index] = module(*inputs)
    return modules


@torch.no_grad()
def build_module(layers: Sequence[Description], pool_first: bool = False) -> nn.Sequential:
    """The network over normalised (N, C, H, W) images; a softmax output is left as logits.

    `pool_first` moves monotonic activations behind max-pooling, which computes the same for less.
    """
    images = torch.zeros(2, layers[0]["channels"], *layers[0]["size"])
    return connect(layers, images, pool_first).train()


def half_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """The default loss of every output but softmax."""
    return functional.mse_loss(outputs, targets, reduction="sum") / (2 * len(outputs))
