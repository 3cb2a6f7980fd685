"""The default recipes for masks and target images: their quality, time and memory.

    python benches/segmentation.py NUCLEI [--only NAME...] [--threads N]

NUCLEI holds train/ and test/, each with images/, masks/ and instances/, from BBBC038. Times include
reading the files. benches/nuclei_pytorch.py prints the peer's row.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scribbles
from landscapes import landscape

from cnnrs import Dataset, auto, models


def trained(data, threads, **choices):
    recipe = auto.choose(data, threads=threads, **choices)
    recipe.train(progress=False)
    return recipe.cnn


def nuclei(folder, threads, epochs=None):
    cnn = trained(Dataset.load(folder / "train"), threads, epochs=epochs)
    return lambda: f"IoU {cnn.evaluate(Dataset.load(folder / 'test')).iou:.3f}"


def counts(folder, threads):
    def load(part):
        return Dataset.load(folder / part / "images", masks=folder / part / "instances")

    def figures():
        test = load("test")
        pairs = zip(cnn.predict_objects(test)[1], test.pairs.instances, strict=True)
        error = np.mean([abs(int(found.max()) - int(actual.max())) for found, actual in pairs])
        return f"count error {error:.2f}, IoU {cnn.evaluate(test).iou:.3f}"

    cnn = trained(load("train"), threads)
    return figures


def scribbled(draw, folder, threads):
    pairs, random = Dataset.load(folder / "train").pairs, np.random.default_rng(0)
    cnn = trained(Dataset(pairs.images, masks=[draw(m, random) for m in pairs.masks]), threads)
    return lambda: f"IoU {cnn.evaluate(Dataset.load(folder / 'test')).iou:.3f}"


def landscapes(_, threads):
    def figures():
        result = cnn.evaluate(Dataset(images[12:], masks=masks[12:]))
        return f"IoU {result.iou:.3f}, and {result.by_class()[-1]['iou']:.3f} for the class of 1%"

    images, masks = zip(*map(landscape, range(16)), strict=True)
    cnn = trained(Dataset(images[:12], masks=masks[:12]), threads)
    return figures


def denoising(folder, threads):
    def noisy(part):
        clean, random = Dataset.load(folder / part).pairs.images[::3], np.random.default_rng(0)
        images = [(one + random.normal(0, 25, one.shape)).clip(0, 255).round() for one in clean]
        return Dataset([image.astype(np.uint8) for image in images], targets=clean)

    def figures():
        result = cnn.evaluate(noisy("test"))
        return f"PSNR {result.psnr:.1f} dB, from {result.input_psnr:.1f}"

    cnn = trained(noisy("train"), threads)
    return figures


def large_image(_, threads):
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    cnn, image = models.unet(3, 5, threads=threads), np.empty((10_000, 10_000, 3), np.uint8)
    image.reshape(20, 500, 20, 500, 3)[:] = landscape(0, 500)[0][:, None]
    before = peak()
    extra = -cnn.predict(image).nbytes + peak() - before
    return lambda: f"{extra / 1e6:.0f} MB beyond its input and output"


CASES = {
    "nuclei": nuclei,
    "nuclei-2-epochs": partial(nuclei, epochs=2),
    "instances": counts,
    "scribbles-strokes": partial(scribbled, scribbles.strokes),
    "scribbles-lines": partial(scribbled, scribbles.lines),
    "scribbles-dabs": partial(scribbled, scribbles.dabs),
    "landscapes": landscapes,
    "denoising": denoising,
    "10000x10000": large_image,
}


def row(name, folder, threads):
    began, work = time.perf_counter(), time.process_time()
    figures = CASES[name](folder, threads)
    seconds, work = time.perf_counter() - began, time.process_time() - work
    return f"| {name} | {figures()} | {seconds:.0f} | {work:.0f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nuclei", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    print("| Case | On the test images | Seconds | CPU seconds |\n| --- | --- | --- | --- |")
    for name in options.only:
        # A process for each, so that each has its own peak of memory.
        with ProcessPoolExecutor(1) as pool:
            print(pool.submit(row, name, options.nuclei, options.threads).result(), flush=True)


if __name__ == "__main__":
    main()
