"""Types of the Rust extension module."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

__version__: str

# Readers of data files
MAX_FILE_BYTES: int

def available_threads() -> int: ...
def read_text(path: Path, options: Mapping[str, object]) -> tuple[np.ndarray, list[str]]: ...
def read_idx(path: Path) -> np.ndarray: ...
def read_cifar(paths: Sequence[Path]) -> tuple[np.ndarray, np.ndarray]: ...
def read_plain_pngs(paths: Sequence[str], images: np.ndarray) -> list[bool]: ...
