"""Descriptions of layers, and the builder that lists them. The names are JavaCNN's."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from cnnrs import _native
from cnnrs._checks import choice, count, flag, number, to_json, wrong_type

Activation = Literal["sigmoid", "tanh", "relu", "leaky_relu", "silu", "linear"]
OutputActivation = Literal["sigmoid", "softmax", "linear"]
Mode = Literal["mean", "max"]
SizeLike = int | Sequence[int]
Normalize = Literal["standard"] | float | tuple[Any, Any] | None


class Size(NamedTuple):
    """A height and a width. Wherever one is wanted, an int or a pair does as well."""

    height: int
    width: int


def _size(name: str, size: Any) -> list[int]:
    sides = list(size) if isinstance(size, Iterable) and not isinstance(size, str) else [size] * 2
    if len(sides) != 2:
        advice = ". Channels have an argument of their own" if len(sides) == 3 else ""
        raise ValueError(f"{name} must be a number or (height, width), not {size!r}{advice}")
    return [count(name, side) for side in sides]


def _padding(padding: Any) -> str | list[int]:
    if not isinstance(padding, str):
        return _size("padding", padding)
    if padding != "same":
        raise ValueError(f'padding must be "same", a size, or 0 for none, not {padding!r}')
    return padding


def _normalize(normalize: Any) -> Any:
    if isinstance(normalize, tuple | list) and len(normalize) == 2:
        mean, std = ([number("normalize", n) for n in np.ravel(part)] for part in normalize)
        return {"mean": mean, "std": std}
    if np.isscalar(normalize) and not isinstance(normalize, str | bool):
        return number("normalize", normalize)
    if normalize is None or (isinstance(normalize, str) and normalize == "standard"):
        return normalize
    raise ValueError(
        f'normalize must be "standard", a number, (mean, std) or None, not {normalize!r}'
    )


def _checked(name: str, layers: Iterable[Layer]) -> list[Layer]:
    if not isinstance(layers, Iterable):
        raise wrong_type(name, "a list of layers", layers)
    layers = list(layers)
    for layer in layers:
        if not isinstance(layer, Layer):
            raise wrong_type("a layer", "made by one of Layer's build methods", layer)
    return layers


class Layer:
    """An immutable description of one layer. Make one with a `build…Layer` method."""

    __slots__ = ("_json",)

    def __init__(self, description: Mapping[str, Any]) -> None:
        """Rebuild a layer from what `to_dict` returned."""
        if not isinstance(description, Mapping):
            raise wrong_type("a layer", "made by one of Layer's build methods", description)
        what = f"{description.get('kind')} layer"
        self._json = to_json(what, dict(description))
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
            activation=choice("activation", activation, Activation),
            stride=_size("stride", stride),
            padding=_padding(padding),
            groups=count("groups", groups),
            batch_norm=flag("batch_norm", batch_norm),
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
            mode=choice("mode", mode, Mode),
            stride=_size("stride", size if stride is None else stride),
            padding=_padding(padding),
        )

    @staticmethod
    def buildGlobalSampLayer(*, mode: Mode = "mean") -> Layer:
        """The mean or the largest of each whole map."""
        return _layer("global_samp", mode=choice("mode", mode, Mode))

    @staticmethod
    def buildDenseLayer(
        units: int, *, activation: Activation = "sigmoid", batch_norm: bool = False
    ) -> Layer:
        """A fully connected layer."""
        return _layer(
            "dense",
            units=count("units", units),
            activation=choice("activation", activation, Activation),
            batch_norm=flag("batch_norm", batch_norm),
        )

    @staticmethod
    def buildDropoutLayer(rate: float) -> Layer:
        """In training, zeroes a share `rate` of its values at random and scales up the rest."""
        return _layer("dropout", rate=number("rate", rate))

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
            body=[layer.to_dict() for layer in _checked("body", body)],
            shortcut=[layer.to_dict() for layer in _checked("shortcut", shortcut or ())],
            activation=choice("activation", activation, Activation),
        )

    @staticmethod
    def buildOutputLayer(
        outputs: int,
        *,
        activation: OutputActivation = "sigmoid",
        initial_bias: float | None = None,
    ) -> Layer:
        """The last, fully connected layer, whose activation decides the loss.

        Softmax trains on cross-entropy, the others on half the squared error. A linear output
        regresses, and one sigmoid output means two classes. With no `initial_bias`, each of K
        sigmoids starts at its prior of 1 / K.
        """
        return _layer(
            "output",
            outputs=count("outputs", outputs),
            activation=choice("activation", activation, OutputActivation),
            initial_bias=None if initial_bias is None else number("initial_bias", initial_bias),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the description as plain JSON values, with its `kind` and every option."""
        return dict(json.loads(self._json))

    def __eq__(self, other: object) -> bool:
        # In single precision, which is what a model keeps of its normalisation.
        return isinstance(other, Layer) and bool(
            json.loads(self._json, parse_float=np.float32)
            == json.loads(other._json, parse_float=np.float32)
        )

    def __hash__(self) -> int:
        return hash(self.to_dict()["kind"])

    def __reduce__(self) -> tuple[Any, ...]:
        return Layer, (self.to_dict(),)

    def __repr__(self) -> str:
        return f"Layer({self.to_dict()})"


def _layer(kind: str, **options: Any) -> Layer:
    return Layer({"kind": kind, **options})


class LayerBuilder:
    """A list of layers, from which any number of networks can be made. It may start with some."""

    def __init__(self, layers: Iterable[Layer] | Layer = ()) -> None:
        self._layers = _checked("the builder", [layers] if isinstance(layers, Layer) else layers)

    def addLayer(self, layer: Layer) -> LayerBuilder:
        """Append a layer, and return the builder."""
        self._layers = [*self._layers, *_checked("layer", [layer])]
        return self

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers so far."""
        return tuple(self._layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self._layers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LayerBuilder) and self.layers == other.layers

    def __repr__(self) -> str:
        return f"LayerBuilder({self._layers})"
