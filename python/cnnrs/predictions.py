"""Runs a model that segments or restores over image files, and writes what it makes of them."""

from __future__ import annotations

import dataclasses
import io
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._checks import FilePath, file_path
from cnnrs._csv import csv_lines
from cnnrs._extras import require
from cnnrs._text import printable
from cnnrs._writing import check_output
from cnnrs.cnn import CNN
from cnnrs.data import saving
from cnnrs.data.coding import Coding
from cnnrs.data.folders import IMAGE_SUFFIXES, Folder, by_suffix
from cnnrs.data.layout import named_folders, outside
from cnnrs.data.loading import naming
from cnnrs.data.overlay import class_colours, displayed, paint
from cnnrs.data.threads import in_threads
from cnnrs.data.whole import read_whole

__all__ = ["Prediction", "save"]

_COLUMNS = ["file", "object", "class", "area", "x", "y"]
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".npy", ".npz")


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What `save` wrote for one image.

    Attributes:
        file: The input image.
        output: Its mask or restored image, or None if only objects were listed.
        overlay: Its overlay, or None if none was asked for.
        objects: The number of its objects, or None if they were not listed.
    """

    file: Path
    output: Path | None
    overlay: Path | None
    objects: int | None = None


def save(
    cnn: CNN,
    inputs: FilePath | Sequence[FilePath],
    output: FilePath | None = None,
    *,
    overlay: bool = False,
    objects: FilePath | None = None,
    skip_broken: bool = False,
) -> list[Prediction]:
    """Predict a mask or a restored image for each image file, and write it.

    A mask has the training masks' values, colours or palette, and a restored image has the targets'
    type. Only a few images are in memory at a time. No file is replaced, other than an earlier
    prediction.

    Args:
        cnn: A model that segments or restores images.
        inputs: An image file or a folder of them, or a list of either.
        output: A folder, in which each output is named like its input. For one input it may be a
            ".png" or ".tif" file. It may be left out if `objects` is given.
        overlay: Whether to also write each image with its mask painted on, as NAME_overlay.png.
        objects: A CSV file to write, with each object's `file`, `object` number, `class`, `area` in
            pixels, and the `x` and `y` of its centre. This needs the `objects` extra.
        skip_broken: Whether to warn of a file that cannot be read and go on, or else to raise.

    Returns:
        One `Prediction` for each image that was read.

    Raises:
        ValueError: If the model gives neither masks nor images, an input cannot be read, or an
            output would replace an input, another output or any other file. The outputs are checked
            before any work is done.
        OSError: If an input is missing, or an output cannot be written.

    Examples:
        >>> from cnnrs import Dataset, models, predictions
        >>> cnn = models.unet(1, 2, size=16, maps=(8, 8), seed=0)
        >>> history = cnn.train(Dataset.load("nuclei/train"), 1)
        >>> written = predictions.save(cnn, "nuclei/test/images", "predicted")
        >>> written[0].output.parent.name
        'predicted'
    """
    coding = cnn._learner.snapshot.output_coding
    if "classes" not in coding and (overlay or objects):
        raise ValueError("overlays and objects come from masks, but this model restores images")
    if output is None and (overlay or objects is None):
        raise ValueError("this model gives images, so name a folder or a file as their output")
    if objects is not None or coding.get("instances"):
        require("skimage", "objects")
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not given:
        raise ValueError("inputs is empty")
    output = None if output is None else Path(file_path("output", output))
    objects = None if objects is None else file_path("objects", objects)
    planned = _plan([Path(file_path("an input", path)) for path in given], output, overlay, coding)
    _check_outputs(planned, objects, cnn)

    def read(one: Prediction) -> tuple[Prediction, np.ndarray | None]:
        try:
            return one, read_whole(str(one.file), cnn.input_shape[2])
        except ValueError as error:
            if not skip_broken:
                raise ValueError(f"{error}. Pass skip_broken=True to go on without it") from None
            warnings.warn(f"skipped {error}", stacklevel=1)
            return one, None

    def results() -> Iterator[_Result]:
        for one, image in in_threads(read, planned, ahead=1):
            if image is not None:
                yield _Result.of(cnn, coding, one, image, objects is not None)

    done, table = [], io.BytesIO()
    table.writelines(csv_lines([_COLUMNS]))
    for one, rows in in_threads(_Result.write, results(), ahead=1):
        done.append(one)
        table.writelines(csv_lines(rows))
    if not done:
        raise ValueError("none of the images can be read")
    if objects is not None:
        _native.write_atomically(objects, table.getvalue())
    return done


@dataclasses.dataclass(frozen=True)
class _Result:
    """What the model made of one image. `values` are a restored image, or positions in classes."""

    planned: Prediction
    coding: Coding
    classes: list[Any] | None
    image: np.ndarray
    values: np.ndarray
    objects: np.ndarray | None
    lists_objects: bool

    @classmethod
    def of(
        cls, cnn: CNN, coding: Coding, planned: Prediction, image: np.ndarray, lists_objects: bool
    ) -> _Result:
        # A model that learned from plain arrays has its own rule for the scale of a file.
        sources, objects = [image if cnn.coding else planned.file], None
        with naming(planned.file):
            if lists_objects or coding.get("instances"):
                [values], [objects] = cnn.predict_objects(sources)
            else:
                [values] = cnn.predict(sources)
        values = values if cnn.classes is None else cnn._positions(values)
        return cls(planned, coding, cnn.classes, image, values, objects, lists_objects)

    def write(self) -> tuple[Prediction, list[list[Any]]]:
        """Write the files, and return the objects' rows."""
        planned, coding = self.planned, self.coding
        if planned.output:
            planned.output.parent.mkdir(parents=True, exist_ok=True)
            if self.classes is None:
                saving.save_image(planned.output, saving.in_type(self.values, coding["dtype"]))
            elif self.objects is not None and coding["instances"]:
                saving.save_objects(planned.output, self.objects)
            else:
                saving.save_mask(planned.output, self.values, coding)
        if planned.overlay:
            painted = paint(displayed(self.image), self.values, class_colours(coding), self.objects)
            saving.save_image(planned.overlay, painted)
        if not self.lists_objects:
            return planned, []
        rows = list(self._rows())
        return dataclasses.replace(planned, objects=len(rows)), rows

    def _rows(self) -> Iterator[list[Any]]:
        for region in require("skimage.measure", "objects").regionprops(self.objects):
            places = region.coords
            label = (self.classes or [])[self.values[tuple(places[0])]]
            y, x = places.mean(axis=0).round(2).tolist()
            yield [str(self.planned.file), region.label, label, len(places), x, y]


def _sources(path: Path, output: Path | None) -> list[tuple[Path, Path]]:
    """Return an input's files, each with the name that its outputs take after."""
    if not path.is_dir():
        path.stat()
        return [(path, Path(path.name))]
    folder = Folder(path)
    # The masks beside images/ are no inputs.
    if len(named := named_folders(folder)) > 1:
        folder = Folder(path := named["images"])
    if others := folder.passed_over():
        words = f"{path}: passed over files that are not images: {by_suffix(others)}"
        warnings.warn(printable(words), stacklevel=1)
    files = folder.images() if output is None else outside(folder.images(), path, output)
    if not files:
        raise ValueError(f"{path}: there are no images in this folder")
    return [(Path(file), Path(file).relative_to(path)) for file in files]


def _plan(
    inputs: list[Path], output: Path | None, overlay: bool, coding: Coding
) -> list[Prediction]:
    sources = [source for path in inputs for source in _sources(path, output)]
    if output is None:
        return [Prediction(file, None, None) for file, _ in sources]
    fits_png = "classes" in coding or saving.suits_png(coding["dtype"], coding["channels"])
    suffix = "" if output.is_dir() else output.suffix.lower()
    if suffix in (*IMAGE_SUFFIXES, *_TABLE_SUFFIXES):
        if suffix not in saving.SUFFIXES or (suffix == ".png" and not fits_png):
            formats = ".png or .tif" if fits_png else ".tif"
            raise ValueError(
                f"{output} cannot hold this model's images. Name a folder or {formats}"
            )
        if len(sources) > 1:
            raise ValueError(f"{output} is one file, but there are {len(sources):,} inputs")
        paths = [output]
    else:
        paths = []
        for _, name in sources:
            is_tiff = not fits_png or name.suffix.lower() in (".tif", ".tiff")
            wanted = coding.get("suffix", ".tif" if is_tiff else ".png")
            is_alike = name.suffix.lower().startswith(wanted)
            paths.append(output / (name if is_alike else name.with_suffix(wanted)))
    return [
        Prediction(file, path, path.with_name(f"{path.stem}_overlay.png") if overlay else None)
        for (file, _), path in zip(sources, paths, strict=True)
    ]


def _check_outputs(planned: list[Prediction], objects: FilePath | None, cnn: CNN) -> None:
    """Fail before any work if a file would be lost."""
    inputs = {os.path.realpath(one.file) for one in planned}
    # Some file systems ignore case.
    writers: dict[str, Path] = {}
    for one in planned:
        for path in filter(None, (one.output, one.overlay)):
            place = os.path.realpath(path)
            if place in inputs:
                raise ValueError(f"{path} is one of the inputs, so it will not be replaced")
            if place.casefold() in writers:
                raise ValueError(
                    f"{writers[place.casefold()]} and {one.file} would both be written to {path}. "
                    "Rename one, or predict them apart"
                )
            writers[place.casefold()] = one.file
            if path.exists() and path.stat().st_size and not saving.is_prediction(path):
                raise ValueError(
                    f"{path} is not an earlier prediction, so it will not be replaced. Name "
                    "another output, or move it away"
                )
    if first := planned[0].output:
        first.parent.mkdir(parents=True, exist_ok=True)
        _native.check_writable(first)
    if objects is not None:
        check_output(objects, "text", [one.file for one in planned], cnn._learner.sources)


def __dir__() -> list[str]:
    return __all__
