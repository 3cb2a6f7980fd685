"""The layers of a published network between its input and its output."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from cnnrs.layers import Layer, LayerBuilder


def normed(maps: int, kernel: int = 3, **options: Any) -> Layer:
    """A padded convolution with batch norm, and by default ReLU."""
    options = {"activation": "relu", "padding": kernel // 2, "batch_norm": True, **options}
    return Layer.buildConvLayer(maps, kernel, **options)


class Body:
    """Layers that follow an input layer, and the modules of timm's that hold their weights.

    The last maps at each scale are named "stride2" to "stride32", and the vector that the output
    layer reads is named "features". Inputs count backwards, so any run of blocks can be cut out.

    Attributes:
        layers: The layers, whose indices in a network start at 1.
    """

    def __init__(self, output: str) -> None:
        """`output` is timm's name for the output layer."""
        self.layers: list[Layer] = []
        self._modules: dict[str, str] = {}
        self._output, self._stride = output, 1

    def add(
        self, layer: Layer, module: str | None = None, norm: str | None = None, *, skip: int = 0
    ) -> None:
        """Append a layer. With `skip`, it also reads the layer of that index."""
        inputs = [skip - len(self.layers) - 1, -1] if skip else None
        self.layers += LayerBuilder().addLayer(layer, inputs=inputs)
        if module:
            self.take("", module, norm)

    def take(self, part: str, module: str, norm: str | None = None) -> None:
        """Say where the weights of a part of the last layer, such as ".body.0", come from."""
        layer = f"{len(self.layers)}{part}"
        self._modules |= {layer: module} | ({f"{layer}.norm": norm} if norm else {})

    def timm_keys(self, keys: Iterable[str]) -> dict[str, str]:
        """Return timm's key for each of a `state_dict`'s."""
        modules, found = self._modules | {str(len(self.layers) + 1): self._output}, {}
        for key in keys:
            layer, _, array = key.rpartition(".")
            if module := modules.get(layer):
                # A layer scale is a bare parameter.
                found[key] = module if module.endswith(".gamma") else f"{module}.{array}"
        return found

    def shrink(self, stride: int) -> None:
        """Note that the next block has this stride."""
        if stride > 1 and self.layers:
            self.name_last(f"stride{self._stride}")
        self._stride *= stride

    def pool(self) -> None:
        """End the maps with their global mean."""
        self.name_last(f"stride{self._stride}")
        self.add(Layer.buildGlobalSampLayer())

    def name_last(self, name: str) -> None:
        """Give the last layer a name."""
        self.layers[-1:] = LayerBuilder().addLayer(self.layers[-1], name=name)
