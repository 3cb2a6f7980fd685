"""Where results and messages go."""

from __future__ import annotations

import functools
import io
import itertools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from cnnrs import _native
from cnnrs._csv import csv_lines
from cnnrs._extras import require
from cnnrs._text import printable, printable_lines
from cnnrs._writing import Content, check_output

Outputs = list[tuple[Path | None, Content]]


def show(message: object, *, err: bool = False) -> None:
    """Print text with its control characters escaped."""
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


def print_json_rows(header: list[str], rows: Iterator[Sequence[Any]]) -> None:
    """Print a JSON list with an object for each row, a few rows at a time."""
    opening = "["
    while some := [dict(zip(header, row, strict=True)) for row in itertools.islice(rows, 64)]:
        sys.stdout.write(opening + json.dumps(some)[1:-1])
        opening = ", "
    click.echo("]")


def print_csv(rows: Iterable[Sequence[Any]]) -> None:
    """Print rows as CSV."""
    # A file or a pipe gets each name exactly, so that a program can find the file by it.
    if sys.stdout.isatty():
        rows = ([printable(c) if isinstance(c, str) else c for c in row] for row in rows)
    sys.stdout.buffer.writelines(csv_lines(rows))
    sys.stdout.buffer.flush()


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """Replace a file with rows of CSV, in one step."""
    (content := io.BytesIO()).writelines(csv_lines(rows))
    _native.write_atomically(path, content.getvalue())
