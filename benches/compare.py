"""Compares cnnrs with its peers, and prints Markdown tables. Needs Linux and an idle machine."""

import argparse
import json
import os
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

from arena import CONTENDERS, LEAST_STEPS, OURS, TASKS, Arena, Process, add_race_arguments, entrants
from cases import RECIPES, Case
from networks import PUBLISHED, SMALL, add_networks_argument, named_case
from report import (
    TITLES,
    Result,
    draw_chart,
    machine_peak,
    measure,
    preamble,
    rate_table,
    table,
    times,
)

Rows = list[dict[str, Any]]

# Random images to train on, or else MNIST.
MEMORY_IMAGES = {"classic": None, "vgg": 512, "mobilenetv3_large_100": 64}
EPOCHS = {"classic": 60, "lenet5": 60, "convnet": 30}


def race(arena: Arena, name: str, task: str, peak: float, options: argparse.Namespace) -> Result:
    """One network at one task."""
    among = entrants(options.peers, compilers=name in SMALL)
    return measure(arena, named_case(name, arena), task, peak, among)


def time_to_accuracy(arena: Arena, options: argparse.Namespace) -> Rows:
    """Each recipe, against the faster of eager and compiled PyTorch: medians over seeds."""
    rows = []
    for key in options.recipes:
        recipe, names = RECIPES[key], [OURS]
        if modes := [name for name in arena.names if CONTENDERS[name].module == "pytorch"]:
            rates = arena.race(recipe.case, "train", among=modes)
            names.append(max(rates, key=rates.__getitem__))
        seeds = options.seeds or (3 if recipe.epochs == 1 else 1)
        runs = [
            [arena.ask(name, "call", "fit", recipe, getattr(options, key), seed) for name in names]
            for seed in range(seeds)
        ]
        task = f"{recipe.case.name}, {recipe.goal:.1%}"
        for name, results in zip(names, zip(*runs, strict=True), strict=True):
            seconds, accuracy = map(median, zip(*results, strict=True))
            if name == OURS:
                our_seconds = seconds
            rows.append(
                {"Task": task, "Contender": name, "Seeds": seeds, "Seconds": round(seconds, 3)}
                | {"Accuracy": f"{accuracy:.2%}"}
                | {"Ratio": times(None if name == OURS else seconds / our_seconds)}
            )
    return rows


def peak_memory(arena: Arena, options: argparse.Namespace) -> Rows:
    """A new process each, with the allocator's own settings, which hold the least."""

    def megabytes(name: str, case: Case, count: int | None) -> float:
        with closing(Process(CONTENDERS[name].module, {})) as process:
            process.ask("call", "one_epoch", case, options.mnist, count)
            return process.ask("peak_megabytes")

    rows, names = [], [name for name in (OURS, "pytorch") if name in arena.names]
    for network in [name for name in options.networks if name in MEMORY_IMAGES] or options.networks:
        case = named_case(network, arena)
        count = MEMORY_IMAGES.get(network, LEAST_STEPS * case.batch)
        peaks = [megabytes(name, case, count) for name in names]
        rows.append(
            {"Training": f"{network}, {f'{count} images' if count else 'one MNIST epoch'}"}
            | {f"{name}, MB": round(peak) for name, peak in zip(names, peaks, strict=True)}
            | {"Ratio": times(peaks[0] / peaks[1] if peaks[1:] else None)}
        )
    return rows


def import_time(arena: Arena, options: argparse.Namespace) -> Rows:
    """The import alone, in new interpreters, from cached bytecode as after an install."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def seconds(statement: str) -> float:
        code = f"from time import perf_counter as now; t = now(); {statement}; print(now() - t)"
        return float(subprocess.check_output([sys.executable, "-c", code], env=environment))

    # The package loads its names on first use, so the last is what a program really pays.
    statements = ["import numpy", "import cnnrs", "from cnnrs import CNN, Dataset, Layer"]
    rounds = [[seconds(statement) for statement in statements] for _ in range(15)]
    medians = list(map(median, zip(*rounds, strict=True)))
    return [
        {"Statement": f"`{statement}`", "ms": round(1000 * own), "Ratio": times(own / medians[0])}
        for statement, own in zip(statements, medians, strict=True)
    ]


def late_epochs(arena: Arena, options: argparse.Namespace) -> Rows:
    """The last five epochs against the first five: denormal numbers would slow them."""
    rows = []
    for network, epochs in EPOCHS.items():
        seconds = arena.ask(OURS, "call", "epoch_seconds", SMALL[network], epochs)
        first, last = median(seconds[:5]), median(seconds[-5:])
        rows.append(
            {"Network": network, "Epochs": epochs, "First, ms": round(1000 * first, 1)}
            | {"Last, ms": round(1000 * last, 1), "Ratio": times(last / first)}
        )
    return rows


SECTIONS = {
    "accuracy": ("Time to accuracy", time_to_accuracy),
    "memory": ("Peak memory of the whole process", peak_memory),
    "import": ("Import time", import_time),
    "late": ("Late epochs", late_epochs),
}


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_race_arguments(parser, [*TASKS, *SECTIONS], repeats=5, seconds=0.25)
    add_networks_argument(parser, [*SMALL, *PUBLISHED])
    add = parser.add_argument
    add("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    add("--seeds", type=int, help="runs of each recipe; default: 3 of MNIST, 1 of Fashion-MNIST")
    add("--mnist", type=Path, help="a folder of MNIST's IDX files; default: download them")
    add("--fashion", type=Path, help="the same for Fashion-MNIST")
    add("--json", type=Path, help="also write the results here")
    add("--chart", type=Path, help="draw the ratios as SVG")
    return parser.parse_args()


def main() -> None:
    """Prints each table as soon as it is measured."""
    options, peak, results = parse_arguments(), machine_peak(), []
    names = entrants(options.peers, compilers=any(name in SMALL for name in options.networks))
    with Arena(names, options.repeats, options.seconds) as arena:
        record: dict[str, Any] = {"method": preamble(arena, peak)}
        print(record["method"])
        for task in options.tasks:
            if task in SECTIONS:
                title, section = SECTIONS[task]
                rows = record[task] = section(arena, options)
                text = table(list(rows[0]), [list(row.values()) for row in rows])
            else:
                new = [race(arena, name, task, peak, options) for name in options.networks]
                record[task] = [asdict(r) | {"ratio": r.ratio, "target": r.target} for r in new]
                title, text = TITLES[task], rate_table(new)
                results += new
            print(f"### {title}\n\n{text}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(record, indent=1), encoding="utf-8")
    if options.chart:
        draw_chart(results, options.chart)


if __name__ == "__main__":
    main()
