"""Matches a PyTorch model's own state dictionary to an equivalent network's, by order."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cnnrs.data import natural_key
from cnnrs.layers import Layer

Arrays = dict[str, np.ndarray]

_NORM_KEYS = ("weight", "bias", "running_mean", "running_var")
_KINDS = _KERNELS, _BATCH_NORMS, _NORMS, _SCALES = (
    "weighted layers",
    "batch norms",
    "layer and group norms",
    "scales",
)
Modules = dict[str, dict[str, Arrays]]
"""Arrays by the kind of their module, and then by its name."""


def state_by_order(layers: Sequence[Layer], own: Arrays, given: Mapping[str, Any]) -> Arrays:
    """Return `given` under the keys of `own`, which is the state of these layers.

    Each kind of module is matched in its own order, so a module may declare all its convolutions
    before its norms.
    """
    (ours, state), theirs = _own_modules(layers, own), _modules(given)
    for kind in _KINDS:
        if len(theirs[kind]) != len(ours[kind]):
            raise ValueError(
                f"the dictionary has {len(theirs[kind])} {kind} ({', '.join(theirs[kind])}), but "
                f"the network has {len(ours[kind])} ({', '.join(ours[kind])})"
            )
    # Norms come first, since a bias before a batch norm goes into its running mean.
    for kind in reversed(_KINDS):
        pairs = zip(ours[kind].items(), theirs[kind].items(), strict=True)
        for (layer, wanted), (name, module) in pairs:
            # What a module leaves out changes nothing.
            arrays = {key: np.full_like(array, key == "weight") for key, array in wanted.items()}
            for part, array in module.items():
                array = array[:, :, None] if array.ndim == 3 else array  # a Conv1d's
                if part == "bias" and (mean := f"{layer}.norm.running_mean") in state:
                    _check_shape(f"{name}.bias", array, layer, state[mean].shape)
                    state[mean] = state[mean] - array
                elif part not in wanted:
                    raise ValueError(f"{name}.{part} belongs to layer {layer}, which has no {part}")
                else:
                    _check_shape(f"{name}.{part}", array, layer, wanted[part].shape)
                    arrays[part] = array
            state |= {f"{layer}.{key}": array for key, array in arrays.items()}
    return state


def _check_shape(key: str, array: np.ndarray, layer: str, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(
            f"{key} has shape {array.shape}, but by its order it belongs to layer {layer}, "
            f"which needs {shape}"
        )


def _own_modules(layers: Sequence[Layer], own: Arrays) -> tuple[Modules, Arrays]:
    """Return the arrays that a module supplies, and those of fixed scales, which stay."""
    modules: Modules = {kind: {} for kind in _KINDS}
    described, fixed = [layer.to_dict() for layer in layers], {}
    for key, array in own.items():
        place, _, part = key.rpartition(".")
        if part not in _NORM_KEYS:
            continue
        layer: Any = described
        for step in place.removesuffix(".norm").split("."):
            layer = layer[int(step) if step.isdigit() else step]
        if layer.get("learned") is False:
            fixed[key] = array
            continue
        kind = {"norm": _NORMS, "scale": _SCALES}.get(layer["kind"], _KERNELS)
        kind = _BATCH_NORMS if f"{place}.running_mean" in own else kind
        modules[kind].setdefault(place, {})[part] = array
    return modules, fixed


def _modules(given: Mapping[str, Any]) -> Modules:
    modules: Modules = {kind: {} for kind in _KINDS}
    named: dict[str, Arrays] = {}
    for key, value in given.items():
        name, _, part = str(key).rpartition(".")
        if part == "num_batches_tracked":
            continue
        if part not in _NORM_KEYS:
            # A parameter with no module of its own, such as ConvNeXt's layer scale.
            if sum(side > 1 for side in np.shape(value)) != 1:
                raise ValueError(f"{key} is not part of a weighted layer, a norm or a scale")
            modules[_SCALES][key] = {"weight": np.asarray(value, np.float32).ravel()}
            continue
        if part == "weight" and name in named:
            raise _lost_order(f"{key} is not the first of its layer's arrays")
        named.setdefault(name, {})[part] = np.asarray(value).astype(np.float32, copy=False)
    for name, module in named.items():
        if {"running_mean", "running_var"} <= module.keys():
            modules[_BATCH_NORMS][name] = module
        elif np.ndim(module.get("weight", 0)) > 1:
            modules[_KERNELS][name] = module
        elif module.keys() == {"weight", "bias"}:
            modules[_NORMS][name] = module
        else:
            raise ValueError(f"{name} is not a convolution, a dense layer or a norm")
    # PyTorch marks its own dictionaries, whose order needs no check.
    if not hasattr(given, "_metadata"):
        is_sorted = list(given) == sorted(given, key=str)
        for group in modules.values():
            _check_order(group, is_sorted)
    return modules


def _check_order(modules: dict[str, Arrays], is_sorted: bool) -> None:
    """Refuse layers that may have changed places, and whose shapes would not show it."""
    shapes = {name: next(iter(arrays.values())).shape for name, arrays in modules.items()}
    for first, second in itertools.combinations(modules, 2):
        if shapes[first] != shapes[second]:
            continue
        # Numbers give an order, as in conv1 and conv2. The alphabet gives none.
        are_numbered = re.sub(r"\d+", "", first) == re.sub(r"\d+", "", second)
        if natural_key(first) > natural_key(second) if are_numbered else is_sorted:
            raise _lost_order(f"{first} comes before {second}, which has the same shape")


def _lost_order(sign: str) -> ValueError:
    return ValueError(
        f"{sign}, so the dictionary seems to have lost PyTorch's order, as a safetensors file "
        "does. Load it into the PyTorch model, and pass that model's state_dict()"
    )
