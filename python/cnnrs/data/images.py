"""Reads many image files into one array, on all cores."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cnnrs import _native
from cnnrs._progress import counting
from cnnrs._tables import printable
from cnnrs.data.checks import memory_for
from cnnrs.data.folders import image_paths
from cnnrs.data.memory import roomy_array
from cnnrs.data.preparation import Preparation
from cnnrs.errors import OutOfMemoryError

if TYPE_CHECKING:
    from PIL.Image import Image

    from cnnrs.data.picture import Picture

Source = TypeVar("Source")

_FILES_SURVEYED = 24
_LARGEST_DEFAULT_AREA = 128 * 128
_PHOTO_SIDE = 224
_TINY_FILE_BYTES = 4096
_VALUES_IN_A_TASK = 1 << 18
_VALUES_IN_A_PIECE = 1 << 25


@dataclasses.dataclass
class Decoded:
    """Prepared images, and what was learned about their files."""

    images: np.ndarray
    preparation: Preparation
    sizes: np.ndarray
    """Each file's own height and width."""
    broken: dict[int, str]
    """Why a file could not be read, by its position. Its image is undefined."""
    usual_size: tuple[int, int] | None = None
    """The files' median size, if that is what the images' size was chosen from."""


def is_image_source(value: object) -> bool:
    """Tell whether a value stands for image files or PIL images, as opposed to an array.

    Args:
        value: Any object. No file is opened.

    Returns:
        True for a path, a PIL image, or a non-empty list or tuple of them.
    """
    # Nothing can be a PIL image while Pillow is not imported.
    pillow = sys.modules.get("PIL.Image")
    kinds = (str, os.PathLike, getattr(pillow, "Image", str))
    items = value if isinstance(value, list | tuple) else [value]
    return len(items) > 0 and all(isinstance(item, kinds) for item in items)


def prepare_images(sources: Any, preparation: Preparation) -> np.ndarray:
    """Decode and resize images into one array, on all cores.

    Args:
        sources: An image file, a folder of them, a PIL image, or a list of these. A folder
            stands for its images, in the order of `list_images`.
        preparation: The size, channels and scale to bring them to.

    Returns:
        An array of (N, height, width, channels), of the type `preparation.dtype`.

    Raises:
        FileNotFoundError: If a path does not exist.
        ValueError: If a folder has no images, or some images cannot be read. The message names
            them all.
        TypeError: If `sources` holds something other than paths and PIL images.

    Examples:
        >>> from PIL import Image
        >>> from cnnrs.data import Preparation, prepare_images
        >>> photo = Image.new("RGB", (640, 480), "white")
        >>> prepare_images(photo, Preparation(28, 28)).shape
        (1, 28, 28, 1)
    """
    return read_all(listed_images(sources), preparation).images


def listed_images(sources: Any) -> list[str | Image]:
    """Return a path or a PIL image for each image, with folders opened."""
    if not is_image_source(sources):
        raise TypeError(f"expected paths or PIL images, not {type(sources).__name__}")
    items: list[str | Image] = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if not isinstance(source, str | os.PathLike):
            # Lazy loading is not safe once several threads share an image.
            source.load()
            items.append(source)
        elif not Path(source).is_dir():
            Path(source).stat()
            items.append(os.fspath(source))
        elif inside := list(image_paths(os.fspath(source))):
            items += inside
        else:
            raise ValueError(f"{source}: there are no images in this folder")
    return items


def in_pieces(sources: list[Source], shape: tuple[int, ...]) -> Iterator[list[Source]]:
    """Yield runs of like length whose images, of that shape, take little memory."""
    count = len(sources)
    step = math.ceil(count / math.ceil(count * math.prod(shape) / _VALUES_IN_A_PIECE))
    if step == count:
        yield sources
        return
    with counting("predicting", count) as finished:
        for start in range(0, count, step):
            yield sources[start : start + step]
            finished(min(step, count - start))


def read_all(sources: Sequence[str | Image], preparation: Preparation) -> Decoded:
    """Prepare each source as told, or raise one error for those that cannot be read."""
    decoded = read_images(sources, preparation)
    if decoded.broken:
        raise broken_error(sources, decoded.broken)
    return decoded


def broken_error(
    sources: Sequence[str | Image], broken: dict[int, str], advice: str = ""
) -> ValueError:
    """Return the one error that names every image that could not be read."""
    lines = [
        f"{sources[at] if isinstance(sources[at], str) else f'image {at}'}: {broken[at]}"
        for at in sorted(broken)
    ]
    lines = list(map(printable, lines))
    if len(sources) == 1:
        return ValueError(lines[0])
    heading = f"{len(broken)} of {len(sources)} images cannot be read.{advice}"
    return ValueError("\n  ".join([heading, *lines]))


def read_images(sources: Sequence[str | Image], preparation: Preparation) -> Decoded:
    """Prepare each source as told."""
    return _Job(sources, preparation).run()


def read_unknown_images(
    paths: Sequence[str], size: tuple[int, int] | None, channels: int | None, style: str
) -> Decoded:
    """Prepare files at a depth that loses nothing, choosing what is not given."""
    if style == "digit":
        return read_images(paths, Preparation(*size or (28, 28), channels or 1, style=style))
    kinds, sizes = _survey(paths, channels)
    heights, widths = (sorted(sides) for sides in zip(*sizes, strict=True))
    usual = None if size else (heights[len(sizes) // 2], widths[len(sizes) // 2])
    size = size or default_size(usual or (1, 1), style)
    style = "plain" if style == "photo" else style
    while True:
        # A file that the survey missed may be deeper, or in colour. Then the reading starts again.
        job = _Job(paths, _preparation_for(kinds, size, channels, style), kinds, channels)
        decoded = job.run()
        if not job.outgrown:
            return dataclasses.replace(decoded, usual_size=usual)
        kinds = [*kinds, job.outgrown]


@dataclasses.dataclass(frozen=True)
class _Kind:
    channels: int
    white: int | None


def _survey(
    paths: Sequence[str], channels: int | None
) -> tuple[list[_Kind], list[tuple[int, int]]]:
    from cnnrs.data.decoding import decode

    kinds, sizes = [], []
    # A twentieth at most, so that looking costs little beside reading.
    step = max(min(20, len(paths) // 5), len(paths) // _FILES_SURVEYED, 1)
    for start in range(step):
        for path in paths[start::step]:
            try:
                picture = decode(path, channels, enough=1)
            except Exception:  # The reading itself reports it.
                continue
            kinds.append(_Kind(picture.channels, picture.white))
            sizes.append(picture.size)
        if kinds:
            break
    return kinds or [_Kind(1, 255)], sizes or [(1, 1)]


def default_size(usual: tuple[int, int], style: str) -> tuple[int, int]:
    """Return the size for files of about this one, which is larger for the style "photo"."""
    height, width = usual
    area = _PHOTO_SIDE**2 if style == "photo" else _LARGEST_DEFAULT_AREA
    scale = min(1, math.sqrt(area / (height * width)))
    # Photographs are both upright and wide, and pretrained networks learned from squares.
    if style == "photo" and 2 * height * width > area and max(usual) < 1.8 * min(usual):
        return _PHOTO_SIDE, _PHOTO_SIDE
    return max(1, round(height * scale)), max(1, round(width * scale))


def _preparation_for(
    kinds: list[_Kind], size: tuple[int, int], channels: int | None, style: str
) -> Preparation:
    if channels is None:
        counts = [kind.channels for kind in kinds]
        usual = Counter(counts).most_common(1)[0][0]
        channels = 3 if usual == 1 and 3 in counts else usual
    whites = [kind.white or math.inf for kind in kinds]
    white = 255 if max(whites) <= 255 else 65535 if max(whites) <= 65535 else 1
    return Preparation(*size, channels, white, style=style)


def _is_tiny(source: str | Image) -> bool:
    with contextlib.suppress(OSError):
        return isinstance(source, str) and Path(source).stat().st_size < _TINY_FILE_BYTES
    return False


class _Job:
    """One pass over the sources."""

    def __init__(
        self,
        sources: Sequence[str | Image],
        preparation: Preparation,
        expected: list[_Kind] | None = None,
        channels: int | None = None,
    ) -> None:
        self.sources = sources
        self.preparation = preparation
        self.chosen_here = expected is not None
        self.channels_are_free = self.chosen_here and channels is None
        self.outgrown: _Kind | None = None
        self.stopped = threading.Event()
        self.turn = threading.Lock()
        self.whites: set[int | None] = set()
        self.unbounded: dict[int, str] = {}
        shape = (len(sources), *preparation.shape)
        with memory_for(f"an array of {len(sources)} images at this size"):
            # Images this large are mostly for a network whose frozen layers read them once.
            is_large = preparation.height * preparation.width > 2 * _LARGEST_DEFAULT_AREA
            images = roomy_array(shape, preparation.dtype, is_large)
        self.result = Decoded(images, preparation, np.empty((len(sources), 2), np.int32), {})

    def run(self) -> Decoded:
        from concurrent.futures import ThreadPoolExecutor

        count = len(self.sources)
        threads = min(count, _native.available_threads())
        step = max(1, min(count // (16 * threads), _VALUES_IN_A_TASK // self.result.images[0].size))
        parts = [range(start, min(start + step, count)) for start in range(0, count, step)]
        pool = ThreadPoolExecutor(threads, "cnnrs-images")
        reads: Iterator[None] = map(self._read_part, parts)
        try:
            # Where no thread can be started, as after the main one has ended, this one reads.
            with contextlib.suppress(RuntimeError):
                reads = pool.map(self._read_part, parts) if threads > 1 else reads
            with counting("reading", count) as finished:
                for part, _ in zip(parts, reads, strict=True):
                    finished(0 if self.stopped.is_set() else len(part))
        finally:
            # After Ctrl-C, nobody waits for a large file that is half decoded.
            self.stopped.set()
            pool.shutdown(wait=False, cancel_futures=True)
        if self.chosen_here and self.whites != {None}:
            self.result.broken |= self.unbounded
        return self.result

    def _read_part(self, part: range) -> None:
        if self.stopped.is_set():
            return
        # Tiny files are nearly all Python, and threads that pass the GIL about only slow that down.
        first = self.sources[part.start]
        in_turn = self.turn if _is_tiny(first) else contextlib.nullcontext()
        is_native = isinstance(first, str) and first.lower().endswith(".png")
        with contextlib.nullcontext() if is_native else in_turn:
            done = self._read_plain(part)
        with in_turn:
            for at in part:
                if not done[at - part.start] and not self.stopped.is_set():
                    self._read_one(at)

    def _read_plain(self, part: range) -> list[bool]:
        from cnnrs.data.shortcuts import fill_plain

        preparation, rows = self.preparation, slice(part.start, part.stop)
        paths = [source for source in self.sources[rows] if isinstance(source, str)]
        is_plain = (preparation.white, preparation.crop, preparation.style) == (255, None, "plain")
        if not is_plain or preparation.keep == "masks" or len(paths) < len(part):
            return [False] * len(part)
        self.result.sizes[rows] = preparation.height, preparation.width
        images = self.result.images[rows]
        if images.dtype == np.uint8:
            return fill_plain(paths, images)
        done = fill_plain(paths, stored := np.empty(images.shape, np.uint8))
        images[:] = stored
        return done

    def _read_one(self, at: int) -> None:
        from cnnrs.data import fitting

        try:
            picture = fitting.decode_for(self.sources[at], self.preparation)
            if self._is_outgrown_by(picture):
                self.outgrown = _Kind(picture.channels, picture.white)
                self.stopped.set()
                return
            self.result.images[at] = fitting.fit(picture, self.preparation)
        except MemoryError:
            raise OutOfMemoryError(f"{self.sources[at]} does not fit in memory") from None
        except ImportError as error:
            # No fault of the file, so it must not be skipped as broken.
            raise ValueError(f"{self.sources[at]}: {error}") from None
        except Exception as error:  # Decoders raise all kinds on damaged files.
            self.result.broken[at] = getattr(error, "strerror", None) or str(error) or repr(error)
            return
        self.result.sizes[at] = picture.size
        self.whites.add(picture.white)
        if picture.white is None and self.chosen_here:
            try:
                fitting.check_fractions(picture, 1)
            except ValueError as error:
                self.unbounded[at] = str(error)

    def _is_outgrown_by(self, picture: Picture) -> bool:
        if not self.chosen_here:
            return False
        white = self.preparation.white
        is_deeper = white != 1 and (picture.white or math.inf) > white
        adds_colour = (self.preparation.channels, picture.channels) == (1, 3)
        return is_deeper or (adds_colour and self.channels_are_free)
