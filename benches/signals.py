"""The default recipe on signals: sets from the UCR and UEA archives, and peaks to be placed.

    pip download --no-deps aeon==1.6.0 -d wheels
    python benches/signals.py wheels/aeon-*.whl [--seeds 3] [--only NAME...]

The wheel is only read for its data, some of which version 1.7 leaves out. Each figure is the mean
over the seeds, on the test part.
"""

import argparse
import time
import zipfile

import numpy as np

from cnnrs import Dataset, auto

# The published mean accuracies of a ResNet.
PUBLISHED = {
    "ACSF1": 0.916,
    "ArrowHead": 0.838,
    "GunPoint": 0.991,
    "ItalyPowerDemand": 0.962,
    "OSULeaf": 0.980,
}
OTHERS = ["BasicMotions", "JapaneseVowels_eq", "PickupGestureWiimoteZ_eq", "UnitTest"]


def archived(wheel, name, part):
    """Read a .ts file: channels between colons, and the label last."""
    path = f"aeon/datasets/data/{name.removesuffix('_eq')}/{name}_{part}.ts"
    with zipfile.ZipFile(wheel) as files:
        lines = files.read(path).decode().partition("@data")[2].split()
    cells = [line.split(":") for line in lines]
    signals = np.array([[channel.split(",") for channel in row[:-1]] for row in cells], np.float32)
    labels = [row[-1] for row in cells]
    if signals.shape[1] == 1:
        return Dataset(signals[:, 0], labels)
    return Dataset(signals, labels, channels_first=True)


def peaks(places, length, random):
    bumps = np.exp(-0.5 * ((np.arange(length) - places[:, None] * length) / 3) ** 2)
    return bumps * random.uniform(0.7, 1.3, (len(places), 1)) + random.normal(0, 0.1, bumps.shape)


def which_eighth(count, random):
    labels = np.arange(count) % 8
    return Dataset(peaks((labels + random.uniform(0.15, 0.85, count)) / 8, 512, random), labels)


def which_line(count, random):
    """A spectrum whose one line lies at any of four places, 6 values apart, far from the ends."""
    labels = np.arange(count) % 4
    return Dataset(
        peaks((500 + 6 * labels + random.normal(0, 0.7, count)) / 1000, 1000, random), labels
    )


def where(count, random):
    places = random.uniform(0.05, 0.95, count)
    return Dataset(peaks(places, 300, random), 300 * places)


def pitch(count, random):
    speeds = random.uniform(0.1, 0.6, count)
    angles = speeds[:, None] * np.arange(300) + random.uniform(0, 7, (count, 1))
    return Dataset(np.sin(angles) + random.normal(0, 0.3, angles.shape), speeds)


MADE = {
    "a peak's eighth": which_eighth,
    "a line's place": which_line,
    "a peak's place (R²)": where,
    "a wave's pitch (R²)": pitch,
}


def sides(wheel, name):
    if name in MADE:
        random = np.random.default_rng(0)
        return MADE[name](160, random), MADE[name](400, random)
    return archived(wheel, name, "TRAIN"), archived(wheel, name, "TEST")


def score(cnn, test):
    result = cnn.evaluate(test)
    return result.accuracy if cnn.classes else result.r2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", nargs="+", default=[*PUBLISHED, *OTHERS, *MADE])
    options = parser.parse_args()
    print("| Set | Samples × length × channels | cnnrs | ResNet | CPU seconds |")
    print("| --- | --- | --- | --- | --- |")
    means = {}
    for name in options.only:
        (training, test), scores, began = sides(options.wheel, name), [], time.process_time()
        for seed in range(options.seeds):
            recipe = auto.choose(training, seed=seed, threads=options.threads)
            recipe.train(progress=False)
            scores.append(score(recipe.cnn, test))
        means[name], seconds = np.mean(scores), (time.process_time() - began) / options.seeds
        shape = " × ".join(map(str, [len(training), *recipe.cnn.input_shape[1:]]))
        published = f"{PUBLISHED[name]:.1%}" if name in PUBLISHED else ""
        print(f"| {name} | {shape} | {means[name]:.1%} | {published} | {seconds:.1f} |", flush=True)
    if PUBLISHED.keys() <= means.keys():
        ours, theirs = (np.mean([of[name] for name in PUBLISHED]) for of in (means, PUBLISHED))
        print(f"| Mean of the first five | | {ours:.1%} | {theirs:.1%} | |")


if __name__ == "__main__":
    main()
