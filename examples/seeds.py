"""Gives the examples their command line, and reports the median result over several seeds."""

import argparse
import statistics
import time
from collections.abc import Callable

from cnnrs import Dataset


def arguments(description: str | None, seeds: int = 3) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=seeds, help="how many runs to take")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--folder", help="the data set's files; downloaded if not given")
    parser.add_argument(
        "--validate", action="store_true", help="score on a tenth of the training set, for tuning"
    )
    return parser


def scored_on(parts: tuple[Dataset, Dataset], validate: bool) -> tuple[Dataset, Dataset]:
    return parts[0].split(0.1) if validate else parts


def report(name: str, seeds: int, run: Callable[[int], float]) -> None:
    figures = []
    for seed in range(seeds):
        start = time.perf_counter()
        figures.append(run(seed))
        print(f"seed {seed}: {name} {figures[-1]:.4f} in {time.perf_counter() - start:.1f} s")
    print(f"median {name} {statistics.median(figures):.4f}")
