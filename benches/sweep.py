"""Races cnnrs on ordinary networks drawn from a seed, and prints them worst first."""

import argparse
import sys

from arena import OURS, TASKS, Arena, add_race_arguments
from draws import describe, draw_case
from report import TITLES, Result, machine_peak, measure, preamble, rate, table, times

TARGETS = {"train": 2.0, "batch": 1.2, "single": 1.0}
ENOUGH_OF_PEAK = 0.8


def margin(result: Result) -> float:
    """1 or more when a result meets its target ratio or runs near enough to the peak."""
    return max((result.ratio or 0) / TARGETS[result.task], result.share_of_peak / ENOUGH_OF_PEAK)


def cell(result: Result) -> str:
    """Our rate, its share of the peak and its ratio, in bold if they fall short."""
    text = f"{rate(result.rates[OURS])}, {result.share_of_peak:.0%}"
    if not result.ratio:
        return text
    text += f", {times(result.ratio)} {result.fastest_peer}"
    return text if margin(result) >= 1 else f"**{text}**"


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--only", type=int, nargs="+", help="these networks of the draw, from 1")
    parser.add_argument("--plan", action="store_true", help="print the planned stages and stop")
    add_race_arguments(parser, TASKS, opt_in=("torch.compile", "jax"), repeats=3, seconds=0.12)
    return parser.parse_args()


def main() -> None:
    """Prints the table at the end, and each row to standard error on the way."""
    options = parse_arguments()
    numbers = options.only or range(1, options.count + 1)
    cases = [draw_case(options.seed, number) for number in numbers]
    if options.plan:
        for case in cases:
            for task in options.tasks:
                stages = case.build().stages(case.images_per_unit(task), training=task == "train")
                print(f"{case.name}, {task}: {describe(case)}", *stages, sep="\n  ")
        return

    peak, rows = machine_peak(), []
    with Arena([OURS, *options.peers], options.repeats, options.seconds) as arena:
        for case in cases:
            results = [measure(arena, case, task, peak) for task in options.tasks]
            row = [case.name, describe(case), *map(cell, results)]
            rows.append((min(map(margin, results)), row))
            print(*row, sep=" | ", file=sys.stderr)
        print(f"Seed {options.seed}. {preamble(arena, peak)}")
    print("A cell has our rate, its share of the peak, and its ratio to the fastest peer.\n")
    header = ["No.", "Network", *(TITLES[task] for task in options.tasks)]
    print(table(header, [row for _, row in sorted(rows)]))
    if options.peers:
        passed = sum(worst >= 1 for worst, _ in rows)
        targets = ", ".join(f"{TARGETS[task]:g}×" for task in options.tasks)
        print(f"{passed} of {len(rows)} reach {targets} or {ENOUGH_OF_PEAK:.0%} of the peak.")


if __name__ == "__main__":
    main()
