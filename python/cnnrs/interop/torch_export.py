"""Has PyTorch write a module as an ONNX graph, with all that it does in training."""

from __future__ import annotations

import copy
import io
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from cnnrs._extras import require
from cnnrs.interop.operators.pooling import adaptive_windows

torch = require("torch", "torch")
onnx = require("onnx", "torch")
functional = torch.nn.functional

_OPSET = 17
_CHANNEL_DROPOUTS = (functional.dropout1d, functional.dropout2d)
_ADAPTIVE_POOLS = {
    functional.adaptive_avg_pool1d: (1, torch.mean),
    functional.adaptive_avg_pool2d: (2, torch.mean),
    functional.adaptive_max_pool1d: (1, torch.amax),
    functional.adaptive_max_pool2d: (2, torch.amax),
}


def _channel_dropout(
    input: Any, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    if not training or p == 0:
        return input
    mask = functional.dropout(torch.ones(*map(int, input.shape[:2]), *[1] * (input.ndim - 2)), p)
    return input.mul_(mask) if inplace else input * mask


def _channel_shuffle(input: Any, groups: int) -> Any:
    batch, _, *size = map(int, input.shape)
    return input.reshape(batch, groups, -1, *size).transpose(1, 2).reshape(batch, -1, *size)


def _adaptive_pool(x: Any, wanted: list[int], reduce: Any) -> Any:
    """Pool window by window, where the windows differ in size or overlap."""
    for axis, new in enumerate(wanted, x.ndim - len(wanted)):
        old = int(x.shape[axis])
        if old == 1:
            x = x.expand(*(new if a == axis else -1 for a in range(x.ndim)))
        elif old != new:
            ends = adaptive_windows(old, new)
            pooled = {(a, b): reduce(x.narrow(axis, a, b - a), axis, keepdim=True) for a, b in ends}
            x = torch.cat([pooled[window] for window in ends], axis)
    return x


class _Decomposing(torch.overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
    """Spells out, in functions that the exporter knows, a few that it does not."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _CHANNEL_DROPOUTS:
            return _channel_dropout(*args, **kwargs)
        if function is torch.channel_shuffle:
            return _channel_shuffle(*args, **kwargs)
        if function in _ADAPTIVE_POOLS and len(args) == 2:
            (rank, reduce), (x, size) = _ADAPTIVE_POOLS[function], args
            sides = [int(side) for side in x.shape[-rank:]]
            size = size if isinstance(size, tuple | list) else [size] * rank
            wanted = [
                old if new is None else int(new) for old, new in zip(sides, size, strict=True)
            ]
            if wanted == sides:
                return x
            if np.mod(sides, wanted).any():
                return _adaptive_pool(x, wanted, reduce)
            return function(x, wanted)
        return function(*args, **kwargs)


def main_output(outputs: Any, training: bool) -> Any:
    """Return the tensor that a module predicts, without the auxiliary ones that training adds."""
    if isinstance(outputs, Mapping):
        named = [outputs[key] for key in ("out", "logits") if key in outputs]
        outputs = named[:1] or list(outputs.values())
    if isinstance(outputs, tuple | list) and (len(outputs) == 1 or (training and outputs)):
        outputs = outputs[0]
    if not isinstance(outputs, torch.Tensor):
        raise ValueError(
            'the module must return one tensor, or a dict that has it as "out". Wrap it in a '
            "module that returns the one to learn"
        )
    return outputs


class _Traced(torch.nn.Module):  # type: ignore[misc, name-defined]
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Any) -> Any:
        with _Decomposing():
            return main_output(self.module(images), training=True)


def cpu_copy(module: Any) -> Any:
    """Return a copy to experiment on: float32, on the CPU."""
    return copy.deepcopy(module).to("cpu", torch.float32)


def training_graph(module: Any, example: Any) -> Any:
    """Return the graph, whose inputs are the images and then the module's arrays by their keys.

    A module in eval mode is put in training mode. One that is in it already keeps the modes of its
    parts, since a batch norm in eval mode is how PyTorch's users fix its statistics.
    """
    traced, file = _Traced(cpu_copy(module)), io.BytesIO()
    if not module.training:
        traced.train()
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]), torch.no_grad():
        warnings.simplefilter("ignore")
        # The tracing exporter is quicker than dynamo, and needs no onnxscript.
        torch.onnx.export(
            traced,
            (example,),
            file,
            dynamo=False,
            opset_version=_OPSET,
            training=torch.onnx.TrainingMode.PRESERVE,
            export_params=False,
            do_constant_folding=False,
        )
    return onnx.load_from_string(file.getvalue())
