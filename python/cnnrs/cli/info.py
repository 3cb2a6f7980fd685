"""`cnnrs info`."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

import click
import numpy as np

from cnnrs import CNN, Dataset, auto
from cnnrs._tables import Table
from cnnrs._text import printable
from cnnrs.cli import options
from cnnrs.cli.output import print_json, show
from cnnrs.cli.pairs import class_lines, coding_line, remarks, with_inner_part
from cnnrs.cli.reading import Reading, find_labels, has_tags, taking_part
from cnnrs.data.duplicates import first_occurrences, warn_of_two_labels
from cnnrs.data.folders import by_suffix

_MOST_SIZES = 5


def _is_model(path: Path) -> bool:
    """A safetensors file starts with eight bytes of length, and then its JSON header."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".cnn" or file.read(10)[4:] == b'\0\0\0\0{"'


def _sides(sides: Any) -> str:
    return " × ".join(str(side or "any") for side in sides)


def _of_model(path: Path) -> tuple[dict[str, Any], str]:
    cnn = CNN.loadModel(path)
    facts: dict[str, Any] = {
        "input": cnn.input_shape,
        "task": cnn._learner.snapshot.task.name,
        "classes": cnn.classes,
        "preparation": None,
        "operations": cnn.operations,
        "layers": [layer.to_dict() for layer in cnn.layers],
    }
    lines = [*repr(cnn).splitlines(), ""]
    if cnn.classes:
        lines.append(
            f"{'tags' if has_tags(cnn) else 'classes'}: {', '.join(map(str, cnn.classes))}"
        )
    if coding := cnn.coding:
        facts["coding"] = coding
        return facts, "\n".join(map(printable, [*lines, coding_line(coding)]))
    # A model for signals or for unusual values takes no image files.
    with contextlib.suppress(ValueError):
        facts["preparation"] = fields = cnn.preparation.to_dict()
        settings = (f"{name} {value}" for name, value in fields.items() if value is not None)
        lines.append(f"image files: {', '.join(settings)}")
    return facts, "\n".join(map(printable, lines))


def _of_data(path: Path, reading: Reading) -> tuple[dict[str, Any], str]:
    source = taking_part(path, reading, "train")
    data = Dataset.load(source, **with_inner_part(source, reading, "train"))
    with contextlib.suppress(ValueError):
        data = find_labels(data, path, reading)
    facts: dict[str, Any] = data.describe()
    facts["input"] = facts["shape"] if data.pairs else auto.sample_shape(data)
    low, high = facts["range"]
    lines = [
        f"{len(data):,} samples of {_sides(facts['input'])}, "
        f"{facts['dtype']} from {low:g} to {high:g}"
    ]
    if sizes := facts["original_sizes"]:
        common = [f"{s['height']} × {s['width']} ({s['count']:,})" for s in sizes[:_MOST_SIZES]]
        more = f" and {len(sizes) - _MOST_SIZES:,} more" if len(sizes) > _MOST_SIZES else ""
        lines.append(f"sizes of the files: {', '.join(common)}{more}")
    if ignored := facts["ignored_columns"]:
        lines.append(f"ignored columns: {', '.join(ignored)}")
    if others := facts["passed_over"]:
        lines.append(f"files that are not images: {by_suffix(others)}")
    if data.pairs:
        lines += [*remarks(data), *class_lines(facts)]
    elif classes := facts["classes"] or facts["tags"]:
        warn_of_two_labels(first_occurrences(data), np.asarray(data.labels), data.paths)
        rows = [
            [str(c["label"]), f"{c['count']:,}", f"{c['count'] / len(data):.1%}"] for c in classes
        ]
        kind = "tag" if facts["tags"] else "class"
        lines += ["", *Table([kind, "samples", "share"], rows).text().splitlines()]
    elif data.labels is None:
        lines.append("no labels")
    else:
        lines.append(
            f"the labels are measurements, {_sides(facts['target_shape'] or [1])} a sample"
        )
    if skipped := facts["skipped"]:
        lines += ["", "files that cannot be used:"]
        lines += [f"  {file['path']}: {file['reason']}" for file in skipped]
    return facts, "\n".join(map(printable, lines))


@click.command()
@click.argument("path", type=options.INPUT, metavar="MODEL|DATA")
@options.json
@options.shaping
@options.pairing
@options.reading
def info(path: Path, as_json: bool, **reading: Any) -> None:
    """Describe a model or a data set.

    For a model, this prints its layers, its classes and how it reads image files. For data, it
    prints the sizes, the number of samples in each class, and any files that cannot be used.
    """
    reading |= {"prepare": reading["prepare"] or "plain", "skip_broken": True}
    facts, text = _of_model(path) if _is_model(path) else _of_data(path, reading)
    if as_json:
        print_json(facts)
    else:
        show(text)
