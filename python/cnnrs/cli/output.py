"""Where results and messages go."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from cnnrs._extras import require
from cnnrs._text import printable_lines
from cnnrs._writing import Content, check_output

Outputs = list[tuple[Path | None, Content]]


def show(message: object, *, err: bool = False) -> None:
    """Print text, in which no name can give the terminal orders."""
    click.echo(printable_lines(message), err=err)


def note(message: object) -> None:
    """Say what is going on, unless the command was given `--quiet`."""
    if not click.get_current_context().params.get("quiet"):
        show(message, err=True)


def print_json(value: Any) -> None:
    """Print one line of JSON."""
    click.echo(json.dumps(value))


def check_outputs(outputs: Outputs, *inputs: Any) -> None:
    """Fail before any work if an output cannot be written, or would replace what is read."""
    wanted = [(path, content) for path, content in outputs if path is not None]
    if len({os.path.realpath(path) for path, _ in wanted}) < len(wanted):
        raise ValueError("two outputs have the same path")
    for path, content in wanted:
        check_output(path, content, *inputs)


def report_writer(path: Path | None) -> Callable[..., None] | None:
    """Return what writes the report, if one is wanted. A missing extra shows before any work."""
    if path is None:
        return None
    require("jinja2", "plot")
    from cnnrs import plot

    return functools.partial(plot.report, path=path)
