"""Builds the PyTorch module for a list of cnnrs layer descriptions, with the same state keys."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Description = dict[str, Any]

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": partial(nn.ReLU, inplace=True),
    "leaky_relu": partial(nn.LeakyReLU, inplace=True),
    "silu": nn.SiLU,
    "linear": nn.Identity,
    "softmax": nn.Identity,  # the loss takes logits
}
MONOTONIC = {"sigmoid", "tanh", "relu", "leaky_relu"}


def as_maps(x: Tensor) -> Tensor:
    """Views units as 1 × 1 maps."""
    return x[:, :, None, None] if x.dim() == 2 else x


def same_padding(size: int, kernel: int, stride: int) -> tuple[int, int]:
    """The cells before and after one axis that leave ceil(size / stride) outputs."""
    total = max(kernel - (size % stride or stride), 0)
    return total // 2, total - total // 2


class Conv(nn.Conv2d):
    """A convolution, its batch norm and its activation."""

    def __init__(self, layer: Description, x: Tensor) -> None:
        x, padding, uneven = as_maps(x), layer["padding"], None
        if padding == "same":
            rows, columns = map(same_padding, x.shape[2:], layer["kernel"], layer["stride"])
            padding = (rows[0], columns[0])
            if padding != (rows[1], columns[1]):
                padding, uneven = (0, 0), (*columns, *rows)
        super().__init__(
            x.shape[1],
            layer["maps"],
            tuple(layer["kernel"]),
            tuple(layer["stride"]),
            tuple(padding),
            groups=layer["groups"],
            bias=not layer["batch_norm"],
        )
        self.uneven = uneven
        self.norm = nn.BatchNorm2d(layer["maps"]) if layer["batch_norm"] else nn.Identity()
        self.activation = ACTIVATIONS[layer["activation"]]()

    def forward(self, x: Tensor) -> Tensor:
        x = functional.pad(as_maps(x), self.uneven) if self.uneven else as_maps(x)
        return self.activation(self.norm(super().forward(x)))


class Dense(nn.Linear):
    """A dense or output layer, its batch norm and its activation."""

    def __init__(self, layer: Description, x: Tensor) -> None:
        units, batch_norm = layer.get("units") or layer["outputs"], layer.get("batch_norm")
        super().__init__(x[0].numel(), units, bias=not batch_norm)
        self.norm = nn.BatchNorm1d(units) if batch_norm else nn.Identity()
        self.activation = ACTIVATIONS[layer["activation"]]()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(super().forward(x.flatten(1))))


class Pool(nn.Module):
    """A sampling layer, which may take over the activation of the layer before it."""

    def __init__(self, layer: Description) -> None:
        super().__init__()
        pool = nn.MaxPool2d if layer["mode"] == "max" else nn.AvgPool2d
        self.pool = pool(*(tuple(layer[key]) for key in ("size", "stride", "padding")))
        self.activation: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.pool(as_maps(x)))


class GlobalPool(nn.Module):
    """One value a map."""

    def __init__(self, layer: Description, x: Tensor) -> None:
        super().__init__()
        whole = tuple(as_maps(x).shape[2:])
        self.pool = nn.MaxPool2d(whole) if layer["mode"] == "max" else nn.AdaptiveAvgPool2d(1)

    def forward(self, x: Tensor) -> Tensor:
        return self.pool(as_maps(x)).flatten(1)


class Residual(nn.Module):
    """The activated sum of a body and a shortcut."""

    def __init__(self, layer: Description, x: Tensor, pool_first: bool) -> None:
        super().__init__()
        self.body = chain(layer["body"], x, pool_first)
        self.shortcut = chain(layer["shortcut"], x, pool_first)
        self.activation = ACTIVATIONS[layer["activation"]]()

    def forward(self, x: Tensor) -> Tensor:
        body = self.body(x)
        return self.activation(body + self.shortcut(x).reshape_as(body))


def translate(layer: Description, x: Tensor, pool_first: bool) -> nn.Module:
    """The module for one layer, whose input is shaped like `x`."""
    match layer["kind"]:
        case "input":
            return nn.Identity()
        case "conv":
            return Conv(layer, x)
        case "dense" | "output":
            return Dense(layer, x)
        case "samp":
            return Pool(layer)
        case "global_samp":
            return GlobalPool(layer, x)
        case "dropout":
            return nn.Dropout(layer["rate"])
        case "residual":
            return Residual(layer, x, pool_first)
    raise ValueError(f"no PyTorch module for a {layer['kind']} layer")


def chain(layers: Sequence[Description], x: Tensor, pool_first: bool) -> nn.Sequential:
    """The layers in order, each sized by passing `x` through those before it."""
    modules = nn.Sequential()
    for index, layer in enumerate(layers):
        module = translate(layer, x, pool_first).eval()
        follows_monotonic = index > 0 and layers[index - 1].get("activation") in MONOTONIC
        if pool_first and follows_monotonic and layer["kind"] == "samp" and layer["mode"] == "max":
            module.activation, modules[-1].activation = modules[-1].activation, module.activation
        modules.append(module)
        x = module(x)
    return modules


@torch.no_grad()
def build_module(layers: Sequence[Description], pool_first: bool = False) -> nn.Sequential:
    """The network over normalised (N, C, H, W) images; a softmax output is left as logits.

    `pool_first` moves monotonic activations behind max-pooling, which computes the same for less.
    """
    image = torch.zeros(1, layers[0]["channels"], *layers[0]["size"])
    return chain(layers, image, pool_first).train()


def half_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """The loss of every output but softmax."""
    return functional.mse_loss(outputs, targets, reduction="sum") / (2 * len(outputs))
