"""Times loading against pandas, polars and a plain Pillow loop: python benches/loading.py

The files are made from the shipped digits in a temporary folder. Each reader runs in a process of
its own, with the files in the page cache. The time is the best of a few runs, and the memory is
how far the first run raised the process's peak. Name cases to run only those.
"""

import argparse
import gzip
import importlib
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from cnnrs import Dataset, datasets

RUNS = 3


def write_csv(folder: Path, *, fractions: bool = False, zipped: bool = False) -> Path:
    """Kaggle's train.csv: a header, then 42,000 rows of a label and 784 pixels."""
    digits = datasets.mnist_sample()[0]
    spelled = np.array([f"{n / 255:.6}" if fractions else str(n) for n in range(256)], object)
    pixels = spelled[digits.images.reshape(len(digits), -1)]
    rows = [f"{label},{','.join(row)}\n" for label, row in zip(digits.labels, pixels, strict=True)]
    header = ",".join(["label", *(f"pixel{n}" for n in range(784))]) + "\n"
    text = (header + "".join((rows * 9)[:42_000])).encode()
    path = folder / ("train.csv.gz" if zipped else "train.csv")
    path.write_bytes(gzip.compress(text, 4) if zipped else text)
    return path


def write_images(folder: Path, *, count: int, side: int, suffix: str) -> Path:
    """Class folders of digits, or for a larger side, of colour images with a photo's grain."""
    digits = datasets.mnist_sample()[0]
    grain = np.random.default_rng(0).integers(0, 24, (side, side, 3), np.uint8)
    for number in range(count):
        row = number % (len(digits) - 3)
        image = Image.fromarray(digits.images[row])
        if side != 28:
            colour = Image.fromarray(np.dstack(digits.images[row : row + 3]) // 2)
            image = Image.fromarray(np.asarray(colour.resize((side, side))) + grain)
        path = folder / str(digits.labels[row]) / f"{number}.{suffix}"
        path.parent.mkdir(exist_ok=True)
        image.save(path, compress_level=1)
    return folder


def pillow_loop(folder: Path, size: int | None) -> np.ndarray:
    images = map(Image.open, sorted(folder.glob("*/*")))
    if size:
        images = (image.resize((size, size), Image.Resampling.BILINEAR) for image in images)
    return np.stack([np.asarray(image) for image in images])


# Each case has a writer, the size to load at, and the peers.
CASES = {
    "csv": (write_csv, None, ["pandas", "polars"]),
    "csv-gzip": (partial(write_csv, zipped=True), None, ["pandas", "polars"]),
    "csv-fractions": (partial(write_csv, fractions=True), None, ["pandas", "polars"]),
    "png-28": (partial(write_images, count=10_000, side=28, suffix="png"), None, ["pillow"]),
    "png-256": (partial(write_images, count=500, side=256, suffix="png"), 64, ["pillow"]),
    "jpeg-28": (partial(write_images, count=10_000, side=28, suffix="jpg"), None, ["pillow"]),
    "jpeg-512": (partial(write_images, count=500, side=512, suffix="jpg"), 64, ["pillow"]),
}


def peak_megabytes() -> float:
    # getrusage would report the parent's peak too. Only Linux has this file.
    if sys.platform != "linux":
        return float("nan")
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-6


def measure(reader: str, path: Path, size: int | None) -> tuple[float, float]:
    if reader == "cnnrs":
        read = partial(Dataset.load, path, size=size)
    elif reader == "pillow":
        read = partial(pillow_loop, path, size)
    else:
        read = partial(importlib.import_module(reader).read_csv, path)
    before, seconds, peaks = peak_megabytes(), [], []
    for _ in range(RUNS):
        start = time.perf_counter()
        data = read()
        seconds.append(time.perf_counter() - start)
        peaks.append(peak_megabytes())
        del data
    return min(seconds), peaks[0] - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    print(f"{'case':14} {'reader':7} {'seconds':>8} {'÷ cnnrs':>8} {'MB':>6}")
    for case in parser.parse_args().cases:
        write, size, peers = CASES[case]
        with tempfile.TemporaryDirectory() as folder:
            path, times = write(Path(folder)), []
            for reader in ["cnnrs", *peers]:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    seconds, megabytes = process.submit(measure, reader, path, size).result()
                times.append(seconds)
                ratio = seconds / times[0]
                print(f"{case:14} {reader:7} {seconds:8.3f} {ratio:8.2f} {megabytes:6.0f}")


if __name__ == "__main__":
    main()
