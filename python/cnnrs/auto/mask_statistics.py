"""Statistics of a sample of the training images and masks, by which a U-Net's recipe is chosen."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cnnrs._arrays import Shape, shaped
from cnnrs._model.snapshot import Snapshot
from cnnrs.auto.blas import one_blas_thread
from cnnrs.layers import Layer

if TYPE_CHECKING:
    from cnnrs.data.pairs import Pairs

_IMAGES, _LINES, _PIXELS_AN_IMAGE = 64, 64, 4096
# Smaller images leave a pretrained encoder too little to work on.
_LEAST_SIDE = 128
# Channels whose ranges differ by more than this are not the colours of one picture.
_UNLIKE_CHANNELS = 5
# A class is tied to a place if its centre is this far from the middle, in most images.
_OFF_CENTRE, _STANDARD_ERRORS = 0.05, 4


def normalization(
    pairs: Pairs, must_be_per_image: bool
) -> Literal["standard", "per_image", "per_channel"]:
    """Return each image's own statistics, unless they lose what tells the classes apart.

    They do where brightness itself is the label, as in CT or in tiles that each show one class.
    """
    assert pairs.masks is not None
    rows = _sampled_rows(len(pairs))
    samples = [_labelled_pixels(pairs.images[row], pairs.masks[row]) for row in rows]
    values, classes = map(np.concatenate, zip(*samples, strict=True))
    if not len(values):
        return "per_image"
    spreads, channels = values.std(axis=0), values.shape[1]
    spreads = spreads[spreads > 0]
    are_colours = channels == 3 and (
        not spreads.size or spreads.max() < _UNLIKE_CHANNELS * spreads.min()
    )
    own: Literal["per_image", "per_channel"]
    own = "per_image" if channels == 1 or are_colours else "per_channel"
    if must_be_per_image or len({image.dtype for image in pairs.images}) > 1:
        return own
    layers = [Layer.buildInputLayer(1, channels=channels, normalize=own), Layer.buildScaleLayer()]
    model = Snapshot.new([layer.to_dict() for layer in layers], 1, 0).native
    normalised_pixels = []
    for row, (pixels, _) in zip(rows, samples, strict=True):
        image = pairs.images[row]
        mean, std = model.own_scaling((shaped(image[None], image.shape), None)) or (0, 1)
        normalised_pixels.append((pixels - mean) / std)
    with one_blas_thread():
        plain, normalised = (
            _error(values, classes),
            _error(np.concatenate(normalised_pixels), classes),
        )
    return "standard" if plain < 0.75 * normalised - 0.03 else own


def suits_encoder(pairs: Pairs) -> bool:
    """Tell whether these are masks of colour images, on which ImageNet's features save time."""
    images = [pairs.images[row] for row in _sampled_rows(len(pairs))]
    if pairs.masks is None or images[0].shape[2] != 3:
        return False
    grids = (image[_grid(image[..., 0], _PIXELS_AN_IMAGE)] for image in images)
    are_coloured = np.mean([(grid != grid[..., :1]).any() for grid in grids]) > 0.5
    return bool(are_coloured and np.median([min(one.shape[:2]) for one in images]) >= _LEAST_SIDE)


def symmetries(pairs: Pairs, size: Shape) -> dict[str, Any]:
    """Return the flips and turns of `Augment` that leave the masks as likely as before."""
    assert pairs.masks is not None
    masks = [pairs.masks[row] for row in _sampled_rows(len(pairs))]
    vertical, horizontal = (not _is_off_centre(masks, axis) for axis in (0, 1))
    turns = vertical and horizontal and size[0] == size[1]
    return {"flip_vertical": vertical, "flip_horizontal": horizontal, "quarter_turns": turns}


def least_width(pairs: Pairs) -> float:
    """Return the mean length of a run of pixels along a line, for the class where it is least.

    A pixel that is not labelled ends a run, so scribbles count as narrow.
    """
    assert pairs.masks is not None
    pixels, runs = np.zeros((2, len(pairs.coding["classes"])))
    for row in _sampled_rows(len(pairs)):
        lines = pairs.masks[row][:: len(pairs.masks[row]) // _LINES or 1]
        starts = lines[np.diff(lines, prepend=-1) != 0]
        pixels += np.bincount(lines[lines >= 0], minlength=len(pixels))
        runs += np.bincount(starts[starts >= 0], minlength=len(runs))
    return float(min(pixels[runs > 0] / runs[runs > 0], default=0))


def _sampled_rows(count: int) -> list[int]:
    return [row * count // min(count, _IMAGES) for row in range(min(count, _IMAGES))]


def _grid(mask: np.ndarray, pixels: int) -> tuple[slice, slice]:
    step = slice(None, None, math.ceil(math.sqrt(mask.size / pixels)))
    return step, step


def _labelled_pixels(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and classes of some labelled pixels, of each class that is there."""
    grid = _grid(mask, 64 * _PIXELS_AN_IMAGE)
    places = np.flatnonzero(mask[grid] >= 0)
    chosen = np.unravel_index(places[:: len(places) // _PIXELS_AN_IMAGE | 1], mask[grid].shape)
    return image[grid][chosen].astype(np.float64), mask[grid][chosen]


def _error(values: np.ndarray, classes: np.ndarray) -> float:
    """Return the classes' mean error when each pixel goes to its likeliest Gaussian."""
    present = np.unique(classes)
    values = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-30)
    best, guesses = np.full(len(values), np.inf), np.zeros(len(values), classes.dtype)
    for number in present:
        own = values[classes == number]
        covariance = np.atleast_2d(np.cov(own.T, bias=True)) + 1e-4 * np.eye(values.shape[1])
        root = np.linalg.cholesky(covariance)
        whitened = (values - own.mean(axis=0)) @ np.linalg.inv(root).T
        cost = np.square(whitened).sum(axis=1) + 2 * np.log(root.diagonal()).sum()
        guesses[cost < best] = number
        best = np.minimum(best, cost)
    return float(np.mean([np.mean(guesses[classes == number] != number) for number in present]))


def _is_off_centre(masks: list[np.ndarray], axis: int) -> bool:
    """Tell whether some class keeps to one side, as the sky or a left lung does."""
    centres: dict[int, list[float]] = {}
    for mask in (whole[_grid(whole, _PIXELS_AN_IMAGE)] for whole in masks):
        for number in np.unique(mask[mask >= 0]).tolist():
            place = (np.nonzero(mask == number)[axis].mean() + 0.5) / mask.shape[axis]
            centres.setdefault(number, []).append(place - 0.5)
    return any(
        abs(np.mean(own)) > max(_OFF_CENTRE, _STANDARD_ERRORS * np.std(own) / math.sqrt(len(own)))
        for own in centres.values()
        if len(own) > 3
    )
