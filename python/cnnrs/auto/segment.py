"""The choice of a U-Net and its training, for images with masks or target images."""

from __future__ import annotations

import dataclasses
import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnrs import optim
from cnnrs._checks import count
from cnnrs._tables import Table
from cnnrs.auto import survey
from cnnrs.auto.priors import correct_priors
from cnnrs.auto.recipe import Recipe
from cnnrs.auto.validation import image_sides
from cnnrs.data import Dataset
from cnnrs.interop import timm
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

    def train(self, **options: Any) -> History:
        """Train `cnn`. `options` go to `CNN.train`."""
        history = super().train(**{"patches": self.patches} | options)
        correct_priors(self.cnn, self.training)
        return history

    def _task(self) -> str:
        return "segment" if self.cnn.classes else "restore"

    def to_dict(self) -> dict[str, Any]:
        """Return the choices as plain JSON values."""
        return super().to_dict() | {
            "patches": self.patches,
            "normalize": self.cnn.layers[0].to_dict()["normalize"],
            "borders": self.cnn._learner.snapshot.metadata.borders,
        }

    def _table(self) -> Table:
        chosen, table, rate = self.to_dict(), super()._table(), self.cnn.optimizer.rate
        height, width, channels = self.cnn.input_shape
        classes = f"masks of {len(self.cnn.classes or ())} classes"
        borders = ", with the borders of objects" * chosen["borders"]
        peak = f", peak rate {rate.peak:.2g}" if isinstance(rate, optim.OneCycle) else ""
        own = {
            "output": classes + borders if self.cnn.classes else "images",
            "training": f"{self.epochs} epochs of {self.patches:,} patches, in batches of "
            f"{self.cnn.batch_size}{peak}",
        }
        is_own = chosen["normalize"] in ("per_image", "per_channel")
        rows = [[name, own.get(name, text)] for name, text in table.rows]
        rows.append(["brightness", "evened out between images" if is_own else "taken as it is"])
        kind = f"patches of {height} × {width}" + f" with {channels} channels" * (channels > 1)
        return Table(["input", kind], rows, text_columns=2)


def choose_for_pairs(
    data: Dataset,
    *,
    validation: Dataset | float | None,
    epochs: int | None,
    batch_size: int | None,
    rate: float | None,
    encoder: Any,
    pretrained: bool | str | os.PathLike[str],
    seed: int,
    threads: int | None,
) -> PatchRecipe:
    """Choose whatever is not given. `docs/segmentation.md` has the rules."""
    training, held_out = image_sides(data, validation, seed)
    pairs = training.pairs
    assert pairs is not None
    size, maps = _patch_and_maps(pairs)
    channels = pairs.images[0].shape[2]
    batch = batch_size or min(max(_PIXELS_A_STEP // math.prod(size), 4), 32)
    options: dict[str, Any] = {"batch_size": batch, "seed": seed, "threads": threads}
    options["optimizer"] = optimizer(rate or (ENCODER_RATE if encoder and pretrained else RATE))
    if pairs.targets is not None:
        if encoder is not None:
            raise ValueError("a ready network can be the encoder for masks, but not for targets")
        cnn = restoring_unet(channels, pairs.targets[0].shape[2], size, maps[:3], **options)
        # Blur, shifts and streaks have a direction, which a mirrored pair would contradict.
        augment = Augment()
    else:
        options |= {"encoder": encoder, "pretrained": pretrained, "size": size, "maps": maps}
        # A pretrained encoder has a fixed normalisation only for bytes in colour.
        is_tuned = bool(encoder and pretrained)
        are_bytes = channels == 3 and all(image.dtype == np.uint8 for image in pairs.images)
        rule = survey.normalization(pairs, own_only=is_tuned and not are_bytes)
        options["normalize"] = (timm.MEAN, timm.STD) if is_tuned and rule == "standard" else rule
        cnn = unet(channels, pairs.coding["classes"], borders=bool(pairs.instances), **options)
        retouch = 0.0 if rule == "standard" else 0.2
        augment = Augment(**survey.symmetries(pairs, size), brightness=retouch, contrast=retouch)

    area = math.prod(cnn.input_shape[:2])
    cover = sum(max(image[..., 0].size / area, 1) for image in pairs.images)
    affordable = _MOST_OPERATIONS / cnn.training_operations
    total = max(min(_MOST_PASSES * cover, affordable), _LEAST_STEPS * batch)
    # Predicting a pixel is about a quarter of the work of learning from it.
    others = () if held_out is None else held_out.images
    checking = sum(image[..., 0].size for image in others) / area / 4
    usual = int(np.clip(_VALIDATION_SHARE * total / (checking or 1), _LEAST_EPOCHS, _MOST_EPOCHS))
    patches = batch * math.ceil(total / usual / batch)
    epochs = usual if epochs is None else count("epochs", epochs, 1)
    return PatchRecipe(cnn, training, held_out, epochs, augment, False, patches)


def _patch_and_maps(pairs: Pairs) -> tuple[tuple[int, int], tuple[int, ...]]:
    """Return a patch that most images fill, and the levels that it has room for."""
    is_wide = pairs.masks is not None and survey.least_width(pairs) > _WIDE
    most, maps = (2 * _PATCH, (*MAPS, MAPS[-1])) if is_wide else (_PATCH, MAPS)
    sides = np.median([image.shape[:2] for image in pairs.images], axis=0).clip(max=most)
    levels = int(np.clip(math.log2(sides.min()) - 1, 1, len(maps)))
    step = 2 ** (levels - 1)
    height, width = (step * math.ceil(side / step) for side in sides)
    return (height, width), maps[:levels]
