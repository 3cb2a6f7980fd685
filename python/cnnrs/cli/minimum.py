"""The minimum score that a model must reach: `--min-accuracy`, `--min-iou` or `--min-psnr`."""

from __future__ import annotations

from typing import Any, NamedTuple

import click

from cnnrs import CNN
from cnnrs.evaluation import Result

# Each metric's name in a sentence, its format, and the models that have it.
_METRICS = {
    "accuracy": ("accuracy", "{:.2%}", "classifiers"),
    "iou": ("IoU", "{:.4f}", "models that segment"),
    "psnr": ("PSNR", "{:.2f} dB", "models that restore images"),
}


class Minimum(NamedTuple):
    """A metric of an evaluation, and its least value."""

    metric: str
    value: float


class BelowMinimum(click.ClickException):
    """The model did worse than its minimum."""

    exit_code = 3


def keep_minimum(context: click.Context, option: click.Parameter, value: Any) -> None:
    """Pass whichever of the three options is given to the command, as `minimum`."""
    earlier = context.params.setdefault("minimum", None)
    if value is not None:
        if earlier:
            raise click.UsageError("give only one of --min-accuracy, --min-iou and --min-psnr")
        context.params["minimum"] = Minimum(option.opts[0].removeprefix("--min-"), value)


def check_metric(cnn: CNN, minimum: Minimum | None) -> None:
    """Refuse a metric that does not measure this model."""
    if cnn._learner.snapshot.task.name == "masks":
        own, does = "iou", "segments. Give --min-iou"
    elif cnn.classes is not None:
        own, does = "accuracy", "classifies. Give --min-accuracy"
    elif cnn._learner.snapshot.structure.keeps_size:
        own, does = "psnr", "restores images. Give --min-psnr"
    else:
        own, does = None, "predicts numbers"
    if minimum is not None and minimum.metric != own:
        models = _METRICS[minimum.metric][2]
        raise ValueError(f"--min-{minimum.metric} is for {models}, but this model {does}")


def shortfall(result: Result | None, minimum: Minimum | None) -> str | None:
    """Say how the result misses its minimum, if it does."""
    if minimum is None or result is None:
        return None
    name, form, _ = _METRICS[minimum.metric]
    if (reached := getattr(result, minimum.metric, None)) is None:
        return f"this data gives no {name}"
    if reached >= minimum.value:
        return None
    return (
        f"the {name} of {form.format(reached)} is below the {form.format(minimum.value)} asked for"
    )
