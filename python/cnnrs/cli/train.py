"""`cnnrs train`."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cnnrs import CNN, Dataset, models
from cnnrs._progress import wanted
from cnnrs.cli import options
from cnnrs.cli.checkpoint import TIME_SHARE, checkpoint_beside, kept_checkpoint
from cnnrs.cli.epochs import EpochLog
from cnnrs.cli.minimum import BelowMinimum, Minimum, check_metric, shortfall
from cnnrs.cli.options import POSITIVE, Reading
from cnnrs.cli.output import (
    Outputs,
    check_outputs,
    note,
    print_json,
    report_writer,
    show,
)
from cnnrs.cli.training_data import load_training_data
from cnnrs.interop import timm
from cnnrs.models.ready import NETWORKS

if TYPE_CHECKING:
    from cnnrs.auto import Recipe

_NETWORKS = ["classic", "lenet5", "convnet", "vgg", "small_resnet"]
_MOST_LAYERS_SHOWN = 40
_FLIPS = {
    "horizontal": ["flip_horizontal"],
    "vertical": ["flip_vertical"],
    "both": ["flip_horizontal", "flip_vertical"],
}


def _fraction_or_path(text: str) -> float | Path:
    if Path(text).exists():
        return Path(text)
    try:
        fraction = float(text)
    except ValueError:
        raise ValueError(f"{text!r} is neither a fraction, such as 0.1, nor a path") from None
    if not 0 <= fraction < 1:
        raise ValueError(f"a fraction is at least 0 and below 1, such as 0.1, not {text}")
    return fraction


def _starting_point(
    network: str | None, pretrained: Path | str | None, weights: Path | None, from_scratch: bool
) -> dict[str, Any]:
    """Return the arguments of `auto.choose` that say what to start from."""
    if pretrained and (network or from_scratch):
        raise click.UsageError("--pretrained cannot go with --network or --from-scratch")
    if weights and not isinstance(pretrained, str):
        raise click.UsageError("--weights needs --pretrained, with the name of their network")
    if isinstance(pretrained, str):
        return {"network": NETWORKS[pretrained], "pretrained": weights or True}
    if pretrained:
        return {"pretrained": CNN.loadModel(pretrained)}
    if network or from_scratch:
        return {"network": network and getattr(models, network), "pretrained": False}
    return {}


def _reading_for(pretrained: Any, reading: Reading) -> Reading:
    """Read image files at the size that the recipe will want, so that they are decoded once."""
    if not isinstance(pretrained, CNN):
        is_photo = pretrained is not False and not reading["prepare"]
        return reading | {"prepare": "photo"} if is_photo else reading
    if reading["size"] or reading["channels"] or reading["prepare"]:
        raise click.UsageError("a saved model has its own --size, --channels and --prepare")
    # A model that cannot take image files says so itself, if it is given some.
    with contextlib.suppress(ValueError):
        return reading | {"prepare": pretrained.preparation}
    return reading


def _set_augmentation(recipe: Recipe, changes: dict[str, Any]) -> None:
    from cnnrs.auto.fine_tuning import tuning_epochs

    given = {name: value for name, value in changes.items() if value is not None}
    recipe.augment = dataclasses.replace(recipe.augment, **given)
    # An output layer that is fitted alone would see none of it.
    if any(given.values()) and not recipe.epochs:
        recipe.epochs = tuning_epochs(len(recipe.training))


def _has_whole_labels(data: Dataset) -> bool:
    labels = data.labels
    return labels is not None and labels.ndim == 1 and not (labels % 1).any()


@click.command()
@click.argument("data", type=options.INPUT)
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The model file to write.")
@click.option(
    "--validation",
    type=_fraction_or_path,
    metavar="FRACTION|DATA",
    help="The fraction of DATA to hold out, 0 for none, or other data to validate on. The default "
    "is DATA's own validation or test folder, or else 10% (20% of under 500 samples).",
)
@options.scoring
@click.option("--log", type=options.OUTPUT, help="Write each epoch's metrics to this CSV file.")
@click.option(
    "--resume",
    is_flag=True,
    help="Continue from the checkpoint of a run that was stopped. Give the same data and options.",
)
@click.option(
    "--epochs",
    type=POSITIVE,
    metavar="N",
    help="The number of passes over the data. By default, larger data sets get fewer.",
)
@click.option(
    "--batch-size",
    type=POSITIVE,
    metavar="N",
    help="The number of samples in a step. By default, larger data sets get more.",
)
@click.option(
    "--rate",
    type=click.FloatRange(0, min_open=True),
    metavar="RATE",
    help="The peak learning rate. By default, it suits the network and the batch size.",
)
@click.option(
    "--network", type=click.Choice(_NETWORKS), help="Train this small network from scratch."
)
@click.option(
    "--pretrained",
    type=options.ModelOrName(),
    metavar="NAME|MODEL",
    help=f"Train a saved model further, or fine-tune one of {', '.join(NETWORKS)}. By default, "
    "images of at least 48 pixels a side, or 32 in colour, fine-tune mobilenetv3_large.",
)
@click.option(
    "--from-scratch", is_flag=True, help="Start from random weights, and download nothing."
)
@click.option(
    "--weights",
    type=options.INPUT,
    help="A local copy of the weights for --pretrained NAME: model.safetensors or its folder.",
)
@options.switch(
    "--regress/--classify",
    "Whether the labels are regression targets or classes. By default, fractions are targets, and "
    "so are whole numbers of which many are rare.",
)
@options.switch(
    "--balance/--no-balance",
    "Whether rare classes weigh more in the loss. By default, they do if one class is twice the "
    "size of another.",
)
@click.option("--flip", type=click.Choice(_FLIPS), help="Mirror training images at random.")
@click.option(
    "--shift",
    type=click.IntRange(0),
    metavar="PIXELS",
    help="Shift training images at random, by up to this many pixels.",
)
@click.option(
    "--rotation",
    type=float,
    metavar="DEGREES",
    help="Rotate training images at random, by up to this angle either way.",
)
@click.option(
    "--zoom",
    type=float,
    metavar="FRACTION",
    help="Enlarge or shrink training images at random, by up to this fraction.",
)
@click.option(
    "--crop",
    type=float,
    metavar="FRACTION",
    help="Crop training images at random, keeping at least this fraction of the area. 0 turns "
    "cropping off.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="The seed of the split, the initial weights and every random draw. The default is 0.",
)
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
    minimum: Minimum | None,
    report: Path | None,
    log: Path | None,
    check_scale: bool,
    resume: bool,
    network: str | None,
    pretrained: Path | str | None,
    from_scratch: bool,
    weights: Path | None,
    balance: bool | None,
    flip: str | None,
    quiet: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Train a network on DATA, and save it.

    DATA is a folder with a subfolder of images for each class, a folder of images/ and masks/, a
    CSV of values or of file names, or an IDX, .npy, .npz, .mat or CIFAR-10 file. The network and
    all the settings that you do not give are chosen to suit it, and printed before training.

    The model file is replaced only if training finishes and reaches any minimum score. Until then
    a checkpoint is kept beside it, so that --resume can finish a run that was stopped.
    """
    from cnnrs import auto  # Here, so that the other commands start sooner.

    choices = {name: reading.pop(name) for name in ("epochs", "batch_size", "rate", "regress")}
    choices |= {name: reading.pop(name) for name in ("seed", "threads")}
    changes = {name: reading.pop(name) for name in ("shift", "rotation", "zoom", "crop")}
    changes |= dict.fromkeys(_FLIPS.get(flip or "", []), True)
    start = _starting_point(network, pretrained, weights, from_scratch)
    checkpoint = checkpoint_beside(output)
    outputs: Outputs = [(output, "model"), (checkpoint, "model"), (report, "text"), (log, "text")]
    check_outputs(outputs, data, validation, weights and timm.weights_file(weights))
    write_report = report_writer(report)

    reading = _reading_for(start.get("pretrained"), reading)
    samples, held_out = load_training_data(data, validation, reading, minimum)
    recipe = auto.choose(samples, validation=held_out, **start, **choices)
    cnn = recipe.cnn
    cnn.check_scale = check_scale
    _set_augmentation(recipe, changes)
    recipe.balance = recipe.balance if balance is None else balance
    # Only now is it known which images a list names.
    check_outputs(outputs, samples, recipe.validation)
    check_metric(cnn, minimum)
    if recipe.validation is None and minimum is not None:
        raise ValueError(f"--min-{minimum.metric} needs samples to validate on. Give --validation")

    # Of a deep network's table, only the totals are shown. `cnnrs info` has the rest.
    layers = cnn if len(cnn.layers) <= _MOST_LAYERS_SHOWN else cnn._table().footer
    note(f"{recipe}\n\n{layers}\n")
    if choices["regress"] is None and cnn.classes is None and _has_whole_labels(samples):
        note(
            "Many labels are rare, so they are taken for measurements; --classify makes classes.\n"
        )
    shows_bar = wanted(None)
    with kept_checkpoint(checkpoint, resume):
        history = recipe.train(
            progress=shows_bar,
            callback=EpochLog(log, shows_bar),
            checkpoint=checkpoint,
            checkpoint_share=TIME_SHARE,
            resume=resume,
        )
        result = cnn.evaluate(recipe.validation) if recipe.validation else None
        for remark in recipe.remarks:
            note(remark)
        # `finish` changes the model and the recipe, and the results describe them as measured.
        plan, shown = recipe.to_dict(), recipe.validation or recipe.training
        measured = copy.copy(cnn) if write_report else cnn
        when = ", before it learned from them too" if recipe.learns_from_validation else ""
        if not (failure := shortfall(result, minimum)):
            recipe.finish()
            cnn.saveModel(output)
    if not failure:
        note(f"\nSaved {output}." + (f" On the validation samples{when}:\n" if result else ""))
    if write_report:
        title = f"{output.name} on its {'validation' if result else 'training'} samples"
        write_report(measured, shown, title=title)
    if as_json:
        metrics: dict[str, Any] = {
            "validation": result and result.to_dict(),
            "seconds": sum(history.seconds),
        }
        metrics["history"] = list(history)
        print_json({"model": None if failure else str(output), **metrics, **plan})
    elif result:
        show(result)
    if failure:
        raise BelowMinimum(f"{failure}, so {output} was not written")
