"""The checkpoint that `cnnrs train` keeps beside its output."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from cnnrs._writing import is_model_file
from cnnrs.cli.output import note, show

TIME_SHARE = 0.02


def checkpoint_beside(output: Path) -> Path | None:
    """Return the checkpoint's path. A device or a pipe has no place beside it."""
    if output.exists() and not output.is_file():
        return None
    return output.with_name(f"{output.name}.checkpoint")


@contextmanager
def kept_checkpoint(path: Path | None, resume: bool) -> Iterator[None]:
    """Say where a run's checkpoint is, and remove it once the run has come to its end."""
    if path is None:
        if resume:
            raise click.UsageError("--resume needs an output that is a file")
        yield
        return
    earlier = path.with_name(f"{path.name}.old")
    if resume:
        note(f"Resuming from {path}" if path.exists() else f"There is no {path} to resume from")
    elif path.exists():
        # A forgotten --resume must not cost the run, and an unattended job must not stop here.
        if not all(is_model_file(file) for file in (path, earlier) if file.exists()):
            raise ValueError(f"a file that is no checkpoint is in the way of {path}. Move it")
        path.replace(earlier)
        warnings.warn(
            f"starting again, with the checkpoint of an unfinished run moved to {earlier}. To "
            f"finish that run instead, stop this one, move it back to {path} and add --resume",
            stacklevel=1,
        )
    note(f"Keeping a checkpoint in {path}. If this run is stopped, --resume continues it.\n")
    try:
        yield
    except KeyboardInterrupt:
        if path.exists():
            show(f"The finished epochs are in {path}. To continue, add --resume.", err=True)
        raise
    for file in (path, earlier):
        if file.exists() and is_model_file(file):
            file.unlink()
