"""Chooses which kind of recipe suits the data."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

from cnnrs._writing import is_model_file
from cnnrs.auto.continuation import continuation, is_regression_for
from cnnrs.auto.fine_tuning import fine_tuning, suits_pretrained
from cnnrs.auto.recipe import Recipe
from cnnrs.auto.rows import check_no_row_numbers, sample_shape
from cnnrs.auto.scratch import Builder, from_scratch
from cnnrs.auto.spec import Spec
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.interop.timm import DownloadError
from cnnrs.models.ready import NETWORKS, Network, mobilenetv3_large, resnet18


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
    """Choose a network and its training for the data. Any argument overrides the choice.

    Photographs and other large images fine-tune a pretrained network, small images and signals
    train a small network from scratch, and images with masks or targets train a U-Net. Images
    that have labels are never flipped or rotated, since that can change a label.

    Args:
        data: The labelled samples.
        validation: Other data to validate on, or the fraction of `data` to hold out, which may
            be 0. By default, 10% is held out, up to 5,000 samples. Of under 500 samples it is
            20%, and of under 20, or under 5 a class, none. Of images with masks or targets it
            is 10%, up to about 5 million pixels, and none of under 8 images. Exact duplicates
            stay on one side of the split.
        epochs: The number of passes over the data. For N samples, the default is 900 / √N from
            scratch (from 3 to 50, and at least 200 steps), and 200 / √N for fine-tuning (from 2
            to 12).
        batch_size: The number of samples in a step. The default is about √N from scratch (from
            8 to 128). For fine-tuning it is 16, or 32 from 1,000 samples.
        rate: The peak learning rate of the one-cycle schedule.
        regress: Whether the labels are regression targets instead of classes. By default they
            are if they are fractions, or whole numbers of which many occur only once or twice.
        network: A function from `cnnrs.models`, such as `models.convnet` or `models.resnet50`.
            For masks, it is the U-Net's encoder.
        pretrained: The weights to start from. By default, images of at least 48 pixels a side,
            or 32 in colour, start from MobileNetV3-large, and masks of colour images of at
            least 128 pixels get a ResNet-18 encoder. The weights are downloaded once; if that
            fails, training starts from scratch with a warning. False always starts from
            scratch. A name such as "resnet50" selects another pretrained network. A `CNN`, or
            the path of a model file, is copied and trained further. True, or the path of a
            local copy of its weights, selects `network`, or else ResNet-18.
        seed: The seed of the split, the initial weights and every later random draw.
        threads: The most threads to use. By default, all the cores are used.

    Returns:
        A recipe with the untrained model and all the choices. Print it to see them, change any
        of them, and call its `train`.

    Raises:
        ValueError: If the data has no labels or only one class, or the arguments contradict
            each other.
        OSError: If pretrained weights were asked for, and cannot be found or downloaded.

    Examples:
        >>> from cnnrs import auto, datasets
        >>> train, test = datasets.mnist_sample()
        >>> recipe = auto.choose(train[:1000], epochs=2)
        >>> len(recipe.training), len(recipe.validation)
        (900, 100)
        >>> history = recipe.train()
        >>> recipe.cnn.test(test) > 0.8
        True
    """
    choices: dict[str, Any] = {"validation": validation, "epochs": epochs, "rate": rate}
    choices |= {"batch_size": batch_size, "seed": seed, "threads": threads}
    if isinstance(pretrained, str) and pretrained in NETWORKS:
        if network is not None:
            raise ValueError("choose either a network or the pretrained one")
        network, pretrained = NETWORKS[pretrained], True
    elif isinstance(pretrained, str | os.PathLike) and _is_model(Path(pretrained)):
        pretrained = CNN.loadModel(pretrained)
    if isinstance(pretrained, CNN) and regress is None:
        regress = is_regression_for(pretrained, data)

    spec = Spec.of(data, regress, **choices)
    if data.pairs is not None:
        return _for_pairs(data, spec, network, pretrained)
    check_no_row_numbers(data)
    if isinstance(network, Network):
        if pretrained is False or isinstance(pretrained, CNN):
            raise ValueError(f"{network} is chosen for its own weights, so leave out pretrained")
        return fine_tuning(data, spec, network, pretrained or True)
    if network is not None and pretrained:
        raise ValueError("choose either a network or the pretrained one")
    if isinstance(pretrained, CNN):
        return continuation(data, spec, pretrained)
    if pretrained:
        return fine_tuning(data, spec, resnet18, pretrained)
    if network is None and pretrained is None and suits_pretrained(sample_shape(data)):
        return _for_photos(data, spec)
    return from_scratch(data, spec, network)


def _is_model(path: Path) -> bool:
    if not path.exists():
        raise FileNotFoundError(f"{path} is neither a file nor one of {', '.join(NETWORKS)}")
    return path.is_file() and is_model_file(path)


def _for_pairs(data: Dataset, spec: Spec, network: Any, pretrained: Any) -> Recipe:
    from cnnrs.auto.mask_statistics import suits_encoder
    from cnnrs.auto.segment import continued_unet, new_unet

    if isinstance(pretrained, CNN):
        if network is not None:
            raise ValueError("choose either a network or the pretrained one")
        return continued_unet(data, spec, pretrained)
    assert data.pairs is not None
    if network is None and pretrained is None and suits_encoder(data.pairs):
        pretrained = _has_weights(resnet18, "in colour is less accurate")
    elif pretrained is None:
        pretrained = network is not None
    encoder = network or (resnet18 if pretrained else None)
    recipe = new_unet(data, spec, encoder, pretrained)
    if pretrained and isinstance(encoder, Network):
        recipe.start = encoder.description(pretrained)
    return recipe


def _for_photos(data: Dataset, spec: Spec) -> Recipe:
    if not _has_weights(mobilenetv3_large, "on photographs is far less accurate"):
        return from_scratch(data, spec, None, ", since no pretrained weights can be downloaded")
    recipe = fine_tuning(data, spec, mobilenetv3_large, True)
    if recipe.depends_on_position():
        return from_scratch(data, spec, None, ", since the labels depend on where things are")
    return recipe


def _has_weights(network: Network, cost: str) -> bool:
    """Download a network's weights if they are not cached, and warn of the `cost` if that fails."""
    try:
        network.weights.download()
    except DownloadError as error:
        warnings.warn(f"training from scratch, which {cost}: {error.reason}", stacklevel=4)
        return False
    return True
