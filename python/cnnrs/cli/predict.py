"""`cnnrs predict`."""

from __future__ import annotations

import io
import itertools
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from cnnrs import CNN, Dataset, _native
from cnnrs._tables import printable
from cnnrs._writing import csv_lines
from cnnrs.cli import options
from cnnrs.cli.output import Outputs, check_outputs, note
from cnnrs.cli.reading import (
    Reading,
    load_files,
    load_for,
    load_model,
    suit_to_photos,
    warn_of_passed_over,
)
from cnnrs.data.folders import IMAGE_SUFFIXES, Folder
from cnnrs.data.loading import naming

_VALUES_AT_A_TIME = 1 << 26
Answer = tuple[Any, ...]
"""A label, its confidence and perhaps all the probabilities, or else a regression's values."""


def _holds_images(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES) or path.is_dir()


def _image_files(path: Path) -> list[str]:
    if not path.is_dir():
        return [str(path)]
    folder = Folder(path)
    warn_of_passed_over(path, folder.passed_over())
    if not (files := folder.images()):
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


def _columns(cnn: CNN, first: Answer, probabilities: bool) -> list[str]:
    if (classes := cnn.classes) is None:
        count = len(first[-1])
        return [f"value{at + 1}" if count > 1 else "value" for at in range(count)]
    return ["label", "confidence", *(f"p({label})" for label in classes if probabilities)]


def _answers(cnn: CNN, data: Dataset, probabilities: bool) -> Iterator[Answer]:
    """Yield each sample's answer. Many numbers stay an array, at four bytes each."""
    if (classes := cnn.classes) is None:
        yield from zip(cnn.predict(data).reshape(len(data), -1), strict=True)
        return
    for shares in cnn._probability_pieces(data):
        labels = [classes[number] for number in shares.argmax(axis=1).tolist()]
        columns = [labels, _rounded(shares.max(axis=1)), shares]
        yield from zip(*columns[: 3 if probabilities else 2], strict=True)


def _rounded(shares: np.ndarray) -> list[float]:
    return list(shares.astype(float).round(6).tolist())


def _cells(answer: Answer) -> Answer:
    if not isinstance(numbers := answer[-1], np.ndarray):
        return answer
    # A regression's values go through text, which has float32's digits and no more.
    return (*answer[:-1], *(_rounded(numbers) if answer[:-1] else map(float, map(str, numbers))))


def _print_json_rows(header: list[str], rows: Iterable[Answer]) -> None:
    for at, row in enumerate(rows):
        sys.stdout.write((", " if at else "[") + json.dumps(dict(zip(header, row, strict=True))))
    click.echo("]")


def _print_csv(rows: Iterable[Sequence[Any]]) -> None:
    # A file or a pipe gets each name exactly, so that a program can find the file by it.
    if sys.stdout.isatty():
        rows = ([printable(c) if isinstance(c, str) else c for c in row] for row in rows)
    sys.stdout.buffer.writelines(csv_lines(rows))
    sys.stdout.buffer.flush()


def _write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    (content := io.BytesIO()).writelines(csv_lines(rows))
    _native.write_atomically(path, content.getvalue())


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
    outputs: Outputs = [(output, "text"), (embeddings, "binary")]
    check_outputs(outputs, model, inputs)
    cnn = load_model(model, threads, check_scale, reading["prepare"])

    places: list[tuple[Any, ...]] = []
    answers: list[Answer] = []
    vectors = []
    for path, part in _parts(cnn, inputs, reading):
        check_outputs(outputs, part)
        data = suit_to_photos(cnn, part, reading)
        with naming(path):
            answers += _answers(cnn, data, probabilities)
        if data.paths:
            places += [(str(file), None) for file in data.paths]
        else:
            places += zip(itertools.repeat(str(path)), range(1, len(data) + 1))
        if embeddings:
            vectors.append(cnn.forward(data, -2).reshape(len(data), -1))
    if not answers:
        raise ValueError("none of the images can be read")

    rows: Iterable[Answer]
    if kaggle:
        header = ["ImageId", "Label"]
        rows = ((number, _cells(answer)[0]) for number, answer in enumerate(answers, 1))
    else:
        has_rows = any(row for _, row in places)
        # Images need no row, and the rows of a single file need no name.
        shown = slice(1) if not has_rows else slice(1, 2) if len(inputs) == 1 else slice(2)
        header = [*("file", "row")[shown], *_columns(cnn, answers[0], probabilities)]
        rows = (place[shown] + _cells(one) for place, one in zip(places, answers, strict=True))
    if embeddings:
        _write_array(embeddings, np.concatenate(vectors))
    if as_json:
        _print_json_rows(header, rows)
    elif output:
        _write_csv(output, itertools.chain([header], rows))
        note(f"Wrote {len(answers):,} predictions to {output}")
    else:
        _print_csv(itertools.chain([header], rows))
