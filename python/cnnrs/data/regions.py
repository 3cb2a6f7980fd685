"""A mask as it was saved: which values it holds, and where they lie."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import re
from typing import Any

import numpy as np

# A value is a number, or a colour with this bit set. A grey is the number of its level.
COLOUR = 1 << 62
UNLABELLED = -1
_FEW_SHADES = 64
_AROUND = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]


def colour_values(rgb: np.ndarray) -> np.ndarray:
    """Return the value of each (red, green, blue) row."""
    red, green, blue = np.moveaxis(rgb.astype(np.int64), -1, 0)
    colours = COLOUR | red << 16 | green << 8 | blue
    return np.asarray(np.where((red == green) & (red == blue), red, colours))


def rgb_of(values: Any) -> np.ndarray:
    """Return the (red, green, blue) of each value."""
    column = np.asarray(values, np.int64)[..., None]
    return np.where(column >= COLOUR, column >> [16, 8, 0] & 255, column)


def value_of(label: Any) -> int:
    """Return the value that a number, "#RRGGBB" or (red, green, blue) stands for."""
    if isinstance(label, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", label):
        label = tuple(bytes.fromhex(label[1:]))
    if isinstance(label, tuple) and len(label) == 3 and all(part in range(256) for part in label):
        return int(colour_values(np.array(label)))
    if isinstance(label, numbers.Integral) or re.fullmatch(r"-?[0-9]{1,18}", str(label)):
        return int(label)
    raise ValueError(f'a mask\'s value is a whole number or a colour as "#RRGGBB", not {label!r}')


def label_of(value: int, as_colour: bool = False) -> int | str:
    """Return a value as a number, or as "#rrggbb"."""
    is_colour = value >= COLOUR or (as_colour and 0 <= value < 256)
    return "#" + bytes(rgb_of(value).tolist()).hex() if is_colour else int(value)


@dataclasses.dataclass(eq=False)
class Regions:
    """One mask as an indexed image, before its values are matched to classes.

    Attributes:
        name: What to call it in a message.
        indices: For each pixel, an index into `values`.
        values, counts: The values that it holds, and the pixels of each.
        form: "grey", "rgb" or "palette".
        palette: For that form, the colour of each of `values`.
        is_lossy: Compression has changed its values.
    """

    name: str
    indices: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    form: str = "grey"
    palette: np.ndarray | None = None
    is_lossy: bool = False

    @classmethod
    def of(cls, name: str, pixels: np.ndarray) -> Regions:
        """Take an (H, W, 1) array of whole numbers, or an (H, W, 3) array of colours."""
        if pixels.shape[2] == 3 and (pixels.dtype != np.uint8):
            if (pixels == pixels[..., :1]).all():
                pixels = pixels[..., :1]
            elif pixels.dtype == np.uint16 and pixels.max() > 255:
                pixels = pixels >> 8
            elif pixels.min() < 0 or pixels.max() > 255:
                raise ValueError("has colours outside 0 to 255")
        if pixels.shape[2] not in (1, 3):
            raise ValueError(
                f"has {pixels.shape[2]} channels, but a mask has one number or colour a pixel"
            )
        # Masks are long runs, so only the start of each is looked at.
        flat = pixels.reshape(-1, pixels.shape[2])
        changes = functools.reduce(np.logical_or, (band[1:] != band[:-1] for band in flat.T))
        starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
        lengths, firsts = np.diff(starts, append=len(flat)), flat[starts]
        if firsts.dtype.kind == "f" and not (firsts == np.rint(firsts).clip(-1e15, 1e15)).all():
            raise ValueError("holds fractions, but a mask holds whole numbers or colours")
        is_rgb = flat.shape[1] == 3
        found = colour_values(firsts) if is_rgb else firsts[:, 0].astype(np.int64)
        values, runs = np.unique(np.maximum(found, UNLABELLED), return_inverse=True)
        if len(values) > _FEW_SHADES and len(starts) > 0.7 * len(flat):
            raise ValueError(
                f"has {len(values):,} shades and no flat areas, so it is a picture and no mask. "
                "Pass pictures as targets"
            )
        indices = np.repeat(runs.astype(np.min_scalar_type(len(values) - 1)), lengths)
        counts = np.bincount(runs, lengths).astype(np.int64)
        form = "rgb" if is_rgb else "grey"
        return cls(name, indices.reshape(pixels.shape[:2]), values, counts, form)

    def renamed(self, values: Any) -> Regions:
        """Return the mask with other values, of which equal ones become one."""
        merged, moves = np.unique(np.asarray(values, np.int64), return_inverse=True)
        if np.array_equal(moves, np.arange(len(moves))):
            indices = self.indices
        else:
            indices = moves.astype(np.min_scalar_type(len(merged) - 1))[self.indices]
        counts = np.bincount(moves, self.counts).astype(np.int64)
        return dataclasses.replace(
            self, indices=indices, values=merged, counts=counts, palette=None
        )

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Count each value's pixels that are on an edge, and those that look like a blend.

        A blend lies between two other values, or stands alone, and all round it is labelled.
        """
        padded = np.pad(self.indices, 1, mode="edge")
        sides = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
        on_edge = functools.reduce(np.logical_or, (side != self.indices for side in sides))
        rows, columns = np.divmod(np.flatnonzero(on_edge), self.indices.shape[1])
        at, flat = (rows + 1) * padded.shape[1] + columns + 1, padded.ravel()
        own = flat[at]
        around = np.stack([flat[at + y * padded.shape[1] + x] for y, x in _AROUND])
        differs = around != own
        other = (around * differs).max(axis=0)
        is_blend = differs.all(axis=0) | (differs & (around != other)).any(axis=0)
        if self.values[0] == UNLABELLED:
            is_blend &= around.all(axis=0)
        count = functools.partial(np.bincount, minlength=len(self.values))
        return count(own), count(own[is_blend])

    def euler_numbers(self) -> np.ndarray:
        """Return each value's Euler number: its connected components, less their holes."""
        indices = self.indices
        across, down = indices[:, 1:] == indices[:, :-1], indices[1:] == indices[:-1]
        # Each run of a row adds a component, and each stretch that it shares with the row above
        # joins two.
        starts, joins = np.ones(indices.shape, bool), down.copy()
        starts[:, 1:] = ~across
        joins[:, 1:] &= ~(down[:, :-1] & across[1:])
        count = functools.partial(np.bincount, minlength=len(self.values))
        return count(indices[starts]) - count(indices[1:][joins])
