"""ConvNeXt (Liu et al., 2022)."""

from __future__ import annotations

from cnnrs.layers import Activation, Layer
from cnnrs.models.body import Body

# The maps and the blocks of each stage.
_ATTO = [(40, 2), (80, 2), (160, 6), (320, 2)]


def _norm() -> Layer:
    return Layer.buildNormLayer("layer", eps=1e-6)


def _conv(maps: int, side: int, activation: Activation = "linear") -> Layer:
    """A convolution whose windows do not overlap."""
    return Layer.buildConvLayer(maps, side, stride=side, activation=activation)


def _add_block(body: Body, name: str, maps: int) -> None:
    start = len(body.layers)
    depthwise = Layer.buildConvLayer(maps, 7, padding=3, groups=maps, activation="linear")
    body.add(depthwise, f"{name}.conv_dw")
    body.add(_norm(), f"{name}.norm")
    body.add(_conv(4 * maps, 1, "gelu"), f"{name}.mlp.fc1")
    body.add(_conv(maps, 1), f"{name}.mlp.fc2")
    body.add(Layer.buildScaleLayer(1e-6), f"{name}.gamma")
    body.add(Layer.buildAddLayer(), skip=start)


def convnext_atto() -> Body:
    """Twelve blocks."""
    body = Body("head.fc")
    for stage, (maps, blocks) in enumerate(_ATTO):
        body.shrink(2 if stage else 4)
        if stage:
            body.add(_norm(), f"stages.{stage}.downsample.0")
            body.add(_conv(maps, 2), f"stages.{stage}.downsample.1")
        else:
            body.add(_conv(maps, 4), "stem.0")
            body.add(_norm(), "stem.1")
        for number in range(blocks):
            _add_block(body, f"stages.{stage}.blocks.{number}", maps)
    body.pool()
    body.add(_norm(), "head.norm")
    return body
