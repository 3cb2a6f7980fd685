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
    """A height and a width. Wherever a size is wanted, a pair or one number for both will do.

    Attributes:
        height: The number of rows.
        width: The number of columns.
    """

    height: int
    width: int


def _pair(name: str, size: Any) -> list[Any]:
    sides = list(size) if isinstance(size, Iterable) and not isinstance(size, str) else [size] * 2
    if len(sides) != 2:
        advice = ". Channels have an argument of their own" if len(sides) == 3 else ""
        raise ValueError(f"{name} must be a number or (height, width), not {size!r}{advice}")
    return sides


def checked_size(name: str, size: Any, least: int = 0) -> list[int]:
    """Return a size, in any of its forms, as a height and a width."""
    return [count(name, side, least) for side in _pair(name, size)]


def _borders(padding: Any, least: int = 0) -> list[list[int]]:
    """Return the cells before and after the rows, and before and after the columns."""
    return [checked_size("padding", axis, least) for axis in _pair("padding", padding)]


def _padding(padding: Any) -> str | list[int] | list[list[int]]:
    if not isinstance(padding, str):
        (top, bottom), (left, right) = borders = _borders(padding)
        return [top, left] if (top, left) == (bottom, right) else borders
    if padding != "same":
        raise ValueError(f'padding must be "same", a size, or 0 for none, not {padding!r}')
    return padding


def _convolution(kind: str, padding: Any, activation: Any, **options: Any) -> Layer:
    checks: dict[str, Any] = {"maps": count, "groups": count, "batch_norm": flag, "bias": flag}
    checked = {name: checks.get(name, checked_size)(name, value) for name, value in options.items()}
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
    """An immutable description of one layer, made by one of the `build…Layer` methods.

    Layers compute what PyTorch's do. A method raises `TypeError` for an argument of the wrong type.
    Ranges and shapes are checked by `CNN`, whose error names the layer. A size, kernel, stride or
    padding, and a number of maps, units or groups, may be at most 2**24.

    Args:
        description: What `to_dict` returned.

    Raises:
        ValueError: If the description has an unknown kind or key.
    """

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
        """Describe the input, which is always the first layer.

        Args:
            size: The height and width of the images. A height of 1 makes a network for signals. A
                network with no dense or output layer takes other sizes too, and this is then the
                size of its training patches.
            channels: 1 for grey, 3 for colour, or any other number up to 65,536.
            normalize: How the values are scaled. "standard" uses each channel's mean and standard
                deviation in the first training set. "per_image" uses each image's own statistics,
                so that its brightness does not matter, and "per_channel" those of each channel of
                each image. A number divides the values. `(mean, std)` gives the statistics, each as
                one number or one for each channel. None leaves the values alone.

        Returns:
            The layer.

        Raises:
            ValueError: If `size` is not one or two numbers, or `normalize` is none of these.

        Examples:
            >>> from cnnrs import Layer
            >>> photos = Layer.buildInputLayer((96, 128), channels=3)
            >>> signals = Layer.buildInputLayer((1, 500), normalize="per_image")
        """
        return _layer(
            "input",
            size=checked_size("size", size),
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
        """Describe a convolution, followed by an activation.

        A side of n becomes (n + 2 × padding − window) // stride + 1, where the window is dilation ×
        (kernel − 1) + 1.

        Args:
            maps: The number of output channels.
            kernel: The height and width of the kernels. For signals it is a pair such as (1, 5).
            activation: The function that follows, by a name that `buildActivationLayer` lists.
            stride: The step from one window to the next.
            padding: The zeros to add on each side, as a size or as `((top, bottom), (left,
                right))`. "same" adds enough for ceil(n / stride) outputs, with any odd one at the
                end.
            dilation: The step between the pixels of one window.
            groups: The number of independent groups, which must divide both the input channels and
                `maps`. As many groups as channels makes a depthwise convolution.
            batch_norm: Whether a batch norm comes before the activation, in place of the bias.
            bias: Whether a layer without batch norm has a bias.

        Returns:
            The layer.

        Raises:
            ValueError: If a number is negative, or the activation or the padding is unknown.

        Examples:
            >>> from cnnrs import Layer
            >>> classic = Layer.buildConvLayer(6, 5)
            >>> modern = Layer.buildConvLayer(
            ...     32, 3, activation="relu", padding="same", batch_norm=True
            ... )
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
        """Describe a transposed convolution, which enlarges its maps by about `stride`.

        Args:
            maps: The number of output channels.
            kernel: The height and width of the kernels.
            activation: The function that follows, by a name that `buildActivationLayer` lists.
            stride: The step in the output from one input pixel to the next.
            padding: The pixels to cut from each side of the output, as a size or as `((top,
                bottom), (left, right))`. "same" turns a side of n into n × stride.
            output_padding: The pixels to add at the bottom and the right. They must be fewer than
                the stride or the dilation.
            dilation: The step between the pixels of one window.
            groups: The number of independent groups of channels, as in `buildConvLayer`.
            batch_norm: Whether a batch norm comes before the activation, in place of the bias.
            bias: Whether a layer without batch norm has a bias.

        Returns:
            The layer.

        Raises:
            ValueError: If a number is negative, or the activation or the padding is unknown.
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
        """Describe pooling, which JavaCNN calls sampling. Pixels that fill no window are dropped.

        Args:
            size: The height and width of the window.
            mode: "mean" for average pooling, or "max".
            stride: The step from one window to the next. The default is `size`.
            padding: As in `buildConvLayer`. It may be at most half a window before the map, and
                must be less than a whole window after it.
            count_padding: Whether a mean counts the padding as zeros, or leaves it out.

        Returns:
            The layer.

        Raises:
            ValueError: If a number is negative, or the mode or the padding is unknown.

        Examples:
            >>> from cnnrs import Layer
            >>> halving = Layer.buildSampLayer(2, mode="max")
        """
        return _layer(
            "samp",
            size=checked_size("size", size),
            mode=choice("mode", mode, Mode),
            stride=checked_size("stride", size if stride is None else stride),
            padding=_padding(padding),
            count_padding=flag("count_padding", count_padding),
        )

    @staticmethod
    def buildGlobalSampLayer(*, mode: Mode = "mean") -> Layer:
        """Describe global pooling, which leaves one value for each channel.

        Args:
            mode: "mean" for average pooling, or "max".

        Returns:
            The layer.

        Raises:
            ValueError: If the mode is unknown.
        """
        return _layer("global_samp", mode=choice("mode", mode, Mode))

    @staticmethod
    def buildUpsampleLayer(
        scale: float | Sequence[float],
        mode: Interpolation = "nearest",
        *,
        align_corners: bool = False,
    ) -> Layer:
        """Describe a resizing of each map, as by PyTorch's `interpolate` when it is given a size.

        Args:
            scale: The factor for both sides, or a pair of factors. It may be a fraction, and the
                new sides are rounded down.
            mode: The interpolation, "nearest" or "bilinear".
            align_corners: Whether "bilinear" keeps the centres of the corner pixels in place.

        Returns:
            The layer.

        Raises:
            ValueError: If a factor is not finite, or the mode is unknown.
        """
        return _layer(
            "upsample",
            scale=[number("scale", factor) for factor in _pair("scale", scale)],
            mode=choice("mode", mode, Interpolation),
            align_corners=flag("align_corners", align_corners),
        )

    @staticmethod
    def buildPadLayer(padding: Borders, mode: PadMode = "zeros") -> Layer:
        """Describe a border that is added to each map, or cropped from it.

        Args:
            padding: The pixels on each side, as a size or as `((top, bottom), (left, right))`. A
                negative number crops.
            mode: "zeros", "edge" to repeat the nearest pixel, or "reflect" to mirror about it.

        Returns:
            The layer.

        Raises:
            ValueError: If the padding has another form, or the mode is unknown.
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
        """Describe a fully connected layer, which flattens its input.

        Args:
            units: The number of outputs.
            activation: The function that follows, by a name that `buildActivationLayer` lists.
            batch_norm: Whether a batch norm comes before the activation, in place of the bias.
            bias: Whether a layer without batch norm has a bias.

        Returns:
            The layer.

        Raises:
            ValueError: If `units` is negative, or the activation is unknown.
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
        """Describe an activation function on its own.

        As the last layer, a softmax or a sigmoid on a vector classifies as an output layer does,
        and a softmax on maps classifies each pixel.

        Args:
            activation: "sigmoid", "tanh", "relu", "relu6", "leaky_relu", "elu", "silu", "gelu",
                "gelu_tanh", "hardsigmoid", "hardswish" or "linear". In the last layer it may also
                be "softmax".
            slope: The slope of "leaky_relu" below zero. The default is 0.01.

        Returns:
            The layer.

        Raises:
            ValueError: If the activation is unknown.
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
        """Describe a batch, layer or group normalisation.

        It brings values to a mean of 0 and a standard deviation of 1, and then scales and shifts
        each channel.

        Args:
            kind: What the statistics are taken over. "batch" takes each channel over the batch,
                "layer" the channels of each pixel, and "group" each group of channels of an image.
            groups: The number of groups in a group norm. As many as there are channels makes an
                instance norm.
            eps: A small positive number that is added to the variance.
            momentum: The share of the way, from 0 to 1, that a batch norm's running statistics move
                towards each batch's. In a model's first steps they move further.
            affine: Whether the layer has the learned scale and shift.
            activation: The function that follows, by a name that `buildActivationLayer` lists.

        Returns:
            The layer.

        Raises:
            ValueError: If the kind or the activation is unknown.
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
        """Describe a multiplication of each channel by a weight, such as ConvNeXt's layer scale.

        Args:
            initial: The value at which the weights start.
            bias: Whether a bias is also added to each channel.
            learned: Whether training changes the weights. `CNN.load_state_dict` always can.

        Returns:
            The layer.

        Raises:
            ValueError: If `initial` is not finite.
        """
        return _layer(
            "scale",
            initial=number("initial", initial),
            bias=flag("bias", bias),
            learned=flag("learned", learned),
        )

    @staticmethod
    def buildDropoutLayer(rate: float, *, per: DropoutUnit = "value") -> Layer:
        """Describe dropout, which in training zeroes values at random and scales up the rest.

        Args:
            rate: The share that is zeroed. It must be at least 0 and below 1.
            per: What is kept or dropped as one: a "value", a "channel" of an image, or a whole
                "sample". At the end of a residual branch, "sample" is stochastic depth.

        Returns:
            The layer.

        Raises:
            ValueError: If `rate` is not finite, or `per` is unknown.
        """
        return _layer("dropout", rate=number("rate", rate), per=choice("per", per, DropoutUnit))

    @staticmethod
    def buildConcatLayer() -> Layer:
        """Describe the concatenation of the channels of several inputs, in order.

        The inputs must have one height and width. Name them in `LayerBuilder.addLayer`.

        Returns:
            The layer.
        """
        return _layer("concat")

    @staticmethod
    def buildAddLayer(activation: Activation = "linear") -> Layer:
        """Describe the sum of several inputs, which `LayerBuilder.addLayer` names.

        A side of length 1 is broadcast.

        Args:
            activation: The function that follows, by a name that `buildActivationLayer` lists.

        Returns:
            The layer.

        Raises:
            ValueError: If the activation is unknown.
        """
        return _layer("add", activation=choice("activation", activation, Activation))

    @staticmethod
    def buildMultiplyLayer() -> Layer:
        """Describe the elementwise product of two inputs, which `LayerBuilder.addLayer` names.

        A side of length 1 is broadcast, as in squeeze-and-excitation.

        Returns:
            The layer.
        """
        return _layer("multiply")

    @staticmethod
    def buildSliceLayer(start: int, stop: int) -> Layer:
        """Describe a slice of the input's channels.

        Args:
            start: The first channel that is kept, counted from 0.
            stop: The channel after the last that is kept.

        Returns:
            The layer.

        Raises:
            ValueError: If a bound is negative.
        """
        return _layer("slice", start=count("start", start), stop=count("stop", stop))

    @staticmethod
    def buildShuffleLayer(groups: int) -> Layer:
        """Describe ShuffleNet's channel shuffle, which interleaves equal groups of channels.

        Args:
            groups: The number of groups, which must divide the channels.

        Returns:
            The layer.

        Raises:
            ValueError: If `groups` is negative.
        """
        return _layer("shuffle", groups=count("groups", groups))

    @staticmethod
    def buildReshapeLayer(size: SizeLike, channels: int) -> Layer:
        """Describe the same values in another shape, such as maps from a vector.

        As in PyTorch, the values are read and placed in the order channel, row, column.

        Args:
            size: The height and width of the output. A size of 1 gives a vector.
            channels: The channels of the output.

        Returns:
            The layer.

        Raises:
            ValueError: If a number is negative.
        """
        return _layer(
            "reshape", size=checked_size("size", size), channels=count("channels", channels)
        )

    @staticmethod
    def buildResidualLayer(
        body: Iterable[Layer],
        *,
        shortcut: Iterable[Layer] | None = None,
        activation: Activation = "relu",
    ) -> Layer:
        """Describe a residual block, `activation(body(x) + shortcut(x))`, as one layer.

        The layers inside it follow one another, and have no names or inputs. Blocks may be nested
        16 deep.

        Args:
            body: The layers of the main branch.
            shortcut: The layers of the other branch. By default `x` itself is added.
            activation: The function that follows, by a name that `buildActivationLayer` lists.

        Returns:
            The layer.

        Raises:
            ValueError: If the activation is unknown.

        Examples:
            >>> from cnnrs import Layer
            >>> def conv(activation):
            ...     return Layer.buildConvLayer(16, 3, activation=activation, padding="same")
            >>> block = Layer.buildResidualLayer([conv("relu"), conv("linear")])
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
        """Describe the last, fully connected layer, whose activation decides the task.

        Args:
            outputs: The number of classes, tags or values. One sigmoid output means two classes.
            activation: "softmax" classifies, by default on cross-entropy. "sigmoid" classifies on
                squared error, or gives tags with `loss="binary_cross_entropy"`. "linear" regresses.
            initial_bias: The value at which the biases start. The default is 0, except that K
                sigmoid outputs start at −ln(K − 1), so that each begins at 1 / K.

        Returns:
            The layer.

        Raises:
            ValueError: If `outputs` is negative, or the activation is none of these.
        """
        return _layer(
            "output",
            outputs=count("outputs", outputs),
            activation=choice("activation", activation, OutputActivation),
            initial_bias=None if initial_bias is None else number("initial_bias", initial_bias),
        )

    @staticmethod
    def buildPixelOutputLayer(classes: int) -> Layer:
        """Describe the last layer of a network that segments: a 1 × 1 convolution and a softmax.

        Its labels are class numbers of shape (N, height, width). A negative pixel is ignored.

        Args:
            classes: The number of classes, including the background.

        Returns:
            The layer.

        Raises:
            ValueError: If `classes` is negative.
        """
        return _layer("pixel_output", classes=count("classes", classes))

    def to_dict(self) -> dict[str, Any]:
        """Return the description, from which `Layer(description)` rebuilds the layer.

        Returns:
            The layer's `kind` and every option, as plain JSON values.
        """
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
    """A list of layers, from which any number of models can be made.

    A network has one input, and its output is that of its last layer. It may have 2,000 layers,
    with 20,000 inputs among them.

    Args:
        layers: The first layer, or the first few.

    Raises:
        TypeError: If one of them is not a `Layer`.

    Examples:
        >>> from cnnrs import CNN, Layer, LayerBuilder
        >>> builder = (
        ...     LayerBuilder(Layer.buildInputLayer(32))
        ...     .addLayer(Layer.buildConvLayer(8, 3, padding="same"), name="fine")
        ...     .addLayer(Layer.buildSampLayer(2))
        ...     .addLayer(Layer.buildUpsampleLayer(2), name="coarse")
        ...     .addLayer(Layer.buildConcatLayer(), inputs=["fine", "coarse"])
        ...     .addLayer(Layer.buildPixelOutputLayer(2))
        ... )
        >>> len(CNN(builder).layers)
        6
    """

    def __init__(self, layers: Iterable[Layer] | Layer = ()) -> None:
        self._layers = _checked("the builder", [layers] if isinstance(layers, Layer) else layers)

    def addLayer(
        self,
        layer: Layer,
        *,
        name: str | None = None,
        inputs: LayerKey | Sequence[LayerKey] | None = None,
    ) -> LayerBuilder:
        """Append a layer. Its name and inputs become part of its description.

        Args:
            layer: The layer.
            name: A name that serves wherever the layer's index does, as in `CNN.forward`.
            inputs: The earlier layer or layers that it reads, by name or index. By default it reads
                the one before it, whose index is also -1.

        Returns:
            The builder itself, so that calls can be chained.

        Raises:
            TypeError: If `layer` is not a `Layer`, or `name` is not a string.
            ValueError: If `inputs` is empty.
        """
        (layer,) = _checked("layer", [layer])
        if wiring := _wiring(name, inputs):
            layer = Layer(layer.to_dict() | wiring)
        self._layers = [*self._layers, layer]
        return self

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers that have been added so far."""
        return tuple(self._layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self._layers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LayerBuilder) and self.layers == other.layers

    def __repr__(self) -> str:
        return f"LayerBuilder({self._layers})"
