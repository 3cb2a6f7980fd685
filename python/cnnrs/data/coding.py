"""Decides which class each value in a set of masks stands for.

A coding is a JSON object, which a model keeps:

- `classes`: each class's number or "#rrggbb", the background first.
- `form`: "grey", "rgb" or "palette". A palette also has `palette`, each class's colour.
- `ignore`: the values that mean "not labelled".
- `instances`: whether the masks numbered their objects.
- `suffix`: that of the files to write.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from cnnrs.data.instances import are_instances
from cnnrs.data.regions import COLOUR, UNLABELLED, Regions, label_of, value_of
from cnnrs.data.strays import stray_values, without_jpeg_noise

Coding = dict[str, Any]

MAX_CLASSES = 256
_FOREGROUND_VALUES = {1, 255, 65535}
_VOC_VOID = value_of("#e0e0c0")
_LEAST_GREY_LEVEL = 50
_MOST_STRAYS = 0.2


@dataclasses.dataclass(frozen=True)
class DecodedMasks:
    """The masks' coding, and each mask in its terms. The fields are as in `Pairs`."""

    coding: Coding
    masks: list[np.ndarray]
    instances: list[np.ndarray] | None
    strays: list[int]
    areas: list[np.ndarray]


def numbered(count: int) -> Coding:
    """Return the coding of plain class numbers."""
    classes = list(range(count))
    return {"classes": classes, "form": "grey", "ignore": [], "instances": False, "suffix": ".png"}


def ignored_values(ignore: Any) -> list[int]:
    """Return the values in the argument `ignore`, which is None, one of them or a list."""
    labels = ignore if isinstance(ignore, list) else [] if ignore is None else [ignore]
    return [value_of(label) for label in labels]


def interpret(
    saved: Sequence[Regions], ignore: list[int], instances: bool | None, model: Coding | None = None
) -> DecodedMasks:
    """Give the masks the classes of `model`, or else find their own."""
    known = [] if model is None else [value_of(label) for label in model["classes"]]
    palette = _shared_palette(saved)
    if model is not None:
        are_its_numbers = palette.keys() <= {*known, *ignored_values(model["ignore"]), 255}
        palette = _palette_of(model) or (palette if are_its_numbers else {})
    masks = [_with_shared_palette(mask, palette, ignore) for mask in saved]
    masks = without_jpeg_noise(masks, [*known, *ignore, *palette.values()])
    if any(mask.is_lossy for mask in masks):
        masks = [_with_shared_palette(mask, palette, ignore) for mask in masks]
    strays = set() if instances else stray_values(masks) - {*known}
    held = [set(mask.values.tolist()) - strays - {UNLABELLED} for mask in masks]
    if instances is None and model is not None and model["instances"]:
        instances = not set().union(*held) <= {0, *_FOREGROUND_VALUES}
    if instances or (instances is None and len(known) <= 2 and are_instances(masks, strays)):
        return _as_instances(masks, ignore, model)
    if model is None:
        ignore = ignore or _void_values(masks, held)
        held = [values - {*ignore} for values in held]
        known, same = _own_classes(masks, held)
        coding = _coding(masks, known, ignore, palette)
    else:
        coding, same = model, _matches(masks, held, known, model)
    numbers = same | {value: number for number, value in enumerate(known)}
    kind = np.min_scalar_type(-len(known))
    tables = [[numbers.get(value, UNLABELLED) for value in m.values.tolist()] for m in masks]
    lost = [int(mask.counts[np.isin(mask.values, list(strays))].sum()) for mask in masks]
    _check_strays(masks, lost)
    found = [
        np.array(table, kind).take(mask.indices) for table, mask in zip(tables, masks, strict=True)
    ]
    areas = [_areas(table, mask, len(known)) for table, mask in zip(tables, masks, strict=True)]
    return DecodedMasks(coding, found, None, lost, areas)


def _areas(classes: Any, mask: Regions, count: int) -> np.ndarray:
    return np.bincount(np.add(classes, 1), mask.counts, count + 1)[1:].astype(np.int64)


def _palette_of(coding: Coding) -> dict[int, int]:
    pairs = zip(coding["classes"], coding.get("palette", ()), strict=False)
    return {number: value_of(colour) for number, colour in pairs}


def _shared_palette(masks: Sequence[Regions]) -> dict[int, int]:
    """Return each number's colour, if the palettes agree. Otherwise only their colours count."""
    pairs = {
        pair
        for mask in masks
        if mask.palette is not None
        for pair in zip(mask.values.tolist(), mask.palette.tolist(), strict=True)
    }
    palette = dict(pairs)
    # A program that chose the palette itself may have put the black background anywhere.
    is_shuffled = any(colour == 0 and number not in (0, 255) for number, colour in pairs)
    is_shared = len(pairs) == len(palette) == len({*palette.values()})
    return palette if is_shared and not is_shuffled else {}


def _with_shared_palette(mask: Regions, palette: dict[int, int], ignore: list[int]) -> Regions:
    """Replace the palette's colours with its numbers, and mark what is ignored."""
    numbers = {colour: number for number, colour in palette.items()}
    own = shown = mask.values.tolist()
    if mask.palette is not None and len({*mask.palette.tolist()}) == len(own):
        shown = mask.palette.tolist()
    elif mask.form != "rgb":
        numbers = {colour: number for colour, number in numbers.items() if colour not in palette}
    values = np.array([numbers.get(value, value) for value in shown])
    colours = [palette.get(value, value) for value in values.tolist()]
    values[np.isin(values, ignore) | np.isin(shown, ignore) | np.isin(colours, ignore)] = UNLABELLED
    return mask.renamed(values)


def _void_values(masks: Sequence[Regions], held: list[set[int]]) -> list[int]:
    """Return the value for unlabelled pixels, if it is Pascal VOC's or 255 among class numbers."""
    values = set().union(*held)
    if _VOC_VOID in values and len(values) > 2:
        return [_VOC_VOID]
    others = values - {0, 255}
    are_numbers = bool(others) and max(others) < max(_LEAST_GREY_LEVEL, 2 * len(others))
    if 255 not in values or not are_numbers:
        return []
    alone = [m.name for m, own in zip(masks, held, strict=True) if own - {0} == {255}]
    if others == {1} and not any(own >= {1, 255} for own in held):
        return []
    if alone:
        raise ValueError(
            f"{alone[0]} holds only 0 and 255, but other masks hold class numbers. If 255 means "
            "not labelled, pass ignore=255. If it is a class, save it with that class's number"
        )
    return [255]


def _own_classes(
    masks: Sequence[Regions], held: list[set[int]]
) -> tuple[list[int], dict[int, int]]:
    """Return the classes' values, and the class of any other value that means the same."""
    files = Counter(value for own in held for value in sorted(own))
    values = sorted(files)
    if not values:
        raise ValueError("no pixel of any mask is labelled")
    if len(values) > MAX_CLASSES:
        name = max(zip(map(len, held), (mask.name for mask in masks), strict=True))[1]
        raise ValueError(
            f"masks such as {name} hold {len(values):,} values in all, and the limit is "
            f"{MAX_CLASSES} classes. If they number objects, pass instances=True. If they are "
            "pictures, pass them as targets"
        )
    foreground = [value for value in values if value]
    colours = [value for value in foreground if value >= COLOUR]
    is_all_rgb = all(mask.form == "rgb" for mask in masks)
    is_binary = (
        len(colours) <= (not is_all_rgb) and {*foreground} - {*colours} <= _FOREGROUND_VALUES
    )
    if is_binary and foreground and 0 in files and all(len(own - {0}) <= 1 for own in held):
        return [0, max(foreground, key=files.__getitem__)], dict.fromkeys(foreground, 1)
    if not colours:
        return values if foreground else [0, 1], {}
    for mask, own in zip(masks, held, strict=True):
        if mask.form == "grey" and any(0 < value < _LEAST_GREY_LEVEL for value in own):
            other = next(m.name for m, its in zip(masks, held, strict=True) if colours[0] in its)
            raise ValueError(
                f"{mask.name} holds class numbers and {other} holds colours, and no palette says "
                f"which number {label_of(colours[0])} has. Save all the masks in one way"
            )
    areas = {v: sum(int(m.counts[m.values == v].sum()) for m in masks) for v in values}
    background = 0 if 0 in files else max(values, key=areas.__getitem__)
    return [background, *(value for value in values if value != background)], {}


def _coding(
    masks: Sequence[Regions], values: list[int], ignore: list[int], palette: dict[int, int]
) -> Coding:
    holders = [mask for mask in masks if values[-1] in mask.values] or masks
    form = Counter(mask.form for mask in holders).most_common(1)[0][0]
    has_colours = max(values) >= COLOUR
    if palette and {*values} <= {*palette}:
        extra = {"palette": [label_of(palette[value], True) for value in values]}
    elif has_colours:
        form, extra = "rgb", {}
        values = [palette.get(value, value) for value in values]
    else:
        form, extra = "grey" if form == "palette" else form, {}
    ignore = [*ignore, *(palette[value] for value in ignore if value in palette)]
    return numbered(0) | {
        "classes": [label_of(value, has_colours) for value in values],
        "form": form,
        "ignore": [label_of(value) for value in ignore],
        "suffix": _suffix(masks),
        **extra,
    }


def _suffix(masks: Sequence[Regions]) -> str:
    tiffs = sum(mask.name.lower().endswith((".tif", ".tiff")) for mask in masks)
    return ".tif" if tiffs > len(masks) / 2 else ".png"


def _matches(
    masks: Sequence[Regions], held: list[set[int]], known: list[int], model: Coding
) -> dict[int, int]:
    """Return the class of each value that the model knows in another way."""
    same = dict.fromkeys(map(value_of, model["ignore"]), UNLABELLED)
    foreground = set().union(*held) - {0, *same}
    if len(known) == 2 and known[0] == 0 and all(len(own & foreground) <= 1 for own in held):
        both = foreground | {known[1]}
        if len(both - _FOREGROUND_VALUES) <= 1 and all(
            v in _FOREGROUND_VALUES or v >= COLOUR or v in known for v in both
        ):
            same |= dict.fromkeys(foreground, 1)
    unknown = foreground - {*known, *same}
    if unknown and unknown <= {255, _VOC_VOID} and unknown == {*_void_values(masks, held)}:
        return same
    for mask, own in zip(masks, held, strict=True):
        if others := own - {*known, *same}:
            raise ValueError(
                f"{mask.name} holds {label_of(min(others))}, which is not among the model's "
                f"classes: {', '.join(map(str, model['classes']))}. If it means not labelled, "
                "pass it as ignore"
            )
    return same


def _check_strays(masks: Sequence[Regions], lost: list[int]) -> None:
    shares = [count / mask.indices.size for count, mask in zip(lost, masks, strict=True)]
    if np.mean(shares) > _MOST_STRAYS:
        name = masks[int(np.argmax(shares))].name
        raise ValueError(
            f"{name} has {max(shares):.0%} of its pixels in shades that are no class. A mask has "
            "one flat value for each. Pass pictures as targets"
        )


def _as_instances(
    masks: Sequence[Regions], ignore: list[int], model: Coding | None
) -> DecodedMasks:
    if model is not None and len(model["classes"]) != 2:
        raise ValueError(
            f"masks such as {masks[0].name} number their objects, which does not say which of "
            f"the model's {len(model['classes'])} classes each has"
        )
    own = {"instances": True, "ignore": list(map(label_of, ignore)), "suffix": _suffix(masks)}
    found, objects = [], []
    for mask in masks:
        is_object = mask.values > 0
        numbers = np.cumsum(is_object).astype(np.min_scalar_type(is_object.sum()))
        found.append(np.sign(mask.values).astype(np.int8).take(mask.indices))
        objects.append(numbers.take(mask.indices))
    areas = [_areas(np.sign(mask.values), mask, 2) for mask in masks]
    return DecodedMasks(model or numbered(2) | own, found, objects, [0] * len(masks), areas)
