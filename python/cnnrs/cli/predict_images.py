"""`cnnrs predict` for a model that segments or restores."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import click

from cnnrs import CNN, Dataset
from cnnrs._text import counted
from cnnrs.cli.output import note, print_json
from cnnrs.data.folders import IMAGE_SUFFIXES

_ASK_FOR_OUTPUT = "this model gives images, so name their folder, or a .png or .tif file, with -o"
_FOR_ROWS = ("kaggle", "probabilities", "top_k", "embeddings")


def holds_images(path: Path) -> bool:
    """Tell whether an input is an image file or a folder, as opposed to a data file."""
    return path.name.lower().endswith(IMAGE_SUFFIXES) or path.is_dir()


def gives_images(cnn: CNN, inputs: Sequence[Path], output: Path | None) -> bool:
    """Tell whether the predictions are to be image files, and not rows of a table."""
    if not cnn._learner.snapshot.structure.keeps_size:
        return False
    are_images = all(map(holds_images, inputs))
    if cnn.classes is None:
        wants_rows = output is None or output.suffix.lower() in (".csv", ".txt")
        return are_images and (cnn.coding is not None or not wants_rows)
    if not are_images:
        raise ValueError("this model segments, so give it image files or folders of them")
    return True


def check_not_resized(cnn: CNN, data: Dataset) -> None:
    """Refuse to make rows of images that a model would restore at their own, other size."""
    sizes = data._select(data._all.sizes)
    keeps_size = cnn._learner.snapshot.structure.keeps_size
    if keeps_size and sizes is not None and (sizes != cnn.input_shape[:2]).any():
        raise click.UsageError(_ASK_FOR_OUTPUT)


def predict_images(
    cnn: CNN, inputs: Sequence[Path], output: Path | None, overlay: bool, objects: Path | None
) -> None:
    """Write the masks or images, and say what was written."""
    from cnnrs import predictions

    context = click.get_current_context()
    for name in _FOR_ROWS:
        if context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(
                f"--{name.replace('_', '-')} is not for a model that gives images"
            )
    if output is None and (overlay or objects is None):
        raise click.UsageError(_ASK_FOR_OUTPUT)
    skip_broken = context.params["skip_broken"]
    done = predictions.save(
        cnn, inputs, output, overlay=overlay, objects=objects, skip_broken=skip_broken
    )
    if output:
        kind = "image" if cnn.classes is None else "mask"
        note(f"Wrote {counted(len(done), kind)} to {output}")
    if objects:
        note(f"Listed {counted(sum(one.objects or 0 for one in done), 'object')} in {objects}")
    if context.params["as_json"]:
        rows = [dataclasses.asdict(one).items() for one in done]
        print_json([{k: str(v) if isinstance(v, Path) else v for k, v in row} for row in rows])
