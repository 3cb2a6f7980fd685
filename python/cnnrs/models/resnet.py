"""ResNet (He et al., 2015), with the stride in each block's 3 × 3 convolution."""

from __future__ import annotations

from collections.abc import Callable

from cnnrs.layers import Layer
from cnnrs.models.body import Body, normed


def _residual(steps: list[Layer], maps: int, stride: int, widens: bool) -> Layer:
    projection = [normed(maps, 1, stride=stride, activation="linear")]
    return Layer.buildResidualLayer(steps, shortcut=projection if widens or stride > 1 else None)


def basic_block(maps: int, stride: int = 1, widens: bool = False) -> Layer:
    """Two 3 × 3 convolutions. A block that changes the shape projects its shortcut."""
    steps = [normed(maps, stride=stride), normed(maps, activation="linear")]
    return _residual(steps, maps, stride, widens)


def _bottleneck(maps: int, stride: int, widens: bool) -> Layer:
    inner = maps // 4
    steps = [normed(inner, 1), normed(inner, stride=stride), normed(maps, 1, activation="linear")]
    return _residual(steps, maps, stride, widens)


def _resnet(block: Callable[[int, int, bool], Layer], stages: list[tuple[int, int]]) -> Body:
    """Each stage is its maps and its number of blocks."""
    body, channels = Body("fc"), 64
    body.shrink(2)
    body.add(normed(channels, 7, stride=2), "conv1", "bn1")
    body.shrink(2)
    body.add(Layer.buildSampLayer(3, mode="max", stride=2, padding=1))
    for stage, (maps, blocks) in enumerate(stages, 1):
        for number in range(blocks):
            name, stride = f"layer{stage}.{number}", 2 if stage > 1 and number == 0 else 1
            body.shrink(stride)
            body.add(layer := block(maps, stride, maps != channels))
            parts, channels = layer.to_dict(), maps
            for step in range(len(parts["body"])):
                body.take(f".body.{step}", f"{name}.conv{step + 1}", f"{name}.bn{step + 1}")
            if parts["shortcut"]:
                body.take(".shortcut.0", f"{name}.downsample.0", f"{name}.downsample.1")
    body.pool()
    return body


def resnet18() -> Body:
    """Eight basic blocks."""
    return _resnet(basic_block, [(64, 2), (128, 2), (256, 2), (512, 2)])


def resnet50() -> Body:
    """Sixteen bottleneck blocks."""
    return _resnet(_bottleneck, [(256, 3), (512, 4), (1024, 6), (2048, 3)])
