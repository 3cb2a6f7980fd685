"""The ImageNet weights of timm's ResNet-18."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from cnnrs._extras import require

REPOSITORY = "timm/resnet18.a1_in1k"
# A commit, so that the weights cannot change under the same name.
REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
FILE = "model.safetensors"
CLASSES = 1000
# From the repository's config.json, whose mean and deviation are for a white of 1.
MEAN = 255 * np.array([0.485, 0.456, 0.406])
STD = 255 * np.array([0.229, 0.224, 0.225])
INTERPOLATION = "bicubic"
CROP = 0.95

_FIRST_BLOCK = 3
_NORM_KEYS = ("weight", "bias", "running_mean", "running_var")


def _names() -> dict[str, str]:
    """Return timm's key for each of ours."""
    layers = {"1": ("conv1", "bn1")}
    for index in range(8):
        ours, theirs = _FIRST_BLOCK + index, f"layer{index // 2 + 1}.{index % 2}"
        for step in (1, 2):
            layers[f"{ours}.body.{step - 1}"] = (f"{theirs}.conv{step}", f"{theirs}.bn{step}")
        if index in (2, 4, 6):
            layers[f"{ours}.shortcut.0"] = (f"{theirs}.downsample.0", f"{theirs}.downsample.1")
    names = {"12.weight": "fc.weight", "12.bias": "fc.bias"}
    for layer, (conv, norm) in layers.items():
        names[f"{layer}.weight"] = f"{conv}.weight"
        names |= {f"{layer}.norm.{key}": f"{norm}.{key}" for key in _NORM_KEYS}
    return names


def _download() -> str:
    hub = require("huggingface_hub", "pretrained")
    try:
        return str(hub.hf_hub_download(REPOSITORY, FILE, revision=REVISION))
    except Exception as error:
        # The Hub's client lets through the errors of whichever HTTP library it uses.
        raise OSError(
            f"cannot download {FILE} of {REPOSITORY} from Hugging Face: {error}. If you have the "
            "file, give its path with pretrained=PATH"
        ) from error


def weights_file(source: str | os.PathLike[str]) -> Path:
    """Return the file that a path to the weights, or to their folder, stands for."""
    return Path(source, FILE) if Path(source).is_dir() else Path(source)


def resnet18_state(source: str | os.PathLike[str] | None) -> dict[str, np.ndarray]:
    """Return the weights under our keys, from a file, a folder that holds it, or else the Hub."""
    safetensors = require("safetensors", "pretrained")
    path = weights_file(_download() if source is None else source)
    try:
        arrays = require("safetensors.numpy", "pretrained").load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a safetensors file: {error}") from None
    names = _names()
    found = {key for key in arrays if not key.endswith("num_batches_tracked")}
    if odd := sorted(found ^ set(names.values())):
        fault = "has" if odd[0] in found else "lacks"
        raise ValueError(f"{path} does not hold timm's ResNet-18: it {fault} {odd[0]}")
    return {ours: arrays[theirs] for ours, theirs in names.items()}
