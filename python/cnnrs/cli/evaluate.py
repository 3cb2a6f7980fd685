"""`cnnrs evaluate`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from cnnrs.cli import options
from cnnrs.cli.minimum import BelowAccuracy, Minimum, check_has_accuracy, shortfall
from cnnrs.cli.output import (
    check_outputs,
    print_json,
    report_writer,
    show,
)
from cnnrs.cli.reading import labelled, load_for, load_model, suit_to_photos
from cnnrs.data.loading import naming


@click.command()
@click.argument("model", type=options.MODEL)
@click.argument("data", type=options.INPUT)
@options.judging
@options.threads
@options.quiet
@options.json
@options.check_scale
@options.pairing
@options.reading
def evaluate(
    model: Path,
    data: Path,
    min_accuracy: Minimum | None,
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
    check_has_accuracy(cnn, min_accuracy)
    samples = suit_to_photos(cnn, labelled(load_for(cnn, data, reading), data), reading)
    with naming(data):
        result = cnn.evaluate(samples)
    if write_report:
        write_report(cnn, samples, result=result, title=f"{model.name} on {data.resolve().name}")
    if as_json:
        print_json(result.to_dict())
    else:
        show(result)
    if failure := shortfall(result, min_accuracy):
        raise BelowAccuracy(failure)
