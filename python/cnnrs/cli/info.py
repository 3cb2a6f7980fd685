"""`cnnrs info`."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

import click
import numpy as np

from cnnrs import CNN, Dataset
from cnnrs._model.other_formats import is_foreign_model
from cnnrs._tables import Table
from cnnrs._text import counted, printable, shortened
from cnnrs._writing import is_model_file
from cnnrs.cli import options
from cnnrs.cli.model import has_tags
from cnnrs.cli.options import Reading
from cnnrs.cli.output import print_json, show
from cnnrs.cli.parts import select_part, with_inner_part
from cnnrs.cli.reading import find_labels, mask_remarks
from cnnrs.data.duplicates import first_occurrences, warn_of_two_labels
from cnnrs.data.folders import by_suffix

_MOST_SIZES, _MOST_CLASSES = 5, 20


def _is_model(path: Path) -> bool:
    """Tell whether a file is any program's model, or is named like one, and so is no data."""
    is_named = path.suffix.lower() in (".cnn", ".safetensors", ".onnx")
    return path.is_file() and (is_named or is_model_file(path) or is_foreign_model(path))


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
        names = ", ".join(shortened(cnn.classes, _MOST_CLASSES))
        advice = " (--json lists them all)" * (len(cnn.classes) > _MOST_CLASSES)
        lines.append(f"{'tags' if has_tags(cnn) else 'classes'}: {names}{advice}")
    if coding := cnn.coding:
        facts["coding"] = coding
        return facts, "\n".join(map(printable, [*lines, _coding_line(coding)]))
    # A model for signals or for unusual values takes no image files.
    with contextlib.suppress(ValueError):
        facts["preparation"] = fields = cnn.preparation.to_dict()
        settings = (f"{name} {value}" for name, value in fields.items() if value is not None)
        lines.append(f"image files: {', '.join(settings)}")
    return facts, "\n".join(map(printable, lines))


def _coding_line(coding: dict[str, Any]) -> str:
    """Say what a model writes."""
    if "classes" not in coding:
        return f"restores images of any size, to {coding['dtype']}"
    form = {"grey": "grey values", "rgb": "RGB colours", "palette": "a palette"}[coding["form"]]
    content = "numbered objects" if coding["instances"] else form
    return f"segments images of any size, to masks of {content}"


def _pair_lines(facts: dict[str, Any]) -> list[str]:
    """Put the masks or targets in `Dataset.describe` into words."""
    if facts["classes"] is None:
        dtype, channels = facts["coding"]["dtype"], facts["coding"]["channels"]
        return [f"the targets are {dtype} images of {counted(channels, 'channel')}"]
    labelled = sum(row["pixels"] for row in facts["classes"])
    total = labelled + facts["unlabelled_pixels"] + facts["stray_pixels"]
    rows = [
        [
            str(row["label"]),
            f"{row['count']:,}",
            f"{row['pixels']:,}",
            f"{row['pixels'] / total:.2%}",
        ]
        for row in facts["classes"]
    ]
    footer = [f"{facts['objects']:,} objects"] if facts["objects"] else []
    if facts["unlabelled_pixels"]:
        footer.append(f"{facts['unlabelled_pixels'] / total:.2%} of the pixels are not labelled")
    return ["", *Table(["class", "images", "pixels", "share"], rows).text().splitlines(), *footer]


def _of_data(path: Path, reading: Reading) -> tuple[dict[str, Any], str]:
    from cnnrs.auto import sample_shape

    source = select_part(path, reading, "train")
    data = Dataset.load(source, **with_inner_part(source, reading, "train"))
    with contextlib.suppress(ValueError):
        data = find_labels(data, path, reading)
    facts: dict[str, Any] = data.describe()
    facts["input"] = facts["shape"] if data.pairs else sample_shape(data)
    low, high = facts["range"]
    lines = [
        f"{counted(len(data), 'sample')} of {_sides(facts['input'])}, "
        f"{facts['dtype']} from {low:g} to {high:g}"
    ]
    if sizes := facts["original_sizes"]:
        common = [f"{s['height']} × {s['width']} ({s['count']:,})" for s in sizes]
        lines.append(f"sizes of the files: {', '.join(shortened(common, _MOST_SIZES))}")
    if ignored := facts["ignored_columns"]:
        lines.append(f"ignored columns: {', '.join(ignored)}")
    if others := facts["passed_over"]:
        lines.append(f"files that are not images: {by_suffix(others)}")
    if data.pairs:
        lines += [*mask_remarks(data), *_pair_lines(facts)]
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
