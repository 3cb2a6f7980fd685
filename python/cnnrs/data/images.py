"""Decodes many image files into one array, on all cores."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnrs import _native
from cnnrs._progress import counting
from cnnrs._text import printable
from cnnrs.data.loaded import Loaded
from cnnrs.data.memory import memory_for, roomy_array
from cnnrs.data.preparation import Preparation
from cnnrs.data.sources import listed_images
from cnnrs.data.whole import reason_for
from cnnrs.errors import OutOfMemoryError

if TYPE_CHECKING:
    from PIL.Image import Image

    from cnnrs.data.picture import Picture

SKIP_ADVICE = " Pass skip_broken=True to leave them out."
# Larger images are mostly for a pretrained network, whose frozen layers read them once.
_OFTEN_READ_AREA = 2 * 128 * 128
_TINY_FILE_BYTES = 4096
_VALUES_IN_A_BATCH = 1 << 20


@dataclasses.dataclass
class Decoded:
    """Prepared images, and what was learned about their files."""

    images: np.ndarray
    preparation: Preparation
    sizes: np.ndarray
    """Each file's own height and width."""
    broken: dict[int, str]
    """Why a file could not be read, by its position. Its image is undefined."""

    def without_broken(self, paths: Sequence[str], labels: np.ndarray | None) -> Loaded:
        """Return the samples that could be read, and a note of the others. This consumes it."""
        kept = np.delete(np.arange(len(paths)), list(self.broken))
        # Closing the gaps in place needs no second copy of the images.
        for row in range(min(self.broken, default=len(kept)), len(kept)):
            self.images[row] = self.images[kept[row]]
        skipped = [{"path": paths[at], "reason": why} for at, why in sorted(self.broken.items())]
        return Loaded(
            self.images[: len(kept)],
            None if labels is None else labels[kept],
            np.array(paths, object)[kept],
            self.sizes[kept],
            self.preparation,
            {"skipped": skipped},
        )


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


def read_all(sources: Sequence[str | Image], preparation: Preparation) -> Decoded:
    """Prepare each source, or raise one error for those that cannot be read."""
    decoded = read_images(sources, preparation)
    if decoded.broken:
        raise broken_error(sources, decoded.broken)
    return decoded


def read_images(
    sources: Sequence[str | Image],
    preparation: Preparation,
    inspect: Callable[[int, Picture], None] | None = None,
) -> Decoded:
    """Prepare each source, and record those that cannot be read.

    `inspect` gets the position and the content of each file that needs any conversion. Whatever it
    raises ends the reading.
    """
    return _Reader(sources, preparation, inspect).run()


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


def _is_tiny(source: str | Image) -> bool:
    with contextlib.suppress(OSError):
        return isinstance(source, str) and os.stat(source).st_size < _TINY_FILE_BYTES  # noqa: PTH116
    return False


class _Reader:
    """One pass over the sources, in batches that each thread decodes into the shared array."""

    def __init__(
        self,
        sources: Sequence[str | Image],
        preparation: Preparation,
        inspect: Callable[[int, Picture], None] | None,
    ) -> None:
        self.sources, self.preparation, self.inspect = sources, preparation, inspect
        self.is_stopped = False
        # Tiny files are nearly all Python, and threads that compete for the GIL slow that down.
        self.tiny_files = threading.Lock()
        count, is_large = len(sources), preparation.height * preparation.width > _OFTEN_READ_AREA
        with memory_for(f"an array of {count} images at this size"):
            images = roomy_array((count, *preparation.shape), preparation.dtype, is_large)
        self.result = Decoded(images, preparation, np.empty((count, 2), np.int32), {})

    def run(self) -> Decoded:
        from cnnrs.data.threads import in_threads

        count, threads = len(self.sources), _native.available_threads()
        step = max(
            1, min(count // (16 * threads), _VALUES_IN_A_BATCH // self.result.images[0].size)
        )
        batches = [range(start, min(start + step, count)) for start in range(0, count, step)]
        try:
            with counting("reading", count) as finished:
                for done in (in_threads if count > 1 else map)(self._read_batch, batches):
                    finished(done)
        finally:
            self.is_stopped = True
        return self.result

    def _read_batch(self, batch: range) -> int:
        first, unlocked = self.sources[batch.start], contextlib.nullcontext()
        lock = self.tiny_files if _is_tiny(first) else unlocked
        # The fast path for PNG is in Rust, which releases the GIL.
        with unlocked if isinstance(first, str) and first.lower().endswith(".png") else lock:
            done = self._read_unconverted(batch)
        with lock:
            for at, is_done in zip(batch, done, strict=True):
                if not is_done and not self.is_stopped:
                    self._read_one(at)
        return len(batch)

    def _read_unconverted(self, batch: range) -> list[bool]:
        """Read the files that already have the wanted size, channels and depth, and say which."""
        from cnnrs.data.fast_decoding import fill_plain

        preparation, rows = self.preparation, slice(batch.start, batch.stop)
        paths = [source for source in self.sources[rows] if isinstance(source, str)]
        is_plain = (preparation.white, preparation.crop, preparation.style) == (255, None, "plain")
        if not is_plain or preparation.keep == "masks" or len(paths) < len(batch):
            return [False] * len(batch)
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
        except Exception as error:  # Decoders raise all kinds on damaged files.
            return self._record(at, error)
        if self.inspect:
            self.inspect(at, picture)
        try:
            self.result.images[at] = fitting.fit(picture, self.preparation)
        except Exception as error:
            return self._record(at, error)
        self.result.sizes[at] = picture.size

    def _record(self, at: int, error: Exception) -> None:
        """Mark a file as broken, unless the fault is not the file's."""
        if isinstance(error, MemoryError):
            raise OutOfMemoryError(f"{self.sources[at]} does not fit in memory") from None
        if isinstance(error, ImportError):
            raise ValueError(f"{self.sources[at]}: {error}") from None
        self.result.broken[at] = reason_for(error)
