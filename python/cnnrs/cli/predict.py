"""`cnnrs predict`."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from cnnrs import CNN, Dataset, _native
from cnnrs._writing import csv_text
from cnnrs.cli import options
from cnnrs.cli.output import check_outputs, note, print_json
from cnnrs.cli.reading import Reading, load_files, load_for, load_model, suit_to_photos
from cnnrs.data.folders import IMAGE_SUFFIXES, image_paths
from cnnrs.data.loading import naming

_VALUES_AT_A_TIME = 1 << 26
Columns = list[tuple[str, Sequence[Any]]]


def _holds_images(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES) or path.is_dir()


def _image_files(path: Path) -> list[str]:
    files = list(image_paths(str(path))) if path.is_dir() else [str(path)]
    if not files:
        raise ValueError(f"{path}: there are no images in this folder")
    return files


def _parts(cnn: CNN, inputs: Sequence[Path], reading: Reading) -> Iterator[tuple[Path, Dataset]]:
    """Load the inputs in their order. Any number of image files fits in memory, part by part."""
    for are_images, paths in itertools.groupby(inputs, _holds_images):
        if not are_images:
            yield from ((path, load_for(cnn, path, reading)) for path in paths)
            continue
        files = [file for path in paths for file in _image_files(path)]
        step = max(1, _VALUES_AT_A_TIME // math.prod(cnn.input_shape))
        for start in range(0, len(files), step):
            if part := load_files(cnn, files[start : start + step], reading["skip_broken"]):
                yield Path(files[start]), part


def _answers(cnn: CNN, data: Dataset, probabilities: bool) -> Columns:
    if (classes := cnn.classes) is None:
        # Through text, which has float32's digits and no more.
        values = cnn.predict(data).reshape(len(data), -1).T.astype(str).astype(float).tolist()
        names = [f"value{at + 1}" if len(values) > 1 else "value" for at in range(len(values))]
        return list(zip(names, values, strict=True))
    shares = cnn.predict_proba(data)
    labels = [classes[number] for number in shares.argmax(axis=1).tolist()]
    shares = shares.astype(float).round(6)
    columns: Columns = [("label", labels), ("confidence", shares.max(axis=1).tolist())]
    if probabilities:
        columns += zip((f"p({label})" for label in classes), shares.T.tolist(), strict=True)
    return columns


def _write_array(path: Path, array: np.ndarray) -> None:
    np.save(content := io.BytesIO(), array)
    _native.write_atomically(path, content.getvalue())


@click.command()
@click.argument("model", type=options.MODEL)
@click.argument("inputs", type=options.INPUT, nargs=-1, required=True, metavar="INPUT...")
@click.option("-o", "--output", type=options.OUTPUT, help="Write the CSV here.")
@click.option("--kaggle", is_flag=True, help="Write ImageId,Label, counting from 1.")
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@click.option(
    "--embeddings",
    type=options.OUTPUT,
    help="Write the last hidden layer's values to a .npy file, a row for each prediction.",
)
@options.threads
@options.quiet
@options.json
@options.check_scale
@options.reading
def predict(
    model: Path,
    inputs: tuple[Path, ...],
    output: Path | None,
    kaggle: bool,
    probabilities: bool,
    embeddings: Path | None,
    threads: int | None,
    quiet: bool,
    as_json: bool,
    check_scale: bool,
    **reading: Any,
) -> None:
    """Print MODEL's predictions for each INPUT as CSV.

    An INPUT is an image, a folder of images, or a data file, whose rows are counted from 1.
    """
    if kaggle and (probabilities or reading["skip_broken"]):
        raise click.UsageError("--kaggle cannot go with --probabilities or --skip-broken")
    if as_json and output:
        raise click.UsageError("--json prints its results, so it cannot go with --output")
    check_outputs([output, embeddings], [model, *inputs])
    cnn = load_model(model, threads, check_scale, reading["prepare"])

    places: list[tuple[Any, ...]] = []
    answers: list[tuple[Any, ...]] = []
    vectors = []
    for path, part in _parts(cnn, inputs, reading):
        data = suit_to_photos(cnn, part, reading)
        with naming(path):
            names, columns = zip(*_answers(cnn, data, probabilities), strict=True)
        answers += zip(*columns, strict=True)
        if data.paths:
            places += [(str(file), None) for file in data.paths]
        else:
            places += zip(itertools.repeat(str(path)), range(1, len(data) + 1))
        if embeddings:
            vectors.append(cnn.forward(data, -2).reshape(len(data), -1))
    if not answers:
        raise ValueError("none of the images can be read")

    rows: list[tuple[Any, ...]]
    if kaggle:
        header = ["ImageId", "Label"]
        rows = [(number, answer[0]) for number, answer in enumerate(answers, 1)]
    else:
        has_rows = any(row for _, row in places)
        # Images need no row, and the rows of a single file need no name.
        shown = slice(1) if not has_rows else slice(1, 2) if len(inputs) == 1 else slice(2)
        header = [*("file", "row")[shown], *names]
        rows = [place[shown] + answer for place, answer in zip(places, answers, strict=True)]
    if embeddings:
        _write_array(embeddings, np.concatenate(vectors))
    if as_json:
        print_json([dict(zip(header, row, strict=True)) for row in rows])
        return
    # A file's name keeps its bytes, even if they are not UTF-8.
    content = csv_text([header, *rows]).encode(errors="surrogateescape")
    if output:
        _native.write_atomically(output, content)
        note(f"Wrote {len(rows):,} predictions to {output}")
    else:
        click.echo(content, nl=False)
