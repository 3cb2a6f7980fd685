"""Well-known data sets. Each function returns a training set and a test set.

`mnist_sample` ships with the package. The others read the folder that you give them. Without a
folder, they download their files once, check them against their SHA-256, and keep them in
`$CNNRS_DATA` or else in your cache folder. Downloading needs the `download` extra.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from cnnrs import _native
from cnnrs._extras import require
from cnnrs.data import Dataset
from cnnrs.data.arrays import find_file

__all__ = ["cifar10", "fashion_mnist", "mnist", "mnist_sample"]

_IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
_CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
_CIFAR_FOLDER = "cifar-10-batches-bin"
_CIFAR_BATCHES = (*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin")

# Where each data set is published, and the SHA-256 of its files in the order above.
_DOWNLOADS = {
    "mnist": (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        [
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ],
    ),
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        [
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ],
    ),
    "cifar-10": (
        "https://www.cs.toronto.edu/~kriz/",
        ["c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"],
    ),
}


def __dir__() -> list[str]:
    return __all__


def mnist_sample() -> tuple[Dataset, Dataset]:
    """Load the sample of MNIST's handwritten digits that ships with the package.

    MNIST is by Yann LeCun, Corinna Cortes and Christopher J. C. Burges, under CC BY-SA 3.0.

    Returns:
        5,000 training images and 1,000 test images, of 28 × 28 bytes, labelled 0 to 9.

    Examples:
        >>> from cnnrs import datasets
        >>> train, test = datasets.mnist_sample()
        >>> train.images.shape, len(test)
        ((5000, 28, 28), 1000)
    """
    return mnist(Path(__file__).parent / "data" / "mnist_sample")


def mnist(folder: str | os.PathLike[str] | None = None) -> tuple[Dataset, Dataset]:
    """Load MNIST's handwritten digits, by LeCun, Cortes and Burges.

    Args:
        folder: A folder that holds the four IDX files, gzipped or not. By default, they are
            downloaded once.

    Returns:
        60,000 training images and 10,000 test images, of 28 × 28 bytes, labelled 0 to 9.

    Raises:
        FileNotFoundError: If the folder lacks one of the files.
        OSError: If the download fails.
        ValueError: If a file is damaged.
        ImportError: If there is no folder, and the `download` extra is not installed.
    """
    return _idx_pair(_download("mnist", _IDX_FILES) if folder is None else folder)


def fashion_mnist(folder: str | os.PathLike[str] | None = None) -> tuple[Dataset, Dataset]:
    """Load Fashion-MNIST's pictures of clothing, by Zalando Research.

    Args:
        folder: A folder that holds the four IDX files, gzipped or not. By default, they are
            downloaded once.

    Returns:
        60,000 training images and 10,000 test images, of 28 × 28 bytes, labelled 0 to 9.

    Raises:
        FileNotFoundError: If the folder lacks one of the files.
        OSError: If the download fails.
        ValueError: If a file is damaged.
        ImportError: If there is no folder, and the `download` extra is not installed.
    """
    return _idx_pair(_download("fashion-mnist", _IDX_FILES) if folder is None else folder)


def cifar10(folder: str | os.PathLike[str] | None = None) -> tuple[Dataset, Dataset]:
    """Load CIFAR-10's small photographs, by Krizhevsky, Nair and Hinton.

    Args:
        folder: A folder that holds the batches of the binary version. By default, they are
            downloaded once.

    Returns:
        50,000 training images and 10,000 test images, of 32 × 32 × 3 bytes, labelled 0 to 9.

    Raises:
        FileNotFoundError: If the folder lacks one of the files.
        OSError: If the download fails.
        ValueError: If a file is damaged.
        ImportError: If there is no folder, and the `download` extra is not installed.
    """
    if folder is None:
        members = [f"{_CIFAR_FOLDER}/{name}" for name in _CIFAR_BATCHES]
        unpack = require("pooch", "download").Untar(members, extract_dir=".")
        folder = _download("cifar-10", (_CIFAR_ARCHIVE,), unpack)
    inner = Path(folder).expanduser() / _CIFAR_FOLDER
    *train, test = _find_all(inner if inner.is_dir() else folder, _CIFAR_BATCHES)
    return _cifar_batches(train), _cifar_batches([test])


def _cifar_batches(files: list[Path]) -> Dataset:
    return _dataset(*_native.read_cifar(files), files)


def _dataset(images: np.ndarray, labels: np.ndarray, files: list[Path]) -> Dataset:
    # Arithmetic on byte labels would wrap around.
    data = Dataset(images, labels.astype(np.int64))
    data._all.notes["sources"] = [file.absolute() for file in files]
    return data


def _idx_pair(folder: str | os.PathLike[str]) -> tuple[Dataset, Dataset]:
    files = _find_all(folder, _IDX_FILES)
    arrays = [_native.read_idx(file) for file in files]
    return _dataset(arrays[0], arrays[1], files[:2]), _dataset(arrays[2], arrays[3], files[2:])


def _find_all(folder: str | os.PathLike[str], names: tuple[str, ...]) -> list[Path]:
    files = {name: find_file(Path(folder).expanduser(), name) for name in names}
    if missing := [name for name, file in files.items() if file is None]:
        raise FileNotFoundError(
            f"{folder} lacks {', '.join(missing)}. Leave the folder out to download the data"
        )
    return [file for file in files.values() if file]


def _download(name: str, files: tuple[str, ...], unpack: Any = None) -> Path:
    pooch = require("pooch", "download")
    url, checksums = _DOWNLOADS[name]
    folder = Path(os.environ.get("CNNRS_DATA") or pooch.os_cache("cnnrs")).expanduser() / name
    for file, checksum in zip(files, checksums, strict=True):
        try:
            pooch.retrieve(url + file, f"sha256:{checksum}", file, folder, processor=unpack)
        except OSError as error:
            raise OSError(
                f"cannot download {url + file} into {folder}: {error}. If you have the files, "
                "pass their folder"
            ) from error
    return folder
