"""Chooses which kind of recipe suits the data."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

from cnnrs._writing import is_model_file
from cnnrs.auto.continuation import going_on, is_regression_for
from cnnrs.auto.fine_tuning import fine_tuning, suits_pretrained
from cnnrs.auto.recipe import Recipe
from cnnrs.auto.rows import check_no_row_numbers, sample_shape
from cnnrs.auto.scratch import Builder, from_scratch
from cnnrs.auto.wishes import Wishes
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.data.memory import sparing_memory
from cnnrs.interop.timm import DownloadError
from cnnrs.models.ready import NETWORKS, Network, mobilenetv3_large, resnet18


@sparing_memory()
def choose(
    data: Dataset,
    *,
    validation: Dataset | float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    rate: float | None = None,
    regress: bool | None = None,
    network: Builder | Network | None = None,
    pretrained: bool | str | os.PathLike[str] | CNN | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> Recipe:
    """Choose whatever is not given. Images are never flipped or turned, which can change a label.

    Args:
        validation: Other data, or the share of `data` to hold out; 0 for none. Copies of a
            sample stay on one side.
        rate: The peak learning rate.
        regress: Whether the labels are measurements. By default they are if they are fractions,
            or whole numbers of which many occur only once or twice.
        network: One of `cnnrs.models`.
        pretrained: What to start from. By default, MobileNetV3-large for all but small images and
            signals; its weights are downloaded once. False starts from nothing. A name, such as
            "resnet50", picks another ready network. A model, or a model file, is trained further.
            True, or the path of a copy of its weights, takes `network`, or else ResNet-18.
            For masks it is a U-Net's encoder: by default, ResNet-18 if the images are in colour.
    """
    choices: dict[str, Any] = {"validation": validation, "epochs": epochs, "rate": rate}
    choices |= {"batch_size": batch_size, "seed": seed, "threads": threads}
    if isinstance(pretrained, str) and pretrained in NETWORKS:
        if network is not None:
            raise ValueError("choose either a network or the pretrained one")
        network, pretrained = NETWORKS[pretrained], True
    elif isinstance(pretrained, str | os.PathLike) and _is_model(Path(pretrained)):
        pretrained = CNN.loadModel(pretrained)
    if data.pairs is not None:
        return _for_pairs(data, network, pretrained, choices)
    if isinstance(pretrained, CNN) and regress is None:
        regress = is_regression_for(pretrained, data)

    wishes = Wishes.of(data, regress, **choices)
    check_no_row_numbers(data)
    if isinstance(network, Network):
        if pretrained is False or isinstance(pretrained, CNN):
            raise ValueError(f"{network} is chosen for its own weights, so leave out pretrained")
        return fine_tuning(data, wishes, network, pretrained or True)
    if network is not None and pretrained:
        raise ValueError("choose either a network or the pretrained one")
    if isinstance(pretrained, CNN):
        return going_on(data, wishes, pretrained)
    if pretrained:
        return fine_tuning(data, wishes, resnet18, pretrained)
    if network is None and pretrained is None and suits_pretrained(sample_shape(data)):
        return _for_photos(data, wishes)
    return from_scratch(data, wishes, network)


def _is_model(path: Path) -> bool:
    if not path.exists():
        raise FileNotFoundError(f"{path} is neither a file nor one of {', '.join(NETWORKS)}")
    return path.is_file() and is_model_file(path)


def _for_pairs(data: Dataset, network: Any, pretrained: Any, choices: dict[str, Any]) -> Recipe:
    from cnnrs.auto.segment import choose_for_pairs
    from cnnrs.auto.survey import suits_encoder

    if isinstance(pretrained, CNN):
        raise ValueError(
            "with masks or targets, a recipe cannot go on from a saved model. Train it further in "
            "Python, with CNN.loadModel(path).train(data, epochs)"
        )
    assert data.pairs is not None
    if network is None and pretrained is None and suits_encoder(data.pairs):
        try:
            pretrained = bool(resnet18.weights.download())
        except DownloadError as error:
            message = f"training from nothing, which in colour is less accurate: {error.reason}"
            warnings.warn(message, stacklevel=3)
    encoder = network or (resnet18 if pretrained else None)
    recipe = choose_for_pairs(data, encoder=encoder, pretrained=pretrained or False, **choices)
    if pretrained and isinstance(encoder, Network):
        recipe.start = encoder.description(pretrained)
    return recipe


def _for_photos(data: Dataset, wishes: Wishes) -> Recipe:
    try:
        mobilenetv3_large.weights.download()
    except DownloadError as error:
        warnings.warn(
            f"training from nothing, which on photographs is far less accurate: {error.reason}",
            stacklevel=3,
        )
        return from_scratch(data, wishes, None, ", since no pretrained weights can be downloaded")
    recipe = fine_tuning(data, wishes, mobilenetv3_large, True)
    if recipe.measures_layout():
        return from_scratch(data, wishes, None, ", since the labels depend on where things are")
    return recipe
