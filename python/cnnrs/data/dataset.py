"""Samples and their labels."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from cnnrs._text import counted
from cnnrs.data.checks import checked_images, checked_labels
from cnnrs.data.images import read_all
from cnnrs.data.labels import Label, are_measurements, class_numbers
from cnnrs.data.loaded import Loaded
from cnnrs.data.memory import pieces
from cnnrs.data.preparation import Preparation
from cnnrs.data.splitting import split_rows
from cnnrs.data.tags import tag_table

if TYPE_CHECKING:
    from cnnrs.data.pairs import Pairs


class Dataset:
    """Images or signals, with their labels if they have any.

    Arrays are not copied, so a memory-mapped array may be larger than memory. Values are kept as
    they are, because the model normalises them. To read files, use `Dataset.load`.

    Args:
        images: An array of real numbers shaped (N, H, W), (N, H, W, C), (N, length, channels) or
            (N, values). With `masks` or `targets`, it may be a list of arrays of mixed sizes.
        labels: One label for each image: an integer, a string, a one-hot row or regression
            targets. If all labels are whole numbers, 7, 7.0 and "07" are the same label. Other
            text keeps its spelling. For tags, give a list or a set for each image, or rows of 0
            and 1 that are not all one-hot. Use sets if the tags are numbers and each image has
            equally many.
        channels_first: Whether the arrays are (N, C, H, W) or (N, channels, length), as in
            PyTorch. This applies to target images too.
        masks: For segmentation, in place of `labels`: a mask of each image's size, which holds
            class numbers or RGB colours. Negative values mark unlabelled pixels. The limit is
            256 classes.
        targets: For restoration, in place of `labels`: a target image of each image's size.
        ignore: A number or a "#RRGGBB" colour that marks unlabelled pixels in the masks, or a
            list of them. By default, 255 beside small class numbers is unlabelled, and so is
            Pascal VOC's "#e0e0c0".
        instances: Whether the masks number objects instead of classes. By default, this is
            detected from the masks.

    Raises:
        ValueError: If the data is empty, holds NaN or infinite values, or has a missing label
            (None, NaN, "nan", "NaN" or "<NA>"), or if the numbers or sizes of the images and
            their labels differ.
        TypeError: If the images are not real numbers, or the labels are neither numbers nor
            strings.

    Examples:
        >>> import numpy as np
        >>> from cnnrs import Dataset
        >>> data = Dataset(np.zeros((60, 8, 8), np.uint8), ["ill", "well", "well"] * 20)
        >>> data
        <Dataset: 60 samples of 8 × 8 uint8, 2 classes: 'ill' (20), 'well' (40)>
        >>> len(data[data.labels == "ill"])
        20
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
        """Read a folder of images, a CSV or other delimited text, or a file of arrays.

        The format is detected from the file. Delimited text holds one sample a line, or lists
        image files. Arrays may be in IDX, .npy, .npz, .mat or CIFAR-10's binary format.

        A data file may hold up to 16 GiB after decompression, and a .npy file any amount. A line
        of text may have up to 32 MiB, and a label in it 255 characters. An image may have up to
        170 million pixels and 1,024 channels, and 680 million values in all.

        Args:
            path: The file or folder. A folder may hold one subfolder for each class, images
                with no labels, or `images/` beside `masks/`, `instances/` or `targets/`.
            separator: The character between the cells of a text file. By default, it is
                detected among comma, semicolon, tab, bar and space.
            label_index: The column of labels: its name, its number from 0 (not counting
                pandas's index), or "first" or "last" (not counting ids). -1 reads no labels,
                from a folder too. By default, the labels are the column named "label", in any
                case, or else a column of 0 and 1 for each class. In a list of image files they
                may also be the only other column.
            size: One side, or (height, width). Image files are stretched to this size, and
                flat rows are reshaped to it. By default, image files get the median size of a
                sample of them, scaled down to at most the area of 128 × 128. Images with masks
                or targets keep their own sizes.
            channels: 1 reads image files as grey, 3 as colour, and 2 or 4 keeps their alpha
                channel. By default, they are read in colour if any is, and a TIFF of many
                channels keeps them. For an array of (N, length, channels), this declares that
                it holds signals.
            skip_broken: Whether to leave out image files that cannot be read, images that lack
                a mask, and class folders with no images. `describe` lists them.
            prepare: "plain" only resizes image files. "digit" makes photos of handwritten
                digits look like MNIST's. "photo" raises the default size to 224 × 224, for a
                pretrained network. A `Preparation` replaces `size` and `channels`.
            header: Whether the text has a row of column names. By default, this is detected.
            decimal: The decimal mark, "." or ",". It is needed only if a number such as 1,250
                could be read in two ways.
            file_column: The name of the column that lists image files, if their names have no
                suffix.
            image_folder: The folder that holds the listed image files. By default, they are
                sought beside the list and in the folders below it. With this argument, a column
                named like "image", "file" or "id" lists the files.
            part: Which split to read. For a folder of splits, it is "train", "validation",
                "test" or a subfolder's name. For a .npz or .mat file that holds two, it is
                "train" (the default) or "test".
            masks: A folder of masks, which are paired with the images by name.
            targets: A folder of target images, which are paired with the images by name.
            ignore: The values that mark unlabelled pixels in the masks, as in `Dataset`.
            instances: Whether the masks number objects instead of classes, as in `Dataset`.
            coding: A model's `coding`. The masks are then read with that model's classes.
            channels_first: Whether the file's array is (N, C, H, W) or (N, channels, length),
                or its flat rows hold one channel after another.
            encoding: The name of the text's encoding, such as "cp1252". By default, text must
                be UTF-8, or UTF-16 with a byte-order mark.
            tags: The separator between the tags in the column of labels, such as " ". With "",
                each cell is one class whatever it holds. By default, a column that seems to
                hold tags is refused.

        Returns:
            The samples. Image files are stored as uint8, uint16 or float32, whichever holds the
            deepest of them. Text is stored as uint8 if all its values are whole numbers from 0
            to 255, and otherwise as float32.

        Raises:
            FileNotFoundError: If `path` does not exist.
            ValueError: If the content is damaged, ambiguous or over a limit. The message names
                the file, and in text also the line and the column.
            OutOfMemoryError: If the data does not fit in memory.
            ImportError: If a .mat file is given, and the `mat` extra is not installed.

        Examples:
            >>> import pathlib, tempfile
            >>> from cnnrs import Dataset
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     path = pathlib.Path(folder, "shapes.csv")
            ...     with path.open("w") as file:
            ...         for line in ["label,p1,p2,p3,p4", "dot,9,0,0,0", "bar,9,9,0,0"]:
            ...             print(line, file=file)
            ...     Dataset.load(path, size=(2, 2))
            <Dataset: 2 samples of 2 × 2 × 1 uint8, 2 classes: 'bar' (1), 'dot' (1)>
        """
        # The readers are imported on first use, to keep `import cnnrs` quick.
        from cnnrs.data import loading, reshaping
        from cnnrs.data.options import Options

        path = Path(path).expanduser()
        options = Options(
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
                loaded.images = reshaping.as_planes(loaded.images, size, channels)
            data = cls(loaded.images, loaded.labels, channels_first=channels_first)
            data._all.images = reshaping.reshaped(data.images, size, channels)
            data._all.notes |= loaded.notes
            return data

    @property
    def images(self) -> np.ndarray:
        """The images, with their channels last. A subset gathers a new array on each access."""
        return self._all.images if self._rows is None else self._all.images[self._rows]

    @property
    def labels(self) -> np.ndarray | None:
        """One label for each image, or None if there are no labels."""
        return self._select(self._all.labels)

    @property
    def pairs(self) -> Pairs | None:
        """The images with their masks or target images, or None if they have neither."""
        pairs = self._all.pairs
        return pairs if pairs is None or self._rows is None else pairs[self._rows]

    @functools.cached_property
    def paths(self) -> list[Path] | None:
        """Each image's file, or None if the images did not come from image files."""
        paths = self._select(self._all.paths)
        return None if paths is None else [Path(path) for path in paths]

    @property
    def sources(self) -> list[Path]:
        """The data files that the samples were loaded from. Image files are in `paths`."""
        return list(self._all.notes.get("sources", ()))

    @property
    def preparation(self) -> Preparation | None:
        """How the image files were prepared, or None if there were none."""
        return self._all.preparation

    def stored(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Give access to the images without gathering those of a subset.

        Returns:
            The underlying array, and the row numbers of this subset in it. They are None if
            this is the whole array.
        """
        return self._all.images, self._rows

    def prepared_as(self, preparation: Preparation) -> Dataset:
        """Read the same image files again, with another preparation.

        Args:
            preparation: The size, channels and scale to read them at.

        Returns:
            A new `Dataset` with the same labels. It is this one if it already has that
            preparation, has masks or targets, or did not come from image files.

        Raises:
            ValueError: If a file can no longer be read.
        """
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
        from cnnrs.data.detection import default_size

        if (usual := self._all.notes.get("usual_size")) is None or self.preparation is None:
            return self
        height, width = default_size(usual, style)
        return self.prepared_as(dataclasses.replace(self.preparation, height=height, width=width))

    def split(
        self, test_fraction: float, *, groups: Any = None, seed: int = 0
    ) -> tuple[Dataset, Dataset]:
        """Split the samples at random into a training set and a test set.

        The split is stratified: each class keeps its proportion on both sides, and at least one
        sample for training. Tags are stratified by each sample's rarest tag, and masks by each
        image's rarest class. Regression targets are not stratified.

        Args:
            test_fraction: The fraction of the samples to put in the test set, between 0 and 1.
            groups: A number or a name for each sample, such as its patient. The samples of one
                group stay on one side.
            seed: The seed of the random draw.

        Returns:
            The training set and the test set. Both are shuffled views, so no image is copied.

        Raises:
            ValueError: If the fraction is out of range, there is only one sample or one group,
                or `groups` does not give each sample a group.

        Examples:
            >>> import numpy as np
            >>> from cnnrs import Dataset
            >>> data = Dataset(np.zeros((60, 8, 8)), ["ill", "well", "well"] * 20)
            >>> train, test = data.split(0.2)
            >>> test
            <Dataset: 12 samples of 8 × 8 float64, 2 classes: 'ill' (4), 'well' (8)>
            >>> train, test = data.split(0.2, groups=np.arange(60) // 6)
            >>> len(test) % 6
            0
        """
        labels = self.labels if self._may_have_classes() else None
        labels = pairs.rarest_classes() if (pairs := self.pairs) else labels
        train, test = split_rows(len(self), labels, test_fraction, groups, seed)
        return self[train], self[test]

    def describe(self) -> dict[str, Any]:
        """Summarise the data, as `cnnrs info` does.

        Returns:
            A dict of plain JSON values, with these keys.

            - `samples`, `shape`, `dtype` and `range` describe the images.
            - `classes` and `tags` each list a `label` and its `count`, or are None.
            - `target_shape` is the shape of one sample's regression targets, or None.
            - `original_sizes` lists the image files' `height`, `width` and `count`, with the
              most common size first.
            - `skipped` lists the `path` and the `reason` of each file that was left out.
            - `passed_over` counts the files that are not images, by suffix.
            - `ignored_columns` names the columns of a text file that were not read as values.

            Images with masks or targets also have `task` and `coding`, and a side that varies
            is None in `shape`. Masks also have `unlabelled_pixels`, `stray_pixels`, `objects`
            and each class's `pixels`.

        Examples:
            >>> import numpy as np
            >>> from cnnrs import Dataset
            >>> Dataset(np.zeros((3, 8, 8)), ["cat", "dog", "cat"]).describe()["classes"]
            [{'label': 'cat', 'count': 2}, {'label': 'dog', 'count': 1}]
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
        """Return the number of samples."""
        return len(self._all.images if self._rows is None else self._rows)

    def __getitem__(self, rows: Any) -> Dataset:
        """Select samples, without copying their images.

        Args:
            rows: A row number, a slice, a list or array of row numbers, or a boolean mask.

        Returns:
            A view of the selected samples.

        Raises:
            IndexError: If a row number is out of range.
            ValueError: If the selection is empty, or a mask has the wrong length.
            TypeError: If `rows` is none of these kinds.
        """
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
            about_labels = f"{counted(len(classes), *kind)}: {', '.join(shown)}{more}"
        else:
            about_labels = f"targets of {' × '.join(map(str, labels.shape[1:] or [1]))}"
        skipped = len(self._all.notes.get("skipped", []))
        return (
            f"<Dataset: {counted(len(self), 'sample')} of "
            f"{' × '.join(map(str, images.shape[1:]))} {images.dtype.name}, {about_labels}"
            f"{'; ' + counted(skipped, 'file') + ' skipped' if skipped else ''}>"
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
