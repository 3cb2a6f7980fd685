"""Descriptions of layers, and the builder that lists them. The names are JavaCNN's."""

from __future__ import annotations

import json
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from cnnrs import _native
from cnnrs._checks import count, to_json

Activation = Literal["sigmoid", "tanh", "relu", "leaky_relu", "silu", "linear"]
Mode = Literal["mean", "max"]
SizeLike = int | Sequence[int]
Normalize = Literal["standard"] | float | tuple[Any, Any] | None


class Size(NamedTuple):
    """A height and a width. Wherever one is wanted, an int or a pair does as well."""

    height: int
    width: int


def _size(name: str, size: Any) -> list[int]:
    sides = [size, size] if np.ndim(size) == 0 else list(size)
    if len(sides) != 2:
        raise ValueError(f"{name} must be a number or (height, width), not {size!r}")
    return [count(name, side) for side in sides]


def _padding(padding: Any) -> str | list[int]:
    if not isinstance(padding, str):
        return _size("padding", padding)
    if padding != "same":
        raise ValueError(f'padding must be a size or "same", not {padding!r}')
    return padding


def _normalize(normalize: Any) -> Any:
    if isinstance(normalize, tuple | list) and len(normalize) == 2:
        mean, std = (np.ravel(np.asarray(part, float)).tolist() for part in normalize)
        return {"mean": mean, "std": std}
    if isinstance(normalize, numbers.Real) and not isinstance(normalize, bool):
        return float(normalize)
    if normalize is None or (isinstance(normalize, str) and normalize == "standard"):
        return normalize
    raise ValueError(
        f'normalize must be "standard", a number, (mean, std) or None, not {normalize!r}'
    )


def _checked(layers: Iterable[Layer]) -> list[Layer]:
    layers = list(layers)
    for layer in layers:
        if not isinstance(layer, Layer):
            raise TypeError(f"expected a layer from one of Layer's build methods, not {layer!r}")
    return layers


class Layer:
    """An immutable description of one layer. Make one with a `build…Layer` method."""

    __slots__ = ("_json",)

    def __init__(self, description: Mapping[str, Any]) -> None:
        """Rebuild a layer from what `to_dict` returned."""
        what = f"{description.get('kind')} layer"
        self._json = to_json(what, description)
        _native.check_layer(what, self._json)

    @staticmethod
    def buildInputLayer(
        size: SizeLike, *, channels: int = 1, normalize: Normalize = "standard"
    ) -> Layer:
        """The images, always the first layer. A height of 1 makes a network for signals.

        `normalize` is "standard" (each channel's mean and deviation in the first training set),
        a number to divide by, an explicit `(mean, std)`, or None.
        """
        return _layer(
            "input",
            size=_size("size", size),
            channels=count("channels", channels),
            normalize=_normalize(normalize),
        )

    @staticmethod
    def buildConvLayer(
        maps: int,
        kernel: SizeLike,
        *,
        activation: Activation = "sigmoid",
        stride: SizeLike = 1,
        padding: SizeLike | Literal["same"] = 0,
        groups: int = 1,
        batch_norm: bool = False,
    ) -> Layer:
        """A convolution to `maps` channels.

        "same" padding gives ceil(size / stride) outputs. With as many `groups` as channels it is
        depthwise. Batch norm comes before the activation, in place of the bias.
        """
        return _layer(
            "conv",
            maps=count("maps", maps),
            kernel=_size("kernel", kernel),
            activation=activation,
            stride=_size("stride", stride),
            padding=_padding(padding),
            groups=count("groups", groups),
            batch_norm=batch_norm,
        )

    @staticmethod
    def buildSampLayer(
        size: SizeLike,
        *,
        mode: Mode = "mean",
        stride: SizeLike | None = None,
        padding: SizeLike | Literal["same"] = 0,
    ) -> Layer:
        """The mean or the largest of each window. `stride` defaults to `size`.

        A remainder is dropped, and a mean counts padding as zeros.
        """
        return _layer(
            "samp",
            size=_size("size", size),
            mode=mode,
            stride=_size("stride", size if stride is None else stride),
            padding=_padding(padding),
        )

    @staticmethod
    def buildGlobalSampLayer(*, mode: Mode = "mean") -> Layer:
        """The mean or the largest of each whole map."""
        return _layer("global_samp", mode=mode)

    @staticmethod
    def buildDenseLayer(
        units: int, *, activation: Activation = "sigmoid", batch_norm: bool = False
    ) -> Layer:
        """A fully connected layer."""
        units = count("units", units)
        return _layer("dense", units=units, activation=activation, batch_norm=batch_norm)

    @staticmethod
    def buildDropoutLayer(rate: float) -> Layer:
        """In training, zeroes a share `rate` of its values at random and scales up the rest."""
        return _layer("dropout", rate=rate)

    @staticmethod
    def buildResidualLayer(
        body: Iterable[Layer],
        *,
        shortcut: Iterable[Layer] | None = None,
        activation: Activation = "relu",
    ) -> Layer:
        """`activation(body(x) + shortcut(x))`. With no shortcut, `x` itself is added."""
        return _layer(
            "residual",
            body=[layer.to_dict() for layer in _checked(body)],
            shortcut=[layer.to_dict() for layer in _checked(shortcut or ())],
            activation=activation,
        )

    @staticmethod
    def buildOutputLayer(
        outputs: int,
        *,
        activation: Literal["sigmoid", "softmax", "linear"] = "sigmoid",
        initial_bias: float | None = None,
    ) -> Layer:
        """The last, fully connected layer, whose activation decides the loss.

        Softmax trains on cross-entropy, the others on half the squared error. A linear output
        regresses, and one sigmoid output means two classes. With no `initial_bias`, each of K
        sigmoids starts at its prior of 1 / K.
        """
        outputs = count("outputs", outputs)
        return _layer("output", outputs=outputs, activation=activation, initial_bias=initial_bias)

    def to_dict(self) -> dict[str, Any]:
        """Return the description as plain JSON values, with its `kind` and every option."""
        return dict(json.loads(self._json))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layer) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.to_dict()["kind"])

    def __repr__(self) -> str:
        return f"Layer({self.to_dict()})"


def _layer(kind: str, **options: Any) -> Layer:
    return Layer({"kind": kind, **options})


class LayerBuilder:
    """A list of layers, from which any number of networks can be made."""

    def __init__(self, layers: Iterable[Layer] = ()) -> None:
        self._layers = _checked(layers)

    def addLayer(self, layer: Layer) -> LayerBuilder:
        """Append a layer, and return the builder."""
        self._layers += _checked([layer])
        return self

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers so far."""
        return tuple(self._layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LayerBuilder) and self.layers == other.layers

    def __repr__(self) -> str:
        return f"LayerBuilder({self._layers})"
