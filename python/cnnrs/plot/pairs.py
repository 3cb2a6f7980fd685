"""Images beside their masks or targets, and beside what a model makes of them."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from cnnrs._checks import count as checked
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.data.coding import Coding
from cnnrs.data.overlay import class_colours, display_range, displayed, paint
from cnnrs.data.pairs import Pairs
from cnnrs.data.whole import with_channels
from cnnrs.evaluation import ImageEvaluation, MaskEvaluation, Result
from cnnrs.plot.drawing import Tile, grid, shortened
from cnnrs.plot.selection import as_seen, source
from cnnrs.tasks import Masks

_SIDE = 256
_MOST_RANKED = 500
_MOST_IN_A_KEY = 6
# Right, missed, extra, and of another class.
_ERRORS = np.array([[0, 0, 0], [40, 140, 255], [255, 50, 40], [255, 0, 255]], np.uint8)


def _ranked(result: MaskEvaluation | ImageEvaluation) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows, the worst first, and each one's IoU or PSNR."""
    scores = result.image_iou if isinstance(result, MaskEvaluation) else result.image_psnr
    rows = np.argsort(scores, kind="stable")
    return rows, scores[rows]


def overlays(cnn: CNN, data: Dataset, count: int = 6, *, result: Result | None = None) -> Figure:
    """Draw the worst images first, each with its true mask, its predicted mask and the errors.

    For a model that restores images, the middle of each input, target, prediction and error is
    drawn.

    Args:
        cnn: A model that segments or restores images.
        data: The images, with their masks or targets.
        count: The most images to draw.
        result: What `cnn.evaluate(data)` returned, to save evaluating again.

    Returns:
        The figure.

    Raises:
        ValueError: If the model is of another kind, or `CNN.evaluate` refuses the data.
    """
    metrics = result or cnn.evaluate(data)
    if not isinstance(metrics, MaskEvaluation | ImageEvaluation):
        raise ValueError("overlays are for a model that segments or restores images")
    rows, scores = (side[: checked("count", count, 1)] for side in _ranked(metrics))
    return _comparison(cnn, data, rows, scores, f"The worst {len(rows)} of {len(data):,} images")


def report_parts(
    cnn: CNN, data: Dataset, result: MaskEvaluation | ImageEvaluation
) -> tuple[dict[str, Figure], dict[str, Any]]:
    """Return the report's pictures of predictions, and what its tables need."""
    rows, scores = _ranked(result)
    figures = {"worst": overlays(cnn, data, result=result)}
    if len(rows) > 12:
        middle = slice(len(rows) // 2, len(rows) // 2 + 2)
        figures["typical"] = _comparison(cnn, data, rows[middle], scores[middle], "Median images")
    sources = [source(data, row) for row in rows[:_MOST_RANKED]]
    colours = class_colours(cnn._learner.snapshot.output_coding).tolist() if cnn.classes else []
    return figures, {
        "ranking": list(zip(sources, scores, strict=False)),
        "colours": [f"#{bytes(colour).hex()}" for colour in colours],
    }


def _comparison(cnn: CNN, data: Dataset, rows: Any, scores: Any, title: str) -> Figure:
    """Draw a line of four pictures for each of these rows."""
    coding = cnn._learner.snapshot.output_coding
    tiles: list[tuple[np.ndarray, str]] = []
    for row, score in zip(rows, scores, strict=True):
        image, truth = _pair(cnn, data[row])
        [predicted] = cnn.predict([with_channels(image, cnn.input_shape[2])])
        name = source(data, row).name
        if cnn.classes is None:
            views = _restored(image, truth, np.atleast_3d(predicted))
            captions = [name, "target", f"predicted: PSNR {score:.1f} dB", "error × 4"]
        else:
            views = _segmented(image, truth, cnn._positions(predicted), coding)
            errors = "missed blue, extra red" + ", wrong pink" * (len(cnn.classes) > 2)
            captions = [name, "true", f"predicted: IoU {score:.3f}", errors]
        tiles += zip(views, captions, strict=True)
    return _drawn(tiles, title, coding)


def paired_samples(data: Dataset, pairs: Pairs, count: int) -> Figure:
    """Draw images from all through the data, each beside its mask or target."""
    rows = np.unique(np.linspace(0, len(data) - 1, min(count, len(data))).astype(int))
    tiles = []
    for row in rows:
        image, name = pairs.images[row], source(data, row).name
        if pairs.masks is not None:
            mask = pairs.masks[row]
            objects = pairs.instances and _fitted(pairs.instances[row])
            shown = _fitted(displayed(image))
            tiles += [(shown, name), (_true(shown, _fitted(mask), pairs.coding, objects), "mask")]
        elif pairs.targets is not None:
            sides = [(image, name), (pairs.targets[row], "target")]
            tiles += [(_fitted(displayed(_middle(side))), words) for side, words in sides]
    return _drawn(tiles, f"{len(rows)} of {len(data):,} samples", pairs.coding, columns=6)


def _pair(cnn: CNN, one: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample's image, and its target or its positions in the model's classes."""
    if one.pairs is None:
        [image] = as_seen(cnn, one, 1) if one.images.ndim < 3 else one.images
        truth = np.reshape(np.asarray(one.labels), (*image.shape[:2], -1))
        if isinstance(task := cnn._learner.snapshot.task, Masks):
            truth = task.classes_of(task.encode(truth, 1, truth.shape)[0][0, ..., 0].astype(int))
        return np.atleast_3d(image), truth
    pairs = one.pairs.matched(cnn.coding, len(cnn.classes or ()))
    return pairs.images[0], (pairs.masks or pairs.targets or [])[0]


def _segmented(
    image: np.ndarray, truth: np.ndarray, predicted: np.ndarray, coding: Coding
) -> list[np.ndarray]:
    shown, truth, predicted = _fitted(displayed(image)), _fitted(truth), _fitted(predicted)
    errors = np.select(
        [(truth < 0) | (truth == predicted), predicted == 0, truth == 0], [0, 1, 2], 3
    )
    return [
        shown,
        _true(shown, truth, coding),
        paint(_grey(shown), predicted, class_colours(coding)),
        np.where(errors[..., None] > 0, _ERRORS[errors], _grey(shown) // 2),
    ]


def _grey(shown: np.ndarray) -> np.ndarray:
    """Take out the image's own colours, which would be confused with the classes'."""
    return with_channels(with_channels(shown, 1), 3)


def _true(shown: np.ndarray, mask: np.ndarray, coding: Coding, objects: Any = None) -> np.ndarray:
    """Paint a mask, with a veil over what is not labelled."""
    grey = _grey(shown)
    veiled = np.where(mask[..., None] < 0, grey // 4 + 96, grey)
    return paint(veiled, mask, class_colours(coding), objects)


def _restored(image: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> list[np.ndarray]:
    image, truth, predicted = map(_middle, (image, truth, predicted))
    low, high = limits = display_range(truth)
    error = np.abs(np.subtract(predicted, truth, dtype=np.float32))
    views = [displayed(image), displayed(truth, limits), displayed(predicted, limits)]
    return [_fitted(view) for view in (*views, displayed(error, (0, (high - low) / 4)))]


def _middle(image: np.ndarray) -> np.ndarray:
    """Cut out what a tile can show pixel for pixel, since shrinking would hide noise."""
    top, left = (max(0, side - _SIDE) // 2 for side in image.shape[:2])
    return image[top : top + _SIDE, left : left + _SIDE]


def _fitted(pixels: np.ndarray) -> np.ndarray:
    """Resize a mask or an RGB picture to a tile's size. A mask is never interpolated."""
    scale = _SIDE / max(pixels.shape[:2])
    height, width = (max(1, round(side * scale)) for side in pixels.shape[:2])
    if pixels.ndim == 3 and scale < 1:
        return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.BOX))
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip((height, width), pixels.shape, strict=False)
    )
    return np.asarray(pixels[np.ix_(rows, columns)])


def _drawn(
    views: list[tuple[np.ndarray, str]], title: str, coding: Coding, columns: int = 4
) -> Figure:
    # Tiles have one shape, so each picture stands on white, above its caption.
    height = max(_SIDE // 4, *(len(view) for view, _ in views))
    tiles = []
    for view, caption in views:
        margins = [(height - len(view), 0), (0, _SIDE - view.shape[1]), (0, 0)]
        tiles.append(Tile(np.pad(view, margins, constant_values=255), [caption]))
    figure = grid(tiles, title, columns=columns, limits=(0, 255))
    if 2 < len(coding.get("classes", ())) <= _MOST_IN_A_KEY + 1:
        key = zip(coding["classes"][1:], class_colours(coding)[1:] / 255, strict=True)
        patches = [Patch(color=colour, label=shortened(label, 12)) for label, colour in key]
        figure.legend(
            handles=patches, loc="upper right", ncols=len(patches), frameon=False, fontsize=8
        )
    return figure
