"""`cnnrs train`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import click

from cnnrs import Dataset, Preparation, auto, models
from cnnrs._progress import wanted
from cnnrs.cli import options
from cnnrs.cli.checkpoint import TIME_SHARE, checkpoint_beside, keeping
from cnnrs.cli.epochs import EpochLog
from cnnrs.cli.minimum import BelowAccuracy, Minimum, check_has_accuracy, shortfall
from cnnrs.cli.options import POSITIVE
from cnnrs.cli.output import (
    Outputs,
    check_outputs,
    note,
    print_json,
    report_writer,
    show,
)
from cnnrs.cli.reading import Reading
from cnnrs.cli.sides import load_sides
from cnnrs.interop import timm

_NETWORKS = ["classic", "lenet5", "convnet", "vgg", "small_resnet"]
_FLIPS = {
    "horizontal": ["flip_horizontal"],
    "vertical": ["flip_vertical"],
    "both": ["flip_horizontal", "flip_vertical"],
}


def _share_or_path(text: str) -> float | Path:
    if Path(text).exists():
        return Path(text)
    try:
        share = float(text)
    except ValueError:
        raise ValueError(f"{text!r} is neither a share, such as 0.1, nor a path") from None
    if not 0 <= share < 1:
        raise ValueError(f"a share is at least 0 and below 1, such as 0.1, not {text}")
    return share


def _as_resnet18_reads(reading: Reading) -> Preparation:
    height, width = reading["size"] or (224, 224)
    channels, style = reading["channels"] or 3, reading["prepare"] or "plain"
    return dataclasses.replace(models.resnet18.preparation(height, width, channels), style=style)


def _are_few_photos(data: Dataset) -> bool:
    files = data.preparation
    return files is not None and files.channels == 3 and files.height >= 64 and len(data) < 5000


def _has_whole_labels(data: Dataset) -> bool:
    labels = data.labels
    return labels is not None and labels.ndim == 1 and not (labels % 1).any()


@click.command()
@click.argument("data", type=options.INPUT)
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The model file to write.")
@click.option(
    "--validation",
    type=_share_or_path,
    metavar="SHARE|DATA",
    help="The share of DATA to hold out, 0 for none, or other data.",
)
@options.judging
@click.option("--log", type=options.OUTPUT, help="Write each epoch's figures to this CSV file.")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint of a run that was stopped.")
@click.option("--epochs", type=POSITIVE, metavar="N", help="Passes over the data.")
@click.option("--batch-size", type=POSITIVE, metavar="N", help="Samples in a step.")
@click.option("--rate", type=click.FloatRange(0, min_open=True), help="The peak learning rate.")
@click.option("--network", type=click.Choice(_NETWORKS), help="A ready network.")
@click.option(
    "--pretrained", type=click.Choice(["resnet18"]), help="Fine-tune this; it is downloaded once."
)
@click.option("--weights", type=options.INPUT, help="A local copy of the pretrained weights.")
@options.switch("--regress/--classify", "Whether the labels are measurements or classes.")
@options.switch("--balance/--no-balance", "Whether samples of rare classes weigh more.")
@click.option("--flip", type=click.Choice(_FLIPS), help="Mirror images at random.")
@click.option("--shift", type=click.IntRange(0), metavar="PIXELS", help="Move images at random.")
@click.option("--rotation", type=float, metavar="DEGREES", help="Turn images at random.")
@click.option("--zoom", type=float, metavar="SHARE", help="Enlarge or shrink images at random.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="By default, 0.")
@options.threads
@options.quiet
@options.json
@options.check_scale
@options.shaping
@options.pairing
@options.reading
def train(
    data: Path,
    output: Path,
    validation: float | Path | None,
    min_accuracy: Minimum | None,
    report: Path | None,
    log: Path | None,
    check_scale: bool,
    resume: bool,
    network: str | None,
    pretrained: str | None,
    weights: Path | None,
    balance: bool | None,
    flip: str | None,
    quiet: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Train a network on DATA.

    The network, the split, the epochs and all else that is not given are chosen to suit the data.
    The model file is replaced in one step, and only if training ends and passes --min-accuracy.
    Until then a checkpoint is kept beside it, so that --resume can finish a run that was stopped.
    """
    choices = {name: reading.pop(name) for name in ("epochs", "batch_size", "rate", "regress")}
    choices |= {name: reading.pop(name) for name in ("seed", "threads")}
    changes = {name: reading.pop(name) for name in ("shift", "rotation", "zoom")}
    changes |= dict.fromkeys(_FLIPS.get(flip or "", []), True)
    if weights and not pretrained:
        raise click.UsageError("--weights needs --pretrained")
    checkpoint = checkpoint_beside(output)
    outputs: Outputs = [(output, "model"), (checkpoint, "model"), (report, "text"), (log, "text")]
    check_outputs(outputs, data, validation, weights and timm.weights_file(weights))
    write_report = report_writer(report)

    if pretrained:
        reading["prepare"] = _as_resnet18_reads(reading)
    samples, held_out = load_sides(data, validation, reading, is_gated=min_accuracy is not None)
    recipe = auto.choose(
        samples,
        validation=held_out,
        network=getattr(models, network) if network else None,
        pretrained=weights or bool(pretrained),
        **choices,
    )
    cnn = recipe.cnn
    cnn.check_scale = check_scale
    given = {name: value for name, value in changes.items() if value is not None}
    recipe.augment = dataclasses.replace(recipe.augment, **given)
    recipe.balance = recipe.balance if balance is None else balance
    # Only now is it known which images a list names.
    check_outputs(outputs, samples, recipe.validation)
    check_has_accuracy(cnn, min_accuracy)
    if recipe.validation is None and min_accuracy is not None:
        raise ValueError(
            f"--min-{min_accuracy.figure} needs samples to validate on. Give --validation"
        )

    note(f"{recipe}\n\n{cnn}\n")
    if choices["regress"] is None and cnn.classes is None and _has_whole_labels(samples):
        note(
            "Many labels are rare, so they are taken for measurements; --classify makes classes.\n"
        )
    if not pretrained and _are_few_photos(samples):
        note("With so few photos, --pretrained resnet18 is likely to do much better.\n")
    shows_bar = wanted(None)
    with keeping(checkpoint, resume):
        history = recipe.train(
            progress=shows_bar,
            callback=EpochLog(log, shows_bar),
            checkpoint=checkpoint,
            checkpoint_share=TIME_SHARE,
            resume=resume,
        )
        result = cnn.evaluate(recipe.validation) if recipe.validation else None
        if not (failure := shortfall(result, min_accuracy)):
            cnn.saveModel(output)
    if not failure:
        note(f"\nSaved {output}." + (" On the validation samples:\n" if result else ""))
    if write_report:
        title = f"{output.name} on its {'validation' if result else 'training'} samples"
        write_report(cnn, recipe.validation or recipe.training, title=title)
    if as_json:
        figures: dict[str, Any] = {
            "validation": result and result.to_dict(),
            "seconds": sum(history.seconds),
        }
        figures["history"] = list(history)
        print_json({"model": None if failure else str(output), **figures, **recipe.to_dict()})
    elif result:
        show(result)
    if failure:
        raise BelowAccuracy(f"{failure}, so {output} was not written")
