"""Samples and their labels."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from cnnrs.data.checks import checked_images, checked_labels, pieces
from cnnrs.data.images import default_size, read_all
from cnnrs.data.labels import Label, are_measurements, class_numbers
from cnnrs.data.loaded import Loaded
from cnnrs.data.preparation import Preparation
from cnnrs.data.splitting import split_rows
from cnnrs.data.tags import tag_table

if TYPE_CHECKING:
    from cnnrs.data.pairs import Pairs


class Dataset:
    """Images or signals, with or without labels. The arrays are kept as they are, not copied.

    Args:
        images: (N, H, W), (N, H, W, C), (N, length, channels) or flat rows, of any real type.
        labels: Integers, strings, one-hot rows or regression targets, one for each image. Tags
            are a list or set for each, or rows of 0 and 1.
        channels_first: The arrays are (N, C, H, W) or (N, channels, length), as in PyTorch. This
            covers target images too.
        masks: In place of labels, a mask of each image's size, to segment. The images and masks
            may be lists of arrays of mixed sizes. Negative values are not labelled.
        targets: Likewise, an image that each is to become.
        ignore: A value or "#RRGGBB" in the masks that means "not labelled", or a list of them.
        instances: Whether the masks number their objects, if that is not to be found from them.
    """

    def __init__(
        self,
        images: Any,
        labels: Any = None,
        *,
        channels_first: bool = False,
        masks: Any = None,
        targets: Any = None,
        ignore: Any = None,
        instances: bool | None = None,
    ) -> None:
        self._rows: np.ndarray | None = None
        if masks is not None or targets is not None:
            from cnnrs.data.pairs import pairs_of_arrays

            if labels is not None:
                raise ValueError("give only one of labels, masks and targets")
            pairs = pairs_of_arrays(images, masks, targets, ignore, instances, channels_first)
            self._all = Loaded.of_pairs(pairs)
            return
        if ignore is not None or instances is not None:
            raise ValueError("ignore and instances apply only to masks")
        images = checked_images(images)
        labels = None if labels is None else checked_labels(labels, len(images))
        if channels_first:
            if images.ndim < 3:
                raise ValueError(
                    f"channels_first needs (N, C, H, W) or (N, C, length), not {images.shape}. "
                    "Reshape the rows first"
                )
            images = np.moveaxis(images, 1, -1)
            if labels is not None and labels.ndim == images.ndim:
                labels = np.moveaxis(labels, 1, -1)
        self._all = Loaded(images, labels, notes={"has_channels": channels_first})

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        separator: str | None = None,
        label_index: int | str | None = None,
        *,
        size: Any = None,
        channels: int | None = None,
        skip_broken: bool = False,
        prepare: str | Preparation = "plain",
        header: bool | None = None,
        decimal: str | None = None,
        file_column: str | None = None,
        image_folder: str | os.PathLike[str] | None = None,
        part: str | None = None,
        masks: str | os.PathLike[str] | None = None,
        targets: str | os.PathLike[str] | None = None,
        ignore: Any = None,
        instances: bool | None = None,
        coding: dict[str, Any] | None = None,
        channels_first: bool = False,
        encoding: str | None = None,
        tags: str | None = None,
    ) -> Dataset:
        """Read delimited text, IDX, .npy, .npz, .mat, a CIFAR-10 batch or a folder of images.

        Args:
            path: The file, or a folder with one subfolder a class. Text may also list image files.
                A folder may instead hold images/ and masks/.
            separator: The character between cells, if it is not to be found from the text.
            label_index: The labels' column: a number from 0, a name, "first" or "last". -1 means
                no labels. None takes the column that the header calls label.
            size: The height and width that image files are resized to, or that flat rows have.
                By default, the files' median size, reduced to the area of 128 × 128.
            channels: 1 for grey or 3 for colour. By default, colour if any file is. With it, an
                array of (N, length, channels) is signals.
            skip_broken: Leave out the image files that cannot be read. `describe` lists them.
            prepare: "digit" makes photos of digits look like MNIST. "photo" makes the default
                size up to 224 × 224, for a pretrained network. A `Preparation` is followed
                exactly, in place of `size` and `channels`.
            header: Whether the text has column names, if that is not to be found from it.
            decimal: "." or ",", for text in which 1,250 could mean two things.
            file_column: The column that names image files, if the names have no suffix.
            image_folder: Where the listed files are. By default, beside the list or below it.
                With it, a column of ids names files.
            part: "train" (the default) or "test", for a .npz or .mat file that holds both. For a
                folder of parts, "train", "validation", "test" or a folder's name.
            masks, targets: A folder of them, paired with the images by name.
            ignore, instances: As in `Dataset`.
            coding: A model's `coding`, whose classes the masks are then read as.
            channels_first: The file's array is (N, C, H, W) or (N, channels, length), or its flat
                rows hold one channel after another.
            encoding: The text's encoding, such as "cp1252", if it is not UTF-8.
            tags: What lies between the tags in the labels' column, such as " ". With "", each
                cell is one class whatever it holds.
        """
        # The readers are imported on first use, to keep `import cnnrs` quick.
        from cnnrs.data import loading

        path = Path(path).expanduser()
        options = loading.Options(
            separator=separator,
            label_index=label_index,
            size=size,
            channels=channels,
            skip_broken=skip_broken,
            prepare=prepare,
            header=header,
            decimal=decimal,
            file_column=file_column,
            image_folder=None if image_folder is None else Path(image_folder).expanduser(),
            part=part,
            masks=None if masks is None else Path(masks).expanduser(),
            targets=None if targets is None else Path(targets).expanduser(),
            ignore=ignore,
            instances=instances,
            coding=coding,
            encoding=encoding,
            tags=tags,
        )
        with loading.naming(path):
            loaded = loading.load(path, options)
            loaded.notes.setdefault("sources", [path.absolute()] if path.is_file() else [])
            if loaded.preparation is not None or loaded.pairs:
                return cls._of(loaded)
            if channels_first and size is not None and loaded.images.ndim == 2:
                loaded.images = loading.as_planes(loaded.images, size, channels)
            data = cls(loaded.images, loaded.labels, channels_first=channels_first)
            data._all.images = loading.shaped(data.images, size, channels)
            data._all.notes |= loaded.notes
            return data

    @property
    def images(self) -> np.ndarray:
        """The images, channels last. A subset gathers a new array each time."""
        return self._all.images if self._rows is None else self._all.images[self._rows]

    @property
    def labels(self) -> np.ndarray | None:
        """The labels, or None."""
        return self._select(self._all.labels)

    @property
    def pairs(self) -> Pairs | None:
        """The images at their own sizes with their masks or targets, or None for other data."""
        pairs = self._all.pairs
        return pairs if pairs is None or self._rows is None else pairs[self._rows]

    @functools.cached_property
    def paths(self) -> list[Path] | None:
        """Each image's file, or None if the images did not come from image files."""
        paths = self._select(self._all.paths)
        return None if paths is None else [Path(path) for path in paths]

    @property
    def sources(self) -> list[Path]:
        """The data files that it was loaded from. Image files are in `paths`."""
        return list(self._all.notes.get("sources", ()))

    @property
    def preparation(self) -> Preparation | None:
        """How the image files were prepared, or None if there were none."""
        return self._all.preparation

    def stored(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the underlying array, and this subset's row numbers in it, or None for all."""
        return self._all.images, self._rows

    def prepared_as(self, preparation: Preparation) -> Dataset:
        """Return the same image files under another preparation. Other data returns itself."""
        paths = self._select(self._all.paths)
        if paths is None or self._all.pairs or preparation == self.preparation:
            return self
        decoded = read_all(paths.tolist(), preparation)
        notes = self._all.notes | {"usual_size": None}
        return self._of(
            Loaded(decoded.images, self.labels, paths, decoded.sizes, preparation, notes)
        )

    def _at_default_size(self, style: str) -> Dataset:
        """Return image files at the size that `load` gives a style, unless theirs was stated."""
        if (usual := self._all.notes.get("usual_size")) is None or self.preparation is None:
            return self
        height, width = default_size(usual, style)
        return self.prepared_as(dataclasses.replace(self.preparation, height=height, width=width))

    def split(
        self, test_fraction: float, *, groups: Any = None, seed: int = 0
    ) -> tuple[Dataset, Dataset]:
        """Return `(train, test)`, shuffled, with each class in the same proportion on both sides.

        Samples with the same value in `groups`, such as one patient's, stay on one side.
        """
        labels = self.labels if self._may_have_classes() else None
        labels = pairs.rarest_classes() if (pairs := self.pairs) else labels
        train, test = split_rows(len(self), labels, test_fraction, groups, seed)
        return self[train], self[test]

    def describe(self) -> dict[str, Any]:
        """Return plain JSON values that say what the data holds.

        Always there: `samples`, `shape`, `dtype`, `range`, `classes` (a list of `label` and
        `count`, or None), `tags` (likewise), `target_shape` (for regression targets, or None),
        `original_sizes` (a list of `height`, `width` and `count`, commonest first), `skipped` (a
        list of `path` and `reason`), `passed_over` (how many files are not images, by suffix) and
        `ignored_columns`.

        Images with masks or targets add `task` and `coding`, and have None in `shape` for a side
        that varies. Masks add each class's `pixels`, `unlabelled_pixels`, `stray_pixels` and
        `objects`.
        """
        images, labels, pairs = self._all.images, self._all.labels, self.pairs
        blocks = pairs.images if pairs else (piece for _, piece in pieces(images, self._rows))
        extremes = np.array([(block.min(), block.max()) for block in blocks], float)
        sizes = self._select(self._all.sizes)
        size_counts = Counter(() if sizes is None else map(tuple, sizes.tolist()))
        classes, tags = self._class_counts(), self._tag_counts()
        return {
            "samples": len(self),
            "shape": list(images.shape[1:]),
            "dtype": images.dtype.name,
            "range": [float(extremes.min()), float(extremes.max())],
            "classes": classes and [{"label": k, "count": n} for k, n in classes.items()],
            "tags": tags and [{"label": k, "count": n} for k, n in tags.items()],
            "target_shape": None if classes or tags or labels is None else list(labels.shape[1:]),
            "original_sizes": [
                {"height": height, "width": width, "count": count}
                for (height, width), count in size_counts.most_common()
            ],
            "skipped": [dict(entry) for entry in self._all.notes.get("skipped", [])],
            "passed_over": dict(self._all.notes.get("passed_over", {})),
            "ignored_columns": list(self._all.notes.get("ignored_columns", [])),
        } | (pairs.describe() if pairs else {})

    def __len__(self) -> int:
        return len(self._all.images if self._rows is None else self._rows)

    def __getitem__(self, rows: Any) -> Dataset:
        """Return a view of the samples that a number, a slice, row numbers or a mask chooses."""
        chosen = _row_numbers(rows, len(self))
        return self._of(self._all, chosen if self._rows is None else self._rows[chosen])

    def __repr__(self) -> str:
        if pairs := self.pairs:
            return f"<Dataset: {pairs}>"
        images, labels = self._all.images, self._all.labels
        if labels is None:
            about_labels = "no labels"
        elif classes := self._class_counts() or self._tag_counts():
            kind = ("tag", "tags") if self._tags else ("class", "classes")
            shown = [f"{label!r} ({count:,})" for label, count in list(classes.items())[:10]]
            more = ", ..." if len(classes) > len(shown) else ""
            about_labels = f"{_counted(len(classes), *kind)}: {', '.join(shown)}{more}"
        else:
            about_labels = f"targets of {' × '.join(map(str, labels.shape[1:] or [1]))}"
        skipped = len(self._all.notes.get("skipped", []))
        return (
            f"<Dataset: {_counted(len(self), 'sample', 'samples')} of "
            f"{' × '.join(map(str, images.shape[1:]))} {images.dtype.name}, {about_labels}"
            f"{'; ' + _counted(skipped, 'file', 'files') + ' skipped' if skipped else ''}>"
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a Dataset is not an array. Use its .images or .labels")

    def __getstate__(self) -> dict[str, Any]:
        # A subset takes only its own rows along.
        fields = ("images", "labels", "paths", "sizes")
        own: dict[str, Any] = {name: self._select(getattr(self._all, name)) for name in fields}
        own["pairs"] = self.pairs
        return {"_all": dataclasses.replace(self._all, **own), "_rows": None}

    @classmethod
    def _of(cls, loaded: Loaded, rows: np.ndarray | None = None) -> Dataset:
        data = cls.__new__(cls)
        data._all, data._rows = loaded, rows
        return data

    def _select(self, array: np.ndarray | None) -> np.ndarray | None:
        return array if array is None or self._rows is None else array[self._rows]

    def _may_have_classes(self) -> bool:
        # All the labels decide, since in a small subset every class is rare.
        labels = self._all.labels
        if labels is None or labels.ndim > 2:
            return False
        return self._all.notes.get("has_classes") or not are_measurements(labels)

    @functools.cached_property
    def _tags(self) -> tuple[list[Label], np.ndarray] | None:
        """The tags of all the data, and which of these samples have each."""
        found = tag_table(self._all.labels)
        return found if found is None or self._rows is None else (found[0], found[1][self._rows])

    def _tag_counts(self) -> dict[Label, int] | None:
        found = self._tags
        return found and dict(zip(found[0], found[1].sum(axis=0).tolist(), strict=True))

    def _class_counts(self) -> dict[Label, int] | None:
        found = class_numbers(self.labels) if self._may_have_classes() and not self._tags else None
        if found is None:
            return None
        counts = np.bincount(found[1], minlength=len(found[0]))
        return dict(zip(found[0], counts.tolist(), strict=True))


def _row_numbers(rows: Any, count: int) -> np.ndarray:
    chosen = np.arange(*rows.indices(count)) if isinstance(rows, slice) else np.atleast_1d(rows)
    if chosen.dtype == bool:
        if chosen.shape != (count,):
            raise ValueError(f"there are {count} samples, but the mask's shape is {chosen.shape}")
        chosen = np.flatnonzero(chosen)
    if chosen.size == 0:
        raise ValueError("the selection is empty, and a Dataset needs at least one sample")
    if isinstance(rows, tuple) or chosen.ndim != 1 or chosen.dtype.kind not in "iu":
        raise TypeError("choose samples by a number, a slice, a list of row numbers or a mask")
    for row in (int(chosen.min()), int(chosen.max())):
        if not -count <= row < count:
            raise IndexError(f"there is no row {row} among {count} samples")
    return chosen.astype(np.int64) % count


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"
