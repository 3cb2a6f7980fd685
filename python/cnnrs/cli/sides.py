"""Loads what `cnnrs train` trains on and validates on."""

from __future__ import annotations

import warnings
from pathlib import Path

from cnnrs import Dataset
from cnnrs.cli.output import note
from cnnrs.cli.pairs import beside, with_inner_part
from cnnrs.cli.reading import (
    Reading,
    find_labels,
    labelled,
    load,
    load_unseen,
    part_of,
    taking_part,
)
from cnnrs.data.duplicates import copied_from


def load_sides(
    path: Path, validation: float | Path | None, reading: Reading, is_gated: bool
) -> tuple[Dataset, Dataset | float | None]:
    """Return the samples, and the validation data or else the share to hold out, if one is given.

    A folder's own validation or test part serves by default. `is_gated` says that the accuracy
    will decide whether the model is kept.
    """
    source = taking_part(path, reading, "train")
    own = with_inner_part(source, reading, "train")
    samples = labelled(find_labels(load(source, own), source, reading), source)
    if validation is None and reading["part"] is None:
        validation = part_of(path, "validation", "test")
        if inner := with_inner_part(source, reading, "validation", "test")["part"]:
            note(
                f"{path}: validating on its part {inner}; --validation names other data or a share"
            )
            validation = source
        elif validation:
            note(f"{path}: validating on {validation}; --validation names other data or a share")
    if not isinstance(validation, Path):
        return samples, validation
    alike = reading | {"prepare": samples.preparation, "part": None}
    source = part_of(validation, "validation", "test") or validation
    if pairs := samples.pairs:
        alike = with_inner_part(source, beside(source, alike), "validation", "test")
        alike |= {"coding": pairs.coding}
    held_out = labelled(find_labels(load_unseen(source, alike), source, reading), source)
    return samples, _without_copies(held_out, samples, source) if is_gated else held_out


def _without_copies(held_out: Dataset, training: Dataset, path: Path) -> Dataset:
    copied = copied_from(training, held_out)
    if not copied.any():
        return held_out
    found = (
        f"{path}: {copied.sum():,} of its {len(copied):,} samples are copies of training samples"
    )
    if copied.mean() >= 0.5:
        raise ValueError(
            f"{found}, so --min-accuracy would prove nothing. Give --validation other data, or a "
            "share such as 0.2"
        )
    warnings.warn(f"{found}, so only the rest are validated on", stacklevel=1)
    return held_out[~copied]
