"""The choice of a U-Net and its training, for images with masks or target images."""

from __future__ import annotations

import dataclasses
import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnrs._arrays import Shape
from cnnrs._tables import Table
from cnnrs._text import counted
from cnnrs.auto import mask_statistics
from cnnrs.auto.continuation import RATE_SHARE, is_pretrained, leak_remarks, reseeded
from cnnrs.auto.priors import correct_priors
from cnnrs.auto.recipe import Recipe
from cnnrs.auto.spec import Spec
from cnnrs.auto.validation import Split
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.data.labels import Label
from cnnrs.interop import timm
from cnnrs.layers import Layer
from cnnrs.models.unet import ENCODER_RATE, MAPS, RATE, optimizer, restoring_unet, unet
from cnnrs.training import Augment, History

if TYPE_CHECKING:
    from cnnrs.data.pairs import Pairs

# Many small patches teach more than a few large ones, unless every class is this wide.
_PATCH, _WIDE = 64, 48
_PIXELS_A_STEP = 8 * _PATCH**2
# Training takes at most this many operations, which is under three minutes on two older cores.
_MOST_OPERATIONS = 2.6e13
# Small data sets stop sooner: after so many passes over their pixels, or the fewest steps.
_MOST_PASSES, _LEAST_STEPS = 100, 400
_MOST_EPOCHS, _LEAST_EPOCHS = 10, 2
# The share of the work that validating after each epoch may add.
_VALIDATION_SHARE = 0.08


@dataclasses.dataclass(repr=False)
class PatchRecipe(Recipe):
    """A `Recipe` for images with masks or targets.

    Attributes:
        patches: As in `CNN.train`.
    """

    patches: int

    def _train(self, options: dict[str, Any]) -> History:
        history = super()._train({"patches": self.patches} | options)
        correct_priors(self.cnn, self.training)
        return history

    def _task(self) -> str:
        return "segment" if self.cnn.classes else "restore"

    def _class_sizes(self) -> dict[Label, int]:
        assert self.training.pairs is not None
        areas = np.sum(self.training.pairs.matched(self.cnn.coding).areas or 0, axis=0).tolist()
        return {label: n for label, n in zip(self.cnn.classes or (), areas, strict=True) if n}

    def _length(self) -> str:
        return f"{super()._length()} of {counted(self.patches, 'patch', 'patches')},"

    def to_dict(self) -> dict[str, Any]:
        """Convert the choices to plain JSON values, as in `Recipe`."""
        return super().to_dict() | {
            "patches": self.patches,
            "normalize": self.cnn.layers[0].to_dict()["normalize"],
            "borders": self.cnn._learner.snapshot.metadata.borders,
        }

    def _table(self) -> Table:
        chosen, table = self.to_dict(), super()._table()
        height, width, channels = self.cnn.input_shape
        classes = f"masks of {len(self.cnn.classes or ())} classes"
        borders = ", with the borders of objects" * chosen["borders"]
        own = {"output": classes + borders if self.cnn.classes else "images"}
        is_own = chosen["normalize"] in ("per_image", "per_channel")
        rows = [[name, own.get(name, text)] for name, text in table.rows]
        rows.append(["brightness", "evened out between images" if is_own else "taken as it is"])
        kind = f"patches of {height} × {width}" + f" with {channels} channels" * (channels > 1)
        return Table(["input", kind], rows, text_columns=2)


def new_unet(
    data: Dataset, spec: Spec, encoder: Any, pretrained: bool | str | os.PathLike[str]
) -> PatchRecipe:
    """Choose a U-Net and its training. `docs/segmentation.md` has the rules."""
    split = Split.of(data, spec.validation, 0, spec.seed)
    pairs = split.training.pairs
    assert pairs is not None
    size, maps = _patch_and_maps(pairs)
    channels, is_tuned = pairs.images[0].shape[2], bool(encoder and pretrained)
    options: dict[str, Any] = {
        "batch_size": spec.batch_size or _default_batch(size),
        "optimizer": optimizer(spec.rate or (ENCODER_RATE if is_tuned else RATE)),
        "seed": spec.seed,
        "threads": spec.threads,
    }
    if pairs.targets is not None:
        if encoder is not None:
            raise ValueError("a ready network can be the encoder for masks, but not for targets")
        cnn = restoring_unet(channels, pairs.targets[0].shape[2], size, maps[:3], **options)
    else:
        options |= {"encoder": encoder, "pretrained": pretrained, "size": size, "maps": maps}
        # A pretrained encoder has a fixed normalisation only for bytes in colour.
        are_bytes = channels == 3 and all(image.dtype == np.uint8 for image in pairs.images)
        rule = mask_statistics.normalization(pairs, must_be_per_image=is_tuned and not are_bytes)
        options["normalize"] = (timm.MEAN, timm.STD) if is_tuned and rule == "standard" else rule
        cnn = unet(channels, pairs.coding["classes"], borders=bool(pairs.instances), **options)
    return _recipe(cnn, split, spec)


def continued_unet(data: Dataset, spec: Spec, trained: CNN) -> PatchRecipe:
    """Choose how a copy of a model that segments or restores is to learn from the data."""
    snapshot, pairs = trained._learner.snapshot, data.pairs
    assert pairs is not None
    segments = snapshot.task.name == "masks"
    if not snapshot.structure.keeps_size or segments != (pairs.masks is not None):
        raise ValueError(
            f"the data has {'targets' if pairs.masks is None else 'masks'}, but the saved model "
            f"{snapshot.task.doing}. Leave it out to train a new one"
        )
    try:
        pairs.matched(trained.coding, snapshot.task.count)
        cnn, start = reseeded(trained, spec.seed), "the saved model"
    except ValueError:
        cnn = _with_new_output(trained, pairs, spec.seed)
        start = "the saved model, with a new output layer, since these masks have other classes"
    cnn.threads, cnn.batch_size = spec.threads, spec.batch_size or _default_batch(cnn.input_shape)
    rate = RATE_SHARE * (ENCODER_RATE if is_pretrained(trained) else RATE)
    cnn.optimizer = optimizer(spec.rate or rate)
    split = Split.of(data, spec.validation, 0, spec.seed)
    recipe = _recipe(cnn, split, spec)
    recipe.start, recipe.remarks = start, leak_remarks(split)
    return recipe


def _with_new_output(trained: CNN, pairs: Pairs, seed: int) -> CNN:
    if trained.layers[-1].to_dict()["kind"] != "pixel_output":
        raise ValueError(
            "the masks have other classes, and the model has no output layer to replace"
        )
    classes = pairs.coding["classes"]
    outputs = 2 * len(classes) - 1 if pairs.instances else len(classes)
    cnn = trained.with_output(Layer.buildPixelOutputLayer(outputs), seed=seed)
    cnn.loss, learner = trained.loss, cnn._learner
    snapshot = learner.snapshot.with_borders() if pairs.instances else learner.snapshot
    learner.snapshot = snapshot.with_classes(classes)
    return cnn


def _recipe(cnn: CNN, split: Split, spec: Spec) -> PatchRecipe:
    """Choose the length of the training, and its augmentation."""
    pairs, batch, area = split.training.pairs, cnn.batch_size, math.prod(cnn.input_shape[:2])
    assert pairs is not None
    cover = sum(max(image[..., 0].size / area, 1) for image in pairs.images)
    affordable = _MOST_OPERATIONS / cnn.training_operations
    total = max(min(_MOST_PASSES * cover, affordable), _LEAST_STEPS * batch)
    # Predicting a pixel is about a quarter of the work of learning from it.
    held_out = () if split.validation is None else split.validation.images
    validating = sum(image[..., 0].size for image in held_out) / area / 4
    epochs = int(
        np.clip(_VALIDATION_SHARE * total / (validating or 1), _LEAST_EPOCHS, _MOST_EPOCHS)
    )
    patches = batch * math.ceil(total / epochs / batch)
    augment = _augment(cnn, pairs)
    return PatchRecipe(
        cnn, split.training, split.validation, spec.epochs or epochs, augment, False, patches
    )


def _augment(cnn: CNN, pairs: Pairs) -> Augment:
    if pairs.masks is None:
        # Blur, shifts and streaks have a direction, which a mirrored pair would contradict.
        return Augment()
    jitter = 0.2 if cnn._learner.snapshot.structure.normalizes_each else 0.0
    symmetries = mask_statistics.symmetries(pairs, cnn.input_shape[:2])
    return Augment(**symmetries, brightness=jitter, contrast=jitter)


def _default_batch(size: Shape) -> int:
    return min(max(_PIXELS_A_STEP // math.prod(size[:2]), 4), 32)


def _patch_and_maps(pairs: Pairs) -> tuple[tuple[int, int], tuple[int, ...]]:
    """Return a patch that most images fill, and the levels that it has room for."""
    is_wide = pairs.masks is not None and mask_statistics.least_width(pairs) > _WIDE
    most, maps = (2 * _PATCH, (*MAPS, MAPS[-1])) if is_wide else (_PATCH, MAPS)
    sides = np.median([image.shape[:2] for image in pairs.images], axis=0).clip(max=most)
    levels = int(np.clip(math.log2(sides.min()) - 1, 1, len(maps)))
    step = 2 ** (levels - 1)
    height, width = (step * math.ceil(side / step) for side in sides)
    return (height, width), maps[:levels]
