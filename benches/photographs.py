"""Time to accuracy on photographs: `cnnrs train` with no options, against fine-tuning in PyTorch.

    python benches/photographs.py PHOTOS [--seeds 3] [--a-class 40] [--no-peer]

PHOTOS holds train/ and test/, each with a subfolder for each class. There is a row for all the
training images, and one for --a-class of each class, drawn anew for each seed. A time is the whole
command's, with the weights already downloaded. The peer's leaves out only its testing. It needs
timm, and takes a few minutes for each seed. Linux and macOS only.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from cnnrs import CNN, Dataset, models
from cnnrs.data import list_images


def some_of(folder, count, seed, into):
    """Link so many images of each class into a new folder."""
    random = np.random.default_rng(seed)
    for source in sorted(path for path in folder.iterdir() if path.is_dir()):
        (into / source.name).mkdir(parents=True)
        for path in map(Path, random.permutation(list_images(source))[:count]):
            (into / source.name / path.name).symlink_to(path.absolute())
    return into


def timed(*arguments, **environment):
    """Run Python, and return its output, its seconds and its peak megabytes."""
    began, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    return output, time.perf_counter() - began, usage.ru_maxrss / unit


def calibration_error(confidence, is_right, bins=15):
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    places = np.minimum(confidence * bins, bins - 1).astype(int)
    return np.abs(np.bincount(places, is_right - confidence)).sum() / len(places)


def ours(train, test, seed, scratch):
    model = scratch / "model.cnn"
    _, seconds, megabytes = timed("-m", "cnnrs", "train", train, "-o", model, "--seed", seed, "-q")
    # In a process of its own, since a child's peak memory starts from its parent's.
    accuracy, error = json.loads(timed(__file__, test, "--score", model)[0])
    return accuracy, error, seconds, megabytes


def score(model, test):
    cnn = CNN.loadModel(model)
    result = cnn.evaluate(Dataset.load(test, prepare=cnn.preparation))
    return result.accuracy, calibration_error(result.confidence, result.actual == result.predicted)


def pytorch(train, test, seed, _):
    script = Path(__file__).with_name("photographs_pytorch.py")
    roomy = dict.fromkeys(["MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"], str(1 << 31))
    output, seconds, megabytes = timed(script, train, test, seed, **roomy)
    result = json.loads(output)
    confidence, is_right = np.array(result["confidence"]), np.array(result["is_right"])
    error = calibration_error(confidence, is_right)
    return is_right.mean(), error, seconds - result["testing"], megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--a-class", type=int, default=40)
    parser.add_argument("--only", choices=["all", "few"])
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--score", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.score:
        return print(json.dumps(score(options.score, options.photos)))
    models.mobilenetv3_large.weights.download()
    contenders = {"cnnrs": ours} | ({} if options.no_peer else {"PyTorch": pytorch})
    print("| Images | | Accuracy | Calibration error | Seconds | Peak MB | Each seed |")
    print("| --- " * 7 + "|")
    for size in [options.only] if options.only else ["few", "all"]:
        runs = {name: [] for name in contenders}
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as folder:
                scratch, train = Path(folder), options.photos / "train"
                if size == "few":
                    train = some_of(train, options.a_class, seed, scratch / "few")
                for name, run in contenders.items():
                    runs[name].append(run(train, options.photos / "test", seed, scratch))
        for name, rows in runs.items():
            accuracy, error, seconds, megabytes = map(statistics.median, zip(*rows, strict=True))
            images = "All" if size == "all" else f"{options.a_class} a class"
            each = ", ".join(f"{row[0]:.1%}" for row in rows)
            figures = f"{accuracy:.1%} | {error:.1%} | {seconds:.1f} | {megabytes:.0f}"
            print(f"| {images} | {name} | {figures} | {each} |", flush=True)


if __name__ == "__main__":
    main()
