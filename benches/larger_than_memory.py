"""Training on more photographs than fit in memory, against the same training in memory.

    python benches/larger_than_memory.py PHOTOS [--count 30000] [--gigabytes 2]

PHOTOS is a folder with a subfolder for each class. Its files are listed over and over, and each
repeat is decoded and stored anew. Linux only.

The process may allocate no more than --gigabytes. That limit leaves out the system's cache of the
mapped file, so the whole file is dropped from the cache before each timed run, and a run reads
less than the limit. Every image thus comes from the disk, where a container of that size would
still have some in its cache. To run it in one:

    systemd-run --user --scope -p MemoryMax=2G python benches/larger_than_memory.py PHOTOS
"""

import argparse
import itertools
import mmap
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from cnnrs import CNN, Augment, Dataset, auto, models
from cnnrs.data import list_images

SIDE = 224


def load(photos, count):
    files = itertools.islice(itertools.cycle(list_images(photos.absolute())), count)
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "list.csv")
        listing.write_text("file,label\n" + "".join(f'"{f}",{f.parent.name}\n' for f in files))
        return Dataset.load(listing, size=SIDE)


def drop_from_cache(array):
    while not isinstance(array, mmap.mmap):
        array = array.base
    array.flush()
    array.madvise(mmap.MADV_DONTNEED)
    for number in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        if Path(f"/proc/self/fd/{number}").is_file() and os.fstat(number).st_size == len(array):
            os.posix_fadvise(number, 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_from_disk():
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def epoch(cnn, data, stored=None):
    """Return an epoch's images a second, and the bytes that it read from disk for each.

    The second is timed, since training starts with a look at every image, which fills the cache.
    """
    read = []

    def between(*_):
        if stored is not None:
            drop_from_cache(stored)
        read.append(bytes_from_disk())

    augment = Augment(flip_horizontal=True)
    history = cnn.train(data, 2, augment=augment, callback=between, progress=False)
    return len(data) / history.seconds[1], (read[1] - read[0]) / len(data)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=30_000)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--timed", type=int, default=1024, help="images in a timed run")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (int(options.gigabytes * 1e9),) * 2)

    began = time.perf_counter()
    data = load(options.photos, options.count)
    stored, seconds = data.stored()[0], time.perf_counter() - began
    print(f"Read {len(data):,} photographs into {stored.nbytes / 1e9:.1f} GB in {seconds:.0f} s\n")
    rows = np.random.default_rng(0).permutation(len(data))[: options.timed]
    on_disk = Dataset(stored, data.labels)[rows]
    in_memory = Dataset(on_disk.images, on_disk.labels)
    classes = sorted(set(data.labels.tolist()))
    networks = {
        "Four convolutions": CNN(auto.network_for((SIDE, SIDE, 3), len(classes)), 32),
        "MobileNetV3 small": models.mobilenetv3_small(classes),
    }
    print("| Network | Images a second in memory | From disk | Share | kB read an image |")
    print("| --- | --- | --- | --- | --- |")
    for name, cnn in networks.items():
        runs = [
            (epoch(cnn, in_memory)[0], *epoch(cnn, on_disk, stored)) for _ in range(options.repeats)
        ]
        held, mapped, read = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {held:.0f} | {mapped:.0f} | {mapped / held:.0%} | {read / 1e3:.0f} |")


if __name__ == "__main__":
    main()
