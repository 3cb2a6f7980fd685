"""Measures cnnrs under load, and prints Markdown tables: `python benches/load.py [part...]`.

Each part runs in a fresh process. Memory figures need Linux, and all need an idle machine.
"""

import contextlib
import copy
import multiprocessing
import os
import resource
import signal
import statistics
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from cnnrs import CNN, Augment, Dataset, Layer, datasets, models

SPAWN = multiprocessing.get_context("spawn")
warnings.filterwarnings("ignore", "training ended with one class")


def digits(count):
    """The built-in sample, repeated into an array of its own."""
    sample, _ = datasets.mnist_sample()
    rows = np.arange(count) % len(sample)
    return Dataset(sample.images[rows], sample.labels[rows])


def lenet5(**options):
    return CNN(models.lenet5(), 64, seed=0, **options)


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def medians(*calls, repeats=5):
    """Each call's median time, over alternating repeats after a first to warm up."""
    rounds = [[seconds(call) for call in calls] for _ in range(repeats + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def megabytes(field):
    """A figure from this process's status, such as RssAnon or VmHWM."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def train_on_command(pipe):
    cnn, data = lenet5(), digits(30_000)
    while pipe.recv():
        pipe.send(cnn.train(data, 1))


def sharing():
    def train(*pipes):
        for pipe in pipes:
            pipe.send(True)
        return [pipe.recv() for pipe in pipes]

    (first, theirs), (second, others) = SPAWN.Pipe(), SPAWN.Pipe()
    for pipe in (theirs, others):
        SPAWN.Process(target=train_on_command, args=(pipe,)).start()
    in_turn, at_once = medians(lambda: (train(first), train(second)), lambda: train(first, second))
    for pipe in (first, second):
        pipe.send(False)
    yield "Two trainings at once, against one after the other", f"{at_once / in_turn:.2f}×"

    usual, data = lenet5(), digits(30_000)
    crowded = lenet5(threads=4 * usual.threads)
    default, many = medians(lambda: usual.train(data, 1), lambda: crowded.train(data, 1))
    yield "Four times as many threads as cores, against the default", f"{many / default:.2f}×"

    usual.predict(data)
    began = time.process_time()
    time.sleep(2)
    yield "CPU used by an idle model in 2 s", f"{1e3 * (time.process_time() - began):.1f} ms"


def scaling():
    cnn, small, large = lenet5(), digits(20_000), digits(200_000)
    cnn.train(small, 1)
    # This resets the peak to the present.
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmHWM")
    short, long = medians(lambda: cnn.train(small, 1), lambda: cnn.train(large, 1), repeats=3)
    yield "Time for 200,000 images, against 20,000", f"{long / short:.1f}×"
    yield "Extra peak memory for them, beyond their 157 MB", f"{megabytes('VmHWM') - before:.1f} MB"

    unet, image = models.unet(1, 2), np.random.default_rng(0).integers(0, 256, (4000, 5000), "u1")
    calls = lambda: unet.predict(image[:1250, :1600]), lambda: unet.predict(image)
    short, long = medians(*calls, repeats=3)
    yield "Time to segment an image of 20 megapixels, against 2", f"{long / short:.1f}×"


def mapping():
    sample, cnn, repeats, room = digits(5_000), lenet5(), 40, 100e6
    cnn.train(sample, 1)
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "images").open("wb") as file:
            for _ in range(repeats):
                sample.images.astype(np.float32).tofile(file)
        # The cap covers all that a process allocates, and not a read-only mapping.
        cap = int(megabytes("VmData") * 1e6 + room)
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        images = np.memmap(Path(folder, "images"), np.float32, "r").reshape(-1, 28, 28)
        before = megabytes("RssAnon")
        history = lenet5().train(
            Dataset(images, np.tile(sample.labels, repeats)), 1, validation=0.1
        )
        grown = megabytes("RssAnon") - before
        yield (
            f"A {images.nbytes / 1e6:.0f} MB mapped array, with {room / 1e6:.0f} MB allowed",
            f"an epoch in {history.seconds[0]:.1f} s, {grown:+.1f} MB",
        )


def leaks():
    def growth(call, times):
        for index in range(times + times // 10):
            if index == times // 10:
                before = megabytes("RssAnon")
            call()
        return f"{megabytes('RssAnon') - before:+.2f} MB"

    def use_and_drop():
        cnn = CNN(models.classic(), seed=0)
        cnn.train(data, 1)
        cnn.predict(image)
        return cnn

    data = digits(50)
    image = data.images[0]
    cnn = use_and_drop()
    yield "Memory after a million single predictions", growth(lambda: cnn.predict(image), 10**6)
    yield "Memory after a thousand models made, trained and dropped", growth(use_and_drop, 1000)


def interruption():
    def latency(call, delay):
        def interrupt():
            sent.append(time.perf_counter())
            os.kill(os.getpid(), signal.SIGINT)

        sent = []
        with contextlib.suppress(KeyboardInterrupt):
            threading.Timer(delay, interrupt).start()
            call()
            time.sleep(delay)
        return time.perf_counter() - sent[0]

    signal.signal(signal.SIGINT, signal.default_int_handler)
    photo = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    photos = Dataset(np.broadcast_to(photo, (20_000, *photo.shape)), np.arange(20_000) % 10)
    many = digits(5_000)[np.arange(2_000_000) % 5_000]
    calls = {
        "the first training of lenet5 on 2,000,000 images": lambda: lenet5().train(many, 1),
        "training vgg on 224 × 224": lambda: CNN(models.vgg(224), 16).train(photos, 1),
        "predicting with vgg on 224 × 224": lambda: CNN(models.vgg(224)).predict(photos),
    }
    for name, call in calls.items():
        worst = max(latency(call, delay) for delay in (0.05, 0.2, 0.9))
        yield f"Ctrl-C in {name}, worst of 3", f"{1e3 * worst:.0f} ms"


def augmentation():
    cnn, data = lenet5(), digits(10_000)
    kinds = {
        "Shift and flip": Augment(shift=2, flip_horizontal=True),
        "Rotation and zoom": Augment(rotation=10, zoom=0.1),
        "Brightness, contrast and cutout": Augment(brightness=0.2, contrast=0.2, cutout=6),
    }
    runs = [lambda a=augment: cnn.train(data, 1, augment=a) for augment in (None, *kinds.values())]
    plain, *times = medians(*runs, repeats=9)
    for name, taken in zip(kinds, times, strict=True):
        yield f"{name}, on a lenet5 step", f"{taken / plain - 1:+.1%}"


def public_calls(builder, data, path, classes):
    cnn, batch = CNN(builder, classes=classes, seed=0), data[:50]
    cnn.train(batch, 1)
    state, image = cnn.state_dict(), data[0].images[0]
    return {
        "CNN": lambda: CNN(builder),
        "train": lambda: cnn.train(data, 1),
        "predict, one image": lambda: cnn.predict(image),
        "predict": lambda: cnn.predict(data),
        "predict, to a file": lambda: cnn.predict(data, path),
        "predict_proba": lambda: cnn.predict_proba(data),
        "forward": lambda: cnn.forward(data),
        "test": lambda: cnn.test(data),
        "evaluate, printed": lambda: repr(cnn.evaluate(data)),
        "gradients": lambda: cnn.gradients(batch),
        "trace": lambda: cnn.trace(batch),
        "state_dict": cnn.state_dict,
        "load_state_dict": lambda: cnn.load_state_dict(state),
        "saveModel": lambda: cnn.saveModel(path),
        "loadModel": lambda: CNN.loadModel(path),
        "deepcopy": lambda: copy.deepcopy(cnn),
        "with_output": lambda: cnn.with_output(Layer.buildOutputLayer(2)),
        "summary": lambda: cnn.summary(stages=True),
        "Dataset": lambda: Dataset(data.images, data.labels),
        "Dataset.split": lambda: data.split(0.1),
        "Dataset.describe": data.describe,
    }


def calls():
    random = np.random.default_rng(0)
    characters = np.array([chr(0x4E00 + index % 3_000) for index in range(6_000)])
    large = Dataset(random.integers(0, 256, (6_000, 32, 32), np.uint8), characters)
    builder = models.convnet(32, 1, 3_000)
    with tempfile.TemporaryDirectory() as folder:
        small = public_calls(models.classic(), digits(50), Path(folder, "small"), None)
        large = public_calls(builder, large, Path(folder, "large"), characters[:3_000])
        for name in small:
            (quick,), slow = medians(small[name], repeats=21), seconds(large[name])
            yield name, f"{1e3 * quick:,.3f}", f"{1e3 * slow:,.1f}"


PARTS = [sharing, scaling, mapping, leaks, interruption, augmentation, calls]
HEADERS = {
    2: ("Load", "Result"),
    3: ("Call", "classic, 50 digits (ms)", "convnet, 6,000 images of 3,000 classes (ms)"),
}


def rows_of(part):
    return list(part())


def main(names):
    parts = {part.__name__: part for part in PARTS}
    if not set(names) <= set(parts):
        sys.exit(f"the parts are: {' '.join(parts)}")
    header = None
    for name in names or parts:
        with ProcessPoolExecutor(1, SPAWN) as process:
            rows = process.submit(rows_of, parts[name]).result()
        if header != HEADERS[len(rows[0])]:
            header = HEADERS[len(rows[0])]
            rows = [header, ["---"] * len(header), *rows]
            print()
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
