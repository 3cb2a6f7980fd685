"""A network for samples of any shape."""

from __future__ import annotations

from cnnrs._arrays import Shape
from cnnrs.auto import signals
from cnnrs.layers import Layer, LayerBuilder

_LARGEST_UNSTRIDED_AREA = 64 * 64
_LARGEST_CENTRED_AREA = 40 * 40


def _conv(maps: int, kernel: list[int], stride: int = 1) -> Layer:
    padding = [side // 2 for side in kernel]
    return Layer.buildConvLayer(
        maps, kernel, activation="relu", stride=stride, padding=padding, batch_norm=True
    )


def _body(height: int, width: int, maps: int, last_side: int) -> list[Layer]:
    """Convolve and pool, with twice the maps each time, until no side is over `last_side`."""
    layers: list[Layer] = []
    sides = [height, width]
    while max(sides) > last_side:
        is_large = not layers and height * width > _LARGEST_UNSTRIDED_AREA
        reach, stride = (5, 2) if is_large else (3, 1)
        layers.append(_conv(maps, [reach if side > 1 else 1 for side in sides], stride))
        sides = [-(-side // stride) for side in sides]
        window = [2 if side > last_side else 1 for side in sides]
        is_odd = any(side % step for side, step in zip(sides, window, strict=True))
        # Padding keeps an odd side's last row, which may be all that tells two classes apart.
        layers.append(Layer.buildSampLayer(window, mode="max", padding="same" if is_odd else 0))
        sides = [-(-side // step) for side, step in zip(sides, window, strict=True)]
        maps = min(2 * maps, 128)
    return layers


def network_for(
    shape: Shape, outputs: int, *, regress: bool = False, tags: bool = False
) -> LayerBuilder:
    """Design the small network that `choose` trains from scratch.

    It repeats convolution, batch norm and max-pooling until the feature maps are small. Then
    comes a dense layer, or global average pooling to classify images of over 40 × 40 pixels.

    Args:
        shape: The height, width and channels of one sample. A signal has a height of 1.
        outputs: The number of classes, tags or regression targets.
        regress: Whether the output layer is linear, for regression.
        tags: Whether the output layer has a sigmoid for each tag, in place of a softmax.

    Returns:
        The layers, to pass to `CNN`.

    Examples:
        >>> from cnnrs import CNN, auto
        >>> CNN(auto.network_for((32, 32, 3), 10)).input_shape
        (32, 32, 3)
    """
    output = Layer.buildOutputLayer(
        outputs, activation="linear" if regress else "sigmoid" if tags else "softmax"
    )
    if signals.is_signal(shape):
        return signals.network(shape, output, keeps_positions=True)
    height, width, channels = shape
    is_small = height * width <= _LARGEST_CENTRED_AREA
    layers = [Layer.buildInputLayer((height, width), channels=channels)]
    # Small images are usually cut out round their subject. In a large one it may be anywhere.
    if is_small or regress:
        layers += _body(height, width, 32 if is_small and channels > 1 else 16, last_side=4)
        layers.append(Layer.buildDenseLayer(256 if outputs > 32 else 128, activation="relu"))
    else:
        layers += _body(height, width, 16, last_side=8)
        layers += [_conv(128, [3, 3]), Layer.buildGlobalSampLayer()]
    return LayerBuilder([*layers, output])
