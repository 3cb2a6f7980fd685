"""Reads a folder of images with a folder of masks or targets."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from cnnrs._progress import counting
from cnnrs._text import printable, shortened
from cnnrs.data import parts
from cnnrs.data.folders import Folder
from cnnrs.data.images import SKIP_ADVICE
from cnnrs.data.layout import Layout, paired
from cnnrs.data.loaded import Loaded
from cnnrs.data.mask_files import read_mask
from cnnrs.data.options import Options
from cnnrs.data.pairs import Pairs, check_same_size, in_same_channels
from cnnrs.data.threads import in_threads
from cnnrs.data.whole import read_whole, reading

_MOST_NAMED = 20


def load_pairs(layout: Layout, options: Options) -> Loaded:
    """Read each image, and its mask or target, at its own size."""
    noun = "target" if layout.kind == "targets" else "mask"
    if options.size is not None:
        raise ValueError(f"images with {noun}s keep their own sizes, so size does not apply")
    if noun == "target" and (options.ignore, options.instances) != (None, None):
        raise ValueError("ignore and instances apply only to masks")
    layout = _part_of(layout, options.part)
    images, others = layout.files()
    for files, folder, what in [(images, layout.images, "image"), (others, layout.others, noun)]:
        if not files:
            raise ValueError(f"there are no {what}s in {folder}")
    partners = paired(layout, images, others)
    faults = {
        path: f"has no {noun} in {layout.others}"
        if path not in partners
        else f"has more than one {noun}: {', '.join(partners[path][:3])}"
        for path in images
        if len(partners.get(path, ())) != 1
    }
    _check(faults, len(images), options.skip_broken)
    names = [(path, partners[path][0]) for path in images if path not in faults]
    read = functools.partial(_read_pair, noun=noun, channels=options.channels)
    kept = []
    with counting("reading", len(names)) as finished:
        for (path, other), result in zip(names, in_threads(read, names), strict=True):
            if isinstance(result, str):
                faults[path] = result.removeprefix(f"{path}: ")
            else:
                kept.append((path, other, *result))
            finished(1)
    _check(faults, len(images), options.skip_broken)

    paths, other_paths, pixels, others_read = map(list, zip(*kept, strict=True))
    pixels = in_same_channels(pixels, paths)
    if noun == "target":
        pairs = Pairs.of_targets(pixels, in_same_channels(others_read, other_paths), other_paths)
    else:
        are_numbered = options.instances
        if are_numbered is None and layout.kind == "instances":
            are_numbered = True
        model = options.coding if options.coding and "classes" in options.coding else None
        pairs = Pairs.of_masks(pixels, others_read, options.ignore, are_numbered, model)
    used = {other for matches in partners.values() for other in matches}
    notes = {
        "skipped": [{"path": path, "reason": faults[path]} for path in images if path in faults],
        "passed_over": Folder(layout.images).passed_over(),
        "unpaired": [path for path in others if path not in used],
    }
    return Loaded.of_pairs(pairs, paths=np.array(paths, object), notes=notes)


def _part_of(layout: Layout, wanted: str | None) -> Layout:
    """Go down into images/train and masks/train, if the parts lie that way round."""
    found = parts.find_parts(Folder(layout.images))
    if not any(part.role for part in found):
        return layout
    if not (part := parts.part_for(found, wanted) if wanted else None):
        names = ", ".join(part.name for part in found)
        raise ValueError(f'{layout.images} holds the parts {names}. Pass one, as in part="train"')
    own = layout.others / part.name
    others = own if own.is_dir() else layout.others
    return dataclasses.replace(layout, images=layout.images / part.name, others=Path(others))


def _read_pair(names: tuple[str, str], noun: str, channels: int | None) -> tuple[Any, Any] | str:
    """Return an image and its mask or target, or why they cannot be used."""
    path, other = names
    try:
        image = read_whole(path, channels)
        if noun == "target":
            check_same_size(image, target := read_whole(other), other)
            return image, target
        with reading(other):
            mask = read_mask(other)
        check_same_size(image, mask.indices, other)
    except MemoryError:
        raise
    except ValueError as error:
        return str(error)
    return image, mask


def _check(faults: dict[str, str], count: int, skip_broken: bool) -> None:
    if not faults or (skip_broken and len(faults) < count):
        return
    advice = SKIP_ADVICE if len(faults) < count else ""
    lines = shortened([printable(f"{path}: {why}") for path, why in faults.items()], _MOST_NAMED)
    raise ValueError(
        "\n  ".join([f"{len(faults)} of {count} images cannot be used.{advice}", *lines])
    )
