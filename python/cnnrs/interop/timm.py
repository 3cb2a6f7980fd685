"""The ImageNet weights that timm publishes on Hugging Face."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

FILE = "model.safetensors"
CLASSES = 1000
# From the repositories' config.json, whose mean and deviation are for a white of 1.
MEAN = 255 * np.array([0.485, 0.456, 0.406])
STD = 255 * np.array([0.229, 0.224, 0.225])
INTERPOLATION = "bicubic"
_ADVICE = ". If you have the file, give its path with pretrained=PATH"


class DownloadError(OSError):
    """The weights are neither in Hugging Face's cache nor to be had from it."""

    @property
    def reason(self) -> str:
        """What failed, without the advice."""
        return str(self).removesuffix(_ADVICE)


def weights_file(source: str | os.PathLike[str]) -> Path:
    """Return the file that a path to the weights, or to their folder, stands for."""
    return Path(source, FILE) if Path(source).is_dir() else Path(source)


class Weights(NamedTuple):
    """One network's weights.

    Attributes:
        model: timm's name for them.
        revision: A commit, so that they cannot change under the same name.
        megabytes: The size of their file.
        crop: The share of a resized image that their makers cut out.
    """

    model: str
    revision: str
    megabytes: int
    crop: float = 0.875

    @property
    def repository(self) -> str:
        """Their name on Hugging Face."""
        return f"timm/{self.model}"

    def download(self) -> Path:
        """Return their file in Hugging Face's cache, which asks the network only if it lacks it."""
        import huggingface_hub as hub
        from huggingface_hub import constants

        # The cache's layout is documented, and the Hub's client is slow to import.
        folder = Path(constants.HF_HUB_CACHE, f"models--timm--{self.model}", "snapshots")
        if (cached := folder / self.revision / FILE).is_file():
            return cached
        file: dict[str, Any] = {
            "repo_id": self.repository,
            "filename": FILE,
            "revision": self.revision,
        }
        try:
            # This fails at once without a network, where a download would retry for long.
            hub.get_hf_file_metadata(hub.hf_hub_url(**file))
            return Path(hub.hf_hub_download(**file))
        except Exception as error:
            # The Hub's client lets through the errors of whichever HTTP library it uses.
            raise DownloadError(
                f"cannot download {FILE} of {self.repository} from Hugging Face: {error}{_ADVICE}"
            ) from error

    def state(
        self, source: str | os.PathLike[str] | None, keys: Mapping[str, str]
    ) -> dict[str, np.ndarray]:
        """Return them under our keys, from a file, a folder that holds it, or else the Hub."""
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        path = self.download() if source is None else weights_file(source)
        try:
            arrays = load_file(path)
        except SafetensorError as error:
            raise ValueError(f"{path} is not a safetensors file: {error}") from None
        found = {key for key in arrays if not key.endswith("num_batches_tracked")}
        if odd := sorted(found ^ set(keys.values())):
            fault = "has" if odd[0] in found else "lacks"
            raise ValueError(f"{path} does not hold timm's {self.model}: it {fault} {odd[0]}")
        return {ours: arrays[theirs] for ours, theirs in keys.items()}
