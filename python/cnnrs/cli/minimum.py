"""The least that a model must score: `--min-accuracy`, `--min-iou` or `--min-psnr`."""

from __future__ import annotations

from typing import Any, NamedTuple

import click

from cnnrs import CNN
from cnnrs.evaluation import Result

# Each figure's name in a sentence, its format, and the models that have it.
_FIGURES = {
    "accuracy": ("accuracy", "{:.2%}", "classifiers"),
    "iou": ("IoU", "{:.4f}", "models that segment"),
    "psnr": ("PSNR", "{:.2f} dB", "models that restore images"),
}


class Minimum(NamedTuple):
    """A figure of an evaluation, and its least value."""

    figure: str
    value: float


class BelowAccuracy(click.ClickException):
    """The model did worse than its minimum."""

    exit_code = 3


def keep_minimum(context: click.Context, option: click.Parameter, value: Any) -> None:
    """Pass whichever of the three options is given to the command, as `min_accuracy`."""
    earlier = context.params.setdefault("min_accuracy", None)
    if value is not None:
        if earlier:
            raise click.UsageError("give only one of --min-accuracy, --min-iou and --min-psnr")
        context.params["min_accuracy"] = Minimum(option.opts[0].removeprefix("--min-"), value)


def check_has_accuracy(cnn: CNN, least: Minimum | None) -> None:
    """Refuse a figure that does not measure this model."""
    if cnn._learner.snapshot.task.name == "masks":
        own, does = "iou", "segments. Give --min-iou"
    elif cnn.classes is not None:
        own, does = "accuracy", "classifies. Give --min-accuracy"
    elif cnn._learner.snapshot.structure.keeps_size:
        own, does = "psnr", "restores images. Give --min-psnr"
    else:
        own, does = None, "predicts numbers"
    if least is not None and least.figure != own:
        models = _FIGURES[least.figure][2]
        raise ValueError(f"--min-{least.figure} is for {models}, but this model {does}")


def shortfall(result: Result | None, least: Minimum | None) -> str | None:
    """Say how the result misses its minimum, if it does."""
    if least is None or result is None:
        return None
    name, form, _ = _FIGURES[least.figure]
    if (reached := getattr(result, least.figure, None)) is None:
        return f"this data gives no {name}"
    if reached >= least.value:
        return None
    return f"the {name} of {form.format(reached)} is below the {form.format(least.value)} asked for"
