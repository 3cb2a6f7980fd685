"""Estimates how training speeds up on more cores than this machine has. Needs it idle, and Linux.

A step is planned for p cores, and its shards are then run in turn on one core, which shows all the
work that there would be and how it is divided.
"""

import argparse
import multiprocessing
import os
import re
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby, takewhile
from math import ceil

import numpy as np
from arena import LEAST_STEPS, Arena
from cases import Case
from contenders import CORES
from networks import add_networks_argument, named_case
from report import marked, table, times

from cnnrs import CNN, Dataset

warnings.filterwarnings("ignore", message=".*class.*")  # the labels are random

NETWORKS = ("convnet", "mobilenetv3_large_100", "unet")
ESTIMATED = (8, 16)
TARGET_ON_EIGHT = 6
# A call is at least this long, so that its cold first step counts for little.
CALL_OPERATIONS = 2e10
OUTSIDE = "outside the stages"
SERIAL = re.compile(r"batch norm.* (statistics|totals)$")
FORMULA = """\
The estimate for p cores is T(1) / T(p), where T(p) = A + I × ⌈B / s⌉ / B + D / p + n × b.

- A is what one thread does alone: batch norm's statistics and totals, and the training loop.
- I is the work that s shards divide by image, over a batch of B, with each shard's own gradient.
- D is the work that is divided otherwise: repacking kernels, heavy layers, summing, the update, and
  the pixels of images that are too few for the cores. It is taken to divide evenly.
- n is the number of barriers, and b is taken to be {barrier:g} µs.

A, I and D are measured for each p, with the shards run in turn on one core. So the estimate leaves
out that cores share the memory's bandwidth, pass maps to one another and may slow their clocks.
"""


@dataclass(frozen=True)
class Step:
    """A training step as it is planned for some cores, with the seconds of each kind of work."""

    cores: int
    shards: int
    batch: int
    barriers: int
    seconds: Counter[str]

    def estimate(self, barrier: float) -> float:
        """Its seconds on those cores."""
        by_image = self.seconds["by image"] + self.seconds["finishing"] + self.seconds["clearing"]
        divided = self.seconds["repacking"] + self.seconds["divided"] + self.seconds["update"]
        slowest = ceil(self.batch / self.shards) / self.batch
        waiting = self.barriers * barrier * (self.cores > 1)
        return self.seconds["alone"] + by_image * slowest + divided / self.cores + waiting


def planned(case: Case, cores: int) -> CNN:
    """A profiled model with the plan that so many cores would get."""
    cnn = case.build()
    # Any forced path lifts the limit on threads, and "split" divides images only if they are too
    # few. But the planner then takes the winners' path only when told to.
    winners = any("winners" in stage for stage in cnn.stages(training=True))
    cnn.threads = cores
    cnn._tune(force=["split", *["winners"] * winners], profile=True)
    return cnn


def kinds_of(stages: list[str]) -> list[tuple[str, str]]:
    """Each stage's label, with how its work is divided."""
    parts = [re.fullmatch(r"(.*) \[(.*)\]", stage).groups() for stage in stages]
    parts = [(label, how) for label, how in parts if how != "once"]
    repacking = len(list(takewhile(lambda part: part[1].startswith("each batch"), parts)))

    def kind(index: int, label: str, how: str) -> str:
        if "at a time" in how:
            return "by image"
        if index < repacking:
            return "repacking"
        if how.startswith("each batch"):
            return "alone" if SERIAL.search(label) else "finishing"
        return "divided"

    return [(label, kind(index, label, how)) for index, (label, how) in enumerate(parts)]


def count_barriers(stages: list[str]) -> int:
    """Threads meet after each stretch by image, each divided stage or chain, and the update."""
    chained = re.compile(r"\[whole batch, (?!1 of)\d+ of")
    kinds = [kind for _, kind in kinds_of([one for one in stages if not chained.search(one)])]
    stretches = groupby("by image" if kind == "finishing" else kind for kind in kinds)
    joined = sum(kind in ("by image", "repacking") for kind, _ in stretches)
    return joined + kinds.count("divided") + 1


def profile(cnn: CNN, data: Dataset, steps: int) -> Counter[str]:
    """One call's seconds by stage, with those in no stage under `OUTSIDE`."""
    data, start = data[np.arange(steps * cnn.batch_size) % len(data)], time.perf_counter()
    cnn.train(data, 1, progress=False)
    elapsed = time.perf_counter() - start
    seconds = Counter(dict(cnn._learner.snapshot.native.take_profile()))
    seconds[OUTSIDE] = elapsed - seconds.total()
    return seconds


def best_profiles(calls: list[tuple[CNN, int]], data: Dataset, repeats: int) -> list[Counter[str]]:
    """For each model and number of steps, each stage's best time over alternating repeats."""
    for cnn in dict.fromkeys(cnn for cnn, _ in calls):
        profile(cnn, data, 1)
    rounds = [[profile(cnn, data, steps) for cnn, steps in calls] for _ in range(repeats)]
    return [
        Counter({label: min(one[label] for one in profiles) for label in profiles[0]})
        for profiles in zip(*rounds, strict=True)
    ]


def steps_a_call(cnn: CNN) -> int:
    """Enough to fill `CALL_OPERATIONS`."""
    return ceil(CALL_OPERATIONS / (cnn.training_operations * cnn.batch_size))


def outside_stages(case: Case, cores: int, data: Dataset, repeats: int) -> float:
    """A step's seconds in no stage. A small batch keeps the profile's own cost out of them."""
    cnn = planned(replace(case, batch=max(cores, 2)), cores)
    more = min(steps_a_call(cnn), 8)
    short, long = best_profiles([(cnn, 1), (cnn, 1 + more)], data, repeats)
    return max(long[OUTSIDE] - short[OUTSIDE], 0) / more


def measure_steps(case: Case, counts: list[int], repeats: int) -> list[Step]:
    """The plans for each number of cores, on one core."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    data, results = Dataset(*case.random_data(LEAST_STEPS * case.batch)), []
    loop, with_eight = (outside_stages(case, cores, data, repeats) for cores in (1, 8))
    clearing = max(with_eight - loop, 0) / 7
    models = [planned(case, cores) for cores in counts]
    steps = steps_a_call(models[0])
    profiles = best_profiles([(cnn, steps) for cnn in models], data, repeats)
    for cores, cnn, by_label in zip(counts, models, profiles, strict=True):
        stages = cnn.stages(training=True)
        planned_shards = max(map(int, re.findall(r"(\d+) shards", " ".join(stages))), default=1)
        shards, kinds = min(planned_shards, case.batch), kinds_of(stages)
        kind_of = dict(kinds) | {"update": "update", "streamed update": "update"}
        seconds = Counter(alone=loop, clearing=clearing * (shards - 1))
        for label in by_label.keys() & kind_of.keys():
            seconds[kind_of[label]] += by_label[label] / steps
        barriers = count_barriers(stages)
        results.append(Step(cores, shards, case.batch, barriers, seconds))
    return results


def measured_speed_up(case: Case, repeats: int) -> float:
    """All of this machine's cores against one."""
    data, single = Dataset(*case.random_data(LEAST_STEPS * case.batch)), case.build()
    single.threads, steps = 1, max(steps_a_call(single), LEAST_STEPS)
    one, many = best_profiles([(single, steps), (case.build(), steps)], data, repeats)
    return one.total() / many.total()


def in_new_process(function, *arguments):
    """The engine sizes its pool of threads once, by the cores that it then has."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def cost_row(name: str, one: Step, eight: Step) -> list[object]:
    """What one thread does alone, and what each further shard adds, as planned for eight cores."""
    whole, further = one.seconds.total(), max(eight.shards - 1, 1)
    added = [
        (eight.seconds[kind] - one.seconds[kind]) / further
        for kind in ("clearing", "finishing", "update")
    ]
    return [
        name,
        one.batch,
        f"{1e3 * whole:.1f}",
        f"{eight.seconds['alone'] / whole:.2%}",
        *(f"{1e6 * seconds:,.0f}" for seconds in added),
        f"{sum(added) / whole:.2%}",
        eight.barriers,
    ]


def main() -> None:
    """Prints the costs, the estimates and the formula."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_networks_argument(parser, NETWORKS)
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--barrier", type=float, default=5, help="in µs; default: %(default)s")
    options = parser.parse_args()
    counts, costs, estimates = sorted({1, CORES, *ESTIMATED}), [], []
    with Arena([], 0, 0) as arena:
        for name in options.networks:
            case = named_case(name, arena)
            steps = in_new_process(measure_steps, case, counts, options.repeats)
            costs.append(cost_row(name, steps[0], steps[counts.index(8)]))
            row = [name, times(in_new_process(measured_speed_up, case, options.repeats))]
            for step in steps[1:]:
                ratio = steps[0].estimate(0) / step.estimate(options.barrier * 1e-6)
                text = marked(times(ratio), step.cores == 8 and ratio < TARGET_ON_EIGHT)
                row.append(text + f", {step.shards} shards" * (step.shards < step.cores))
            estimates.append(row)
    header = ["Network", "Batch", "A step on one core, ms", "One thread alone"]
    header += ["A further shard: clearing, µs", "Finishing, µs", "Summing, µs", "Share of a step"]
    print("### As planned for eight cores\n", table([*header, "Barriers"], costs), sep="\n")
    header = ["Network", f"Measured on {CORES}", *(f"Estimate for {n}" for n in counts[1:])]
    print("### Speed-up over one core\n", table(header, estimates), sep="\n")
    print(FORMULA.format(barrier=options.barrier))


if __name__ == "__main__":
    main()
