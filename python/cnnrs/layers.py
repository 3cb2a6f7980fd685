"""Descriptions of layers, and the builder that lists them. The names are JavaCNN's."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from cnnrs import _native
from cnnrs._checks import choice, count, flag, number, to_json, wrong_type

Activation = Literal[
    "sigmoid",
    "tanh",
    "relu",
    "leaky_relu",
    "relu6",
    "elu",
    "silu",
    "gelu",
    "gelu_tanh",
    "hardsigmoid",
    "hardswish",
    "linear",
]
LoneActivation = Literal[Activation, "softmax"]
OutputActivation = Literal["sigmoid", "softmax", "linear"]
Mode = Literal["mean", "max"]
Interpolation = Literal["nearest", "bilinear"]
NormKind = Literal["batch", "layer", "group"]
DropoutUnit = Literal["value", "channel", "sample"]
PadMode = Literal["zeros", "edge", "reflect"]
SizeLike = int | Sequence[int]
Borders = SizeLike | Sequence[Sequence[int]]
Padding = Borders | Literal["same"]
LayerKey = int | str
Normalize = Literal["standard", "per_image", "per_channel"] | float | tuple[Any, Any] | None


class Size(NamedTuple):
    """A height and a width. Wherever one is wanted, an int or a pair does as well."""

    height: int
    width: int


def _pair(name: str, size: Any) -> list[Any]:
    sides = list(size) if isinstance(size, Iterable) and not isinstance(size, str) else [size] * 2
    if len(sides) != 2:
        advice = ". Channels have an argument of their own" if len(sides) == 3 else ""
        raise ValueError(f"{name} must be a number or (height, width), not {size!r}{advice}")
    return sides


def _size(name: str, size: Any, least: int = 0) -> list[int]:
    return [count(name, side, least) for side in _pair(name, size)]


def _borders(padding: Any, least: int = 0) -> list[list[int]]:
    """Return the cells before and after the rows, and before and after the columns."""
    return [_size("padding", axis, least) for axis in _pair("padding", padding)]


def _padding(padding: Any) -> str | list[int] | list[list[int]]:
    if not isinstance(padding, str):
        (top, bottom), (left, right) = borders = _borders(padding)
        return [top, left] if (top, left) == (bottom, right) else borders
    if padding != "same":
        raise ValueError(f'padding must be "same", a size, or 0 for none, not {padding!r}')
    return padding


def _convolution(kind: str, padding: Any, activation: Any, **options: Any) -> Layer:
    checks: dict[str, Any] = {"maps": count, "groups": count, "batch_norm": flag, "bias": flag}
    checked = {name: checks.get(name, _size)(name, value) for name, value in options.items()}
    activation = choice("activation", activation, Activation)
    return _layer(kind, padding=_padding(padding), activation=activation, **checked)


def _normalize(normalize: Any) -> Any:
    if isinstance(normalize, tuple | list) and len(normalize) == 2:
        mean, std = ([number("normalize", n) for n in np.ravel(part)] for part in normalize)
        return {"mean": mean, "std": std}
    if np.isscalar(normalize) and not isinstance(normalize, str | bool):
        return number("normalize", normalize)
    names = ("standard", "per_image", "per_channel")
    if normalize is None or (isinstance(normalize, str) and normalize in names):
        return normalize
    raise ValueError(
        'normalize must be "standard", "per_image", "per_channel", a number, (mean, std) or None, '
        f"not {normalize!r}"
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
        self._json = _native.complete_layer(what, to_json(what, dict(description)))

    @staticmethod
    def buildInputLayer(
        size: SizeLike, *, channels: int = 1, normalize: Normalize = "standard"
    ) -> Layer:
        """The images, always the first layer.

        Args:
            size: Their height and width. A height of 1 makes a network for signals. A network
                with no dense or output layer takes other sizes too.
            channels: 1 for grey, 3 for colour, or any other number.
            normalize: "standard" (each channel's mean and deviation in the first training set),
                "per_image" (each image's own, so that brightness does not matter), "per_channel"
                (those of each channel of each image), a number to divide by, an explicit
                `(mean, std)`, or None.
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
        padding: Padding = 0,
        dilation: SizeLike = 1,
        groups: int = 1,
        batch_norm: bool = False,
        bias: bool = True,
    ) -> Layer:
        """A convolution.

        Args:
            maps: The channels of its output.
            kernel: The size of its window.
            activation: The function that follows the sums.
            stride: The step between windows.
            padding: The zeros on each side: a size, `((top, bottom), (left, right))`, or "same"
                for ceil(size / stride) outputs.
            dilation: The step between the cells of one window.
            groups: Independent sets of channels and maps. As many as channels is depthwise.
            batch_norm: Whether batch norm comes before the activation, in place of the bias.
            bias: Whether a layer without batch norm has a bias.
        """
        return _convolution(
            "conv",
            padding,
            activation,
            maps=maps,
            kernel=kernel,
            stride=stride,
            dilation=dilation,
            groups=groups,
            batch_norm=batch_norm,
            bias=bias,
        )

    @staticmethod
    def buildTransposedConvLayer(
        maps: int,
        kernel: SizeLike,
        *,
        activation: Activation = "sigmoid",
        stride: SizeLike = 1,
        padding: Padding = 0,
        output_padding: SizeLike = 0,
        dilation: SizeLike = 1,
        groups: int = 1,
        batch_norm: bool = False,
        bias: bool = True,
    ) -> Layer:
        """A transposed convolution, which enlarges its maps by about `stride`.

        The arguments that are not listed here are those of `buildConvLayer`.

        Args:
            padding: The cells cut from each side of the output. "same" leaves size × stride.
            output_padding: Cells added at the bottom and the right, fewer than the stride or the
                dilation.
        """
        return _convolution(
            "transposed_conv",
            padding,
            activation,
            maps=maps,
            kernel=kernel,
            stride=stride,
            output_padding=output_padding,
            dilation=dilation,
            groups=groups,
            batch_norm=batch_norm,
            bias=bias,
        )

    @staticmethod
    def buildSampLayer(
        size: SizeLike,
        *,
        mode: Mode = "mean",
        stride: SizeLike | None = None,
        padding: Padding = 0,
        count_padding: bool = True,
    ) -> Layer:
        """Pooling: the mean or the largest of each window. A remainder is dropped.

        Args:
            size: The size of its window.
            mode: "mean" or "max".
            stride: The step between windows. By default, `size`.
            padding: As in `buildConvLayer`: at most half a window before the map, and less than
                a whole one after it.
            count_padding: Whether a mean counts padding as zeros, or leaves it out.
        """
        return _layer(
            "samp",
            size=_size("size", size),
            mode=choice("mode", mode, Mode),
            stride=_size("stride", size if stride is None else stride),
            padding=_padding(padding),
            count_padding=flag("count_padding", count_padding),
        )

    @staticmethod
    def buildGlobalSampLayer(*, mode: Mode = "mean") -> Layer:
        """Pooling over each whole map, which leaves one value a channel.

        Args:
            mode: "mean" or "max".
        """
        return _layer("global_samp", mode=choice("mode", mode, Mode))

    @staticmethod
    def buildUpsampleLayer(
        scale: float | Sequence[float],
        mode: Interpolation = "nearest",
        *,
        align_corners: bool = False,
    ) -> Layer:
        """Resizes each map, as PyTorch's `interpolate` does when it is given a size.

        Args:
            scale: The factor, for both sides or for each. The sides are rounded down.
            mode: "nearest" or "bilinear".
            align_corners: Whether "bilinear" keeps the centres of the corner pixels in place.
        """
        return _layer(
            "upsample",
            scale=[number("scale", factor) for factor in _pair("scale", scale)],
            mode=choice("mode", mode, Interpolation),
            align_corners=flag("align_corners", align_corners),
        )

    @staticmethod
    def buildPadLayer(padding: Borders, mode: PadMode = "zeros") -> Layer:
        """Adds a border to each map, or crops it.

        Args:
            padding: A size, or `((top, bottom), (left, right))`. A negative number crops.
            mode: "zeros", "edge" to repeat the nearest pixel, or "reflect" to mirror about it.
        """
        borders = _borders(padding, least=-(2**63))
        return _layer("pad", padding=borders, mode=choice("mode", mode, PadMode))

    @staticmethod
    def buildDenseLayer(
        units: int,
        *,
        activation: Activation = "sigmoid",
        batch_norm: bool = False,
        bias: bool = True,
    ) -> Layer:
        """A fully connected layer, which flattens its input.

        Args:
            units: Its outputs.
            activation, batch_norm, bias: As in `buildConvLayer`.
        """
        return _layer(
            "dense",
            units=count("units", units),
            activation=choice("activation", activation, Activation),
            batch_norm=flag("batch_norm", batch_norm),
            bias=flag("bias", bias),
        )

    @staticmethod
    def buildActivationLayer(activation: LoneActivation, *, slope: float | None = None) -> Layer:
        """An activation on its own.

        As the last layer, "softmax" classifies a vector, or each pixel of maps, and "sigmoid"
        classifies a vector as a sigmoid output layer does.

        Args:
            activation: Any activation, or "softmax" in the last layer.
            slope: The slope of "leaky_relu" below zero. By default, 0.01.
        """
        return _layer(
            "activation",
            activation=choice("activation", activation, LoneActivation),
            slope=None if slope is None else number("slope", slope),
        )

    @staticmethod
    def buildNormLayer(
        kind: NormKind = "batch",
        *,
        groups: int = 1,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        activation: Activation = "linear",
    ) -> Layer:
        """Brings values to a mean of 0 and a deviation of 1, then scales and shifts each channel.

        Args:
            kind: What the statistics are taken over. "batch" takes each channel over the batch,
                "layer" the channels of each pixel, and "group" each group of channels of an image.
            groups: The groups of a group norm. As many as channels is instance norm.
            eps: Added to the variance.
            momentum: How far a step moves batch norm's running statistics.
            affine: Whether it has the learned scale and shift.
            activation: The function that follows.
        """
        return _layer(
            "norm",
            norm=choice("kind", kind, NormKind),
            groups=count("groups", groups),
            eps=number("eps", eps),
            momentum=number("momentum", momentum),
            affine=flag("affine", affine),
            activation=choice("activation", activation, Activation),
        )

    @staticmethod
    def buildScaleLayer(initial: float = 1.0, *, bias: bool = False, learned: bool = True) -> Layer:
        """Multiplies each channel by a weight of its own, as ConvNeXt's layer scale does.

        Args:
            initial: The value at which the weights start.
            bias: Whether it also adds a bias to each channel.
            learned: Whether training changes them. `load_state_dict` always can.
        """
        return _layer(
            "scale",
            initial=number("initial", initial),
            bias=flag("bias", bias),
            learned=flag("learned", learned),
        )

    @staticmethod
    def buildDropoutLayer(rate: float, *, per: DropoutUnit = "value") -> Layer:
        """In training, zeroes values at random and scales up the rest.

        Args:
            rate: The share that is zeroed.
            per: What is kept or dropped as one: a "value", a "channel" of an image, or a whole
                "sample", which at the end of a residual branch is stochastic depth.
        """
        return _layer("dropout", rate=number("rate", rate), per=choice("per", per, DropoutUnit))

    @staticmethod
    def buildConcatLayer() -> Layer:
        """The channels of several inputs of one size, in order. Name them in `addLayer`."""
        return _layer("concat")

    @staticmethod
    def buildAddLayer(activation: Activation = "linear") -> Layer:
        """The sum of several inputs, which `addLayer` names. A side of 1 is broadcast.

        Args:
            activation: The function that follows the sum.
        """
        return _layer("add", activation=choice("activation", activation, Activation))

    @staticmethod
    def buildMultiplyLayer() -> Layer:
        """The product of two inputs, which `addLayer` names.

        A side of 1 is broadcast, such as the one value a channel of squeeze-and-excitation.
        """
        return _layer("multiply")

    @staticmethod
    def buildSliceLayer(start: int, stop: int) -> Layer:
        """Some of its input's channels.

        Args:
            start: The first channel that is kept, counting from 0.
            stop: The channel after the last.
        """
        return _layer("slice", start=count("start", start), stop=count("stop", stop))

    @staticmethod
    def buildShuffleLayer(groups: int) -> Layer:
        """Interleaves groups of channels, as in ShuffleNet: first channels, then second ones.

        Args:
            groups: The number of equal groups.
        """
        return _layer("shuffle", groups=count("groups", groups))

    @staticmethod
    def buildReshapeLayer(size: SizeLike, channels: int) -> Layer:
        """The same values in another shape, such as maps from a vector.

        As in PyTorch, they are taken and placed in the order channel, row, column.

        Args:
            size: The height and width of its output. A size of 1 gives a vector.
            channels: The channels of its output.
        """
        return _layer("reshape", size=_size("size", size), channels=count("channels", channels))

    @staticmethod
    def buildResidualLayer(
        body: Iterable[Layer],
        *,
        shortcut: Iterable[Layer] | None = None,
        activation: Activation = "relu",
    ) -> Layer:
        """`activation(body(x) + shortcut(x))`, as one layer.

        Args:
            body: Layers that follow one another.
            shortcut: The same. By default, `x` itself is added.
            activation: The function that follows the sum.
        """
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
        """The last, fully connected layer, whose activation decides the default loss.

        Args:
            outputs: Classes, tags or numbers. One sigmoid output means two classes.
            activation: "softmax" trains on cross-entropy, and "sigmoid" and "linear" on half the
                squared error. A linear output regresses.
            initial_bias: By default 0, except that each of K sigmoids starts at 1 / K.
        """
        return _layer(
            "output",
            outputs=count("outputs", outputs),
            activation=choice("activation", activation, OutputActivation),
            initial_bias=None if initial_bias is None else number("initial_bias", initial_bias),
        )

    @staticmethod
    def buildPixelOutputLayer(classes: int) -> Layer:
        """The last layer of a network that segments: a 1 × 1 convolution and a softmax a pixel.

        Its labels are (N, height, width) class numbers, negative where a pixel is to be ignored.

        Args:
            classes: The number of classes, with the background.
        """
        return _layer("pixel_output", classes=count("classes", classes))

    def to_dict(self) -> dict[str, Any]:
        """Return the description as plain JSON values, with its `kind` and every option."""
        return dict(json.loads(self._json))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layer) and self._json == other._json

    def __hash__(self) -> int:
        return hash(self._json)

    def __reduce__(self) -> tuple[Any, ...]:
        return Layer, (self.to_dict(),)

    def __repr__(self) -> str:
        return f"Layer({self.to_dict()})"


def _layer(kind: str, **options: Any) -> Layer:
    return Layer({"kind": kind, **options})


def _wiring(name: Any, inputs: Any) -> dict[str, Any]:
    if not isinstance(name, str | None):
        raise wrong_type("name", "a string", name)
    wiring: dict[str, Any] = {} if name is None else {"name": name}
    if inputs is not None:
        is_one = isinstance(inputs, str) or not isinstance(inputs, Iterable)
        keys = [inputs] if is_one else list(inputs)
        if not keys:
            raise ValueError("inputs is empty. Leave it out to read the layer before")
        wiring["inputs"] = [k if isinstance(k, str) else count("inputs", k, -(2**63)) for k in keys]
    return wiring


class LayerBuilder:
    """A list of layers, from which any number of networks can be made. It may start with some."""

    def __init__(self, layers: Iterable[Layer] | Layer = ()) -> None:
        self._layers = _checked("the builder", [layers] if isinstance(layers, Layer) else layers)

    def addLayer(
        self,
        layer: Layer,
        *,
        name: str | None = None,
        inputs: LayerKey | Sequence[LayerKey] | None = None,
    ) -> LayerBuilder:
        """Append a layer, and return the builder. The name and the inputs become part of the layer.

        Args:
            layer: Any layer.
            name: A name for it, which serves wherever its index does.
            inputs: The earlier layers that it reads, by name or index. By default it reads the
                one before it, which is also index -1.
        """
        (layer,) = _checked("layer", [layer])
        if wiring := _wiring(name, inputs):
            layer = Layer(layer.to_dict() | wiring)
        self._layers = [*self._layers, layer]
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
