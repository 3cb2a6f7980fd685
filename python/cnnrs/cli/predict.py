"""`cnnrs predict`."""

from __future__ import annotations

import io
import itertools
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from cnnrs import CNN, Dataset, _native
from cnnrs._csv import csv_lines
from cnnrs._text import printable
from cnnrs.cli import options
from cnnrs.cli.output import Outputs, check_outputs, note
from cnnrs.cli.predict_images import check_not_resized, gives_images, predict_images
from cnnrs.cli.reading import (
    Reading,
    has_tags,
    load_files,
    load_for,
    load_model,
    suit_to_photos,
    warn_of_passed_over,
)
from cnnrs.data.checks import pieces
from cnnrs.data.folders import IMAGE_SUFFIXES, Folder
from cnnrs.data.loading import naming
from cnnrs.data.sources import in_pieces
from cnnrs.data.tag_text import separator_for

Row = tuple[Any, ...]


class Answers(NamedTuple):
    """Columns of labels, with their confidences and perhaps all probabilities, or else values."""

    labels: list[list[Any]] | None
    numbers: np.ndarray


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
        for piece in in_pieces(files, cnn.input_shape):
            if part := load_files(cnn, piece, reading["skip_broken"]):
                yield Path(piece[0]), part


def _columns(cnn: CNN, first: Answers, probabilities: bool) -> list[str]:
    if (classes := cnn.classes) is None:
        count = first.numbers.shape[1]
        return [f"value{at + 1}" if count > 1 else "value" for at in range(count)]
    ranks = ["", *range(2, len(first.labels or ()) + 1)]
    answer = "tags" if has_tags(cnn) and len(ranks) == 1 else "label"
    best = [f"{column}{rank}" for rank in ranks for column in (answer, "confidence")]
    return [*best, *(f"p({label})" for label in classes if probabilities)]


def _likeliest(shares: np.ndarray, count: int) -> np.ndarray:
    if count == 1:
        return np.asarray(shares.argmax(axis=1, keepdims=True))
    return np.argsort(-shares, axis=1, kind="stable")[:, :count]


def _answers(cnn: CNN, data: Dataset, probabilities: bool, top_k: int) -> Iterator[Answers]:
    if (classes := cnn.classes) is None:
        yield Answers(None, cnn.predict(data).reshape(len(data), -1))
        return
    for shares in cnn._probability_pieces(data):
        if has_tags(cnn) and top_k == 1:
            labels = [cnn._learner.snapshot.task.decode(shares).tolist()]
            confidence = np.maximum(shares, 1 - shares).min(axis=1, keepdims=True)
        else:
            best = _likeliest(shares, top_k)
            labels = [[classes[number] for number in rank] for rank in best.T.tolist()]
            confidence = np.take_along_axis(shares, best, axis=1)
        yield Answers(labels, np.hstack([confidence, shares]) if probabilities else confidence)


def _cells(answers: Iterable[Answers]) -> Iterator[Row]:
    """Yield each sample's cells. Python's numbers are large, so few are made at a time."""
    for labels, numbers in answers:
        for start, piece in pieces(numbers):
            if labels is None:
                # Through text, which has float32's digits and no more.
                yield from zip(*piece.T.astype(str).astype(float).tolist(), strict=True)
            else:
                columns = piece.T.astype(float).round(6).tolist()
                for rank, names in enumerate(labels):
                    columns.insert(2 * rank, names[start : start + len(piece)])
                yield from zip(*columns, strict=True)


def _with_tags_joined(row: Row, separator: str) -> Row:
    return tuple(separator.join(map(str, cell)) if isinstance(cell, list) else cell for cell in row)


def _print_json_rows(header: list[str], rows: Iterator[Row]) -> None:
    opening = "["
    while some := [dict(zip(header, row, strict=True)) for row in itertools.islice(rows, 64)]:
        sys.stdout.write(opening + json.dumps(some)[1:-1])
        opening = ", "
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
@click.argument("model", type=options.ModelOrName())
@click.argument("inputs", type=options.INPUT, nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "-o",
    "--output",
    type=click.Path(readable=False, path_type=Path),
    help="Write the CSV to this file. For masks or restored images, give a folder, or a .png or "
    ".tif file if there is one input.",
)
@click.option(
    "--overlay", is_flag=True, help="Also write each mask over its image, as NAME_overlay.png."
)
@click.option(
    "--objects",
    type=options.OUTPUT,
    help="List each object's class, area and centre in this CSV. This needs the objects extra.",
)
@click.option("--kaggle", is_flag=True, help="Write Kaggle's columns: ImageId, from 1, and Label.")
@click.option("--probabilities", is_flag=True, help="Add a column with each class's probability.")
@click.option(
    "--top-k",
    type=options.POSITIVE,
    default=1,
    metavar="N",
    help="Give the N most probable classes. The default is 1.",
)
@click.option(
    "--embeddings",
    type=options.OUTPUT,
    help="Write the last hidden layer's outputs to this .npy file, one row for each sample.",
)
@options.threads
@options.quiet
@options.json
@options.check_scale
@options.reading
def predict(
    model: Path | str,
    inputs: tuple[Path, ...],
    output: Path | None,
    overlay: bool,
    objects: Path | None,
    kaggle: bool,
    probabilities: bool,
    top_k: int,
    embeddings: Path | None,
    threads: int | None,
    quiet: bool,
    as_json: bool,
    check_scale: bool,
    **reading: Any,
) -> None:
    """Print MODEL's predictions for each INPUT as CSV.

    MODEL is a model file, or the name of a pretrained ImageNet network such as mobilenetv3_large.
    An INPUT is an image, a folder of images, or a data file, whose rows are numbered from 1.

    A model that segments or restores images writes a mask or an image for each input instead.
    """
    if kaggle and (probabilities or top_k > 1 or reading["skip_broken"]):
        raise click.UsageError("--kaggle cannot go with --probabilities, --top-k or --skip-broken")
    cnn = load_model(model, threads, check_scale, reading["prepare"])
    if gives_images(cnn, inputs, output):
        predict_images(cnn, inputs, output, overlay, objects)
        return
    if overlay or objects:
        raise click.UsageError("--overlay and --objects are for a model that segments")
    if as_json and output:
        raise click.UsageError("--json prints its results, so it cannot go with --output")
    outputs: Outputs = [(output, "text"), (embeddings, "binary")]
    check_outputs(outputs, model, inputs)
    if top_k > 1 and cnn.classes is None:
        raise ValueError("--top-k is for classifiers, but this model predicts numbers")

    if has_tags(cnn):
        reading["tags"] = reading["tags"] or separator_for(cnn.classes or [])

    places: list[tuple[Any, ...]] = []
    answers: list[Answers] = []
    vectors = []
    for path, part in _parts(cnn, inputs, reading):
        check_outputs(outputs, part)
        check_not_resized(cnn, part)
        data = suit_to_photos(cnn, part, reading)
        with naming(path):
            answers += _answers(cnn, data, probabilities, top_k)
        if data.paths:
            places += [(str(file), None) for file in data.paths]
        else:
            places += zip(itertools.repeat(str(path)), range(1, len(data) + 1))
        if embeddings:
            vectors.append(cnn.forward(data, -2).reshape(len(data), -1))
    if not answers:
        raise ValueError("none of the images can be read")

    rows: Iterator[Row]
    if kaggle:
        header = ["ImageId", "Label"]
        rows = ((number, cells[0]) for number, cells in enumerate(_cells(answers), 1))
    else:
        has_rows = any(row for _, row in places)
        # Images need no row, and the rows of a single file need no name.
        shown = slice(1) if not has_rows else slice(1, 2) if len(inputs) == 1 else slice(2)
        header = [*("file", "row")[shown], *_columns(cnn, answers[0], probabilities)]
        rows = (place[shown] + own for place, own in zip(places, _cells(answers), strict=True))
    if has_tags(cnn) and not as_json:
        rows = (_with_tags_joined(row, reading["tags"]) for row in rows)
    if embeddings:
        _write_array(embeddings, np.concatenate(vectors))
    if as_json:
        _print_json_rows(header, rows)
    elif output:
        _write_csv(output, itertools.chain([header], rows))
        note(f"Wrote {len(places):,} predictions to {output}")
    else:
        _print_csv(itertools.chain([header], rows))
