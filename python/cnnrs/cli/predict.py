"""`cnnrs predict`."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from cnnrs import CNN, Dataset, _native
from cnnrs._text import counted
from cnnrs.cli import options
from cnnrs.cli.model import as_digits_if_photos, has_tags, load_model
from cnnrs.cli.options import Reading
from cnnrs.cli.output import Outputs, check_outputs, note, print_csv, print_json_rows, write_csv
from cnnrs.cli.predict_images import check_not_resized, gives_images, holds_images, predict_images
from cnnrs.cli.prediction_table import PredictionTable, with_tags_joined
from cnnrs.cli.reading import load_files, load_for, warn_of_passed_over
from cnnrs.data.folders import Folder
from cnnrs.data.loading import naming
from cnnrs.data.sources import in_pieces
from cnnrs.data.tag_text import separator_for


def _image_files(path: Path) -> list[str]:
    if not path.is_dir():
        return [str(path)]
    folder = Folder(path)
    warn_of_passed_over(path, folder.passed_over())
    if not (files := folder.images()):
        raise ValueError(f"{path}: there are no images in this folder")
    return files


def _loaded_inputs(
    cnn: CNN, inputs: Sequence[Path], reading: Reading
) -> Iterator[tuple[Path, Dataset]]:
    """Load the inputs in their order. Any number of image files fits in memory, piece by piece."""
    for are_images, paths in itertools.groupby(inputs, holds_images):
        if not are_images:
            yield from ((path, load_for(cnn, path, reading)) for path in paths)
            continue
        files = [file for path in paths for file in _image_files(path)]
        for piece in in_pieces(files, cnn.input_shape):
            if part := load_files(cnn, piece, reading["skip_broken"]):
                yield Path(piece[0]), part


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

    table, vectors = PredictionTable(cnn, probabilities, top_k), []
    for path, part in _loaded_inputs(cnn, inputs, reading):
        check_outputs(outputs, part)
        check_not_resized(cnn, part)
        data = as_digits_if_photos(cnn, part, reading)
        with naming(path):
            table.add(path, data)
        if embeddings:
            vectors.append(cnn.forward(data, -2).reshape(len(data), -1))
    if not table:
        raise ValueError("none of the images can be read")

    header, rows = table.kaggle_rows() if kaggle else table.rows(names_files=len(inputs) > 1)
    if has_tags(cnn) and not as_json:
        rows = (with_tags_joined(row, reading["tags"]) for row in rows)
    if embeddings:
        _write_array(embeddings, np.concatenate(vectors))
    if as_json:
        print_json_rows(header, rows)
    elif output:
        write_csv(output, itertools.chain([header], rows))
        note(f"Wrote {counted(len(table), 'prediction')} to {output}")
    else:
        print_csv(itertools.chain([header], rows))
