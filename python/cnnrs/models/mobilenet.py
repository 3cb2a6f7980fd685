"""Networks of inverted residual blocks: MobileNetV3 (Howard et al., 2019) and EfficientNet (Tan
and Le, 2019)."""

from __future__ import annotations

from typing import NamedTuple

from cnnrs.layers import Activation, Layer
from cnnrs.models.body import Body, normed


class _Block(NamedTuple):
    kernel: int
    stride: int
    expanded: int
    maps: int
    squeezed: int
    """The units of its squeeze-and-excitation, or 0 for none."""


_Stages = list[tuple[Activation, list[tuple[int, int, int, int, int]]]]

_SMALL: _Stages = [
    ("relu", [(3, 2, 16, 16, 8)]),
    ("relu", [(3, 2, 72, 24, 0), (3, 1, 88, 24, 0)]),
    ("hardswish", [(5, 2, 96, 40, 24), *2 * [(5, 1, 240, 40, 64)]]),
    ("hardswish", [(5, 1, 120, 48, 32), (5, 1, 144, 48, 40)]),
    ("hardswish", [(5, 2, 288, 96, 72), *2 * [(5, 1, 576, 96, 144)]]),
]
_LARGE: _Stages = [
    ("relu", [(3, 1, 16, 16, 0)]),
    ("relu", [(3, 2, 64, 24, 0), (3, 1, 72, 24, 0)]),
    ("relu", [(5, 2, 72, 40, 24), *2 * [(5, 1, 120, 40, 32)]]),
    ("hardswish", [(3, 2, 240, 80, 0), (3, 1, 200, 80, 0), *2 * [(3, 1, 184, 80, 0)]]),
    ("hardswish", [(3, 1, 480, 112, 120), (3, 1, 672, 112, 168)]),
    ("hardswish", [(5, 2, 672, 160, 168), *2 * [(5, 1, 960, 160, 240)]]),
]
_B0: _Stages = [
    ("silu", [(3, 1, 32, 16, 8)]),
    ("silu", [(3, 2, 96, 24, 4), (3, 1, 144, 24, 6)]),
    ("silu", [(5, 2, 144, 40, 6), (5, 1, 240, 40, 10)]),
    ("silu", [(3, 2, 240, 80, 10), *2 * [(3, 1, 480, 80, 20)]]),
    ("silu", [(5, 1, 480, 112, 20), *2 * [(5, 1, 672, 112, 28)]]),
    ("silu", [(5, 2, 672, 192, 28), *3 * [(5, 1, 1152, 192, 48)]]),
    ("silu", [(3, 1, 1152, 320, 48)]),
]


def _add_block(
    body: Body,
    name: str,
    block: _Block,
    channels: int,
    activation: Activation,
    excitation: tuple[Activation, Activation],
) -> None:
    body.shrink(block.stride)
    start, wide = len(body.layers), block.expanded
    norms = (f"{name}.bn{number}" for number in (1, 2, 3))
    if expands := wide != channels:
        body.add(normed(wide, 1, activation=activation), f"{name}.conv_pw", next(norms))
    depthwise = normed(wide, block.kernel, stride=block.stride, groups=wide, activation=activation)
    body.add(depthwise, f"{name}.conv_dw", next(norms))
    if block.squeezed:
        maps, (inner, gate) = len(body.layers), excitation
        body.add(Layer.buildGlobalSampLayer())
        body.add(Layer.buildDenseLayer(block.squeezed, activation=inner), f"{name}.se.conv_reduce")
        body.add(Layer.buildDenseLayer(wide, activation=gate), f"{name}.se.conv_expand")
        body.add(Layer.buildMultiplyLayer(), skip=maps)
    projection = f"{name}.conv_pwl" if expands else f"{name}.conv_pw"
    body.add(normed(block.maps, 1, activation="linear"), projection, next(norms))
    if block.stride == 1 and block.maps == channels:
        body.add(Layer.buildAddLayer(), skip=start)


def _blocks(stages: _Stages, excitation: tuple[Activation, Activation]) -> Body:
    body, channels = Body("classifier"), _Block(*stages[0][1][0]).expanded
    body.shrink(2)
    body.add(normed(channels, stride=2, activation=stages[-1][0]), "conv_stem", "bn1")
    for stage, (activation, rows) in enumerate(stages):
        for number, block in enumerate(map(_Block._make, rows)):
            _add_block(body, f"blocks.{stage}.{number}", block, channels, activation, excitation)
            channels = block.maps
    return body


def _mobilenetv3(stages: _Stages, maps: int, features: int) -> Body:
    body, name = _blocks(stages, ("relu", "hardsigmoid")), f"blocks.{len(stages)}.0"
    body.add(normed(maps, 1, activation="hardswish"), f"{name}.conv", f"{name}.bn1")
    body.pool()
    body.add(Layer.buildDenseLayer(features, activation="hardswish"), "conv_head")
    return body


def mobilenetv3_small() -> Body:
    """Eleven blocks."""
    return _mobilenetv3(_SMALL, 576, 1024)


def mobilenetv3_large() -> Body:
    """Fifteen blocks."""
    return _mobilenetv3(_LARGE, 960, 1280)


def efficientnet_b0() -> Body:
    """Sixteen blocks, each with squeeze-and-excitation."""
    body = _blocks(_B0, ("silu", "sigmoid"))
    body.add(normed(1280, 1, activation="silu"), "conv_head", "bn2")
    body.pool()
    return body
