"""The options that several commands share."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from cnnrs._progress import hidden
from cnnrs.cli.minimum import keep_minimum
from cnnrs.models.ready import NETWORKS

Decorator = Callable[[Any], Any]

INPUT = click.Path(exists=True, path_type=Path)
MODEL = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, readable=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)


class ModelOrName(click.Path):
    """The path of a model file, or else the name of a network with ImageNet's weights."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if value in NETWORKS and not Path(value).is_file():
            return str(value)
        if not Path(value).exists():
            self.fail(f"{value!r} does not exist. The ready networks are {', '.join(NETWORKS)}")
        return MODEL.convert(value, param, ctx)


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"(\d+)(?:[x×,](\d+))?", text, re.I)):
        raise ValueError(f"{text!r} is neither a side, such as 64, nor HEIGHTxWIDTH")
    return int(sides[1]), int(sides[2] or sides[1])


def _column(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?[0-9]+", text) else text


def _hide_bars(context: click.Context, _: click.Parameter, quiet: bool) -> bool:
    if quiet:
        context.with_resource(hidden())
    return quiet


def switch(names: str, text: str) -> Decorator:
    """An option that is on, off, or by default left to be worked out."""
    return click.option(names, default=None, help=text)


# These three groups reach `Dataset.load` as they are.
shaping = _together(
    click.option(
        "--size",
        type=_size,
        metavar="HxW",
        help="Resize image files to this, or read flat rows as this. 1xN is a signal.",
    ),
    click.option(
        "--channels", type=POSITIVE, metavar="N", help="1 for grey, 3 for colour, or a signal's."
    ),
)
reading = _together(
    click.option(
        "--label-index",
        type=_column,
        metavar="COLUMN",
        help="The labels' column: a name, a number from 0, first or last; -1 for no labels.",
    ),
    click.option(
        "--tags",
        metavar="SEPARATOR",
        help='The labels\' column holds any number of tags, with this between them, such as " ".',
    ),
    click.option("--separator", metavar="CHAR", help="The character between a text's cells."),
    click.option("--decimal", type=click.Choice(".,"), help="The text's decimal mark."),
    click.option("--encoding", metavar="NAME", help="The text's, such as cp1252, if not UTF-8."),
    switch("--header/--no-header", "Whether the text has column names."),
    click.option("--file-column", metavar="NAME", help="The column that names image files."),
    click.option("--image-folder", type=INPUT, help="Where the listed image files are."),
    click.option("--part", metavar="NAME", help="train or test, in a folder, .npz or .mat file."),
    click.option(
        "--channels-first",
        is_flag=True,
        help="The file's array is (N, C, H, W), or signals of (N, C, length).",
    ),
    click.option("--skip-broken", is_flag=True, help="Leave out images that cannot be read."),
    click.option(
        "--prepare",
        type=click.Choice(["plain", "digit"]),
        help="digit makes photos of handwritten digits look like MNIST's.",
    ),
)
pairing = _together(
    click.option("--masks", type=FOLDER, help="Segment: a mask for each image, named like it."),
    click.option("--targets", type=FOLDER, help="Restore: the image that each is to become."),
    click.option(
        "--ignore",
        multiple=True,
        callback=lambda _, __, values: list(values) or None,
        metavar="VALUE|#RRGGBB",
        help="What means not labelled in the masks.",
    ),
    switch("--instances/--no-instances", "Whether the masks number objects, not classes."),
)

threads = click.option("--threads", type=POSITIVE, metavar="N", help="By default, all the cores.")
quiet = click.option(
    "-q",
    "--quiet",
    is_flag=True,
    callback=_hide_bars,
    help="Print only results, warnings and errors.",
)
json = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
check_scale = click.option(
    "--check-scale/--no-check-scale",
    default=True,
    help="Refuse values on a plainly different scale from the training set's.",
)


def _minimum(figure: str, kind: Any, metavar: str, text: str) -> Decorator:
    return click.option(
        f"--min-{figure}",
        f"least_{figure}",
        type=kind,
        metavar=metavar,
        expose_value=False,
        callback=keep_minimum,
        help=f"Fail with status 3 below this {text}.",
    )


judging = _together(
    _minimum("accuracy", click.FloatRange(0, 1), "SHARE", "accuracy, such as 0.95"),
    _minimum("iou", click.FloatRange(0, 1), "SHARE", "mean foreground IoU, such as 0.8"),
    _minimum("psnr", float, "DB", "PSNR, such as 30"),
    click.option("--report", type=OUTPUT, help="Write one HTML page with figures and pictures."),
)
