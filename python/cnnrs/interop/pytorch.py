"""Matches a PyTorch model's own state dictionary to an equivalent network's, by order."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from cnnrs.data import natural_key

Arrays = dict[str, np.ndarray]

_NORM_KEYS = ("weight", "bias", "running_mean", "running_var")


def state_by_order(own: Mapping[str, np.ndarray], given: Mapping[str, Any]) -> Arrays:
    """Return `given` under the keys of `own`.

    Kernels are matched in their order and batch norms in theirs, so a module may declare all its
    convolutions before its norms.
    """
    kernels, norms = _modules(given)
    layers = [key.removesuffix(".weight") for key, array in own.items() if array.ndim > 1]
    normed = [layer for layer in layers if f"{layer}.norm.weight" in own]
    for what, theirs, ours in [
        ("weighted layers", kernels, layers),
        ("batch norms", norms, normed),
    ]:
        if len(theirs) != len(ours):
            raise ValueError(
                f"the dictionary has {len(theirs)} {what} ({', '.join(theirs)}), but the network "
                f"has {len(ours)} ({', '.join(ours)})"
            )
    norm_of = dict(zip(normed, norms, strict=True))
    state: Arrays = {}
    for layer, (name, module) in zip(layers, kernels.items(), strict=True):
        shape = own[f"{layer}.weight"].shape
        weight = module["weight"]
        weight = weight[:, :, None] if weight.ndim == 3 else weight  # a Conv1d's
        _check_shape(f"{name}.weight", weight, layer, shape)
        bias = module.get("bias", np.zeros(shape[0], np.float32))
        _check_shape(f"{name}.bias", bias, layer, shape[:1])
        arrays = {"weight": weight, "bias": bias}
        if layer in norm_of:
            norm = {"weight": np.ones_like(bias), "bias": np.zeros_like(bias)}
            norm |= norms[norm_of[layer]]
            for key, array in norm.items():
                _check_shape(f"{norm_of[layer]}.{key}", array, layer, shape[:1])
            arrays = with_batch_norm(arrays, *(norm[key] for key in _NORM_KEYS))
        state |= {f"{layer}.{key}": array for key, array in arrays.items()}
    return state


def with_batch_norm(
    layer: Arrays, gain: np.ndarray, shift: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> Arrays:
    """Return a layer's arrays with a batch norm after them, whose mean takes in their bias."""
    norm = zip(_NORM_KEYS, (gain, shift, mean - layer["bias"], variance), strict=True)
    return {"weight": layer["weight"]} | {f"norm.{key}": array for key, array in norm}


def _check_shape(key: str, array: np.ndarray, layer: str, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(
            f"{key} has shape {array.shape}, but by its order it belongs to layer {layer}, "
            f"which needs {shape}"
        )


def _modules(given: Mapping[str, Any]) -> tuple[dict[str, Arrays], dict[str, Arrays]]:
    """Return the arrays of the convolutions and dense layers, and of the batch norms, by module."""
    modules: dict[str, Arrays] = {}
    for key, value in given.items():
        name, _, part = str(key).rpartition(".")
        if part == "num_batches_tracked":
            continue
        if part not in _NORM_KEYS:
            raise ValueError(f"{key} is not part of a convolution, a dense layer or a batch norm")
        if part == "weight" and name in modules:
            raise _lost_order(f"{key} is not the first of its layer's arrays")
        modules.setdefault(name, {})[part] = np.asarray(value).astype(np.float32, copy=False)
    kernels, norms = {}, {}
    for name, module in modules.items():
        if {"running_mean", "running_var"} <= module.keys():
            norms[name] = module
        elif np.ndim(module.get("weight", 0)) > 1:
            kernels[name] = module
        else:
            raise ValueError(
                f"{name} is not a convolution, a dense layer or a batch norm with statistics"
            )
    # PyTorch marks its own dictionaries, whose order needs no check.
    if not hasattr(given, "_metadata"):
        is_sorted = list(given) == sorted(given, key=str)
        for group in (kernels, norms):
            _check_order(group, is_sorted)
    return kernels, norms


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
