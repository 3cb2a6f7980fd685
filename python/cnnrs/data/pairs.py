"""Images of any size, each with a mask or a target image."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnrs._text import counted
from cnnrs.data.coding import Coding, ignored_values, interpret, numbered
from cnnrs.data.regions import Regions
from cnnrs.data.whole import with_channels

_LISTS = ("images", "masks", "instances", "targets", "strays", "areas", "saved")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Pairs:
    """Images at their own sizes with their masks or target images, as in `Dataset.pairs`.

    Each list has one item for each image.

    Attributes:
        images: Arrays of (H, W, C). All have the same number of channels.
        coding: How the masks or targets were encoded in their files, as JSON values.
        masks: Arrays of (H, W) that hold indices into `classes`, and -1 where a pixel is
            unlabelled. This is None if there are targets instead.
        instances: Arrays of (H, W) that number the objects from 1, and hold 0 elsewhere. This
            is None unless the masks numbered their objects.
        targets: Target images of (H, W, C), all of one type. This is None if there are masks.
        strays: The number of pixels along each mask's edges that belonged to no class.
        areas: The number of pixels of each class in each mask.
    """

    images: list[np.ndarray]
    coding: Coding
    masks: list[np.ndarray] | None = None
    instances: list[np.ndarray] | None = None
    targets: list[np.ndarray] | None = None
    strays: list[int] | None = None
    areas: list[np.ndarray] | None = None
    # The masks and the options as they were given, so that `matched` can read them again.
    saved: list[Regions] | None = None
    ignore: list[int] = dataclasses.field(default_factory=list)
    are_instances: bool | None = None

    @classmethod
    def of_masks(
        cls,
        images: list[np.ndarray],
        saved: list[Regions],
        ignore: Any,
        instances: bool | None,
        model: Coding | None = None,
    ) -> Pairs:
        """Pair images with masks, whose classes are those of `model` if it is given."""
        ignore = ignored_values(ignore)
        decoded = vars(interpret(saved, ignore, instances, model))
        return cls(images, **decoded, saved=saved, ignore=ignore, are_instances=instances)

    @classmethod
    def of_targets(cls, images: list[np.ndarray], targets: list[np.ndarray], names: Any) -> Pairs:
        """Pair images with target images."""
        targets = _in_one_type(targets, names)
        coding = {"dtype": targets[0].dtype.name, "channels": targets[0].shape[2]}
        return cls(
            _in_one_type(images, [f"the image of {n}" for n in names]), coding, targets=targets
        )

    @property
    def classes(self) -> list[Any] | None:
        """Each class's number or "#rrggbb" in the masks, the background first."""
        return None if self.masks is None else list(self.coding["classes"])

    def matched(self, coding: Coding | None, count: int | None = None) -> Pairs:
        """Return the pairs with a model's classes, matched by colour or value.

        A model with no coding yet gives its `count` of classes. Values below it are taken for
        class numbers.
        """
        if self.saved is None or self.classes is None:
            return self
        if coding is None and count is not None and count != len(self.classes):
            if not all(label in range(count) for label in self.classes):
                raise ValueError(
                    f"the masks have {len(self.classes)} classes "
                    f"({', '.join(map(str, self.classes))}), but the network has {count}"
                )
            coding = numbered(count) | {key: self.coding[key] for key in ("ignore", "suffix")}
        if coding is None or coding == self.coding:
            return self
        instances = True if self.instances else self.are_instances
        if len(coding["classes"]) > 2:
            instances = self.are_instances
        return dataclasses.replace(
            self, **vars(interpret(self.saved, self.ignore, instances, coding))
        )

    def rarest_classes(self) -> np.ndarray | None:
        """Return each mask's rarest class or -1, by which a split keeps each class in training."""
        if self.areas is None:
            return None
        has = np.array(self.areas) > 0
        rarest = np.where(has, has.sum(axis=0), len(has) + 1)[:, ::-1].argmin(axis=1)
        return np.where(has.any(axis=1), has.shape[1] - 1 - rarest, -1)

    def describe(self) -> dict[str, Any]:
        """Return what `Dataset.describe` says of these pairs."""
        facts: dict[str, Any] = {
            "task": "restore" if self.masks is None else "segment",
            "shape": _shared_shape(self.images),
            "dtype": " and ".join(sorted({image.dtype.name for image in self.images})),
            "target_shape": self.targets and _shared_shape(self.targets),
            "coding": dict(self.coding),
        }
        if self.classes is None:
            return facts
        areas, strays = np.array(self.areas), sum(self.strays or ())
        columns = self.classes, (areas > 0).sum(axis=0).tolist(), areas.sum(axis=0).tolist()
        pixels = sum(image[..., 0].size for image in self.images)
        return facts | {
            "classes": [
                {"label": label, "count": count, "pixels": area}
                for label, count, area in zip(*columns, strict=True)
            ],
            "unlabelled_pixels": pixels - int(areas.sum()) - strays,
            "stray_pixels": strays,
            "objects": self.instances and sum(int(numbers.max()) for numbers in self.instances),
        }

    def __repr__(self) -> str:
        sides = " × ".join(str(side or "any") for side in _shared_shape(self.images))
        if self.classes is None:
            others = f"{self.coding['dtype']} targets"
        elif self.instances:
            others = "masks of numbered objects"
        else:
            shown = ", ".join(map(str, self.classes[:10])) + ", ..." * (len(self.classes) > 10)
            others = f"masks of {len(self.classes)} classes: {shown}"
        return f"{counted(len(self), 'image')} of {sides}, with {others}"

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Sequence[int] | np.ndarray) -> Pairs:
        lists = {name: items for name in _LISTS if (items := getattr(self, name)) is not None}
        chosen: dict[str, Any] = {name: [items[at] for at in rows] for name, items in lists.items()}
        return dataclasses.replace(self, **chosen)


def pairs_of_arrays(
    images: Any, masks: Any, targets: Any, ignore: Any, instances: bool | None, channels_first: bool
) -> Pairs:
    """Check the arguments of `Dataset`."""
    if targets is not None and any(one is not None for one in (masks, ignore, instances)):
        raise ValueError("targets go with none of masks, ignore and instances")
    kind = "mask" if targets is None else "target"
    images, image_names = _arrays(images, "image", channels_first)
    others, names = _arrays(masks if targets is None else targets, kind, channels_first)
    if len(images) != len(others):
        raise ValueError(f"there are {len(images)} images, but {len(others)} {kind}s")
    for image, other, name in zip(images, others, names, strict=True):
        check_same_size(image, other, name)
    images = in_same_channels(images, image_names)
    if targets is not None:
        return Pairs.of_targets(images, in_same_channels(others, names), names)
    saved = []
    for name, mask in zip(names, others, strict=True):
        try:
            saved.append(Regions.of(name, mask))
        except ValueError as error:
            raise ValueError(f"{name} {error}") from None
    return Pairs.of_masks(images, saved, ignore, instances)


def in_same_channels(images: list[np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
    """Give grey images three channels if any is in colour. Other mixtures are refused."""
    counts = Counter(image.shape[2] for image in images)
    if counts.keys() == {1, 3}:
        return [with_channels(image, 3) for image in images]
    usual = counts.most_common(1)[0][0]
    for name, image in zip(names, images, strict=True):
        if image.shape[2] != usual:
            raise ValueError(f"{name} has {image.shape[2]} channels, but most have {usual}")
    return images


def _arrays(given: Any, kind: str, channels_first: bool) -> tuple[list[np.ndarray], list[str]]:
    arrays = [np.asarray(item) for item in given]
    if not arrays:
        raise ValueError(f"there are no {kind}s, and a Dataset needs at least one")
    names = [f"{kind} {at}" for at in range(len(arrays))]
    for name, array in zip(names, arrays, strict=True):
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} is not an array of real numbers. For files, use Dataset.load")
        if array.ndim not in (2, 3) or array.size == 0:
            raise ValueError(
                f"{name} has the shape {array.shape}, not (H, W) or (H, W, C). Put a single {kind} "
                "in a list"
            )
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"{name} has NaN or infinite pixels")
    if channels_first:
        arrays = [np.moveaxis(array, 0, 2) if array.ndim == 3 else array for array in arrays]
    return [np.atleast_3d(array) for array in arrays], names


def check_same_size(image: np.ndarray, other: np.ndarray, name: str) -> None:
    """Refuse a mask or target that does not cover its image exactly."""
    if image.shape[:2] != other.shape[:2]:
        raise ValueError(
            f"{name} is {other.shape[0]} × {other.shape[1]}, but its image is "
            f"{image.shape[0]} × {image.shape[1]}"
        )


def _shared_shape(images: list[np.ndarray]) -> list[int | None]:
    sides = zip(*(image.shape for image in images), strict=True)
    return [lengths[0] if len({*lengths}) == 1 else None for lengths in sides]


def _in_one_type(images: list[np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
    """Bring 8-bit images to the scale of 16-bit ones. Other mixtures have no common scale."""
    types = {image.dtype.name: name for image, name in zip(images, names, strict=True)}
    if types.keys() == {"uint8", "uint16"}:
        return [one * np.uint16(257) if one.dtype == np.uint8 else one for one in images]
    if len(types) > 1 and any(image.dtype.kind != "f" for image in images):
        which = " and ".join(f"{name} is {kind}" for kind, name in types.items())
        raise ValueError(f"{which}, which have no common scale. Save them in one type")
    common = np.result_type(*types)
    return [image.astype(common, copy=False) for image in images]
