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
Reading = dict[str, Any]
"""The arguments of `Dataset.load`, as the options give them."""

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


# These three groups are arguments of `Dataset.load`.
shaping = _together(
    click.option(
        "--size",
        type=_size,
        metavar="HxW",
        help="Resize image files to this size, or reshape flat rows to it. One number is a square, "
        "and 1xN is a signal. By default, it is chosen from the data.",
    ),
    click.option(
        "--channels",
        type=POSITIVE,
        metavar="N",
        help="Read images as grey (1) or colour (3), or signals as having N channels. By default, "
        "images are read in colour if any is.",
    ),
)
reading = _together(
    click.option(
        "--label-index",
        type=_column,
        metavar="COLUMN",
        help="Take the labels from this column: a name, a number from 0, first or last. -1 reads "
        "no labels. By default, it is the column named label.",
    ),
    click.option(
        "--tags",
        metavar="SEPARATOR",
        help='Read each label as a list of tags with this separator, such as " ". With "", each '
        "label is one class whatever it holds.",
    ),
    click.option(
        "--separator",
        metavar="CHAR",
        help="The character between the cells of a text file. By default, it is detected.",
    ),
    click.option(
        "--decimal",
        type=click.Choice(".,"),
        help="The decimal mark of a text file, if a number such as 1,250 is ambiguous.",
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        help="The encoding of a text file, such as cp1252. The default is UTF-8.",
    ),
    switch(
        "--header/--no-header",
        "Whether a text file has a row of column names. By default, this is detected.",
    ),
    click.option(
        "--file-column",
        metavar="NAME",
        help="The column that lists image files, if their names have no suffix.",
    ),
    click.option(
        "--image-folder",
        type=INPUT,
        help="The folder of the listed image files. By default, they are sought beside the list "
        "and below it.",
    ),
    click.option(
        "--part",
        metavar="NAME",
        help="Read this split of a folder, .npz or .mat file: train, validation, test or a "
        "subfolder's name.",
    ),
    click.option(
        "--channels-first",
        is_flag=True,
        help="Read an array as (N, C, H, W), or as signals of (N, C, length).",
    ),
    click.option(
        "--skip-broken",
        is_flag=True,
        help="Leave out images that cannot be read or lack a mask, with a warning for each.",
    ),
    click.option(
        "--prepare",
        type=click.Choice(["plain", "digit"]),
        help="digit makes photos of handwritten digits look like MNIST's, and plain only resizes "
        "them.",
    ),
)
pairing = _together(
    click.option(
        "--masks", type=FOLDER, help="A folder with a mask for each image, matched by name."
    ),
    click.option(
        "--targets",
        type=FOLDER,
        help="A folder with a target image for each image, matched by name, as for denoising.",
    ),
    click.option(
        "--ignore",
        multiple=True,
        callback=lambda _, __, values: list(values) or None,
        metavar="VALUE|#RRGGBB",
        help="A value or colour that marks unlabelled pixels in the masks. It may be repeated.",
    ),
    switch(
        "--instances/--no-instances",
        "Whether the masks number objects instead of classes. By default, this is detected.",
    ),
)

threads = click.option(
    "--threads",
    type=POSITIVE,
    metavar="N",
    help="Run the network on at most N threads. By default, it uses all the cores.",
)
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
    help="Whether to refuse input on a clearly different scale from the training data. By "
    "default, it is refused.",
)


def _minimum(metric: str, kind: Any, metavar: str, text: str) -> Decorator:
    return click.option(
        f"--min-{metric}",
        f"least_{metric}",
        type=kind,
        metavar=metavar,
        expose_value=False,
        callback=keep_minimum,
        help=f"Exit with status 3 if {text}.",
    )


scoring = _together(
    _minimum(
        "accuracy", click.FloatRange(0, 1), "FRACTION", "the accuracy is below this, such as 0.95"
    ),
    _minimum("iou", click.FloatRange(0, 1), "FRACTION", "the mean foreground IoU is below this"),
    _minimum("psnr", float, "DB", "the PSNR is below this, such as 30"),
    click.option(
        "--report",
        type=OUTPUT,
        help="Write an HTML report with metrics and pictures. This needs the plot extra.",
    ),
)
