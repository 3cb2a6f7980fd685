"""`cnnrs export`."""

from __future__ import annotations

from pathlib import Path

import click

from cnnrs import CNN
from cnnrs.cli import options
from cnnrs.cli.output import check_outputs, note


@click.command()
@click.argument("model", type=options.MODEL)
@click.argument("output", type=options.OUTPUT)
@options.quiet
def export(model: Path, output: Path, quiet: bool) -> None:
    """Write MODEL to OUTPUT as an ONNX graph.

    The graph takes float32 images of (N, C, H, W), and normalises them itself. Its metadata holds
    the classes and the preparation of image files. This needs the onnx extra.
    """
    check_outputs([(output, "binary")], model)
    CNN.loadModel(model).to_onnx(output)
    note(f"Wrote {output}")
