"""Loads what `cnnrs train` trains on and validates on."""

from __future__ import annotations

import warnings
from pathlib import Path

from cnnrs import Dataset
from cnnrs.cli.minimum import Minimum
from cnnrs.cli.options import Reading
from cnnrs.cli.output import note
from cnnrs.cli.parts import part_of, select_part, with_inner_part, with_matching_masks
from cnnrs.cli.reading import find_labels, labelled, load, load_test_part
from cnnrs.data.duplicates import copied_from


def load_training_data(
    path: Path, validation: float | Path | None, reading: Reading, minimum: Minimum | None
) -> tuple[Dataset, Dataset | float | None]:
    """Return the samples, and any validation data or fraction to hold out.

    A folder's own validation or test part serves by default. If a `minimum` score is to decide
    whether the model is kept, copies of training samples are left out of the validation data.
    """
    source = select_part(path, reading, "train")
    own = with_inner_part(source, reading, "train")
    samples = labelled(find_labels(load(source, own), source, reading), source)
    if validation is None and reading["part"] is None:
        validation = part_of(path, "validation", "test")
        if inner := with_inner_part(source, reading, "validation", "test")["part"]:
            note(f"{path}: validating on its part {inner}; --validation overrides this")
            validation = source
        elif validation:
            note(f"{path}: validating on {validation}; --validation overrides this")
    if not isinstance(validation, Path):
        return samples, validation
    alike = reading | {"prepare": samples.preparation, "part": None}
    source = part_of(validation, "validation", "test") or validation
    if pairs := samples.pairs:
        alike = with_inner_part(source, with_matching_masks(source, alike), "validation", "test")
        alike |= {"coding": pairs.coding}
    held_out = labelled(find_labels(load_test_part(source, alike), source, reading), source)
    return samples, _without_copies(held_out, samples, source, minimum) if minimum else held_out


def _without_copies(held_out: Dataset, training: Dataset, path: Path, minimum: Minimum) -> Dataset:
    copied = copied_from(training, held_out)
    if not copied.any():
        return held_out
    found = (
        f"{path}: {copied.sum():,} of its {len(copied):,} samples are copies of training samples"
    )
    if copied.mean() >= 0.5:
        raise ValueError(
            f"{found}, so --min-{minimum.metric} would prove nothing. Give --validation other "
            "data, or a fraction such as 0.2"
        )
    warnings.warn(f"{found}, so only the rest are validated on", stacklevel=1)
    return held_out[~copied]
