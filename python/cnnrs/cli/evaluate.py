"""`cnnrs evaluate`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from cnnrs.cli import options
from cnnrs.cli.minimum import BelowMinimum, Minimum, check_metric, shortfall
from cnnrs.cli.model import as_digits_if_photos, load_model
from cnnrs.cli.output import (
    check_outputs,
    print_json,
    report_writer,
    show,
)
from cnnrs.cli.reading import labelled, load_for
from cnnrs.data.loading import naming


@click.command()
@click.argument("model", type=options.MODEL)
@click.argument("data", type=options.INPUT)
@options.scoring
@options.threads
@options.quiet
@options.json
@options.check_scale
@options.pairing
@options.reading
def evaluate(
    model: Path,
    data: Path,
    minimum: Minimum | None,
    report: Path | None,
    threads: int | None,
    quiet: bool,
    as_json: bool,
    check_scale: bool,
    **reading: Any,
) -> None:
    """Measure MODEL on labelled DATA.

    This prints the metrics that suit the model's task, for each class if it has classes. If DATA
    is divided into splits, its test split is used, or else its validation split.
    """
    check_outputs([(report, "text")], model, data)
    write_report = report_writer(report)
    cnn = load_model(model, threads, check_scale, reading["prepare"])
    check_metric(cnn, minimum)
    samples = as_digits_if_photos(cnn, labelled(load_for(cnn, data, reading), data), reading)
    with naming(data):
        result = cnn.evaluate(samples)
    if write_report:
        write_report(cnn, samples, result=result, title=f"{model.name} on {data.resolve().name}")
    if as_json:
        print_json(result.to_dict())
    else:
        show(result)
    if failure := shortfall(result, minimum):
        raise BelowMinimum(failure)
